"""Layers that several parts of the network use."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nightrender.weights.config import InputKind

#: The negative slope of every leaky ReLU.
NEGATIVE_SLOPE = 0.1


def map_input_kinds(
    function: Callable[[InputKind, Tensor], Tensor], inputs: Mapping[InputKind, Tensor]
) -> Tensor:
    """Apply `function` to the planes of each input kind, and join the results into one batch."""
    parts = [function(kind, planes) for kind, planes in inputs.items()]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def build_leaky_relu() -> nn.Module:
    return nn.LeakyReLU(NEGATIVE_SLOPE)


def build_depthwise_conv(width: int) -> nn.Conv2d:
    return nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)


class ChannelNorm(nn.Module):
    """LayerNorm over the channels of each pixel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        channels_last = features.permute(0, 2, 3, 1)
        return F.layer_norm(channels_last, self.weight.shape, self.weight, self.bias, 1e-6).permute(
            0, 3, 1, 2
        )


class ScaledConv(nn.Conv2d):
    """A convolution times a constant `gain`: features are near 1, but image corrections are far smaller."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, gain: float, bias: bool = False
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=bias)
        self.gain = gain

    def forward(self, features: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias * self.gain
        return self._conv_forward(features, self.weight * self.gain, bias)


class ResidualConv(nn.Conv2d):
    """leaky_relu(x + conv(x)), with the identity folded into the kernel so that it runs as one operation."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        identity = F.pad(torch.eye(self.in_channels, device=features.device)[..., None, None], (1, 1, 1, 1))
        return F.leaky_relu(self._conv_forward(features, self.weight + identity, self.bias), NEGATIVE_SLOPE)


class ResidualBlock(nn.Module):
    """x + conv(leaky_relu(conv(x)))."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = ScaledConv(width, width, 3, gain=0.5)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(F.leaky_relu(self.first(features), NEGATIVE_SLOPE))


def build_residual_layer(width: int, is_block: bool) -> nn.Module:
    return ResidualBlock(width) if is_block else ResidualConv(width)
