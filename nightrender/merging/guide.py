"""Reduced copies of a frame, on which it is aligned and compared with the reference."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from nightrender.cfa import tile_pattern
from nightrender.frame import FloatArray, NoiseProfile
from nightrender.merging.layout import GROUP_SCALE, BlockLayout
from nightrender.preprocessing.planes import apply_gaussian_filter, resize_plane

#: The side, in blocks, of one pixel of the color guide.
COLOR_SCALE = 4
#: The fraction of a white noise's variance that `smooth_plane` leaves.
SMOOTHED_VARIANCE = (6 / 16) ** 2
#: Lower bounds on a noise profile, so that noise-free frames can be compared too.
_MIN_SHOT, _MIN_READ = 2e-6, 1e-10


@dataclass(frozen=True)
class NoiseModel:
    """The variance of a sample x is shot * x + read, for every color."""

    shot: float
    read: float

    @classmethod
    def from_profile(cls, profile: NoiseProfile) -> Self:
        shot = max(float(profile.shot.mean()), _MIN_SHOT)
        return cls(shot, max(float(profile.read.mean()), shot**2, _MIN_READ))

    def scale(self, gain: float) -> NoiseModel:
        """Return the noise of the samples after multiplying them by `gain`."""
        return NoiseModel(self.shot * gain, self.read * gain**2)

    def compute_variance(self, level: FloatArray) -> FloatArray:
        variance = np.clip(level, 0, np.inf)  # three times as fast as np.maximum with a scalar
        variance *= self.shot
        variance += self.read
        return variance

    def stabilize(self, level: FloatArray, sample_count: float) -> FloatArray:
        """Transform means of `sample_count` samples so that their noise has unit variance at every level."""
        denominator = np.sqrt(self.compute_variance(level))
        denominator += self.read**0.5
        denominator *= 0.5 / sample_count**0.5
        return np.divide(level, denominator, out=denominator)


@dataclass(frozen=True)
class Guide:
    #: The mean of each block, with unit noise variance before `smooth_plane` was applied.
    luminance: FloatArray
    #: (rows / COLOR_SCALE, columns / COLOR_SCALE, 3) linear camera RGB.
    color: FloatArray

    @cached_property
    def structure_tensor(self) -> FloatArray:
        """The mean products xx, xy and yy of the luminance's gradients in each group."""
        return compute_structure_tensor(compute_gradients(self.luminance), GROUP_SCALE)


def compute_guide(
    signal: FloatArray, layout: BlockLayout, noise: NoiseModel, gain: float = 1, limit: float | None = None
) -> Guide:
    """Reduce the result of `BlockLayout.read_signal`.

    Args:
        noise: The reference's noise.
        gain: The factor that brings `signal` to the reference's exposure.
        limit: The level, after `gain`, at which to clip the samples, so that two exposures saturate alike.
    """
    rows, columns = layout.shape
    luminance = np.empty(layout.shape, np.float32)
    color = np.empty((rows // COLOR_SCALE, columns // COLOR_SCALE, 3), np.float32)
    has_equal_weights = np.ptp(layout.luminance_weights) == 0
    weights = tile_pattern(
        layout.luminance_weights, layout.strips[0].stop * layout.block_size, signal.shape[2]
    )
    for strip in layout.strips:
        samples = layout.get_strip(signal, strip)
        if limit is not None:
            samples = np.minimum(samples, limit / gain)
        color[strip.start // COLOR_SCALE : strip.stop // COLOR_SCALE] = compute_color_means(samples, layout)
        plane = samples[0] if layout.channel_count == 1 else samples.mean(0)
        if not has_equal_weights:
            plane = plane * weights[: plane.shape[0], : plane.shape[1]]
        means = resize_plane(plane, strip.stop - strip.start, columns)
        luminance[strip] = noise.stabilize(means * gain, layout.block_size**2)
    return Guide(smooth_plane(luminance), color * gain)


def compute_color_means(samples: FloatArray, layout: BlockLayout) -> FloatArray:
    """Return each color's mean (h, w, 3) over squares of COLOR_SCALE blocks in (C, H, W) `samples`."""
    size = COLOR_SCALE * layout.block_size
    channel_count, height, width = samples.shape
    row_sums = samples.reshape(channel_count, height // size, -1, layout.period, width).sum(2)
    if channel_count == 3:
        averaging = np.full(size, 1 / size**2, np.float32)
        return np.moveaxis(row_sums.sum(2).reshape(3, height // size, -1, size) @ averaging, 0, 2)
    is_color = tile_pattern(layout.pattern, layout.period, size)[..., None] == np.arange(3)
    is_color |= ~is_color.any((0, 1))  # a monochrome sensor gives three equal colors
    averaging = (is_color / is_color.sum((0, 1)) * layout.period / size).astype(np.float32)
    return (row_sums.reshape(height // size, layout.period, -1, size) @ averaging).sum(1)


def smooth_plane(plane: FloatArray) -> FloatArray:
    """Apply the 3×3 binomial filter."""
    return np.asarray(cv2.GaussianBlur(plane, (3, 3), 0), np.float32)


def compute_gradients(plane: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the central differences along x and y."""
    x, y = (cv2.Sobel(plane, cv2.CV_32F, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
    return np.asarray(x, np.float32), np.asarray(y, np.float32)


def average_product(first: FloatArray, second: FloatArray, rows: int, columns: int) -> FloatArray:
    """Return the means of `first * second` over a grid of `rows` × `columns` windows."""
    if len(first) % rows or first.shape[1] % columns:
        return resize_plane(first * second, rows, columns)
    windows = (plane.reshape(rows, -1, plane.shape[1]) for plane in (first, second))
    row_sums = np.einsum("ijk,ijk->ik", *windows)  # needs no full-size temporary array
    return resize_plane(row_sums, rows, columns) * (rows / len(first))


def compute_structure_tensor(gradients: tuple[FloatArray, FloatArray], window: int) -> FloatArray:
    """Return the means (3, rows, columns) of the gradients' products xx, xy and yy in square windows."""
    x, y = gradients
    rows, columns = (max(round(length / window), 1) for length in x.shape)
    return np.stack([average_product(*pair, rows, columns) for pair in ((x, x), (x, y), (y, y))])


def compute_gradient_power(plane: FloatArray) -> FloatArray:
    x, y = compute_gradients(plane)
    return x * x + y * y


def compute_local_level(guide: Guide) -> FloatArray:
    """Return the linear level around each pixel of the color guide, with little noise."""
    return apply_gaussian_filter(guide.color @ np.array([0.25, 0.5, 0.25], np.float32), 0.7)
