"""The frames of one merge. Only summaries stay in memory; the samples are read back when they are needed."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import BinaryIO, Self

import numpy as np

from nightrender.frame import Frame
from nightrender.merging.layout import BlockLayout
from nightrender.merging.selection import FrameSummary, summarize_frame

#: The temporary directory may be in memory, so frames beyond this many bytes are decoded again instead.
MAX_SPOOL_SIZE = 1 << 30


class FrameStack(ExitStack):
    """Frames of one size and CFA, by index. As a context manager, it deletes its temporary file on exit."""

    #: Set by the first `add_frame`.
    layout: BlockLayout

    def __init__(self, reload_frame: Callable[[int], Frame]) -> None:
        """Create an empty stack. `reload_frame` decodes a frame that was not spooled."""
        super().__init__()
        self.summaries: dict[int, FrameSummary] = {}
        self._minimum: Frame | None = None
        self._reload_frame = reload_frame
        #: For each spooled frame, its offset in the file and the frame with a placeholder for its samples.
        self._spooled: dict[int, tuple[int, Frame]] = {}
        self._spool_size = 0
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def add_frame(self, index: int, frame: Frame, *, spool: bool) -> None:
        """Summarize `frame`. With `spool`, also write its samples to the temporary file if there is room."""
        samples = frame.samples
        if self._minimum is None:
            self.layout = BlockLayout.from_frame(frame)
            self._minimum = replace(frame, samples=samples.copy())
        elif samples.dtype == self._minimum.samples.dtype:
            np.minimum(self._minimum.samples, samples, out=self._minimum.samples)
        self.summaries[index] = summarize_frame(frame, self.layout)
        if spool and self._spool_size + samples.nbytes <= MAX_SPOOL_SIZE:
            with suppress(OSError):
                self._spool.seek(self._spool_size)
                samples.tofile(self._spool)
                placeholder = np.broadcast_to(samples.dtype.type(0), samples.shape)
                self._spooled[index] = self._spool_size, replace(frame, samples=placeholder)
                self._spool_size += samples.nbytes

    def read_frame(self, index: int) -> Frame:
        """Return a frame that was added. May be called from several threads."""
        if index not in self._spooled:
            return self._reload_frame(index)
        offset, frame = self._spooled[index]
        with self._lock:
            self._spool.seek(offset)
            samples = np.fromfile(self._spool, frame.samples.dtype, frame.samples.size)
        return replace(frame, samples=samples.reshape(frame.samples.shape))

    def pop_minimum(self) -> Frame:
        """Return the frame of each sample's minimum over the stack, and release it."""
        minimum, self._minimum = self._minimum, None
        assert minimum is not None
        return minimum

    @cached_property
    def _spool(self) -> BinaryIO:
        return self.enter_context(tempfile.TemporaryFile(buffering=0))
