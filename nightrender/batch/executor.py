"""One job of a batch, from a thread of its own: it always ends in an Outcome, and feeds the gallery."""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nightrender.batch.gallery import Gallery, get_preview_stem
from nightrender.batch.outcomes import describe_failure, describe_result
from nightrender.batch.plan import Plan
from nightrender.batch.progress import ProgressTracker
from nightrender.batch.report import Outcome
from nightrender.batch.sequence import MeteredSequence
from nightrender.encoding import Output
from nightrender.frame import Frame, HdrImage, LinearPicture
from nightrender.job import Job, JobRunner
from nightrender.metadata.provenance import Provenance

if TYPE_CHECKING:
    from nightrender.rendering.pipeline import RenderedImage
    from nightrender.rendering.streaming import ProgressCallback

_UNDATED_NOTE = "states no capture time, so it was not grouped; --merge with -o FILE merges any frames"


@dataclass(frozen=True)
class JobExecutor:
    plan: Plan
    runner: JobRunner
    tracker: ProgressTracker
    gallery: Gallery | None
    sequence: MeteredSequence | None

    def execute_job(self, index: int, job: Job) -> None:
        """Run `job`, and give its outcome to the tracker under `index`.

        A frame that an automatic group's merge leaves out may show another scene, so it is rendered alone.
        """
        progress = partial(self.tracker.set_fraction, index)
        outcome = self._time_job(job, progress)
        for source in outcome.left_out:
            if fallback_job := self.plan.fallback_jobs.get(Path(source)):
                self.tracker.add_fallback_outcome(self._time_job(fallback_job, lambda fraction: progress(1)))
        self.tracker.count_done(index)
        self.tracker.set_outcome(index, outcome)

    def _time_job(self, job: Job, progress: ProgressCallback) -> Outcome:
        start_time = time.perf_counter()
        try:
            outcome = self._run_job(job, progress)
        except Exception as error:
            outcome = describe_failure(job, error)
        if outcome.status == "rendered" and job.source_paths[0] in self.plan.undated_paths:
            outcome = replace(outcome, notes=(*outcome.notes, _UNDATED_NOTE))
        return replace(outcome, seconds=round(time.perf_counter() - start_time, 3))

    def _run_job(self, job: Job, progress: ProgressCallback) -> Outcome:
        if self.sequence is not None:
            job = self.sequence.add_metering(job)
        if self.gallery is None:
            return describe_result(job, self.runner.run_job(job, progress))
        result = self.runner.run_job(job, progress, partial(self._save_previews, job, progress))
        stem = get_preview_stem(result.record)
        if not self.gallery.has_previews(stem):  # the image is from a run without a gallery
            capture, image = self.runner.render_image(_make_preview_job(job), progress)
            self._save_previews(job, progress, result.record, capture.frame, image)
        return replace(describe_result(job, result), preview=stem)

    def _save_previews(
        self, job: Job, progress: ProgressCallback, record: Provenance, frame: Frame, image: RenderedImage
    ) -> None:
        assert self.gallery is not None
        if isinstance(image, LinearPicture):
            image = self.runner.render_frame(_make_preview_job(job), frame, progress)
        assert not isinstance(image, LinearPicture)
        pixels = image.sdr if isinstance(image, HdrImage) else image
        self.gallery.save_previews(get_preview_stem(record), job, frame, pixels)


def _make_preview_job(job: Job) -> Job:
    output = Output("jpg", color_space=job.output.color_space)
    return replace(job, settings=replace(job.settings, preview=True), output=output)
