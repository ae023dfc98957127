"""Everything about a batch that is decided before a file is decoded."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from nightrender.batch.discovery import InputFile, find_inputs
from nightrender.batch.grouping import group_captures
from nightrender.batch.options import BatchOptions, check_option_combination, check_path_options
from nightrender.batch.output_paths import assign_output_paths, is_file_destination
from nightrender.batch.report import Outcome
from nightrender.decoding.capture import CaptureInfo
from nightrender.encoding.output import DEFAULT_FORMAT, Output
from nightrender.errors import UsageError
from nightrender.filesystem import get_file_id, get_natural_sort_key
from nightrender.job import Job, list_setting_files
from nightrender.settings import Settings

#: Returns the header of each file, in order.
HeaderReader = Callable[[Sequence[Path]], Mapping[Path, CaptureInfo]]


@dataclass(frozen=True)
class Plan:
    #: For a video, one job for each frame, all with the same destination.
    jobs: list[Job]
    #: The outcomes of the inputs that give no job.
    outcomes: list[Outcome]
    #: Resolved for the format that is written.
    output: Output
    #: The directory for the gallery.
    directory: Path
    #: The files that could not be grouped for lack of a capture time.
    undated_paths: frozenset[Path] = frozenset()
    #: For each frame of an automatic group, the job that renders it alone if the merge leaves it out.
    fallback_jobs: dict[Path, Job] = field(default_factory=dict)


def make_plan(options: BatchOptions, read_headers: HeaderReader) -> Plan:
    """Validate `options`, find the inputs, group them and name their outputs, in linear time.

    Raises:
        UsageError: If an option cannot apply.
        InputError: If a calibration frame is missing.
    """
    check_path_options(options)
    if options.destination is not None and is_file_destination(options.destination):
        plan = _plan_single_output(options, Path(options.destination))
    else:
        plan = _plan_directory(options, read_headers)
    if (reference := options.settings.reference) is not None and plan.jobs:
        merges = plan.jobs if len(plan.jobs) == 1 else [job for job in plan.jobs if len(job.sources) > 1]
        if get_file_id(reference) not in {get_file_id(path) for job in merges for path in job.source_paths}:
            raise UsageError(f"--reference {os.fspath(reference)} is not one of the frames of a merge")
    return plan


def _plan_single_output(options: BatchOptions, destination: Path) -> Plan:
    output = options.output.for_file(destination)
    check_option_combination(options, output, is_single_output=True)
    paths = [Path(path) for path in options.inputs]
    if not (options.merge or output.is_video):
        if len(paths) != 1 or paths[0].is_dir():
            raise UsageError(
                f"{destination} is one image; for several inputs, give -o a directory or pass --merge"
            )
        return Plan([Job((paths[0],), destination, options.settings, output)], [], output, destination.parent)
    inputs = find_inputs(
        paths,
        destination.parent,
        recursive=options.recursive,
        calibration_files=list_setting_files(options.settings),
    )
    sources = sorted((file.path for file in inputs.files), key=get_natural_sort_key)
    groups = [sources] if options.merge and sources else [[source] for source in sources]
    jobs = [_make_job(group, destination, options.settings, output) for group in groups]
    return Plan(jobs, inputs.outcomes, output, destination.parent)


def _plan_directory(options: BatchOptions, read_headers: HeaderReader) -> Plan:
    directory = None if options.destination is None else Path(options.destination)
    suffix = options.output.format or DEFAULT_FORMAT
    output = options.output.for_file(f"image.{suffix}")
    check_option_combination(options, output, is_single_output=False)
    inputs = find_inputs(
        [Path(path) for path in options.inputs],
        directory,
        recursive=options.recursive,
        calibration_files=list_setting_files(options.settings),
    )
    groups: list[list[InputFile]] = [[file] for file in inputs.files]
    undated_paths: frozenset[Path] = frozenset()
    if options.merge:
        files_by_path = {file.path: file for file in inputs.files}
        infos = read_headers(list(files_by_path))
        groups = [[files_by_path[path] for path in group] for group in group_captures(infos)]
        undated_paths = frozenset(path for path, info in infos.items() if info.capture_time is None)
    group_count = len(groups)
    groups += [[file] for group in groups if len(group) > 1 for file in group]
    jobs = [
        _make_job([file.path for file in group], destination, options.settings, output)
        for group, destination in zip(groups, assign_output_paths(groups, directory, suffix), strict=True)
    ]
    fallback_jobs = {job.source_paths[0]: job for job in jobs[group_count:]}
    gallery_directory = inputs.files[0].get_output_root(directory) if jobs else Path()
    return Plan(jobs[:group_count], inputs.outcomes, output, gallery_directory, undated_paths, fallback_jobs)


def _make_job(sources: Sequence[Path], destination: Path, settings: Settings, output: Output) -> Job:
    """Keep only the merge settings that apply, so that a lone frame's record is as without --merge."""
    if len(sources) == 1:
        if settings.align != Settings.align or settings.reference is not None:
            settings = replace(settings, align=Settings.align, reference=None)
    elif settings.reference is not None and get_file_id(settings.reference) not in map(get_file_id, sources):
        settings = replace(settings, reference=None)
    return Job(tuple(sources), destination, settings, output)
