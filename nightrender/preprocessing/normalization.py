"""Black level, white level and lens shading, for any part of a frame.

Nothing is clipped: noise below the black level stays negative, since clipping it would lift the shadows.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nightrender.arrays import HOST, Array, ArraySpace, get_namespace
from nightrender.cfa import tile_pattern
from nightrender.frame import AnyArray, FloatArray, Frame, Rect
from nightrender.interpolation import sample_grid

#: The levels of `encode_samples`.
_ENCODED_BLACK, _ENCODED_WHITE = 4096, 65535


def compute_signal_range(frame: Frame) -> float:
    """Return the sample units from black to white.

    As DNG specifies, a patterned black level counts at its maximum, so that all samples share one gain and
    every saturated sample reaches 1.
    """
    return float(frame.white - np.max(frame.black))


def normalize_samples(frame: Frame, rect: Rect, space: ArraySpace = HOST) -> Array:
    """Return the float32 samples in `rect`, (h, w) or (h, w, 3), from 0 at black to 1 at white.

    `frame.samples` and the result are in `space`.
    """
    xp = get_namespace(frame.samples)
    samples = xp.asarray(frame.samples[rect.slices], dtype=xp.float32, copy=True)
    period = min(len(frame.black), len(samples))
    black_rows = tile_pattern(frame.black, period, samples.shape[1], rect.top, rect.left)
    black_rows = space.upload(black_rows.astype(np.float32))
    for phase in range(period):
        rows = samples[phase::period]
        rows -= black_rows[phase]
    samples /= compute_signal_range(frame)
    return samples


def encode_samples(signal: FloatArray) -> NDArray[np.uint16]:
    """Store values from 0 at black to 1 at white in 16 bits, with room for the noise below black."""
    encoded = signal * (_ENCODED_WHITE - _ENCODED_BLACK) + (_ENCODED_BLACK + 0.5)
    return np.clip(encoded, 0, _ENCODED_WHITE, out=encoded).astype(np.uint16)


def decode_samples(encoded: AnyArray) -> FloatArray:
    """Invert `encode_samples`."""
    return (encoded - np.float32(_ENCODED_BLACK)) / (_ENCODED_WHITE - _ENCODED_BLACK)


def replace_samples(frame: Frame, encoded: NDArray[np.uint16]) -> Frame:
    """Return `frame` with samples from `encode_samples`, and their black and white levels."""
    black = np.full((1, 1, *encoded.shape[2:]), float(_ENCODED_BLACK))
    return replace(frame, samples=encoded, black=black, white=float(_ENCODED_WHITE))


def interpolate_shading(
    frame: Frame, rows: ArrayLike, columns: ArrayLike, space: ArraySpace = HOST
) -> Array | None:
    """Return the float32 lens shading gains (3, rows, columns) at sample coordinates; None without shading.

    Coordinates may be fractional, and those outside the frame take the edge's gain.
    """
    if frame.shading is None:
        return None
    grid = np.moveaxis(frame.shading, 2, 0).astype(np.float32)
    row_positions, column_positions = (
        np.multiply(coordinates, (count - 1) / max(length - 1, 1))
        for coordinates, length, count in zip(
            (rows, columns), frame.samples.shape, grid.shape[1:], strict=False
        )
    )
    return sample_grid(grid, row_positions, column_positions, space)
