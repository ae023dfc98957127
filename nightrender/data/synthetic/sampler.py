"""Per-example random values, generated on the device so that a CUDA graph can capture them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class BatchSampler:
    """Draws from torch's generator. Results are (batch_size, channels, 1, 1) unless stated otherwise."""

    batch_size: int
    device: torch.device

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self.batch_size, channels, 1, 1, device=self.device)

    def log_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return self.uniform(math.log(low), math.log(high), channels).exp()

    def normal(self, std: float, channels: int = 1, height: int = 1, width: int = 1) -> Tensor:
        """Return (batch_size, channels, height, width) zero-mean Gaussian values."""
        return std * torch.randn(self.batch_size, channels, height, width, device=self.device)

    def bernoulli(self, probability: float) -> Tensor:
        """Return 1.0 with `probability`, otherwise 0.0."""
        return (self.uniform(0, 1) < probability).float()

    def select(self, probability: float, selected: Tensor, default: Tensor) -> Tensor:
        """Take each example from `selected` with `probability`, otherwise from `default`."""
        return torch.where(self.uniform(0, 1) < probability, selected, default)

    def integers(self, stop: int) -> Tensor:
        """Return (batch_size,) integers in [0, stop)."""
        return torch.randint(stop, (self.batch_size,), device=self.device)

    def sample_smooth_field(self, size: int, channels: int = 1, knot_count: int = 3) -> Tensor:
        """Return a (batch_size, channels, size, size) Gaussian field of unit variance.

        `knot_count` independent values along each side are interpolated with Gaussian basis functions.
        """
        positions = torch.linspace(0, knot_count - 1, size, device=self.device)[:, None]
        distances = positions - torch.arange(knot_count, device=self.device)
        basis = F.normalize(torch.exp(-1.2 * distances**2), dim=1)
        return basis @ self.normal(1, channels, knot_count, knot_count) @ basis.T
