"""Data-consistency refinement for Bayer input.

Computes the residual between the measured samples and the re-mosaicked prediction, in units of the noise
standard deviation, and predicts an additive HVI correction. The trunk cannot see this residual, since its
prediction exists only after its last layer. The output layers are zero-initialized.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nightrender.models.input_encoding import compute_bayer_residuals
from nightrender.models.layers import NEGATIVE_SLOPE, ResidualConv, ScaledConv
from nightrender.weights.config import NetworkConfig

_MAX_WIDTH = 32
#: E|x| for a standard normal x; subtracting it centers the residual's magnitude.
_MEAN_ABSOLUTE_RESIDUAL = 0.8


class ResidualRefiner(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = min(config.widths[0], _MAX_WIDTH)
        self.residual_conv = nn.Conv2d(8, width, 3, padding=1)
        self.hv, self.i = (nn.Conv2d(config.widths[0], width, 1, bias=False) for _ in range(2))
        self.convolutions = nn.Sequential(*(ResidualConv(width) for _ in range(config.output_convolutions)))
        self.offset, self.residual_gain = (ScaledConv(width, 12, 1, gain=0.2, bias=True) for _ in range(2))
        for parameter in (*self.offset.parameters(), *self.residual_gain.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, planes: Tensor, encoded_rgb: Tensor, hv: Tensor, i: Tensor) -> Tensor:
        """Return the (B, 12, h, w) correction to add to packed HVI.

        Args:
            planes: (B, 8, h, w) network input, from `encode_bayer_input`.
            encoded_rgb: (B, 12, h, w) packed prediction, on the scale of `encode_camera_rgb`.
            hv: The color branch's last features.
            i: The intensity branch's last features.
        """
        residuals, noise_std = compute_bayer_residuals(planes.float(), encoded_rgb)
        residual_planes = torch.cat([residuals, residuals.abs() - _MEAN_ABSOLUTE_RESIDUAL], dim=1)
        hidden = self.residual_conv(residual_planes) + self.hv(hv) + self.i(i)
        hidden = self.convolutions(F.leaky_relu(hidden, NEGATIVE_SLOPE))
        offset, gain = (head(hidden).unflatten(1, (3, 4)) for head in (self.offset, self.residual_gain))
        return ((offset + gain * residuals[:, None]) * noise_std[:, None]).flatten(1, 2)
