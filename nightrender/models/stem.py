"""RGGB-to-Features: the layers between the sensor's samples and the HVI transform."""

from collections.abc import Mapping
from typing import cast

from torch import Tensor, nn

from nightrender.models.input_encoding import compute_local_color, convolve_mosaic_input
from nightrender.models.layers import (
    ChannelNorm,
    ScaledConv,
    build_leaky_relu,
    build_residual_layer,
    map_input_kinds,
)
from nightrender.weights.config import InputKind, NetworkConfig

#: Mosaic input is RGB input followed by four detail planes, which only the CFA adapter reads.
_RGB_CHANNEL_COUNT = InputKind.RGB.channel_count


class CfaAdapter(nn.Sequential):
    """Extra input layers for X-Trans and Quad Bayer, with a zero-initialized output.

    The first layer has a stride of 4 sensor pixels, so each site of a Quad Bayer pattern has its own weights.
    """

    def __init__(self, width: int, out_channels: int) -> None:
        first = nn.Conv2d(InputKind.MOSAIC.channel_count, width, 4, stride=2, padding=1)
        last = ScaledConv(out_channels, out_channels, 3, gain=0.2)
        expand = nn.Conv2d(width, 4 * out_channels, 1)
        super().__init__(first, build_leaky_relu(), expand, build_leaky_relu(), nn.PixelShuffle(2), last)
        # The image level is far larger than the detail planes, and would dominate the first gradients.
        first.weight.data[:, :_RGB_CHANNEL_COUNT] *= 0.1
        first.weight.data[:, _RGB_CHANNEL_COUNT:] *= 3
        nn.init.zeros_(last.weight)

    def forward(self, planes: Tensor) -> Tensor:
        first, *layers = self
        features = convolve_mosaic_input(cast(nn.Conv2d, first), planes)
        for layer in layers:
            features = layer(features)
        return features


class CfaGatedConv(nn.Module):
    """The input layer for X-Trans and Quad Bayer: filters of the detail planes, gated by the CFA pattern."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.color = nn.Conv2d(_RGB_CHANNEL_COUNT, width, 1)
        self.filters = nn.Conv2d(4, width, 3, padding=1, bias=False)
        self.gates = ScaledConv(8, width, 3, gain=2, bias=True)

    def forward(self, planes: Tensor) -> Tensor:
        # The noise maps of red and green, which are 0 at unmeasured sites.
        pattern = (planes[:, 12:20] * 8).clamp(0, 1)
        gated = self.filters(planes[:, _RGB_CHANNEL_COUNT:]) * self.gates(pattern)
        return self.color(planes[:, :_RGB_CHANNEL_COUNT]) + gated


class RGGBToFeatures(nn.Module):
    """Learns demosaicking and a first denoising, and predicts the image that enters the HVI transform."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width, kernel_size = config.stem_width, 1 if config.lightweight else 3
        self.input_convs = nn.ModuleDict(
            {
                kind.value: nn.Conv2d(kind.channel_count, width, 3, padding=1)
                for kind in config.input_kinds
                if kind != InputKind.MOSAIC
            }
        )
        self.cfa_adapter = CfaAdapter(config.cfa_adapter_width, width) if config.cfa_adapter_width else None
        self.cfa_gated_conv = CfaGatedConv(width) if config.cfa_gating else None
        self.activation = (
            build_leaky_relu() if config.lightweight else nn.Sequential(ChannelNorm(width), nn.GELU())
        )
        self.block = (
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1),
                build_leaky_relu(),
                nn.Conv2d(width, width, kernel_size, padding=kernel_size // 2),
            )
            if config.stem_block
            else None
        )
        self.convolutions = nn.Sequential(
            *(build_residual_layer(width, config.residual_blocks) for _ in range(config.stem_convolutions))
        )
        # A detail head learns only once the trunk's color is about right, so that starts as a local mean.
        self.adds_local_color = bool(config.detail_width)
        gain = 0.1 if self.adds_local_color else 0.25
        self.to_rgb = ScaledConv(width, 3 * config.phase_count, kernel_size, gain, bias=True)
        assert self.to_rgb.bias is not None
        nn.init.constant_(self.to_rgb.bias, 0 if self.adds_local_color else 1.2)
        if self.adds_local_color:
            nn.init.zeros_(self.to_rgb.weight)
        self.lightweight = config.lightweight

    def _embed_input(self, kind: InputKind, planes: Tensor) -> Tensor:
        if kind != InputKind.MOSAIC:
            return self.input_convs[kind.value](planes)
        if self.cfa_gated_conv:
            embedded = self.cfa_gated_conv(planes)
        else:
            embedded = convolve_mosaic_input(cast(nn.Conv2d, self.input_convs["rgb"]), planes)
        return embedded + self.cfa_adapter(planes) if self.cfa_adapter else embedded

    def forward(self, inputs: Mapping[InputKind, Tensor]) -> tuple[Tensor, Tensor]:
        """Return packed RGB (B, 3 * phase_count, h, w) and features (B, stem_width, h, w), as one batch."""
        embedded = map_input_kinds(self._embed_input, inputs)
        features = self.activation(embedded)
        if self.block is not None:
            # The publication's outer residual carries the signal past its LayerNorm.
            features = self.block(features) + (features if self.lightweight else features + embedded)
        features = self.convolutions(features)
        rgb = self.to_rgb(features)
        if self.adds_local_color:
            rgb = rgb + map_input_kinds(compute_local_color, inputs)
        return rgb, features
