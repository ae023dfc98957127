"""Running a batch: its stages in order, from the plan to the report."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nightrender.batch.documents import Document, check_report_collision
from nightrender.batch.executor import JobExecutor
from nightrender.batch.gallery import PAGE_NAME, PAGE_SIGNATURE, Gallery
from nightrender.batch.loader import WorkerLoader
from nightrender.batch.options import BatchOptions
from nightrender.batch.plan import make_plan
from nightrender.batch.progress import Progress, ProgressTracker
from nightrender.batch.ranks import add_rank_suffix, gather_reports
from nightrender.batch.report import REPORT_SIGNATURE, Report
from nightrender.batch.scheduler import MAX_IN_FLIGHT, Scheduler, SharedPipeline, choose_concurrency
from nightrender.batch.sequence import FrameMetering, MeteredSequence, build_sequence, meter_source
from nightrender.batch.video import VideoRenderer
from nightrender.batch.worker_pool import WorkerPool
from nightrender.decoding.capture import CaptureInfo
from nightrender.distributed import DistributedContext
from nightrender.encoding.destination import WriteGuard
from nightrender.errors import NightrenderError, UsageError
from nightrender.filesystem import clear_partial_files
from nightrender.inference.backend import get_cpu_thread_count
from nightrender.job import JobRunner, list_setting_files
from nightrender.settings import FilePath

if TYPE_CHECKING:
    from nightrender.renderer import Renderer
    from nightrender.rendering.pipeline import Pipeline

__all__ = ["Batch", "BatchRunner", "Progress"]


class Batch(BatchOptions):
    """What to render and where to. Each field has the command-line option of the same name."""

    # Quoted, since inspect.signature evaluates annotations and Renderer is not imported at run time.
    def run(self, renderer: "Renderer", *, progress: Callable[[Progress], None] | None = None) -> Report:  # noqa: UP037
        """Render all inputs. The error of an input goes into its Outcome, and is not raised.

        Raises:
            UsageError: If an option cannot apply.
            FileError: If a calibration frame, the report or the gallery cannot be used.
        """
        pipeline = renderer.pipeline
        with WorkerPool() as workers:
            runner = BatchRunner(self, workers, progress=progress, read_paths=[pipeline.weights_path])
            runner.run_batch(lambda: pipeline)
        assert runner.report is not None
        return runner.report


class BatchRunner:
    """One process's part of a batch. `progress` is called in the thread that creates and runs it."""

    def __init__(
        self,
        options: BatchOptions,
        workers: WorkerPool,
        *,
        context: DistributedContext = DistributedContext(),  # noqa: B008
        progress: Callable[[Progress], None] | None = None,
        read_paths: Iterable[FilePath] = (),
    ) -> None:
        """Plan the batch, and make every check that needs no weights.

        Args:
            read_paths: The files that the run reads besides those in `options`, such as the weights.
        """
        #: Set when the jobs end or are interrupted. It stays None on a rank that reports through rank 0.
        self.report: Report | None = None
        self._start_time = time.perf_counter()
        self._options, self._workers, self._context = options, workers, context
        self._tracker = ProgressTracker(progress)
        self._loader = WorkerLoader(workers, options.settings)
        self._plan = plan = make_plan(options, self._read_headers)
        if plan.output.is_video:
            self._jobs = plan.jobs if context.is_main else []
            self._outcome_count = min(len(self._jobs), 1)
        else:
            self._jobs = plan.jobs[context.rank :: context.world_size]
            self._outcome_count = len(self._jobs)
        self._loader.is_single_use = len(self._jobs) == 1 and not options.gallery
        self._unplanned_outcomes = tuple(plan.outcomes) if context.is_main else ()

        sources = [path for job in plan.jobs for path in job.source_paths]
        guard = WriteGuard([*sources, *list_setting_files(options.settings), *read_paths])
        self._gallery = self._report_document = None
        if options.gallery and plan.jobs:
            self._gallery = Gallery(self._open_document(plan.directory / PAGE_NAME, PAGE_SIGNATURE, guard))
        if options.report is not None:
            self._report_document = self._open_document(Path(options.report), REPORT_SIGNATURE, guard)
            check_report_collision(self._report_document.path, self._list_output_paths())
        self._loader.check_calibration(sources)

        self._pipeline = SharedPipeline()
        self._runner = JobRunner(self._pipeline, self._loader, guard, overwrite=options.overwrite)
        self._scheduler = Scheduler(self._tracker.emit_progress)

    def run_batch(self, load_pipeline: Callable[[], Pipeline]) -> None:
        """Run the jobs, set `report`, and write the gallery and the report's file."""
        try:
            with self._gallery.retain_previews() if self._gallery else nullcontext():
                self._run_jobs(load_pipeline)
                self._finish_report()
        except KeyboardInterrupt:
            if self.report is None and not self._context.has_store:
                self.report = self._add_unplanned_outcomes(self._build_job_report())
            raise
        finally:
            if self.report is not None and self._report_document is not None:
                self._report_document.write_content(self.report.to_json().encode())

    def _open_document(self, path: Path, signature: str, guard: WriteGuard) -> Document:
        document = Document(add_rank_suffix(path, self._context), signature, guard, self._options.overwrite)
        document.check_destination()
        return document

    def _list_output_paths(self) -> list[Path]:
        gallery_paths = [self._gallery.page.path, self._gallery.preview_directory] if self._gallery else []
        jobs = [*self._plan.jobs, *self._plan.fallback_jobs.values()]
        return [job.destination for job in jobs] + gallery_paths

    def _read_headers(self, paths: Sequence[Path]) -> dict[Path, CaptureInfo]:
        self._tracker.start_stage("grouping", len(paths))
        infos = {}
        for path in paths:
            infos[path] = self._loader.read_header(path)
            self._tracker.count_done()
            self._tracker.emit_progress()
        return infos

    def _run_jobs(self, load_pipeline: Callable[[], Pipeline]) -> None:
        self._tracker.start_rendering(self._jobs)
        for outcome in self._unplanned_outcomes:
            self._tracker.announce_outcome(outcome)
        for directory in {job.destination.parent for job in self._jobs}:
            clear_partial_files(directory)
        try:
            if self._jobs and self._options.sequence:
                self._run_sequence(self._start_pipeline(load_pipeline()))
            elif self._jobs:
                first_task, *other_tasks = self._create_tasks(None)
                self._scheduler.start_task(first_task)  # its file is decoded while the weights load
                self._run_tasks(other_tasks, self._start_pipeline(load_pipeline()))
            self._tracker.emit_progress()
        finally:
            # Renders end at their next tile, and an image that is being saved is finished.
            self._tracker.stop_jobs()
            self._pipeline.cancel_waiting()
            self._workers.stop_workers()
            self._scheduler.join_tasks()

    def _start_pipeline(self, pipeline: Pipeline) -> int:
        """Validate the settings against `pipeline` and unblock the waiting jobs.

        Returns:
            The maximum number of jobs in flight.
        """
        pipeline.validate_settings(self._options.settings, self._plan.output.image_spec)
        if self._options.sequence and not pipeline.has_linear_output:
            raise UsageError("these weights output finished sRGB, so --sequence cannot apply")
        has_merges = any(len(job.sources) > 1 for job in self._jobs)
        concurrency = choose_concurrency(pipeline.device, get_cpu_thread_count(), has_merges=has_merges)
        self._tracker.device = pipeline.device
        self._pipeline.set_pipeline(pipeline, concurrency.max_renders)
        return concurrency.max_in_flight

    def _create_tasks(self, sequence: MeteredSequence | None) -> list[Callable[[], None]]:
        executor = JobExecutor(self._plan, self._runner, self._tracker, self._gallery, sequence)
        return [partial(executor.execute_job, index, job) for index, job in enumerate(self._jobs)]

    def _run_tasks(self, tasks: Sequence[Callable[[], None]], max_in_flight: int) -> None:
        for _ in self._scheduler.run_tasks(tasks, max_in_flight):
            pass

    def _run_sequence(self, max_in_flight: int) -> None:
        self._tracker.start_stage("metering", len(self._plan.jobs))
        tasks = (partial(self._meter_source, job.source_paths[0]) for job in self._plan.jobs)
        results = self._scheduler.run_tasks(tasks, min(get_cpu_thread_count(), MAX_IN_FLIGHT))
        sequence = build_sequence(dict(results))
        self._tracker.start_rendering(self._jobs)
        if self._plan.output.is_video:
            self._outcome_count = len(sequence.errors) + min(len(sequence.frames), 1)
            video = VideoRenderer(self._runner, self._scheduler, self._tracker, max_in_flight)
            video.render_video(self._jobs, sequence)
        else:
            self._run_tasks(self._create_tasks(sequence), max_in_flight)

    def _meter_source(self, path: Path) -> tuple[Path, FrameMetering | NightrenderError]:
        settings, spec = self._options.settings, self._plan.output.image_spec
        try:
            return path, self._loader.call_decoder(meter_source, path, settings, spec, path=path)
        except NightrenderError as error:
            return path, error
        finally:
            self._tracker.count_done()

    def _finish_report(self) -> None:
        job_report = gather_reports(self._build_job_report(), self._context)
        if job_report is None:
            return
        self.report = self._add_unplanned_outcomes(job_report)
        if self._gallery is not None and any(outcome.preview for outcome in self.report.files):
            self._gallery.write_page(self.report.files)
            self.report = replace(self.report, gallery=str(self._gallery.page.path))

    def _build_job_report(self) -> Report:
        outcomes = [outcome for _, outcome in sorted(self._tracker.outcomes.items())]
        fallback_outcomes = sorted(self._tracker.fallback_outcomes, key=lambda outcome: outcome.source)
        return Report(
            files=(*outcomes, *fallback_outcomes),
            total=self._outcome_count + len(fallback_outcomes),
            device=self._tracker.device or None,
            seconds=round(time.perf_counter() - self._start_time, 3),
        )

    def _add_unplanned_outcomes(self, report: Report) -> Report:
        outcomes = self._unplanned_outcomes
        return replace(report, files=report.files + outcomes, total=report.total + len(outcomes))
