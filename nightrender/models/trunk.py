"""The two-branch U-Net of HVI-CIDNet: one branch for color (HV) and one for intensity (I)."""

from collections.abc import Callable

from torch import Tensor, nn

from nightrender.models.attention import AttentionContext, CrossBlock
from nightrender.models.layers import build_leaky_relu, build_residual_layer
from nightrender.models.resampling import BilinearDown, BilinearUp, WaveletDown, WaveletUp
from nightrender.weights.config import NetworkConfig


class BranchPair(nn.Module):
    """One module for each branch, with separate weights."""

    def __init__(self, build_module: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.hv, self.i = build_module(), build_module()

    def forward(self, hv: Tensor, i: Tensor) -> tuple[Tensor, Tensor]:
        return self.hv(hv), self.i(i)


class ResidualStack(nn.ModuleList):
    """`count` residual layers in each branch."""

    def __init__(self, config: NetworkConfig, width: int, count: int) -> None:
        super().__init__(
            BranchPair(lambda: build_residual_layer(width, config.residual_blocks)) for _ in range(count)
        )

    def forward(self, hv: Tensor, i: Tensor) -> tuple[Tensor, Tensor]:
        for pair in self:
            hv, i = pair(hv, i)
        return hv, i


class _Stage(nn.Module):
    """Residual convolutions and then cross-attention at one level, where the config has them."""

    def __init__(self, config: NetworkConfig, level: int) -> None:
        super().__init__()
        width, head_count = config.widths[level + 1], config.heads[level]
        self.convolutions = ResidualStack(config, width, config.convolutions[level])
        self.hv = (
            CrossBlock(width, head_count, config.gate_expansion, config.hv_residual) if head_count else None
        )
        self.i = CrossBlock(width, head_count, config.gate_expansion, True) if head_count else None

    def forward(self, hv: Tensor, i: Tensor, context: AttentionContext) -> tuple[Tensor, Tensor]:
        hv, i = self.convolutions(hv, i)
        if self.hv is None or self.i is None:
            return hv, i
        return self.hv(hv, i, context), self.i(i, hv, context)


class UNetLevel(nn.Module):
    """Downsamples by 2, runs the encoder stage, the deeper levels and the decoder stage, and upsamples."""

    def __init__(self, config: NetworkConfig, level: int = 0) -> None:
        super().__init__()
        outer_width, inner_width = config.widths[level : level + 2]
        down, up = (WaveletDown, WaveletUp) if config.wavelets else (BilinearDown, BilinearUp)
        build_activation = build_leaky_relu if config.lightweight else nn.PReLU
        self.down = BranchPair(lambda: down(outer_width, inner_width, build_activation()))
        self.encode = _Stage(config, level)
        self.deeper = UNetLevel(config, level + 1) if level + 1 < len(config.heads) else None
        self.decode = _Stage(config, level)
        self.up = BranchPair(lambda: up(inner_width, outer_width, build_activation()))

    def forward(self, hv: Tensor, i: Tensor, context: AttentionContext) -> tuple[Tensor, Tensor]:
        inner = self.encode(*self.down(hv, i), context)
        if self.deeper is not None:
            inner = self.deeper(*inner, context)
        inner_hv, inner_i = self.decode(*inner, context)
        return self.up.hv(inner_hv, hv), self.up.i(inner_i, i)
