"""Samples that are clipped: at white, where a shorter exposure replaces them, and at black."""

import cv2
import numpy as np

from nightrender.cfa import tile_pattern
from nightrender.frame import FloatArray, NoiseProfile
from nightrender.merging.guide import compute_color_means, smooth_plane
from nightrender.merging.layout import BlockLayout
from nightrender.preprocessing.black_clipping import estimate_unclipped_signal
from nightrender.preprocessing.planes import apply_gaussian_filter, resize_plane

#: A frame's weight falls from 1 to 0 as its local maximum rises over this range, in fractions of its white.
FADE_RANGE = (0.8, 0.95)
_BIAS_TABLE_SIZE = 256
#: Clipping biases means up to this many standard deviations above the clipping level.
_MAX_BIASED_LEVEL = 5


def compute_saturation_weight(signal: FloatArray, layout: BlockLayout) -> FloatArray:
    """Return a weight for each group that is 0 within one group of a saturated sample, and rises smoothly."""
    size = layout.group_size
    peaks = np.empty(layout.group_shape, np.float32)
    for strip in layout.strips:
        samples = layout.get_strip(signal, strip)
        row_peaks = samples.reshape(len(samples), -1, size, samples.shape[2]).max((0, 2))
        columns = [row_peaks[:, phase::size] for phase in range(size)]
        peaks[layout.get_group_rows(strip)] = np.maximum.reduce(columns)
    start, end = FADE_RANGE
    weight = np.clip((end - peaks) / (end - start), 0, 1)
    return smooth_plane(np.asarray(cv2.erode(weight, np.ones((5, 5), np.uint8)), np.float32))


def neutralize_highlights(
    signal: FloatArray, layout: BlockLayout, is_saturated: np.ndarray, white_balance: FloatArray
) -> None:
    """Clip all colors in the `is_saturated` groups to one white-balanced level, in place.

    Below the merged white nothing else marks these samples as saturated, and they would turn magenta.
    """
    limits = (white_balance.min() / white_balance).astype(np.float32)
    for strip in layout.strips:
        if (groups := is_saturated[layout.get_group_rows(strip)]).any():
            samples = layout.get_strip(signal, strip)
            colors = _get_sample_colors(layout, strip.start * layout.block_size, *samples.shape[1:])
            mask = groups.repeat(layout.group_size, 0).repeat(layout.group_size, 1)
            np.minimum(samples, limits[colors], out=samples, where=mask)


def remove_clipping_bias(
    mean: FloatArray, layout: BlockLayout, floor: float, noise: NoiseProfile, noise_scale: FloatArray
) -> None:
    """Subtract, in place, the offset that noise clipped at `floor` leaves in the merged `mean` (C, H, W).

    Args:
        noise: The noise of the reference frame alone.
        noise_scale: For each pixel of the color guide, the mean standard deviation of the contributing
            frames' read noise over the reference's.
    """
    size = layout.block_size
    strips = [mean[:, strip.start * size : strip.stop * size] for strip in layout.strips]
    color_means = apply_gaussian_filter(
        np.concatenate([compute_color_means(part, layout) for part in strips]), 0.5
    )
    period = layout.period
    for color in range(3):
        std = (noise.read[color] + noise.shot[color] ** 2 * _MAX_BIASED_LEVEL) ** 0.5
        levels = floor + np.linspace(0, _MAX_BIASED_LEVEL * std, _BIAS_TABLE_SIZE)
        biases = levels - estimate_unclipped_signal(levels, floor, noise, color)
        bias = (
            np.interp(color_means[..., color] / noise_scale, levels, biases).astype(np.float32) * noise_scale
        )
        bias = resize_plane(bias, mean.shape[1] / period, mean.shape[2] / period)
        if layout.channel_count == 3:
            mean[color] -= resize_plane(bias, *mean.shape[1:])
            continue
        for y, x in np.argwhere(layout.pattern == color):
            mean[0, y::period, x::period] -= bias


def _get_sample_colors(layout: BlockLayout, top: int, height: int, width: int) -> np.ndarray:
    """Return color indices that broadcast against (C, height, width) samples from row `top` on."""
    if layout.channel_count == 3:
        return np.arange(3)[:, None, None]
    return tile_pattern(layout.pattern, height, width, top)
