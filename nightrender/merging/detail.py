"""How much a sample changes over a subpixel offset, and the correction of such offsets in a merged frame."""

import itertools
import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from nightrender.cfa import tile_pattern
from nightrender.frame import AnyArray, FloatArray
from nightrender.merging.guide import Guide, NoiseModel, compute_local_level
from nightrender.merging.layout import BlockLayout
from nightrender.preprocessing.planes import (
    SATURATION_LEVEL,
    apply_box_filter,
    apply_gaussian_filter,
    resize_plane,
)

#: The error variance that an offset of one sample adds, relative to the noise: everywhere, per unit of
#: texture power, per unit of gradient power, and at most.
_BASE_ERROR, _TEXTURE_ERROR, _EDGE_ERROR, _MAX_ERROR = 0.2, 0.8, 1.5, 12.0
#: Texture counts from this multiple of the noise power on.
_TEXTURE_THRESHOLD = 1.2
_MAX_GREEN_PAIRS = 4
#: Makes up for the attenuation of fine detail by _LUMINANCE_TAPS.
_CURVATURE_GAIN = 1.2
#: A low-pass filter that is flat at low frequencies, and 0 at the Bayer CFA's carrier frequencies.
_LUMINANCE_TAPS = np.array([-1, 4, 10, 4, -1], np.float32) / 16
_FIRST_DERIVATIVE_TAPS = np.array([1, -8, 0, 8, -1], np.float32) / 12
_SECOND_DERIVATIVE_TAPS = np.array([1, -2, 1], np.float32)
_IDENTITY_TAPS = np.ones(1, np.float32)
_COLOR_RATIO_RANGE = (0.25, 2.5)
#: The rows of groups that are corrected at a time.
_STRIP_HEIGHT = 16


@dataclass(frozen=True)
class LocalDetail:
    """Properties of the reference, with one value per group."""

    #: (3, rows, columns): the coefficients of x², x·y and y² in the error variance of a sample at offset
    #: (x, y), relative to the reference's noise variance.
    error_tensor: FloatArray
    #: The part of that error variance that the scene's detail causes, for an offset of one sample.
    detail_power: FloatArray
    #: (3, rows, columns): each color's level over the mean level of all samples.
    color_ratios: FloatArray


def measure_detail(signal: FloatArray, guide: Guide, layout: BlockLayout, noise: NoiseModel) -> LocalDetail:
    """Analyze the reference's `BlockLayout.read_signal`.

    An offset along an edge causes no error, so the guide's structure tensor gives the direction. Texture too
    fine for the guide is measured between adjacent green samples, and counts in all directions.
    """
    shape = layout.group_shape
    variance = resize_plane(noise.compute_variance(compute_local_level(guide)), *shape)
    texture = apply_gaussian_filter(_measure_green_variance(signal, layout), 1) / variance
    isotropic = _TEXTURE_ERROR * np.maximum(texture - _TEXTURE_THRESHOLD, 0)
    scale = _EDGE_ERROR * 4 / layout.block_size**4  # from the guide's units to noise variances per sample²
    xx, xy, yy = (apply_box_filter(plane) * scale for plane in guide.structure_tensor)
    detail_power = isotropic + (xx + yy) / 2
    isotropic += _BASE_ERROR
    error_tensor = np.stack([xx + isotropic, 2 * xy, yy + isotropic]) / (1 + detail_power / _MAX_ERROR)

    color = np.maximum(apply_gaussian_filter(guide.color, 0.5), 0) + noise.read**0.5
    ratios = np.clip(color / (color @ layout.color_fractions)[..., None], *_COLOR_RATIO_RANGE)
    color_ratios = np.stack([resize_plane(plane, *shape) for plane in np.moveaxis(ratios, 2, 0)])
    return LocalDetail(error_tensor, detail_power, color_ratios)


@dataclass(frozen=True)
class OffsetMoments:
    """The offsets of the samples that went into each position of a merged frame."""

    #: (5, classes, rows, columns): the weighted means of x, y, x², x·y and y² in each group.
    means: FloatArray
    #: (group_size, group_size): each site's index on the second axis of `means`.
    site_classes: NDArray[np.intp]


def correct_offsets(
    mean: FloatArray,
    variance: FloatArray,
    white: float,
    moments: OffsetMoments,
    detail: LocalDetail,
    layout: BlockLayout,
    executor: Executor,
) -> FloatArray:
    """Subtract the second-order Taylor terms of the samples' offsets from `mean` (C, H, W).

    The derivatives are those of the luminance, which all colors sample together, scaled to each color.

    Args:
        variance: For each group, the noise variance of `mean` relative to the reference's.
        white: The saturation level of `mean`. Saturated samples are not corrected.

    Returns:
        The frame's samples (height, width, C), divided by `white` and clipped at 1.
    """
    size, rows = layout.group_size, math.ceil(layout.height / layout.group_size)
    site_colors = tile_pattern(layout.pattern, size, size)
    taylor_factors = np.array([1, 1, _CURVATURE_GAIN / 2, _CURVATURE_GAIN, _CURVATURE_GAIN / 2], np.float32)
    samples = np.empty((layout.height, layout.width, layout.channel_count), np.float32)

    def correct_strip(top: int) -> None:
        strip = slice(top, min(top + _STRIP_HEIGHT, rows))
        # The filters reach four samples, which one more group covers.
        padded = slice(max(top - 1, 0), min(strip.stop + 1, rows))
        inner = slice((top - padded.start) * size, (strip.stop - padded.start) * size)
        # Where the detail is weaker than the noise, the correction would only add noise.
        signal_to_noise = np.square(detail.detail_power[strip] / variance[strip])
        coefficients = moments.means[:, :, strip] * (signal_to_noise / (1 + signal_to_noise))
        coefficients *= taylor_factors[:, None, None, None]
        for channel, plane in enumerate(mean[:, padded.start * size : padded.stop * size]):
            luminance = _apply_filter(plane, _LUMINANCE_TAPS, _LUMINANCE_TAPS)
            if layout.period > 2:  # the filter leaves part of such a CFA's pattern, which the colors predict
                pattern = _multiply_by_site(np.ones_like(plane), detail.color_ratios[:, padded], site_colors)
                luminance /= _apply_filter(pattern, _LUMINANCE_TAPS, _LUMINANCE_TAPS)
            terms = (
                _multiply_by_site(derivative[inner], coefficient, moments.site_classes)
                for derivative, coefficient in zip(_iterate_derivatives(luminance), coefficients, strict=True)
            )
            correction = next(terms)
            for term in terms:
                correction += term
            if layout.has_color_filter:
                _multiply_by_site(correction, detail.color_ratios[:, strip], site_colors)
            correction *= plane[inner] < SATURATION_LEVEL * white
            corrected = np.subtract(plane[inner], correction, out=correction)
            corrected /= white
            target = samples[top * size : strip.stop * size, :, channel]
            np.clip(corrected[: len(target), : layout.width], -np.inf, 1, out=target)

    list(executor.map(correct_strip, range(0, rows, _STRIP_HEIGHT)))
    return samples


def _iterate_derivatives(plane: FloatArray) -> Iterator[FloatArray]:
    """Yield the derivatives along x, y, xx, xy and yy. The caller may overwrite each."""
    x = _apply_filter(plane, _FIRST_DERIVATIVE_TAPS, _IDENTITY_TAPS)
    xy = _apply_filter(x, _IDENTITY_TAPS, _FIRST_DERIVATIVE_TAPS)
    yield x
    yield _apply_filter(plane, _IDENTITY_TAPS, _FIRST_DERIVATIVE_TAPS)
    yield _apply_filter(plane, _SECOND_DERIVATIVE_TAPS, _IDENTITY_TAPS)
    yield xy
    yield _apply_filter(plane, _IDENTITY_TAPS, _SECOND_DERIVATIVE_TAPS)


def _multiply_by_site(plane: FloatArray, factors: FloatArray, site_indices: AnyArray) -> FloatArray:
    """Multiply each sample in place by its group's value in `factors[index]`, for its site's index."""
    rows: dict[tuple[int, ...], AnyArray] = {}
    for phase, indices in enumerate(map(tuple, site_indices.tolist())):
        if indices not in rows:
            rows[indices] = cv2.merge([factors[index] for index in indices]).reshape(factors.shape[1], -1)
        plane[phase :: len(site_indices)] *= rows[indices]
    return plane


def _apply_filter(plane: FloatArray, x_taps: FloatArray, y_taps: FloatArray) -> FloatArray:
    return np.asarray(cv2.sepFilter2D(plane, cv2.CV_32F, x_taps, y_taps), np.float32)


def _measure_green_variance(signal: FloatArray, layout: BlockLayout) -> FloatArray:
    """Return, for each group, half the mean squared difference of diagonally adjacent green samples."""
    is_green = (layout.split_blocks(layout.pattern[None])[0] == 1).all((2, 3))
    sites = [tuple(site) for site in np.argwhere(is_green).tolist()]
    pairs = [pair for pair in itertools.combinations(sites, 2) if (np.abs(np.subtract(*pair)) == 1).all()]
    pairs = pairs[:_MAX_GREEN_PAIRS]
    variance = np.empty(layout.shape, np.float32)
    for strip in layout.strips:
        green = layout.split_blocks(layout.get_strip(signal, strip))[layout.channel_count // 2]
        variance[strip] = sum(np.square(green[first] - green[second]) for first, second in pairs)
    return resize_plane(variance, *layout.group_shape) / (2 * max(len(pairs), 1))
