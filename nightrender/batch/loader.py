"""Everything that a batch reads from its sources, read in worker processes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from nightrender.batch.worker_pool import WorkerDiedError, WorkerPool
from nightrender.decoding.capture import CaptureInfo, read_capture, read_capture_info
from nightrender.errors import InputError
from nightrender.job import Job, LoadedCapture, SourceLoader, list_setting_files
from nightrender.preparation import MergeProgress, prepare_capture
from nightrender.preprocessing.calibration import check_calibration_metadata
from nightrender.render_parameters import hash_files
from nightrender.settings import FilePath, ImageSpec, Settings


class WorkerLoader(SourceLoader):
    def __init__(self, workers: WorkerPool, settings: Settings) -> None:
        self._workers = workers
        self._settings = settings
        #: Set for a batch of one job, so that the worker's memory is free during the render.
        self.is_single_use = False

    def hash_files(self, paths: tuple[FilePath, ...]) -> str:
        return self._workers.call_function(hash_files, paths, path=paths[0], file_count=len(paths))

    def load_capture(self, job: Job, progress: MergeProgress) -> LoadedCapture:
        try:
            loaded = self._load_in_worker(job, progress)
        except WorkerDiedError:
            if len(job.sources) == 1:
                raise
            loaded = self._merge_without_fatal_sources(job, progress)
        if self.is_single_use:
            self._workers.release_idle_workers()
        return loaded

    def read_header(self, path: Path) -> CaptureInfo:
        """An unreadable file has an empty header, and fails later in a job of its own."""
        try:
            return self._workers.call_function(read_capture_info, path, path=path)
        except InputError:
            return CaptureInfo()

    def check_calibration(self, paths: Sequence[Path]) -> None:
        """Raise InputError for a calibration frame whose header does not match that of one of `paths`."""
        if paths and self._calibration_file_count:
            self._workers.call_function(
                check_calibration_metadata, paths, self._settings, path=paths[0], file_count=len(paths)
            )

    def call_decoder[Result](
        self,
        function: Callable[..., Result],
        *arguments: object,
        path: Path,
        progress: MergeProgress | None = None,
    ) -> Result:
        """As `WorkerPool.call_function`, with time for decoding the calibration frames too."""
        file_count = 1 + self._calibration_file_count
        return self._workers.call_function(
            function, *arguments, path=path, file_count=file_count, progress=progress
        )

    @cached_property
    def _calibration_file_count(self) -> int:
        return len(list_setting_files(self._settings))

    def _load_in_worker(self, job: Job, progress: MergeProgress) -> LoadedCapture:
        """Analysis in the worker overlaps with other jobs' renders, and does not compete for their GIL."""
        needs_analysis = job.metering is None and not self.is_single_use
        spec = job.output.image_spec if needs_analysis else None
        paths = job.source_paths
        capture, metering = self.call_decoder(
            _load_sources, paths, job.settings, spec, path=paths[0], progress=progress
        )
        return capture, metering or job.metering

    def _merge_without_fatal_sources(self, job: Job, progress: MergeProgress) -> LoadedCapture:
        """Decode each source alone to find those that kill a worker, and merge the others."""
        paths = job.source_paths
        errors: dict[int, WorkerDiedError] = {}
        for index, path in enumerate(paths):
            try:
                self._workers.call_function(_probe_source, path, job.settings, path=path)
            except WorkerDiedError as error:
                errors[index] = error
            except InputError:  # the merge itself leaves this source out
                continue
        indices = [index for index in range(len(paths)) if index not in errors]
        if not indices:
            raise errors[0]
        capture, metering = self._load_in_worker(
            replace(job, sources=tuple(paths[index] for index in indices)), progress
        )
        notes = (f"left out {paths[index].name}: {error.cause}" for index, error in errors.items())
        excluded = {indices[index]: cause for index, cause in capture.excluded.items()}
        capture = replace(
            capture,
            frame=capture.frame.add_notes(*notes),
            reference_index=indices[capture.reference_index],
            excluded=excluded | {index: error.cause for index, error in errors.items()},
        )
        return capture, metering


def _load_sources(
    paths: Sequence[Path], settings: Settings, spec: ImageSpec | None, progress: MergeProgress
) -> LoadedCapture:
    """Prepare the capture, and analyze it for `spec` if that is given."""
    capture = prepare_capture(paths, settings, progress)
    if spec is None:
        return capture, None
    from nightrender.rendering.pipeline import analyze_frame

    return capture, analyze_frame(capture.frame, settings, spec)


def _probe_source(path: Path, settings: Settings) -> None:
    read_capture(path, settings)
