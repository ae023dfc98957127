"""Weights that reject the parts of an aligned frame that differ from the reference by more than noise."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from nightrender.frame import FloatArray
from nightrender.merging.flow import compute_difference
from nightrender.merging.guide import (
    COLOR_SCALE,
    SMOOTHED_VARIANCE,
    Guide,
    NoiseModel,
    compute_gradient_power,
    compute_local_level,
    smooth_plane,
)
from nightrender.merging.layout import BlockLayout
from nightrender.preprocessing.planes import apply_box_filter, resize_plane

#: Ratios of the difference's power to the expected power, at which the weight leaves 1 and reaches 0.
_FINE_RANGE, _COARSE_RANGE = (1.7, 4.2), (2.2, 5.0)
#: The same for the fine scale's ratio, averaged over a window of this many groups.
_WIDE_RANGE, _WIDE_WINDOW = (1.15, 1.6), 7
#: The tolerated misalignment, in pixels of the luminance guide and of the color guide.
_FINE_TOLERANCE, _COARSE_TOLERANCE = 0.1, 0.17
#: The tolerated relative difference in level, as from vignetting.
_LEVEL_TOLERANCE = 0.015
#: Banding and demosaicking correlate noise. The expected power may be raised by up to these factors for that,
#: in a mosaic and in linear RGB.
_MAX_NOISE_SCALES = {1: 3.0, 3: 6.0}
#: The quantile of the power that measures the noise, and its value for white noise in each test.
_NOISE_QUANTILE, _FINE_QUANTILE_VALUE, _COARSE_QUANTILE_VALUE = 0.25, 0.55, 0.6
#: An area has structure if its gradient's power exceeds this multiple of the noise variance.
_STRUCTURE_THRESHOLD = 4.0
#: The ratio of the mean of noise clipped at black to its standard deviation.
_CLIPPING_BIAS = 0.4


@dataclass(frozen=True)
class Agreement:
    #: From 0 to 1, for each group.
    weight: FloatArray
    #: The fraction of the reference's structured area that the frame matches at the coarse scale.
    matched_fraction: float


class MotionDetector:
    """Compares guides with one reference: luminance at a fine scale, and color at a coarse scale."""

    def __init__(
        self,
        reference: Guide,
        layout: BlockLayout,
        noise: NoiseModel,
        is_fixed: NDArray[np.bool_] | None = None,
    ) -> None:
        """`is_fixed` marks groups whose flow is exact, so that a stricter test applies."""
        self._is_fixed = is_fixed
        self._reference, self._layout, self._noise = reference, layout, noise
        self._level = compute_local_level(reference)
        gradient_power = smooth_plane(reference.structure_tensor[0] + reference.structure_tensor[2])
        self._fine_tolerance = gradient_power * _FINE_TOLERANCE**2

        self._color = smooth_plane(reference.color)
        sample_counts = layout.color_fractions * (COLOR_SCALE * layout.block_size) ** 2
        self._color_variance_factor = SMOOTHED_VARIANCE / sample_counts
        gradient_power = compute_gradient_power(self._color)
        self._coarse_tolerance = apply_box_filter(gradient_power) * _COARSE_TOLERANCE**2
        self._coarse_tolerance += np.square(self._color * _LEVEL_TOLERANCE)
        variance = noise.compute_variance(self._color) * self._color_variance_factor
        self._has_structure = (gradient_power > _STRUCTURE_THRESHOLD * variance).any(2)

    def estimate_gain_error(self, guide: Guide, flow: FloatArray, noise: NoiseModel, limit: float) -> float:
        """Return the factor by which `guide` is too bright, from well-exposed areas below `limit`."""
        step = len(self._color) // 128 + 1
        level = self._color[::step, ::step, 1]
        ratio = self._compute_color_difference(guide, flow)[::step, ::step, 1] / np.maximum(level, 1e-9)
        # Lower levels, and means that include them, are biased if the noise is clipped at black.
        variance = np.maximum(noise.compute_variance(level), self._noise.compute_variance(level))
        darkest = cv2.erode(self._color, np.ones((3, 3), np.uint8))[::step, ::step, 1]
        is_usable = (darkest > 2.5 * np.sqrt(variance)) & (level < 0.7 * limit) & (ratio != 0)
        if is_usable.sum() < 32:
            return 1
        median = np.median(ratio[is_usable])
        standard_error = 2 * np.median(np.abs(ratio[is_usable] - median)) / (is_usable.sum() / 4) ** 0.5
        return float(np.clip(1 + median, 0.5, 2)) if abs(median) > 4 * standard_error else 1

    def measure_agreement(
        self, guide: Guide, flow: FloatArray, color_flow: FloatArray, noise: NoiseModel
    ) -> Agreement:
        """Compare `guide`, whose samples have `noise` at the reference's exposure, with the reference."""
        coarse_weight, is_covered = self._compute_coarse_weight(guide, color_flow, noise)
        is_counted = self._has_structure & is_covered
        if is_counted.mean() < 0.002:
            is_counted = is_covered
        matched_fraction = float(coarse_weight[is_counted].mean()) if is_counted.any() else 0
        weight = self._compute_fine_weight(guide, flow, noise)
        weight *= resize_plane(smooth_plane(coarse_weight), *weight.shape)
        return Agreement(weight, matched_fraction)

    def _compute_fine_weight(self, guide: Guide, flow: FloatArray, noise: NoiseModel) -> FloatArray:
        difference = compute_difference(
            self._reference.luminance, guide.luminance, flow, self._layout.valid_shape
        )
        power = smooth_plane(resize_plane(np.square(difference, out=difference), *self._layout.group_shape))
        if noise != self._noise:
            variance_ratio = noise.compute_variance(self._level) / self._noise.compute_variance(self._level)
            power *= resize_plane(2 / (1 + variance_ratio), *power.shape)
        noise_power = 2 * SMOOTHED_VARIANCE
        noise_power *= self._estimate_noise_scale(_subsample(power) / noise_power, _FINE_QUANTILE_VALUE)
        power /= self._fine_tolerance + noise_power
        if self._is_fixed is None:
            return _map_to_weight(power, _FINE_RANGE)
        # Swaying twigs and ripples raise the power only slightly, but over a wide area.
        wide_power = apply_box_filter(np.clip(power, 0, _FINE_RANGE[1]) * self._is_fixed, _WIDE_WINDOW)
        wide_weight = _map_to_weight(wide_power * self._is_fixed, _WIDE_RANGE)
        return np.minimum(_map_to_weight(power, _FINE_RANGE), wide_weight)

    def _compute_coarse_weight(
        self, guide: Guide, flow: FloatArray, noise: NoiseModel
    ) -> tuple[FloatArray, NDArray[np.bool_]]:
        power = np.square(self._compute_color_difference(guide, flow))
        reference_variance, variance = (model.compute_variance(self._color) for model in (self._noise, noise))
        expected = (reference_variance + variance) * self._color_variance_factor
        if noise != self._noise:  # unequal noise that is clipped at black leaves unequal means
            bias = _CLIPPING_BIAS * (noise.read**0.5 - self._noise.read**0.5)
            expected += bias**2 * np.exp(
                -np.maximum(self._color, 0) / max(noise.read, self._noise.read) ** 0.5
            )

        def pool(ratios: FloatArray) -> FloatArray:
            return apply_box_filter(ratios @ np.full(3, 1 / 3, np.float32))

        expected *= self._estimate_noise_scale(_subsample(pool(power / expected)), _COARSE_QUANTILE_VALUE)
        ratio = pool(power / (expected + self._coarse_tolerance))
        return _map_to_weight(ratio, _COARSE_RANGE), power[..., 1] > 0

    def _estimate_noise_scale(self, ratios: FloatArray, white_noise_value: float) -> float:
        """Return how far the noise exceeds its model in the best-matching areas, ignoring zero `ratios`."""
        measured = ratios[ratios > 1e-3]
        quantile = np.quantile(measured, _NOISE_QUANTILE) if measured.size else 0
        return float(np.clip(quantile / white_noise_value, 1, _MAX_NOISE_SCALES[self._layout.channel_count]))

    def _compute_color_difference(self, guide: Guide, flow: FloatArray) -> FloatArray:
        rows, columns = (-(-length // COLOR_SCALE) for length in self._layout.valid_shape)
        return compute_difference(self._color, smooth_plane(guide.color), flow / COLOR_SCALE, (rows, columns))


def _subsample(plane: FloatArray) -> FloatArray:
    step = len(plane) // 128 + 1
    return plane[::step, ::step]


def _map_to_weight(ratio: FloatArray, ratio_range: tuple[float, float]) -> FloatArray:
    """Map `ratio` in place to a weight that falls linearly from 1 to 0 over `ratio_range`."""
    start, end = ratio_range
    ratio -= end
    ratio *= 1 / (start - end)
    return np.clip(ratio, 0, 1, out=ratio)
