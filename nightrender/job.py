"""A job, from its sources to its output file: guard, resume, decode, render, record and save.

`Renderer.render_file` and batches both run their jobs through `JobRunner.run_job`.
"""

import errno
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from nightrender.encoding import Output, save_picture
from nightrender.encoding.destination import Destination, WriteGuard
from nightrender.errors import OutputError, UsageError
from nightrender.filesystem import restore_utf8
from nightrender.frame import Frame
from nightrender.metadata.provenance import Provenance
from nightrender.preparation import FrameSource, MergeProgress, PreparedCapture, prepare_capture
from nightrender.preprocessing.calibration import check_calibration_metadata, list_calibration_files
from nightrender.render_parameters import collect_render_parameters, hash_files
from nightrender.settings import LOOK_SETTINGS, FilePath, ImageSpec, Settings

if TYPE_CHECKING:
    from nightrender.analysis.metering import Metering
    from nightrender.rendering.pipeline import Pipeline, RenderedImage
    from nightrender.rendering.streaming import ProgressCallback

#: The frame to render, and its metering unless that is left to the render.
type LoadedCapture = tuple[PreparedCapture, Metering | None]

#: The fraction of a job's progress that merging takes, if the job has several sources.
MERGE_FRACTION = 0.6
_DISK_FULL_ERRNOS = {errno.ENOSPC, errno.EDQUOT}


@dataclass(frozen=True)
class Job:
    #: Several sources are merged.
    sources: tuple[FrameSource, ...]
    destination: Path
    settings: Settings
    #: The result of `Output.for_file(destination)`.
    output: Output
    #: For a frame of a sequence: its smoothed metering, and the digest of all frames, on which that depends.
    metering: Metering | None = None
    sequence_digest: str | None = None

    @property
    def source_paths(self) -> tuple[Path, ...]:
        """The sources that are files."""
        return tuple(Path(source) for source in self.sources if not isinstance(source, Frame))


@dataclass(frozen=True)
class JobResult:
    record: Provenance
    #: False if the same output was there already.
    is_written: bool
    notes: tuple[str, ...] = ()
    is_location_removed: bool = False
    #: The indices of the sources that a merge left out.
    excluded_indices: tuple[int, ...] = ()


class FrameRenderer(Protocol):
    """The part of `Pipeline` that a job uses."""

    @property
    def fingerprint(self) -> str: ...

    def render_frame(
        self,
        frame: Frame,
        settings: Settings,
        spec: ImageSpec,
        *,
        metering: Metering | None = None,
        progress: ProgressCallback | None = None,
    ) -> RenderedImage: ...


class SourceLoader:
    """Reads source files in this process. A batch substitutes a subclass that reads them in workers."""

    def hash_files(self, paths: tuple[FilePath, ...]) -> str:
        return hash_files(paths)

    def load_capture(self, job: Job, progress: MergeProgress) -> LoadedCapture:
        return prepare_capture(job.sources, job.settings, progress), job.metering


class JobRunner:
    """Runs jobs that share a renderer and an overwrite policy. Several threads may use it at once."""

    def __init__(
        self, renderer: FrameRenderer, loader: SourceLoader, guard: WriteGuard, *, overwrite: bool
    ) -> None:
        self._renderer = renderer
        self._loader = loader
        self._guard = guard
        self._overwrite = overwrite
        self._hash_shared_files: Callable[..., str] = cache(loader.hash_files)
        #: The cause, for each directory in which a write has failed for lack of space.
        self._full_directories: dict[Path, str] = {}

    def run_job(
        self,
        job: Job,
        progress: ProgressCallback,
        on_render: Callable[[Provenance, Frame, RenderedImage], None] | None = None,
    ) -> JobResult:
        """Write the job's output, unless the same one is there already.

        Args:
            progress: Called with the completed fraction. An exception that it raises ends the job.
            on_render: Called between rendering and saving.

        Raises:
            InputError: If a source cannot be decoded.
            OutputError: If the output cannot be written, or another file is there that must stay.
        """
        destination = self.get_destination(job)
        if destination.has_existing_output():
            record = self.build_record(job, self._hash_sources(job))
            excluded_names = set(destination.verify_provenance(record).excluded_sources)
            excluded_indices = tuple(
                index
                for index, name in enumerate(record.merged_sources)
                if restore_utf8(name) in excluded_names
            )
            return JobResult(
                _add_exclusions(record, excluded_indices), False, excluded_indices=excluded_indices
            )
        if cause := self._full_directories.get(job.destination.parent):
            raise OutputError(job.destination, cause)

        merge_digest = self._hash_sources(job) if len(job.sources) > 1 else None
        capture, image = self.render_image(job, progress)
        record = self.build_record(job, capture.digest if merge_digest is None else merge_digest)
        exif, notes, excluded_indices = capture.exif, capture.frame.notes, tuple(sorted(capture.excluded))
        record = _add_exclusions(record, excluded_indices)
        if on_render is not None:
            on_render(record, capture.frame, image)
        del capture  # frees the samples before encoding

        save = partial(
            save_picture,
            image,
            job.destination,
            job.output,
            exif=exif,
            record=record,
            overwrite=self._overwrite,
        )
        try:
            is_written = destination.write_output(record, save)
        except OutputError as error:
            if getattr(error.__cause__, "errno", None) in _DISK_FULL_ERRNOS:
                self._full_directories[job.destination.parent] = error.cause
            raise
        is_location_removed = exif.has_location and not job.output.keep_gps
        return JobResult(record, is_written, notes, is_location_removed, excluded_indices)

    def render_image(self, job: Job, progress: ProgressCallback) -> tuple[PreparedCapture, RenderedImage]:
        """Decode, calibrate, merge and render the job's sources, without saving."""
        merge_fraction = MERGE_FRACTION if len(job.sources) > 1 else 0.0
        capture, metering = self._loader.load_capture(
            job, lambda completed, frame_count: progress(merge_fraction * completed / frame_count)
        )
        image = self.render_frame(
            replace(job, metering=metering),
            capture.frame,
            lambda fraction: progress(merge_fraction + (1 - merge_fraction) * fraction),
        )
        return capture, image

    def render_frame(self, job: Job, frame: Frame, progress: ProgressCallback) -> RenderedImage:
        spec = job.output.image_spec
        return self._renderer.render_frame(
            frame, job.settings, spec, metering=job.metering, progress=progress
        )

    def get_destination(self, job: Job) -> Destination:
        return Destination(job.destination, self._guard, self._overwrite)

    def build_record(self, job: Job, source_digest: str) -> Provenance:
        parameters = collect_render_parameters(
            job.settings, job.output, self._renderer.fingerprint, self._hash_shared_files
        )
        if job.sequence_digest is not None:
            parameters["sequence"] = job.sequence_digest
        names = tuple("" if isinstance(source, Frame) else Path(source).name for source in job.sources)
        return Provenance(names[0], source_digest, parameters, names if len(names) > 1 else ())

    def _hash_sources(self, job: Job) -> str:
        """Return "" if a source is in memory, so that the output never counts as up to date."""
        paths = job.source_paths
        return self._loader.hash_files(paths) if len(paths) == len(job.sources) else ""


def render_to_file(
    pipeline: Pipeline,
    sources: Sequence[FrameSource],
    destination: FilePath,
    settings: Settings,
    output: Output,
    *,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> None:
    """Validate one job and run it in this process.

    Raises:
        UsageError: If `sources` is empty, or an option cannot apply.
    """
    job = Job(tuple(sources), Path(destination), settings, output.for_file(destination))
    if not job.sources:
        raise UsageError("sources is empty; give at least one RAW file or Frame")
    if job.output.is_video:
        raise UsageError(f"{job.destination}: a video needs Batch(sequence=True)")
    check_look_settings(settings, job.output)
    pipeline.validate_settings(settings, job.output.image_spec)
    check_calibration_metadata(job.source_paths, settings)
    guard = WriteGuard([*job.source_paths, *list_setting_files(settings), pipeline.weights_path])
    runner = JobRunner(pipeline, SourceLoader(), guard, overwrite=overwrite)
    runner.run_job(job, progress or (lambda fraction: None))


def _add_exclusions(record: Provenance, excluded_indices: Sequence[int]) -> Provenance:
    return replace(record, excluded_sources=tuple(record.merged_sources[index] for index in excluded_indices))


def list_setting_files(settings: Settings) -> list[Path]:
    """Return the dark and flat frames that `settings` names, with directories expanded."""
    return list_calibration_files([*settings.dark_frame_paths, *settings.flat_frame_paths])


def check_look_settings(settings: Settings, output: Output) -> None:
    """Raise UsageError if `settings` changes the look and `output` is linear, which is always neutral."""
    names = [name for name in settings.list_changed_fields() if name in LOOK_SETTINGS and name != "look"]
    if names and output.image_spec.kind == "linear":
        options = " and ".join(f"--{name}" for name in names)
        raise UsageError(f"{options} cannot apply to {output.format}, which has no look")
