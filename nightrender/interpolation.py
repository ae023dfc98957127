"""Interpolation and smoothing of a coarse grid, such as a map of lens shading gains."""

import numpy as np
from numpy.typing import ArrayLike

from nightrender.arrays import Array, ArraySpace, get_namespace, multiply_matrices
from nightrender.frame import FloatArray


def interpolate_grid(grid: FloatArray, rows: ArrayLike, columns: ArrayLike) -> FloatArray:
    """Sample `grid` (..., R, C) at every pair of `rows` and `columns`.

    Positions are fractional indices into the grid; those outside it take the value at the edge.

    Returns:
        (..., len(rows), len(columns)), float32 if `grid` is.
    """
    for axis, positions in ((-1, columns), (-2, rows)):
        last_index = grid.shape[axis] - 1
        clamped = np.clip(positions, 0, last_index)
        lower_index = clamped.astype(np.intp)
        weights = (clamped - lower_index).astype(np.float32)
        lower = grid.take(lower_index, axis)
        upper = grid.take(np.minimum(lower_index + 1, last_index), axis)
        grid = lower + (upper - lower) * (weights if axis == -1 else weights[:, None])
    return grid


def build_interpolation_matrix(positions: ArrayLike, knot_count: int, space: ArraySpace) -> Array:
    """Return the (len(positions), knot_count) float32 matrix that does `interpolate_grid` along one axis.

    It is computed in `space`, so that a GPU receives only the positions.
    """
    clamped = space.upload(np.clip(positions, 0, knot_count - 1).astype(np.float32))
    knots = space.upload(np.arange(knot_count, dtype=np.float32))
    return (1 - abs(clamped[:, None] - knots)).clip(0, 1)


def sample_grid(grid: FloatArray, rows: FloatArray, columns: FloatArray, space: ArraySpace) -> Array:
    """Return `interpolate_grid` of a float32 `grid` in `space`. The result may be read-only."""
    row_knots, column_knots = _find_knots(rows, grid.shape[-2]), _find_knots(columns, grid.shape[-1])
    knots = grid[..., row_knots, column_knots]
    uploaded = space.upload(knots.copy())
    if not np.ptp(knots):
        shape = (*grid.shape[:-2], len(rows), len(columns))
        return get_namespace(uploaded).broadcast_to(uploaded[..., :1, :1], shape)
    row_weights = build_interpolation_matrix(rows - row_knots.start, knots.shape[-2], space)
    column_weights = build_interpolation_matrix(columns - column_knots.start, knots.shape[-1], space)
    return multiply_matrices(multiply_matrices(row_weights, uploaded), column_weights.T)


def _find_knots(positions: FloatArray, knot_count: int) -> slice:
    """Return the knots that interpolation at `positions` reads."""
    first, last = np.clip([positions.min(), positions.max() + 1], 0, knot_count - 1).astype(int).tolist()
    return slice(first, last + 1)


def build_blur_matrix(length: int, std: float) -> FloatArray:
    """Return the (length, length) matrix of a Gaussian blur along one axis. Each row sums to 1."""
    distances = np.subtract.outer(np.arange(length), np.arange(length))
    weights = np.exp(-np.minimum(0.5 * (distances / std) ** 2, 40))
    return weights / weights.sum(axis=1, keepdims=True)
