"""Dark frame subtraction that removes the fixed pattern without adding the dark frame's random noise.

Plain subtraction of one dark frame would double the read noise variance. The master dark is therefore
decomposed, for each CFA site:

- Amplifier glow, the smooth component, is kept at each scale only where it exceeds the noise.
- Hot pixels are subtracted and then clamped to their neighbors' range, since they are noisy and may saturate.
- Row, column and pixel offsets may be fixed or random, depending on the sensor and the exposure. Each is
  subtracted with the gain at which it is found in the light frame.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from nightrender.frame import AnyArray, FloatArray, Frame
from nightrender.preprocessing.black_clipping import find_frame_clipping_level
from nightrender.preprocessing.normalization import compute_signal_range, encode_samples, replace_samples
from nightrender.preprocessing.planes import (
    apply_box_filter,
    estimate_robust_std,
    estimate_smooth_component,
    iterate_sites,
    resize_plane,
    subtract_site_black,
)
from nightrender.preprocessing.thumbnail import compute_thumbnail

#: A hot pixel differs from its neighbors' median by more than this many standard deviations.
_HOT_PIXEL_THRESHOLD = 5.0
#: The finest scale of the glow, in samples of one site.
_GLOW_BLOCK_SIZE = 8
#: Limits for a frame that received no light, as fractions of the signal range.
_MAX_DARK_LEVEL, _MAX_COLOR_DIFFERENCE, _MAX_EDGE_CONTRAST = 0.05, 0.003, 0.002
_MAX_EDGE_FRACTION = 0.02
_MIN_SIZE_FOR_COLOR_TEST = 128


@dataclass(frozen=True)
class _DarkPlane:
    """The components of one site of a master dark, in sample units."""

    #: At 1 / _GLOW_BLOCK_SIZE of the site's resolution.
    glow: FloatArray
    #: The column offsets (1, w) and the row offsets (h, 1).
    banding: tuple[FloatArray, ...]
    pixel_offsets: FloatArray
    hot_indices: tuple[AnyArray, ...]
    hot_excess: FloatArray


@dataclass(frozen=True)
class MasterDark:
    """The decomposed mean of one or more dark frames, with one plane for each of `iterate_sites`."""

    planes: tuple[_DarkPlane, ...]


def check_dark_frame(dark: Frame) -> None:
    """Raise ValueError if `dark` received light: it is bright, has a color, or has edges."""
    remedy = "take it with the lens capped"
    # Dark current is the same under every color filter, and light is not.
    color_difference = np.median(np.ptp(compute_thumbnail(replace(dark, shading=None), 4), axis=2))
    if min(dark.height, dark.width) >= _MIN_SIZE_FOR_COLOR_TEST and color_difference > _MAX_COLOR_DIFFERENCE:
        raise ValueError(f"the dark frame is not dark (colors differ by {color_difference:.1%}); {remedy}")
    signal_range = np.float32(compute_signal_range(dark))
    for site in iterate_sites(dark):
        plane = subtract_site_black(dark, site)
        std = _remove_hot_pixels(plane, _get_quantization_step(dark))[2] / signal_range
        blocks = _compute_block_means(plane) / signal_range
        if (level := np.median(blocks)) > _MAX_DARK_LEVEL + std:
            raise ValueError(f"the dark frame is not dark (its level is {level:.0%} of white); {remedy}")
        # Glow is smooth, and banding spans the frame.
        detail = blocks - apply_box_filter(blocks)
        detail -= np.median(detail, axis=0)
        detail -= np.median(detail, axis=1, keepdims=True)
        is_edge = (np.abs(detail) > _MAX_EDGE_CONTRAST + std + 0.15 * np.abs(blocks))[1:-1, 1:-1]
        if is_edge.sum() > _MAX_EDGE_FRACTION * is_edge.size:
            raise ValueError(f"the dark frame is not dark ({is_edge.mean():.0%} of it has edges); {remedy}")


def build_master_dark(darks: Iterable[Frame]) -> MasterDark:
    """Average one or more dark frames of one size and CFA, reading one at a time, and decompose the mean."""
    remaining = iter(darks)
    first = next(remaining)
    sites = list(iterate_sites(first))
    totals = [subtract_site_black(first, site) for site in sites]
    frame_count = 1
    for dark in remaining:
        frame_count += 1
        for total, site in zip(totals, sites, strict=True):
            total += subtract_site_black(dark, site)
    step, is_clipped = _get_quantization_step(first) / frame_count**0.5, _is_clipped_at_black(first)
    for total in totals:
        total /= frame_count
    return MasterDark(tuple(_decompose_plane(mean, step, is_clipped) for mean in totals))


def subtract_master_dark(frame: Frame, master: MasterDark) -> Frame:
    """Return `frame` without hot pixels, glow and fixed banding. Saturated samples stay saturated."""
    signal_range, is_clipped = np.float32(compute_signal_range(frame)), _is_clipped_at_black(frame)
    codes = np.empty(frame.samples.shape, np.uint16)
    for site, dark in zip(iterate_sites(frame), master.planes, strict=True):
        light = subtract_site_black(frame, site)
        corrected = _subtract_fixed_pattern(light, dark)
        np.copyto(corrected, light, where=light >= signal_range)
        _correct_hot_pixels(corrected, dark)
        if is_clipped:  # later stages detect clipped noise by the samples that equal the black level
            corrected = np.where(light > 0, np.maximum(corrected, 0), 0)
        codes[site.slices] = encode_samples(corrected / signal_range)
    return replace_samples(frame, codes)


def _get_quantization_step(frame: Frame) -> float:
    return 1 if frame.samples.dtype.kind == "u" else 1e-9 * compute_signal_range(frame)


def _is_clipped_at_black(frame: Frame) -> bool:
    floor = find_frame_clipping_level(frame)
    return floor is not None and abs(floor) < min(1 / compute_signal_range(frame), 0.004)


def _compute_block_means(plane: FloatArray) -> FloatArray:
    return resize_plane(plane, plane.shape[0] / _GLOW_BLOCK_SIZE, plane.shape[1] / _GLOW_BLOCK_SIZE)


def _remove_hot_pixels(plane: FloatArray, step: float) -> tuple[tuple[AnyArray, ...], FloatArray, float]:
    """Replace outliers by the local median, in place.

    Returns:
        The outliers' indices, their excess over the median, and the standard deviation of the noise, which
        is at least half the quantization `step`.
    """
    median = cv2.medianBlur(plane, 3)
    excess = plane - median
    std = max(estimate_robust_std(excess), step / 2)
    indices = np.nonzero(np.abs(excess) > _HOT_PIXEL_THRESHOLD * std)
    plane[indices] = median[indices]
    return indices, excess[indices], std


def _decompose_plane(plane: FloatArray, step: float, is_clipped: bool) -> _DarkPlane:
    """Split one site of the mean dark frame into its components. `plane` becomes the pixel offsets."""
    hot_indices, hot_excess, std = _remove_hot_pixels(plane, step)
    blocks = _compute_block_means(plane)
    row_variance = estimate_robust_std(np.diff(plane.mean(1))) ** 2 / 2
    glow = estimate_smooth_component(
        blocks, std**2 * blocks.size / plane.size, row_variance * len(blocks) / len(plane)
    )
    plane -= resize_plane(glow, *plane.shape)
    if is_clipped:  # clipped noise has a mean above black, which is not an offset
        glow -= np.median(glow)
    banding = []
    for axis in (0, 1):
        banding.append(plane.mean(axis, keepdims=True))
        plane -= banding[-1]
    return _DarkPlane(glow, tuple(banding), plane, hot_indices, hot_excess)


def _subtract_fixed_pattern(light: FloatArray, dark: _DarkPlane) -> FloatArray:
    corrected = light - resize_plane(dark.glow, *light.shape)
    for axis, offsets in enumerate(dark.banding):
        observed = _compute_clamped_differences(corrected, 1 - axis).mean(axis, keepdims=True)
        corrected -= _estimate_pattern_gain(observed, np.diff(offsets, axis=1 - axis)) * offsets
    observed = _compute_clamped_differences(corrected[::3], 1)
    corrected -= _estimate_pattern_gain(observed, np.diff(dark.pixel_offsets[::3])) * dark.pixel_offsets
    return corrected


def _compute_clamped_differences(plane: FloatArray, axis: int) -> FloatArray:
    """Return neighbor differences, clamped to three standard deviations to suppress the scene's edges."""
    differences = np.diff(plane, axis=axis)
    limit = 3 * estimate_robust_std(differences)
    return np.clip(differences, -limit, limit, out=differences)


def _estimate_pattern_gain(observed: FloatArray, pattern: FloatArray) -> float:
    """Estimate g in `observed = g * pattern + noise` by ridge regression with a prior mean of 0.5.

    Args:
        observed: Neighbor differences of the light frame.
        pattern: Neighbor differences of the dark frame, with the same shape.

    Returns:
        g, clipped to [0, 1]; 0 if `pattern` is empty.
    """
    if not pattern.size:
        return 0
    ridge = 4 * float(np.mean(observed * observed)) + 1e-30
    gain = (np.vdot(observed, pattern) + ridge / 2) / (np.vdot(pattern, pattern) + ridge)
    return float(np.clip(gain, 0, 1))


def _correct_hot_pixels(plane: FloatArray, dark: _DarkPlane) -> None:
    """Subtract each hot pixel's excess in place, and clamp it to the middle half of its eight neighbors."""
    rows, columns = dark.hot_indices
    padded = np.pad(plane, 1, mode="reflect")
    neighbors = np.sort([padded[rows + y, columns + x] for y, x in np.ndindex(3, 3) if (y, x) != (1, 1)], 0)
    plane[rows, columns] = np.clip(plane[rows, columns] - dark.hot_excess, neighbors[2], neighbors[-3])
