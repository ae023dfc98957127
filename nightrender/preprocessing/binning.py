"""Binning for previews: each block of samples becomes one full-color pixel.

Plain block means would put a mosaic's colors at slightly different positions, and fringe every edge. So each
block extends one sample further on all sides, with the weights of bilinear interpolation followed by a mean,
which centers the colors of a Bayer CFA exactly. Each row strip costs two small matrix products, and no
full-size copy is made.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nightrender.frame import FloatArray, Frame, NoiseProfile, Rect
from nightrender.preprocessing.black_clipping import estimate_unclipped_signal, find_frame_clipping_level
from nightrender.preprocessing.normalization import (
    decode_samples,
    encode_samples,
    normalize_samples,
    replace_samples,
)

#: The least number of blocks along one axis of a matrix product.
_MIN_GROUP_SIZE = 12


def bin_frame(frame: Frame, long_edge: int) -> Frame:
    """Reduce `frame` by the largest integer factor that leaves its crop at least `long_edge` pixels long.

    A mosaic becomes a linear frame. A frame too small to halve is returned as it is.

    `frame.noise` is scaled to the result, so set it first: noise is measured better before binning. It is
    dropped for a linear frame without a variance map, where the reduction depends on the noise's correlation.
    """
    area = frame.crop_rect
    factor = min(max(area.height, area.width) // long_edge, min(area.height, area.width) // 2)
    if factor < 2:
        return frame
    binner = _Binner(frame, factor) if frame.pattern is None else _MosaicBinner(frame, factor, frame.pattern)
    strips = (_bin_strip(frame, binner, top) for top in range(0, binner.height, binner.group_size))
    noise = frame.noise and _scale_noise(frame.noise, binner.variance_fraction)
    if frame.variance_map is not None:
        # A merged frame has no clipping bias left, and a bracket's shadows need more than 16 bits.
        samples = np.concatenate([np.minimum(strip, 1, dtype=np.float32) for strip in strips])
        variance_map = _bin_variance_map(frame.variance_map, factor, binner.height, binner.width)
        black = np.zeros((1, 1, *samples.shape[2:]))
        binned = replace(frame, samples=samples, black=black, white=1.0, variance_map=variance_map)
    else:
        codes = np.concatenate([encode_samples(strip) for strip in strips])
        if frame.noise is not None and (floor := find_frame_clipping_level(frame)) is not None:
            # The noise that remains in the means spreads them as if that part had not been clipped.
            _remove_clipping_bias(codes, _scale_noise(frame.noise, 1 - binner.variance_fraction), floor)
        binned = replace_samples(frame, codes)
        noise = None if frame.sensor == "linear" else noise
    crop = frame.crop and Rect(*(length // factor for length in frame.crop))
    return replace(binned, pattern=None, noise=noise, crop=crop)


class _Binner:
    """Computes block means of a frame without a CFA, `group_size` rows of blocks at a time."""

    #: The samples by which a block's support exceeds it on each side.
    radius = 0

    def __init__(self, frame: Frame, factor: int) -> None:
        self.factor, self.group_size = factor, _MIN_GROUP_SIZE
        self.height, self.width = frame.height // factor, frame.width // factor
        #: (3,) the variance of a mean of white noise, relative to that of one sample.
        self.variance_fraction: FloatArray = np.full(3, 1 / factor**2)

    def compute_means(self, samples: FloatArray, row_offset: int, row_count: int) -> FloatArray:
        """Return `row_count` rows of means. `samples` starts `row_offset` rows after the first block does."""
        rows = samples[:, : self.width * self.factor].reshape(row_count, self.factor, -1).mean(1)
        rows = rows.reshape(row_count, -1, *samples.shape[2:])
        return np.mean([rows[:, phase :: self.factor] for phase in range(self.factor)], axis=0)


class _MosaicBinner(_Binner):
    """Computes each color's weighted means. Groups hold whole CFA periods, so they share their weights."""

    radius = 1

    def __init__(self, frame: Frame, factor: int, pattern: NDArray[np.uint8]) -> None:
        super().__init__(frame, factor)
        row_period, column_period = pattern.shape
        self.group_size = math.lcm(_MIN_GROUP_SIZE, row_period, column_period)
        positions = np.arange(-1, self.group_size * factor + 1)
        taps = np.zeros((self.group_size, len(positions)), np.float32)
        for block, row in enumerate(taps):
            row[block * factor : (block + 1) * factor + 2] = np.convolve(np.ones(factor), [1, 2, 1])
        phases = np.arange(row_period)[:, None, None]
        #: (row_period, group_size, positions): sums the rows of each phase separately.
        self._row_weights = taps * (positions % row_period == phases)
        is_color = pattern[:, positions % column_period, None, None] == np.arange(3)
        #: (row_period * positions, group_size * 3): sums each color's columns in those sums.
        self._column_weights = (taps.T[..., None] * is_color).reshape(-1, self.group_size * 3)
        unit_rows = np.eye(row_period, dtype=np.float32)[..., None].repeat(frame.width, axis=2)
        self._column_weight_sums = self._sum_columns(unit_rows)

        def sum_weights(exponent: int) -> FloatArray:
            column_weights = self._column_weights.reshape(row_period, len(positions), -1)
            return ((self._row_weights**exponent).sum(2).T @ (column_weights**exponent).sum(1)).reshape(-1, 3)

        fractions = sum_weights(2) / np.maximum(sum_weights(1), 1) ** 2
        self.variance_fraction = fractions.mean(0).astype(np.float64)

    def compute_means(self, samples: FloatArray, row_offset: int, row_count: int) -> FloatArray:
        weights = self._row_weights[:, :row_count, row_offset + 1 : row_offset + 1 + len(samples)]
        row_sums = (weights.reshape(-1, len(samples)) @ samples).reshape(len(weights), row_count, -1)
        weight_sums = np.tensordot(weights.sum(2).T, self._column_weight_sums, 1)
        return self._sum_columns(row_sums) / np.maximum(weight_sums, 1)

    def _sum_columns(self, rows: FloatArray) -> FloatArray:
        """Reduce (row_period, n, frame width) to (n, width, 3)."""
        span = self.group_size * self.factor
        padded = np.zeros((*rows.shape[:2], rows.shape[2] + span + 2), np.float32)
        padded[..., 1 : rows.shape[2] + 1] = rows
        groups = sliding_window_view(padded, span + 2, axis=2)[:, :, ::span].transpose(1, 2, 0, 3)
        sums = groups.reshape(-1, len(self._column_weights)) @ self._column_weights
        return sums.reshape(rows.shape[1], -1, 3)[:, : self.width]


def _bin_strip(frame: Frame, binner: _Binner, top: int) -> FloatArray:
    """Return one group of rows of the binned frame from row `top` on, from 0 at black to 1 at white."""
    row_count = min(binner.group_size, binner.height - top)
    start = max(top * binner.factor - binner.radius, 0)
    end = min((top + row_count) * binner.factor + binner.radius, frame.height)
    samples = normalize_samples(frame, Rect(start, 0, end - start, frame.width))
    row_offset = start - top * binner.factor
    means = binner.compute_means(samples, row_offset, row_count)
    if means.ndim == 2 or samples.max() < 1:
        return means
    # A block on a highlight's edge no longer looks saturated, and white balance would turn it magenta. So its
    # saturated samples count for more than white, as far as that brings the block nearer to neutral.
    saturated = binner.compute_means((samples >= 1).astype(np.float32), row_offset, row_count)
    edge = np.nonzero(saturated[..., 0] + saturated[..., 1] + saturated[..., 2])
    gains, camera_rgb = frame.white_balance, means[edge]
    neutral = (camera_rgb * gains).max(1, keepdims=True) / gains
    means[edge] = np.minimum(neutral, camera_rgb + saturated[edge] * (gains.max() / gains - 1))
    return means


def _bin_variance_map(variance_map: FloatArray, factor: int, height: int, width: int) -> FloatArray:
    """Return the map's means over `factor` × `factor` blocks, for a binned frame of `height` × `width`."""
    for length in (height, width):
        starts = np.arange(math.ceil(length / 2)) * factor
        counts = np.diff(starts, append=len(variance_map)).astype(np.float32)
        variance_map = np.add.reduceat(variance_map, starts).T / counts
    return np.ascontiguousarray(variance_map)


def _scale_noise(noise: NoiseProfile, variance_fraction: FloatArray) -> NoiseProfile:
    return NoiseProfile(noise.shot * variance_fraction, noise.read * variance_fraction)


def _remove_clipping_bias(codes: NDArray[np.uint16], noise: NoiseProfile, floor: float) -> None:
    """Remove, in place, the offset that noise clipped at `floor` leaves in means.

    No later stage could detect it, since the means no longer pile up at `floor`.
    """
    means = decode_samples(np.arange(2**16))
    for color, plane in enumerate(np.moveaxis(np.atleast_3d(codes), 2, 0)):
        plane[:] = encode_samples(estimate_unclipped_signal(means, floor, noise, color))[plane]
