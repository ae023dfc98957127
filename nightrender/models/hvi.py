"""The HVI color space (Yan et al., "HVI: A New Color Space for Low-light Image Enhancement", 2025).

Both directions are written without per-sector branches: no hue can fall between sectors, and every runtime
vectorizes them. They run in fp32 whatever the precision around them.
"""

import math

import torch
from torch import Tensor, nn

#: Below this intensity color is treated as black, which bounds the gradients.
_MIN_INTENSITY = 1e-4
_EPSILON = 1e-12
_SECTOR_ANGLE = math.pi / 3


def clamp_straight_through(values: Tensor, low: float, high: float) -> Tensor:
    """Clamp, but pass gradients as if nothing was clamped, so that out-of-range values can recover."""
    clamped = values.clamp(low, high)
    return clamped.detach() + (values - values.detach()) if values.requires_grad else clamped


def _compute_nonzero_sign(values: Tensor) -> Tensor:
    """Return -1 or 1, never 0, which would stop the gradient at a tie."""
    return (values.detach() * 1e30 + 1).clamp(-1, 1)


class HVI(nn.Module):
    """RGB to HVI and back, with the learned exponent k that shrinks the color plane towards black."""

    def __init__(self) -> None:
        super().__init__()
        self.k_logit = nn.Parameter(torch.tensor([0.2]).logit())

    @property
    def k(self) -> Tensor:
        """The exponent, in (0, 1). Unconstrained, it turns negative, and the radius diverges at black."""
        return self.k_logit.float().sigmoid()

    def _compute_radius(self, intensity: Tensor) -> Tensor:
        return torch.exp(self.k * torch.log(torch.sin(intensity * (math.pi / 2))))

    def from_rgb(self, rgb: Tensor) -> Tensor:
        """Convert (B, 3, H, W) RGB, clamped to [0, 1], to H and V in [-1, 1] and I in [0, 1]."""
        red, green, blue = clamp_straight_through(rgb.float(), 0.0, 1.0).split(1, dim=1)
        intensity = torch.maximum(torch.maximum(red, green), blue)
        minimum = torch.minimum(torch.minimum(red, green), blue)
        channel_range = intensity - minimum
        # The hue's distance from red, 0 to pi; green against blue tells on which side it lies.
        angle = ((green + blue - red - minimum) / (channel_range + 1e-8) + 1) * _SECTOR_ANGLE
        safe_intensity = intensity.clamp(min=_MIN_INTENSITY)
        chroma = self._compute_radius(safe_intensity) * channel_range / safe_intensity
        return torch.cat(
            [chroma * angle.cos(), chroma * angle.sin() * _compute_nonzero_sign(green - blue), intensity],
            dim=1,
        )

    def to_rgb(self, hvi: Tensor) -> Tensor:
        """Convert (B, 3, H, W) HVI of any range to RGB in [0, 1]."""
        horizontal, vertical, intensity = hvi.float().split(1, dim=1)
        intensity = clamp_straight_through(intensity, 0.0, 1.0)
        chroma = torch.sqrt(horizontal * horizontal + vertical * vertical + _EPSILON)
        saturation = clamp_straight_through(
            chroma / self._compute_radius(intensity.clamp(min=_MIN_INTENSITY)), 0.0, 1.0
        )
        # atan2 by the half-angle identity, in sectors of 60 degrees: 2 at red, and -1 at cyan.
        redness = torch.atan(horizontal / (chroma + vertical.abs())) * (2 / _SECTOR_ANGLE) + 0.5
        side = _compute_nonzero_sign(vertical)
        attenuation = torch.cat([1 - redness, redness - side, redness + side], dim=1).clamp(0, 1)
        return intensity - intensity * saturation * attenuation
