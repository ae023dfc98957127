"""CIDNet's lightweight cross-attention (LCA) between the color branch and the intensity branch.

This attention mixes channels with a matrix that is pooled over pixels, and is the network's only non-local
operation. A render computes the matrices once per frame and passes them to every tile. Tiles then agree,
queries and keys are skipped, and a 1×1 convolution remains.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nightrender.models.layers import ChannelNorm, build_depthwise_conv

_MASKED_LOGIT = -1e4


class AttentionContext:
    """The source of the attention matrices in one forward pass.

    Args:
        group: The number of consecutive samples in the batch that pool one set of matrices.
        fixed: Precomputed matrices in order of use, as `matrices` collected them in an earlier pass.
    """

    def __init__(self, group: int = 1, fixed: Sequence[Tensor] = ()) -> None:
        self.group = group
        self.fixed = fixed
        self.matrices: list[Tensor] = []


def _build_projection(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 1, bias=False), build_depthwise_conv(out_channels)
    )


class CrossAttention(nn.Module):
    """Channel attention with queries from this branch, and keys and values from the other branch."""

    head_mask: Tensor

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (_build_projection(width, width) for _ in range(3))
        self.temperature = nn.Parameter(torch.ones(head_count))
        self.out = nn.Conv2d(width, width, 1, bias=False)
        head_index = torch.arange(width) // (width // head_count)
        self.register_buffer(
            "head_mask", (head_index[:, None] != head_index) * _MASKED_LOGIT, persistent=False
        )

    def _pool_matrix(self, features: Tensor, other: Tensor, group: int) -> Tensor:
        """Return (B / group, C, C): attention within each head, followed by the output projection."""
        width = self.out.in_channels

        def normalize_channels(planes: Tensor) -> Tensor:
            rows = planes.flatten(2).float().reshape(-1, group, width, planes.shape[2] * planes.shape[3])
            return rows * torch.rsqrt((rows * rows).sum(dim=(1, 3), keepdim=True) + 1e-12)

        queries, keys = normalize_channels(self.query(features)), normalize_channels(self.key(other))
        similarity = (queries @ keys.transpose(2, 3)).float().sum(1)
        temperature = self.temperature[:, None].expand(-1, width // len(self.temperature)).reshape(-1, 1)
        return self.out.weight.flatten(1) @ torch.softmax(similarity * temperature + self.head_mask, dim=-1)

    def forward(self, features: Tensor, other: Tensor, context: AttentionContext) -> Tensor:
        values = self.value(other)
        if context.fixed:
            matrix = context.fixed[len(context.matrices)]
            context.matrices.append(matrix)
            return F.conv2d(values, matrix.reshape(self.out.weight.shape))
        matrix = self._pool_matrix(features, other, context.group)
        context.matrices.append(matrix)
        pixels = values.permute(0, 2, 3, 1)
        mixed = pixels.reshape(matrix.shape[0], -1, self.out.in_channels) @ matrix.transpose(1, 2)
        return mixed.reshape(pixels.shape).permute(0, 3, 1, 2)


class _GateBranch(nn.Module):
    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.project = _build_projection(width, hidden_width)
        self.refine = build_depthwise_conv(hidden_width)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.project(features)
        return hidden + torch.tanh(self.refine(hidden))


class CrossBlock(nn.Module):
    """One branch's half of an LCA stage: cross-attention, then a gated network (CIDNet's IEL and CDL)."""

    def __init__(self, width: int, head_count: int, gate_expansion: float, gate_residual: bool) -> None:
        super().__init__()
        hidden_width = int(width * gate_expansion)
        self.norm = ChannelNorm(width)
        self.attention = CrossAttention(width, head_count)
        self.signal, self.gate = _GateBranch(width, hidden_width), _GateBranch(width, hidden_width)
        self.out = nn.Conv2d(hidden_width, width, 1, bias=False)
        self.gate_residual = gate_residual

    def forward(self, features: Tensor, other: Tensor, context: AttentionContext) -> Tensor:
        attended = features + self.attention(self.norm(features), self.norm(other), context)
        normalized = self.norm(attended)
        gated = self.out(self.signal(normalized) * self.gate(normalized))
        return attended + gated if self.gate_residual else gated
