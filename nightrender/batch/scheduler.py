"""Running jobs in threads, so that decoding, rendering and encoding overlap in bounded memory."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from nightrender.frame import Frame
from nightrender.settings import ImageSpec, Settings

if TYPE_CHECKING:
    from nightrender.analysis.metering import Metering
    from nightrender.rendering.pipeline import Pipeline, RenderedImage
    from nightrender.rendering.streaming import ProgressCallback

MAX_IN_FLIGHT = 16
#: A merge takes several times the memory of a render.
_MAX_MERGES_IN_FLIGHT = 4
_TICK_SECONDS = 0.1


class Concurrency(NamedTuple):
    #: The number of jobs in memory at once.
    max_in_flight: int
    #: How many of them may be rendering.
    max_renders: int


def choose_concurrency(device: str, core_count: int, *, has_merges: bool = False) -> Concurrency:
    """Choose the limits for a device.

    On a CPU, one render fills the cores, and the other jobs only cover its gaps. A CUDA GPU takes so little
    of a job's time that decoding, analysis and encoding set the rate, so each core gets a job.
    """
    if device.startswith("cuda"):
        max_in_flight = min(max(3, core_count), MAX_IN_FLIGHT)
        max_renders = max(2, max_in_flight // 2)
    else:
        max_in_flight = min(2 + core_count // 4, 6)
        max_renders = 2 if device == "cpu" and core_count >= 8 else 1
    return Concurrency(
        min(max_in_flight, _MAX_MERGES_IN_FLIGHT) if has_merges else max_in_flight, max_renders
    )


class SharedPipeline:
    """A FrameRenderer that jobs can hold before the weights have loaded. It limits concurrent renders."""

    def __init__(self) -> None:
        self._loaded: Future[tuple[Pipeline, threading.Semaphore]] = Future()

    def set_pipeline(self, pipeline: Pipeline, max_renders: int) -> None:
        self._loaded.set_result((pipeline, threading.Semaphore(max_renders)))

    def cancel_waiting(self) -> None:
        """Make the jobs that still wait for a pipeline fail."""
        self._loaded.cancel()

    @property
    def fingerprint(self) -> str:
        return self._loaded.result()[0].fingerprint

    def render_frame(
        self,
        frame: Frame,
        settings: Settings,
        spec: ImageSpec,
        *,
        metering: Metering | None = None,
        progress: ProgressCallback | None = None,
    ) -> RenderedImage:
        pipeline, render_semaphore = self._loaded.result()
        with render_semaphore:
            if progress is not None:
                progress(0)  # raises if the batch was stopped during the wait
            return pipeline.render_frame(frame, settings, spec, metering=metering, progress=progress)


class Scheduler:
    """A thread pool whose results are consumed by the thread that owns it."""

    def __init__(self, on_tick: Callable[[], None]) -> None:
        """`on_tick` is called in that thread, about ten times a second while it waits for results."""
        self._on_tick = on_tick
        self._executor = ThreadPoolExecutor(MAX_IN_FLIGHT)
        self._in_flight: list[Future[Any]] = []

    def start_task(self, task: Callable[[], object]) -> None:
        """Start `task` now. Its result is among those of the next `run_tasks`."""
        self._in_flight.append(self._executor.submit(task))

    def run_tasks[Result](
        self, tasks: Iterable[Callable[[], Result]], max_in_flight: int, *, ordered: bool = False
    ) -> Iterator[Result]:
        """Yield the tasks' results as they complete, or in order. Unconsumed results count as in flight."""
        waiting = iter(tasks)
        while True:
            for task in islice(waiting, max_in_flight - len(self._in_flight)):
                self.start_task(task)
            if not self._in_flight:
                return
            awaited = self._in_flight[:1] if ordered else self._in_flight
            for future in wait(awaited, _TICK_SECONDS, FIRST_COMPLETED).done:
                self._in_flight.remove(future)
                yield future.result()
            self._on_tick()

    def join_tasks(self) -> None:
        """Cancel the tasks that have not started, and wait for the others."""
        self._executor.shutdown(cancel_futures=True)
