"""The padded grid of blocks on which all frames of a merge are processed.

A block is the smallest square that holds every color: 2×2 samples for Bayer, 3×3 for X-Trans, 4×4 for Quad
Bayer. A guide has one value per block. A group is 2×2 blocks, whose samples share a flow vector and a weight.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nightrender.cfa import tile_pattern
from nightrender.frame import AnyArray, FloatArray, Frame, Rect
from nightrender.preprocessing.normalization import normalize_samples

#: The side of a group, in blocks.
GROUP_SCALE = 2
#: The grid's sides are multiples of this, so that it can be halved and tiled without a remainder.
_GRID_MULTIPLE = 32
#: About this many samples are processed at a time, so that temporary arrays stay in the CPU's cache.
_STRIP_SAMPLE_COUNT = 200_000
#: Strips start at multiples of this many blocks.
_STRIP_ALIGNMENT = 4


@dataclass(frozen=True)
class BlockLayout:
    #: The size of a frame in samples.
    height: int
    width: int
    #: 3 for linear RGB, and otherwise 1.
    channel_count: int
    #: A square period of the CFA, whose side is one or two blocks. All green without a CFA.
    pattern: NDArray[np.uint8]
    block_size: int

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        if frame.pattern is None:
            return cls(frame.height, frame.width, frame.samples[0, 0].size, np.ones((2, 2), np.uint8), 2)
        period = math.lcm(*frame.pattern.shape)
        pattern = tile_pattern(frame.pattern, period, period)
        half = period // GROUP_SCALE
        is_half_complete = period % GROUP_SCALE == 0 and _count_block_colors(pattern, half).all()
        block_size = half if is_half_complete else period
        return cls(frame.height, frame.width, 1, pattern, block_size)

    @property
    def period(self) -> int:
        return len(self.pattern)

    @property
    def has_color_filter(self) -> bool:
        return bool((self.pattern != 1).any())

    @cached_property
    def color_fractions(self) -> FloatArray:
        """The fraction of the samples that has each color."""
        counts = np.bincount(self.pattern.ravel()) if self.has_color_filter else np.ones(3)
        return (counts / counts.sum()).astype(np.float32)

    @property
    def group_size(self) -> int:
        return GROUP_SCALE * self.block_size

    @property
    def group_shape(self) -> tuple[int, int]:
        return self.shape[0] // GROUP_SCALE, self.shape[1] // GROUP_SCALE

    @property
    def margin(self) -> int:
        """The samples that `read_signal` adds on each side of the grid."""
        return 2 * self.period

    @property
    def valid_shape(self) -> tuple[int, int]:
        """The rows and columns of blocks that hold samples of the frame."""
        return math.ceil(self.height / self.block_size), math.ceil(self.width / self.block_size)

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of blocks, padding included."""
        rows, columns = (math.ceil(length / _GRID_MULTIPLE) * _GRID_MULTIPLE for length in self.valid_shape)
        return rows, columns

    @cached_property
    def strips(self) -> list[slice]:
        """Ranges of block rows that cover the grid."""
        rows, columns = self.shape
        row_sample_count = columns * self.block_size**2 * self.channel_count
        step = math.ceil(_STRIP_SAMPLE_COUNT / row_sample_count / _STRIP_ALIGNMENT) * _STRIP_ALIGNMENT
        return [slice(top, min(top + step, rows)) for top in range(0, rows, step)]

    @cached_property
    def luminance_weights(self) -> FloatArray:
        """Sample weights over one period, with a mean of 1, that give every block the same mix of colors."""
        counts = _count_block_colors(self.pattern, self.block_size)
        weights = counts.mean((0, 1)) / np.maximum(counts, 1)
        rows, columns = np.indices(self.pattern.shape) // self.block_size
        return weights[rows, columns, self.pattern].astype(np.float32)

    def read_signal(self, frame: Frame, out: FloatArray | None = None) -> FloatArray:
        """Return the normalized samples (channel_count, rows, columns) of the grid and its margin.

        Positions outside the frame repeat the nearest period of the CFA.

        Args:
            out: An earlier result to overwrite.
        """
        margin = self.margin
        rows, columns = (
            self._compute_source_indices(block_count * self.block_size, length)
            for block_count, length in zip(self.shape, (self.height, self.width), strict=True)
        )
        signal = np.empty((self.channel_count, len(rows), len(columns)), np.float32) if out is None else out
        interior = signal[:, margin : margin + self.height, margin : margin + self.width]
        for strip in self.strips:
            target = interior[:, strip.start * self.block_size : strip.stop * self.block_size]
            if target.size:
                area = Rect(strip.start * self.block_size, 0, *target.shape[1:])
                target[:] = np.moveaxis(np.atleast_3d(normalize_samples(frame, area)), 2, 0)
        for indices, view in ((rows, signal), (columns, signal.swapaxes(1, 2))):
            outside = np.flatnonzero(indices != np.arange(len(indices)))
            view[:, outside] = view[:, indices[outside]]
        return signal

    def get_strip(self, signal: FloatArray, strip: slice) -> FloatArray:
        """Return a view of the samples that belong to the block rows `strip`, without the margin."""
        margin = self.margin
        rows = slice(margin + strip.start * self.block_size, margin + strip.stop * self.block_size)
        return signal[:, rows, margin:-margin]

    def get_group_rows(self, strip: slice) -> slice:
        return slice(strip.start // GROUP_SCALE, strip.stop // GROUP_SCALE)

    def split_blocks(self, samples: AnyArray, scale: int = 1) -> AnyArray:
        """Return (C, H, W) samples as a view (C, size, size, rows, columns) of squares of `scale` blocks."""
        channel_count, height, width = samples.shape
        size = scale * self.block_size
        return samples.reshape(channel_count, height // size, size, width // size, size).transpose(
            0, 2, 4, 1, 3
        )

    def _compute_source_indices(self, padded_length: int, length: int) -> NDArray[np.intp]:
        """Map each position of a padded axis to one inside the frame with the same CFA phase."""
        positions = np.arange(-self.margin, padded_length + self.margin)
        excess = np.maximum(positions - (length - 1), 0)
        indices = np.where(
            positions < 0, positions % self.period, positions + -excess // self.period * self.period
        )
        return np.clip(indices, 0, length - 1) + self.margin


def _count_block_colors(pattern: NDArray[np.uint8], block_size: int) -> NDArray[np.intp]:
    """Count the samples (block rows, block columns, 3) of each color in each block of `pattern`."""
    block_count = len(pattern) // block_size
    is_color = pattern[..., None] == np.arange(3)
    return is_color.reshape(block_count, block_size, block_count, block_size, 3).sum((1, 3))
