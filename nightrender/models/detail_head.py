"""The output stage that adds full-resolution detail to a trunk that predicts one color per 2×2 block.

It works on the residual between the samples and that color, which holds the detail and the noise. Linear
filters of the residual are mixed by learned gates, so the filter adapts to each pixel's edges and noise.
"""

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional as F

from nightrender.models.input_encoding import compute_detail_residuals
from nightrender.models.layers import NEGATIVE_SLOPE, ScaledConv, build_residual_layer, map_input_kinds
from nightrender.weights.config import InputKind, NetworkConfig

_RESIDUAL_CHANNEL_COUNTS = {InputKind.BAYER: 8, InputKind.MOSAIC: 12, InputKind.RGB: 12}
_OUTPUT_GAIN = 0.05


class _ResidualConvs(nn.ModuleDict):
    """One 3×3 convolution of the residual for each input kind."""

    def __init__(self, out_channels: int, bias: bool) -> None:
        super().__init__(
            {
                kind.value: nn.Conv2d(channel_count, out_channels, 3, padding=1, bias=bias)
                for kind, channel_count in _RESIDUAL_CHANNEL_COUNTS.items()
            }
        )

    def forward(self, residuals: Mapping[InputKind, Tensor]) -> Tensor:
        return map_input_kinds(lambda kind, planes: self[kind.value](planes), residuals)


class DetailHead(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width = config.detail_width
        self.embed = _ResidualConvs(width, bias=True)
        self.hv, self.i = (nn.Conv2d(config.widths[0], width, 1, bias=False) for _ in range(2))
        self.convolutions = nn.Sequential(
            *(build_residual_layer(width, config.residual_blocks) for _ in range(config.detail_convolutions))
        )
        self.offset = ScaledConv(width, 12, 1, gain=_OUTPUT_GAIN, bias=True)
        self.filters = _ResidualConvs(width, bias=False)
        self.gates = nn.Conv2d(width, width, 1)
        self.mix = ScaledConv(width, 12, 1, gain=2 * _OUTPUT_GAIN)
        for parameter in (*self.offset.parameters(), self.mix.weight):
            nn.init.zeros_(parameter)

    def forward(
        self, inputs: Mapping[InputKind, Tensor], encoded_rgb: Tensor, hv: Tensor, i: Tensor
    ) -> Tensor:
        """Return (B, 12, h, w) packed RGB on the scale of `encode_camera_rgb`, not clamped.

        Args:
            inputs: The network's input planes, which form one batch.
            encoded_rgb: (B, 3, h, w), the trunk's prediction on that scale.
            hv: The color branch's last features.
            i: The intensity branch's last features.
        """
        colors = [encoded_rgb] if len(inputs) == 1 else encoded_rgb.split([len(x) for x in inputs.values()])
        residuals = {
            kind: compute_detail_residuals(kind, planes, color).to(hv.dtype)
            for (kind, planes), color in zip(inputs.items(), colors, strict=True)
        }
        hidden = self.embed(residuals) + self.hv(hv) + self.i(i)
        hidden = self.convolutions(F.leaky_relu(hidden, NEGATIVE_SLOPE))
        detail = self.offset(hidden) + self.mix(self.filters(residuals) * F.hardsigmoid(self.gates(hidden)))
        return (detail.unflatten(1, (3, 4)) + encoded_rgb[:, :, None]).flatten(1, 2)
