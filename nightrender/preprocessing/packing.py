"""A frame as the network takes it: a grid of packed pixels of 2×2 samples, reflected past its edges."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nightrender.arrays import HOST, Array, ArraySpace, get_namespace
from nightrender.frame import AnyArray, FloatArray, Frame, NoiseProfile, Rect
from nightrender.interpolation import sample_grid
from nightrender.preprocessing.hot_pixels import limit_hot_pixels
from nightrender.preprocessing.normalization import interpolate_shading, normalize_samples

#: The colors of a packed pixel's four planes.
RGGB = [0, 1, 1, 2]
_BAYER = np.reshape(RGGB, (2, 2))
_QUAD_BAYER = _BAYER.repeat(2, axis=0).repeat(2, axis=1)

Indices = NDArray[np.intp]


class UnpackedSamples(NamedTuple):
    #: (1 or 3, H, W), from 0 at black to 1 at white.
    samples: Array
    #: (3, H, W): 1 where that color was measured, and 0 elsewhere.
    measured: Array
    #: (3, H or 1, W or 1) lens shading gains.
    shading: Array


@dataclass(frozen=True)
class PackedFrameView:
    """Reads float32 arrays from a frame. Every `rect` is in packed pixels, and may reach past the edges."""

    frame: Frame
    #: Where `frame.samples`, `frame.variance_map` and all results are.
    space: ArraySpace = HOST
    #: If given, hot pixels that stand out from this noise are limited in the samples that are read.
    hot_pixel_noise: NoiseProfile | None = None

    @cached_property
    def bayer_margins(self) -> tuple[int, int] | None:
        """The rows and columns, 0 or 1 each, to prepend so that RGGB comes first; None if not Bayer."""
        return self._find_margins(_BAYER) if min(self.frame.height, self.frame.width) >= 2 else None

    @cached_property
    def sample_rect(self) -> Rect:
        """The frame's samples within the unpacked grid. The network knows Quad Bayer in one phase only."""
        top, left = self.bayer_margins or self._find_margins(_QUAD_BAYER) or (0, 0)
        return Rect(top, left, self.frame.height, self.frame.width)

    @property
    def shape(self) -> tuple[int, int]:
        return (self.sample_rect.bottom + 1) // 2, (self.sample_rect.right + 1) // 2

    def read_packed(self, rect: Rect) -> tuple[Array, Array]:
        """Return a Bayer frame's (4, h, w) RGGB planes, 0 at black and 1 at white, and shading gains."""
        rows, columns = self._compute_indices(rect)
        mosaic = self._read_samples(rows, columns)
        xp = get_namespace(mosaic)
        planes = xp.stack([mosaic[y::2, x::2] for y, x in np.ndindex(2, 2)])
        shading = self._read_shading(rows[::2], columns[::2])
        return planes, xp.stack([shading[color] for color in RGGB])

    def read_unpacked(self, rect: Rect) -> UnpackedSamples:
        """Return any frame's samples at full resolution."""
        rows, columns = self._compute_indices(rect)
        samples = self._read_samples(rows, columns)
        xp, upload, pattern = get_namespace(samples), self.space.upload, self.frame.pattern
        samples = xp.moveaxis(samples, 2, 0) if samples.ndim == 3 else samples[None]
        if pattern is None:
            measured = xp.broadcast_to(upload(np.ones(1, np.float32)), (3, len(rows), len(columns)))
        else:
            one_hot = (pattern == np.arange(3)[:, None, None]).astype(np.float32)
            period_rows = upload(one_hot.take(columns % pattern.shape[1], axis=2))
            measured = period_rows[:, upload(rows % pattern.shape[0])]
        return UnpackedSamples(samples, measured, self._read_shading(rows, columns))

    def read_variance(self, rect: Rect, step: int) -> Array | float:
        """Return the frame's (1, h, w) factors on the noise variance at every `step`th sample, or 1."""
        if self.frame.variance_map is None:
            return 1.0
        rows, columns = (self.space.upload(indices[::step] // 2) for indices in self._compute_indices(rect))
        factors = self.frame.variance_map[rows[:, None], columns]
        xp = get_namespace(factors)
        return xp.asarray(factors, dtype=xp.float32)[None]

    def read_map(self, maps: FloatArray, rect: Rect, site: tuple[int, int] | None = None) -> Array:
        """Interpolate smooth (..., R, C) float32 `maps`, which evenly cover all of the frame's samples.

        The result has a value for every sample or, with `site`, for that row and column of each packed pixel.
        """
        rows, columns = self._compute_indices(rect)
        if site:
            rows, columns = rows[site[0] :: 2], columns[site[1] :: 2]
        row_scale, column_scale = np.divide(maps.shape[-2:], (self.frame.height, self.frame.width))
        positions = (rows + 0.5) * row_scale - 0.5, (columns + 0.5) * column_scale - 0.5
        return sample_grid(maps, *positions, self.space)

    def _find_margins(self, expected: AnyArray) -> tuple[int, int] | None:
        pattern = self.frame.pattern
        if pattern is not None:
            for top, left in np.ndindex(expected.shape):
                if np.array_equal(np.roll(pattern, (top, left), (0, 1)), expected):
                    return top, left
        return None

    def _compute_indices(self, rect: Rect) -> tuple[Indices, Indices]:
        """Return the sample row and the sample column behind each unpacked row and column of `rect`."""
        samples = self.sample_rect
        row_period, column_period = (1, 1) if self.frame.pattern is None else self.frame.pattern.shape
        return (
            compute_reflected_indices(
                2 * rect.top - samples.top, 2 * rect.height, samples.height, row_period
            ),
            compute_reflected_indices(
                2 * rect.left - samples.left, 2 * rect.width, samples.width, column_period
            ),
        )

    def _read_samples(self, rows: Indices, columns: Indices) -> Array:
        top, left = int(rows.min()), int(columns.min())
        bounds = Rect(top, left, int(rows.max()) + 1 - top, int(columns.max()) + 1 - left)
        samples = normalize_samples(self.frame, bounds, self.space)
        if not np.array_equal(rows, np.arange(top, bounds.bottom)):
            samples = samples[self.space.upload(rows - top)]
        if not np.array_equal(columns, np.arange(left, bounds.right)):
            samples = samples[:, self.space.upload(columns - left)]
        if self.hot_pixel_noise is None:
            return samples
        period = 1 if self.frame.pattern is None else math.lcm(*self.frame.pattern.shape)
        return limit_hot_pixels(samples, period, self.hot_pixel_noise, self.space)

    def _read_shading(self, rows: Indices, columns: Indices) -> Array:
        gains = interpolate_shading(self.frame, rows, columns, self.space)
        return self.space.upload(np.ones((3, 1, 1), np.float32)) if gains is None else gains


def compute_reflected_indices(start: int, count: int, length: int, period: int) -> Indices:
    """Return `count` indices from `start`, reflected into [0, length) without changing their CFA phase."""
    last, requested = max(length - 1, 1), np.arange(start, start + count)
    reflected = np.minimum(last - np.abs(requested % (2 * last) - last), length - 1)
    if length < period:
        return reflected
    in_phase = reflected - (reflected - requested) % period
    return np.where(in_phase < 0, in_phase + period, in_phase)
