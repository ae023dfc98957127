"""Separable blurs as weighted sums of shifted slices.

These fuse into a few kernels under torch.compile, where a depthwise convolution of three channels is slow.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

Taps = tuple[float, ...]


def blur_separable(planes: Tensor, taps: Taps) -> Tensor:
    """Filter (..., H, W) planes along both axes with symmetric taps. H and W shrink by len(taps) - 1."""
    return _SeparableBlur.apply(planes, taps)


def _apply_taps(planes: Tensor, taps: Taps) -> Tensor:
    for axis in (-2, -1):
        length = planes.shape[axis] - len(taps) + 1
        total = planes.narrow(axis, 0, length) * taps[0]
        for shift in range(1, len(taps)):
            total.add_(planes.narrow(axis, shift, length), alpha=taps[shift])
        planes = total
    return planes


class _SeparableBlur(torch.autograd.Function):
    """A symmetric filter is its own adjoint, so backward needs no full-size gradient for each tap."""

    @staticmethod
    def forward(context: Any, planes: Tensor, taps: Taps) -> Tensor:
        context.taps = taps
        return _apply_taps(planes, taps)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _apply_taps(F.pad(gradient, (len(context.taps) - 1,) * 4), context.taps), None
