"""Corrections to the network's linear camera RGB that need the sensor's grid, and so precede geometry."""

import math
from functools import reduce

import numpy as np

from nightrender.arrays import Array, ArraySpace, get_namespace
from nightrender.frame import FloatArray, NoiseProfile, Rect
from nightrender.preprocessing.packing import PackedFrameView
from nightrender.weights.config import MAX_LINEAR_VALUE
from nightrender.weights.graphs import NetworkInput

#: Desaturation starts at this fraction of the lowest channel's saturation level, or sooner in strong colors.
_DESATURATION_START = 0.87
#: Samples above this fraction of the white level count as saturated.
SATURATED_LEVEL = 0.97
#: Grain is limited to this many noise standard deviations, so that hot pixels do not return.
_MAX_GRAIN = 2.5
#: Grid suppression fades in between these fractions of the saturation level, in the channel nearest to it:
#: for strong colors, and for pale ones, which have a grid only once a channel clips.
_STRONG_GRID_LEVELS, _PALE_GRID_LEVELS = (0.4, 0.7), (SATURATED_LEVEL, 1.0)
#: A color turns from pale to strong between these values of 1 - min(rgb) / max(rgb).
_GRID_CHROMA_RANGE = (0.3, 0.5)
#: The grid's largest amplitude, relative to its own channel or to the strongest one, whichever gives more.
_MAX_GRID_CONTRAST, _MAX_GRID_CROSSTALK = 0.04, 0.008
#: The pixels on each side that grid suppression reads, and the rows that the host filters at a time.
_GRID_MARGIN, _GRID_STRIP_ROWS = 2, 32


def suppress_grid(camera_rgb: Array, gain: FloatArray, space: ArraySpace) -> Array:
    """Smooth faint fine detail in clipped or bright, strong colors. Arguments are `desaturate_highlights`'.

    Where one channel nears saturation, the network leaves a pattern of a few percent that repeats every two
    or four pixels. The color matrix amplifies it in the weak channels.
    """
    levels, margin = np.minimum(gain, MAX_LINEAR_VALUE).tolist(), _GRID_MARGIN
    inner = camera_rgb[:, margin:-margin, margin:-margin]
    if not space.is_host:
        inner -= _estimate_grid(camera_rgb, levels)
        return camera_rgb
    # Most of a night image is far from saturation, and is skipped.
    start_levels, grids = np.multiply(levels, _STRONG_GRID_LEVELS[0])[:, None], []
    for top in range(0, inner.shape[1], _GRID_STRIP_ROWS):
        strip = camera_rgb[:, top : top + _GRID_STRIP_ROWS + 2 * margin]
        is_bright = strip.max(axis=1)[:, margin:-margin] > start_levels
        if (columns := np.flatnonzero(is_bright.any(axis=0))).size:
            left, right = columns[0], columns[-1] + 1
            grid = _estimate_grid(strip[..., left : right + 2 * margin], levels)
            grids.append((inner[:, top : top + _GRID_STRIP_ROWS, left:right], grid))
    for pixels, grid in grids:
        pixels -= grid
    return camera_rgb


def _estimate_grid(camera_rgb: Array, saturation_levels: list[float]) -> Array:
    """Return what `suppress_grid` subtracts from (3, h, w) `camera_rgb`, inside _GRID_MARGIN."""
    xp, smooth = get_namespace(camera_rgb), camera_rgb
    # The taps (1, 2, 2, 2, 1) / 8 on each axis, which cancel periods of two and four pixels.
    for step in (1, 1, 2):
        smooth = smooth[:, :-step] + smooth[:, step:]
        smooth = smooth[..., :-step] + smooth[..., step:]
    rgb = camera_rgb[:, _GRID_MARGIN:-_GRID_MARGIN, _GRID_MARGIN:-_GRID_MARGIN]
    level = reduce(xp.maximum, (plane / limit for plane, limit in zip(rgb, saturation_levels, strict=True)))
    strongest = xp.amax(rgb, 0).clip(1e-6, math.inf)
    chroma = 1 - xp.amin(rgb, 0) / strongest
    weight = _compute_ramp(level, *_STRONG_GRID_LEVELS) * _compute_ramp(chroma, *_GRID_CHROMA_RANGE)
    weight = xp.maximum(weight, _compute_ramp(level, *_PALE_GRID_LEVELS))
    amplitude = xp.maximum(rgb * _MAX_GRID_CONTRAST, strongest * _MAX_GRID_CROSSTALK) * weight
    return xp.minimum(xp.maximum(rgb - smooth / 64, -amplitude), amplitude)


def _compute_ramp(values: Array, start: Array | float, end: float) -> Array:
    return ((values - start) / (end - start)).clip(0, 1)


def raise_clipped_channels(camera_rgb: Array, inputs: NetworkInput, space: ArraySpace) -> Array:
    """Raise a channel to its saturation level, in place, where all its samples in 5×5 pixels are saturated.

    From X-Trans and Quad Bayer `inputs` the network can predict less, which tints and patterns the highlight.
    `camera_rgb` is its (3, H, W) output.
    """
    xp, is_unsaturated = get_namespace(camera_rgb), inputs.samples[0] < SATURATED_LEVEL
    if space.is_host and is_unsaturated.all():
        return camera_rgb
    # For each color: 0 without a sample, 1 if all are saturated, and 2 otherwise.
    states = xp.asarray(inputs.measured[0], dtype=xp.uint8) * (xp.asarray(is_unsaturated, dtype=xp.uint8) + 1)
    # Any 3×3 pixels have every color, so with this window no pixel outside a sharp edge is raised.
    for _ in range(2):
        states = reduce(xp.maximum, (states[:, :-2], states[:, 1:-1], states[:, 2:]))
        states = reduce(xp.maximum, (states[..., :-2], states[..., 1:-1], states[..., 2:]))
    inner, levels = camera_rgb[:, 2:-2, 2:-2], inputs.gain[0, :, 2:-2, 2:-2].clip(0, MAX_LINEAR_VALUE)
    inner[...] = xp.where(states == 1, xp.maximum(inner, levels), inner)
    return camera_rgb


def desaturate_highlights(camera_rgb: Array, gain: FloatArray, space: ArraySpace) -> Array:
    """Make pixels neutral where all three channels are nearly saturated. `camera_rgb` may be modified.

    The network learns to do this, but a magenta light must not depend on how well. Each channel's ramp ends
    halfway, in stops, between the lowest saturation level and its own. It starts sooner the further the
    strongest channel exceeds that level: a steep ramp would amplify residual noise into a mottled rim.

    Args:
        camera_rgb: (3, H, W) exposed, white-balanced camera RGB.
        gain: (3,) exposure times white balance, which is where each channel saturates.
        space: Where `camera_rgb` is.
    """
    levels = np.minimum(gain, MAX_LINEAR_VALUE)
    lowest_level, highest_level = float(levels.min()), float(levels.max())
    ends = (SATURATED_LEVEL * np.sqrt(levels * lowest_level)).tolist()
    xp = get_namespace(camera_rgb)

    def compute_start(strongest: Array) -> Array:
        return _DESATURATION_START * lowest_level * (lowest_level / strongest) ** 0.5

    def desaturate(rgb: Array) -> Array:
        strongest = xp.amax(rgb, 0)
        start = compute_start(strongest.clip(lowest_level, highest_level))
        ramps = (_compute_ramp(plane, start, end) for plane, end in zip(rgb, ends, strict=True))
        weight = reduce(xp.minimum, ramps)
        return rgb + (strongest - rgb) * weight**2  # squared, so that the rim has no kink

    if not space.is_host:
        return desaturate(camera_rgb)
    # Most of a night image is far from saturation, and is skipped.
    pixels, bright = camera_rgb.reshape(3, -1), np.flatnonzero(camera_rgb[1] > compute_start(highest_level))
    pixels[:, bright] = desaturate(pixels[:, bright])
    return pixels.reshape(camera_rgb.shape)


def add_grain(
    camera_rgb: Array, view: PackedFrameView, rect: Rect, gain: FloatArray, noise: NoiseProfile, amount: float
) -> Array:
    """Add back the fraction `amount` of the noise that the network removed, as gray grain.

    Args:
        camera_rgb: (3, H, W) network output for `rect`, in packed pixels of `view`.
        view: The noisy frame.
        rect: See `camera_rgb`.
        gain: (3,) exposure times white balance.
        noise: The frame's noise profile.
        amount: From 0 to 1.
    """
    xp = get_namespace(camera_rgb)
    samples, measured, shading = view.read_unpacked(rect)
    parameters = np.array([gain, noise.shot, noise.read], np.float32)[..., None, None]
    channel_gain, shot, read = view.space.upload(parameters)
    total_gain = shading * channel_gain
    denoised = camera_rgb / total_gain
    noise_std = xp.sqrt((denoised.clip(min=0) * shot + read) * view.read_variance(rect, step=1) + 1e-12)
    # In standard deviations, so that red and blue sites leave no CFA pattern.
    removed = ((samples - denoised) / noise_std).clip(-_MAX_GRAIN, _MAX_GRAIN)
    grain = (removed * measured).sum(0) / measured.sum(0) * (xp.amax(samples, 0) < SATURATED_LEVEL)
    return camera_rgb + grain * noise_std[1] * total_gain[1] * amount
