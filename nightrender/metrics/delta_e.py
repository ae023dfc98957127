"""The CIEDE2000 color difference (Sharma, Wu and Dalal, 2005), with finite gradients everywhere.

The conventions are scikit-image's: D65, the 2° observer, and kL = kC = kH = 1.
"""

import math

import torch
from torch import Tensor

_SRGB_TO_XYZ = (
    (0.412453, 0.357580, 0.180423),
    (0.212671, 0.715160, 0.072169),
    (0.019334, 0.119193, 0.950227),
)
_D65 = (0.95047, 1.0, 1.08883)
_DEGREE = math.pi / 180
#: Added under every square root, whose slope at zero is infinite.
_EPSILON = 1e-12


def srgb_to_lab(srgb: Tensor) -> Tensor:
    """Convert (..., 3, H, W) sRGB to CIELAB. Values outside [0, 1] are extrapolated, and keep a gradient."""
    linear = torch.where(srgb > 0.04045, ((srgb.clamp(min=0.04045) + 0.055) / 1.055) ** 2.4, srgb / 12.92)
    red, green, blue = linear.unbind(-3)
    x, y, z = (
        _apply_lab_curve((row[0] * red + row[1] * green + row[2] * blue) / white)
        for row, white in zip(_SRGB_TO_XYZ, _D65, strict=True)
    )
    return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], dim=-3)


def compute_ciede2000(first_lab: Tensor, second_lab: Tensor) -> Tensor:
    """Return the (..., H, W) differences between two (..., 3, H, W) CIELAB images."""
    (l1, a1, b1), (l2, a2, b2) = first_lab.unbind(-3), second_lab.unbind(-3)
    lab_mean_chroma = (_compute_chroma(a1, b1) + _compute_chroma(a2, b2)) / 2
    a_scale = 1.5 - 0.5 * _compute_chroma_weight(lab_mean_chroma)
    a1, a2 = a1 * a_scale, a2 * a_scale
    c1, c2 = _compute_chroma(a1, b1), _compute_chroma(a2, b2)
    h1, h2 = _compute_hue(a1, b1), _compute_hue(a2, b2)

    hue_step = h2 - h1
    hue_step = torch.where(hue_step.abs() > math.pi, hue_step - math.tau * hue_step.sign(), hue_step)
    mean_hue, mean_chroma = (h1 + hue_step / 2) % math.tau, (c1 + c2) / 2
    lightness_offset_squared = ((l1 + l2) / 2 - 50).square()

    lightness = (l2 - l1) / (1 + 0.015 * lightness_offset_squared / (20 + lightness_offset_squared).sqrt())
    chroma = (c2 - c1) / (1 + 0.045 * mean_chroma)
    hue_scale = 1 + 0.015 * mean_chroma * _compute_hue_weight(mean_hue)
    hue = 2 * (c1 * c2).sqrt() * (hue_step / 2).sin() / hue_scale
    blue_weight = (-((mean_hue / _DEGREE - 275) / 25).square()).exp()
    rotation = -2 * _compute_chroma_weight(mean_chroma) * (60 * _DEGREE * blue_weight).sin()
    return (lightness.square() + chroma.square() + hue.square() + rotation * chroma * hue + _EPSILON).sqrt()


def _apply_lab_curve(ratio: Tensor) -> Tensor:
    return torch.where(ratio > 0.008856, ratio.clamp(min=0.008856) ** (1 / 3), 7.787 * ratio + 16 / 116)


def _compute_chroma(a: Tensor, b: Tensor) -> Tensor:
    return (a.square() + b.square() + _EPSILON).sqrt()


def _compute_hue(a: Tensor, b: Tensor) -> Tensor:
    """Return the hue angle from 0 to 2π, or 0 for an achromatic color."""
    is_achromatic = a.square() + b.square() < _EPSILON
    return torch.atan2(torch.where(is_achromatic, 0, b), torch.where(is_achromatic, 1, a)) % math.tau


def _compute_chroma_weight(chroma: Tensor) -> Tensor:
    """Return √(C⁷ / (C⁷ + 25⁷)), rearranged so that a small C does not underflow to the root of zero."""
    ratio = (chroma / 25) ** 3.5
    return ratio * (1 + ratio.square()).rsqrt()


def _compute_hue_weight(hue: Tensor) -> Tensor:
    return (
        1
        - 0.17 * (hue - 30 * _DEGREE).cos()
        + 0.24 * (2 * hue).cos()
        + 0.32 * (3 * hue + 6 * _DEGREE).cos()
        - 0.20 * (4 * hue - 63 * _DEGREE).cos()
    )
