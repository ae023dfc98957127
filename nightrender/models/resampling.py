"""The steps between the trunk's levels: Haar wavelet propagation, or CIDNet's bilinear resizing.

A Haar transform next to a 1×1 convolution is exactly one 2×2 convolution of stride 2. The parameters here
are the 1×1 convolutions over subbands that the paper describes; each call folds the transform into them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class _HaarFilters(nn.Module):
    """Holds the orthonormal filters: (subband, row, column), low-pass first, in pytorch_wavelets' order."""

    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        signs = torch.tensor([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
        self.register_buffer("filters", signs / 2, persistent=False)

    def fold_filters(self, weight: Tensor) -> Tensor:
        """Fold (n, 4 * channels) subband-major weights into an (n, channels, 2, 2) kernel over pixels."""
        subbands = weight.reshape(weight.shape[0], 4, -1).transpose(1, 2)
        return (subbands @ self.filters).reshape(weight.shape[0], -1, 2, 2)


class WaveletDown(_HaarFilters):
    """DWT, all four subbands stacked, then a 1×1 convolution."""

    def __init__(self, in_channels: int, out_channels: int, activation: nn.Module) -> None:
        super().__init__()
        self.mix = nn.Conv2d(4 * in_channels, out_channels, 1, bias=False)
        self.activation = activation

    def forward(self, features: Tensor) -> Tensor:
        return self.activation(F.conv2d(features, self.fold_filters(self.mix.weight.flatten(1)), stride=2))


class WaveletUp(_HaarFilters):
    """A 1×1 convolution to four subbands, the inverse DWT, then a 1×1 fusion with the skip connection."""

    def __init__(self, in_channels: int, out_channels: int, activation: nn.Module) -> None:
        super().__init__()
        self.subbands = nn.Conv2d(in_channels, 4 * out_channels, 1, bias=False)
        # Start as smooth upsampling: random detail subbands would leave a grid on flat areas.
        self.subbands.weight.data[:out_channels] *= 2
        self.subbands.weight.data[out_channels:] *= 0.02
        self.fuse = nn.Conv2d(2 * out_channels, out_channels, 1, bias=False)
        self.activation = activation

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        fuse_upsampled, fuse_skip = self.fuse.weight.split(self.fuse.out_channels, dim=1)
        kernel = self.fold_filters(self.subbands.weight.flatten(1).t())
        kernel = (fuse_upsampled.flatten(1) @ kernel.flatten(2)).reshape(kernel.shape)
        return self.activation(F.conv2d(skip, fuse_skip) + F.conv_transpose2d(features, kernel, stride=2))


def _resize_features(features: Tensor, factor: float) -> Tensor:
    # Pixel centers, not CIDNet's corners: sample positions then do not depend on the size of a tile.
    return F.interpolate(features, scale_factor=factor, mode="bilinear")


class BilinearDown(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, activation: nn.Module) -> None:
        super().__init__()
        self.mix = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        self.activation = activation

    def forward(self, features: Tensor) -> Tensor:
        return self.activation(_resize_features(self.mix(features), 0.5))


class BilinearUp(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, activation: nn.Module) -> None:
        super().__init__()
        self.mix = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        self.fuse = nn.Conv2d(2 * out_channels, out_channels, 1, bias=False)
        self.activation = activation

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        return self.activation(self.fuse(torch.cat([_resize_features(self.mix(features), 2), skip], dim=1)))
