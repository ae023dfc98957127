"""A linear thumbnail of a frame, for the decisions that depend on all of it."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from nightrender.frame import FloatArray, Frame
from nightrender.preprocessing.normalization import compute_signal_range, interpolate_shading


def compute_thumbnail(frame: Frame, long_edge: int = 256) -> NDArray[np.float32]:
    """Return each color's block means as camera RGB (h, w, 3), at most `long_edge` pixels on a side.

    The blocks cover all samples, as evenly as whole CFA periods allow. Values range from 0 at black to 1 at
    white, and are then multiplied by the lens shading gains. They are neither white-balanced nor clipped.
    """
    pattern = np.zeros((1, 1), np.uint8) if frame.pattern is None else frame.pattern
    row_period, column_period = pattern.shape
    scale = long_edge / max(frame.height, frame.width)
    row_edges = _compute_block_edges(frame.height, row_period, scale)
    column_edges = _compute_block_edges(frame.width, column_period, scale)
    totals = np.zeros((len(row_edges) - 1, len(column_edges) - 1, 3), np.float32)
    counts = np.zeros_like(totals)
    for y, colors in enumerate(pattern[: frame.height]):
        row_sums = _sum_rows(frame, row_edges, y, row_period)
        row_counts = _count_phase(row_edges, y, row_period)
        for x, color in enumerate(colors[: frame.width]):
            sums = np.add.reduceat(row_sums[:, x::column_period], column_edges[:-1] // column_period, axis=1)
            planes = slice(None) if frame.pattern is None else slice(color, color + 1)
            totals[..., planes] += np.atleast_3d(sums)
            counts[..., planes] += np.outer(row_counts, _count_phase(column_edges, x, column_period))[
                ..., None
            ]
    # A frame smaller than its CFA period lacks a color, which then takes the mean of the others.
    gray = totals.sum(2, keepdims=True) / counts.sum(2, keepdims=True)
    means = np.where(counts > 0, totals / np.maximum(counts, 1), gray)
    camera_rgb = means / np.float32(compute_signal_range(frame))
    row_centers, column_centers = ((edges[:-1] + edges[1:] - 1) / 2 for edges in (row_edges, column_edges))
    shading = interpolate_shading(frame, row_centers, column_centers)
    return np.asarray(camera_rgb if shading is None else camera_rgb * np.moveaxis(shading, 0, 2), np.float32)


def _compute_block_edges(length: int, period: int, scale: float) -> NDArray[np.intp]:
    """Return the start of each block along one axis, and then `length`."""
    period_count = length // period
    block_count = max(1, min(round(length * scale), period_count))
    starts = np.round(np.arange(block_count) * period_count / block_count).astype(np.intp) * period
    return np.append(starts, length)


def _count_phase(edges: NDArray[np.intp], phase: int, period: int) -> NDArray[np.intp]:
    """Count the rows or columns of each block whose index modulo `period` is `phase`."""
    return (np.diff(edges) - phase + period - 1) // period


def _sum_rows(frame: Frame, edges: NDArray[np.intp], phase: int, period: int) -> FloatArray:
    """Sum the rows of one phase, minus black, in each row of blocks: (h, W) or (h, W, 3)."""
    sums = np.empty((len(edges) - 1, *frame.samples.shape[1:]), np.float32)
    black_columns = np.arange(frame.width) % frame.black.shape[1]
    for row_sum, (top, bottom) in zip(sums, pairwise(edges), strict=True):
        frame.samples[top + phase : bottom : period].sum(0, dtype=np.float32, out=row_sum)
        black = frame.black[np.arange(top + phase, bottom, period) % len(frame.black)]
        row_sum -= black.sum(0).astype(np.float32).take(black_columns, axis=0)
    return sums
