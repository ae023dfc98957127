"""Restores fine detail that the network removes from linear and monochrome frames with little noise.

These frames measure every value, so at low noise the samples are more accurate than the network. If it
removed only noise, the residual between the samples and its output has the noise's variance. Where the local
variance is greater, a Wiener filter adds that part of the residual back.
"""

import math

from nightrender.arrays import Array, get_namespace
from nightrender.rendering.linear_filters import SATURATED_LEVEL
from nightrender.weights.config import MAX_LINEAR_VALUE
from nightrender.weights.graphs import NetworkInput

#: In noisier bands the residual is almost all noise.
RESTORED_BANDS = ("clean", "low")

#: Local variances are measured over 9×9 pixels: sums of three neighbors, at each of these spacings.
_BOX_STEPS = (1, 3)
_RADIUS = sum(_BOX_STEPS)
#: Variances relative to the noise's: the most that counts as noise, and the most that one pixel contributes,
#: so that a hot pixel does not return.
_NOISE_VARIANCE, _MAX_PIXEL_VARIANCE = 1.5, 9
_MIN_VARIANCE = 1e-12


def restore_detail(camera_rgb: Array, inputs: NetworkInput) -> Array:
    """Correct the network's (3, H, W) output for the RGB `inputs`, in place, except in a narrow border."""
    xp, samples, gain = get_namespace(camera_rgb), inputs.samples[0], inputs.gain[0]
    exposed = samples * gain
    is_valid = (xp.amax(samples, 0) < SATURATED_LEVEL) & (xp.amax(exposed, 0) < MAX_LINEAR_VALUE)
    residual = _slice_interior((exposed - camera_rgb) * is_valid, 1)
    noise_variance = (camera_rgb.clip(0, math.inf) * inputs.shot[0] + gain * inputs.read[0]) * gain
    noise_variance = _slice_interior(noise_variance, 1) + _MIN_VARIANCE
    excess = _compute_local_variance((residual * residual / noise_variance).mean(0)) - _NOISE_VARIANCE
    # Real noise can exceed its profile, so no more is restored than the network kept as texture.
    texture = _compute_local_variance(_compute_laplacian(camera_rgb[1]) ** 2 / noise_variance[1])
    lost_variance = xp.minimum(excess, texture).clip(0, math.inf)
    inner = _slice_interior(camera_rgb, _RADIUS + 1)
    inner += _slice_interior(residual, _RADIUS) * (lost_variance / (lost_variance + 1))
    return camera_rgb


def _slice_interior(planes: Array, border: int) -> Array:
    return planes[..., border:-border, border:-border]


def _compute_laplacian(plane: Array) -> Array:
    """Return each pixel of an (H, W) plane minus the mean of its four neighbors, without a border of 1."""
    return plane[1:-1, 1:-1] - (plane[:-2, 1:-1] + plane[2:, 1:-1] + plane[1:-1, :-2] + plane[1:-1, 2:]) / 4


def _compute_local_variance(squares: Array) -> Array:
    """Return the box mean of limited (H, W) `squares`, without a border of _RADIUS."""
    sums = squares.clip(0, _MAX_PIXEL_VARIANCE)
    for step in _BOX_STEPS:
        sums = sums[: -2 * step] + sums[step:-step] + sums[2 * step :]
        sums = sums[:, : -2 * step] + sums[:, step:-step] + sums[:, 2 * step :]
    return sums / (2 * _RADIUS + 1) ** 2
