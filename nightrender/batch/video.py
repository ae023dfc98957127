"""Rendering a sequence into one video, with a bounded number of frames in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple, cast

from nightrender.batch.outcomes import describe_failure, describe_result
from nightrender.batch.progress import ProgressTracker
from nightrender.batch.scheduler import Scheduler
from nightrender.batch.sequence import MeteredSequence
from nightrender.encoding.video import compute_default_video_size, open_video
from nightrender.frame import AnyArray
from nightrender.job import Job, JobResult, JobRunner
from nightrender.metadata.exif import Exif
from nightrender.metadata.provenance import Provenance
from nightrender.settings import Settings


class _VideoFrame(NamedTuple):
    job_index: int
    image: AnyArray
    exif: Exif
    notes: tuple[str, ...]


class VideoRenderer:
    """A frame that cannot be metered fails alone. The others share the video's outcome."""

    def __init__(
        self, runner: JobRunner, scheduler: Scheduler, tracker: ProgressTracker, max_in_flight: int
    ) -> None:
        self._runner = runner
        self._scheduler = scheduler
        self._tracker = tracker
        self._max_in_flight = max_in_flight

    def render_video(self, jobs: Sequence[Job], sequence: MeteredSequence) -> None:
        """Write the video of `jobs`, one for each frame, unless the same one is there already."""
        indices = {job.source_paths[0]: index for index, job in enumerate(jobs)}
        for path, error in sequence.errors.items():
            self._tracker.count_done(indices[path])
            self._tracker.set_outcome(indices[path], describe_failure(jobs[indices[path]], error))
        if not sequence.frames:
            return
        settings = _set_default_size(jobs[0].settings, next(iter(sequence.frames.values())).image_size)
        frame_jobs = {
            indices[path]: sequence.add_metering(replace(jobs[indices[path]], settings=settings))
            for path in sequence.frames
        }
        video_job = replace(jobs[0], sources=tuple(sequence.frames), settings=settings)
        try:
            outcome = describe_result(video_job, self._run_video_job(video_job, frame_jobs, sequence.digest))
        except Exception as error:  # a video without one of its frames would contradict its record
            outcome = describe_failure(video_job, error)
        self._tracker.set_outcome(min(frame_jobs), outcome)

    def _run_video_job(self, job: Job, frame_jobs: dict[int, Job], digest: str) -> JobResult:
        record = self._runner.build_record(job, digest)
        destination = self._runner.get_destination(job)
        if destination.has_existing_output():
            destination.verify_provenance(record)
            return JobResult(record, is_written=False)
        tasks = (partial(self._render_frame, index, frame_job) for index, frame_job in frame_jobs.items())
        frames = self._scheduler.run_tasks(tasks, self._max_in_flight, ordered=True)
        notes: dict[str, None] = {}
        write = partial(self._write_frames, job, record, frames, notes, destination.overwrite)
        return JobResult(record, destination.write_output(record, write), tuple(notes))

    def _write_frames(
        self,
        job: Job,
        record: Provenance,
        frames: Iterator[_VideoFrame],
        notes: dict[str, None],
        overwrite: bool,
    ) -> None:
        """Encode `frames`, and add their notes to the keys of `notes`."""
        first_frame = next(frames)
        with open_video(
            job.destination,
            job.output,
            frame_count=len(job.sources),
            exif=first_frame.exif,
            record=record,
            overwrite=overwrite,
        ) as video:
            for frame in chain([first_frame], frames):
                video.write_frame(frame.image)
                notes.update(dict.fromkeys(frame.notes))
                self._tracker.count_done(frame.job_index)

    def _render_frame(self, index: int, job: Job) -> _VideoFrame:
        capture, image = self._runner.render_image(job, partial(self._tracker.set_fraction, index))
        return _VideoFrame(index, cast(AnyArray, image), capture.exif, capture.frame.notes)


def _set_default_size(settings: Settings, image_size: tuple[int, int]) -> Settings:
    """Without a requested size, fit the video within 4K, which phones and browsers can decode."""
    if settings.size is not None or settings.preview:
        return settings
    width, height = settings.crop[2:] if settings.crop else image_size[::-1]
    return replace(settings, size=compute_default_video_size(width, height))
