"""Collecting progress and outcomes from the job threads, and reporting them in the calling thread."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from nightrender.batch.report import Outcome
from nightrender.batch.worker_pool import BatchStoppedError
from nightrender.job import MERGE_FRACTION, Job

Stage = Literal["grouping", "metering", "rendering"]

#: The fraction of a job at which its render is complete. The rest is encoding.
_RENDERED_FRACTION = 0.95


@dataclass(frozen=True)
class Progress:
    stage: Stage
    #: While rendering, the jobs done, with the completed fraction of those in flight. Before, files.
    done: float
    total: int
    #: Empty until the weights have loaded.
    device: str
    #: The outcomes that are new since the last call.
    finished: tuple[Outcome, ...] = ()
    #: The frames merged so far, and the number of frames in all merges.
    merged_frames: int = 0
    total_frames: int = 0


class ProgressTracker:
    """Any thread may record progress and outcomes. The batch's thread starts stages and emits progress."""

    def __init__(self, callback: Callable[[Progress], None] | None) -> None:
        self.device = ""
        #: By job index.
        self.outcomes: dict[int, Outcome] = {}
        #: Of the frames that were rendered alone after their merge left them out.
        self.fallback_outcomes: list[Outcome] = []
        self._callback = callback
        self._lock = threading.Lock()
        self._is_stopped = False
        self._unreported: list[Outcome] = []
        self._merge_sizes: list[int] = []
        self._total_frames = 0
        self.start_stage("grouping", 0)

    def start_stage(self, stage: Stage, total: int) -> None:
        self._stage, self._total = stage, total
        self._done = self._merged_frames = 0
        self._fractions: dict[int, float] = {}

    def start_rendering(self, jobs: Sequence[Job]) -> None:
        self.start_stage("rendering", len(jobs))
        self._merge_sizes = [len(job.sources) if len(job.sources) > 1 else 0 for job in jobs]
        self._total_frames = sum(self._merge_sizes)

    def set_fraction(self, index: int, fraction: float) -> None:
        """Record a job's progress.

        Raises:
            BatchStoppedError: After `stop_jobs`, which ends the job.
        """
        if self._is_stopped:
            raise BatchStoppedError
        with self._lock:
            self._fractions[index] = fraction

    def count_done(self, index: int | None = None) -> None:
        """Count one file of the current stage as done, or the job with this index."""
        with self._lock:
            self._done += 1
            if index is not None:
                self._fractions.pop(index, None)
                self._merged_frames += self._merge_sizes[index]

    def set_outcome(self, index: int, outcome: Outcome) -> None:
        if self.announce_outcome(outcome):
            self.outcomes[index] = outcome

    def add_fallback_outcome(self, outcome: Outcome) -> None:
        if self.announce_outcome(outcome):
            self.fallback_outcomes.append(outcome)

    def announce_outcome(self, outcome: Outcome) -> bool:
        """Include `outcome` in the next Progress. Return False for a failure that `stop_jobs` caused."""
        if self._is_stopped and outcome.error:
            return False
        with self._lock:
            self._unreported.append(outcome)
        return True

    def stop_jobs(self) -> None:
        self._is_stopped = True

    def emit_progress(self) -> None:
        with self._lock:
            finished, self._unreported = tuple(self._unreported), []
            done = self._done + _RENDERED_FRACTION * sum(self._fractions.values())
            merged_frames = self._merged_frames + sum(
                int(self._merge_sizes[index] * min(fraction / MERGE_FRACTION, 1))
                for index, fraction in self._fractions.items()
            )
        if self._callback is not None:
            self._callback(
                Progress(
                    self._stage, done, self._total, self.device, finished, merged_frames, self._total_frames
                )
            )
