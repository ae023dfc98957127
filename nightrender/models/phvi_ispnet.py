"""pHVI-ISPNet (Kınlı, arXiv 2604.28136): RGGB-to-Features in front of a wavelet HVI-CIDNet."""

import os
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nightrender.errors import UsageError, WeightsError
from nightrender.models.attention import AttentionContext
from nightrender.models.detail_head import DetailHead
from nightrender.models.hvi import HVI, clamp_straight_through
from nightrender.models.input_encoding import average_greens, decode_camera_rgb, encode_bayer_input
from nightrender.models.layers import ScaledConv, build_depthwise_conv
from nightrender.models.refiner import ResidualRefiner
from nightrender.models.stem import RGGBToFeatures
from nightrender.models.trunk import BranchPair, ResidualStack, UNetLevel
from nightrender.weights.config import SIZE_MULTIPLE, InputKind, NetworkConfig
from nightrender.weights.serialization import Weights, read_weights


class Prediction(NamedTuple):
    #: (B, 3, H, W): sRGB in [0, 1], or linear camera RGB up to MAX_LINEAR_VALUE, as `config.output` says.
    rgb: Tensor
    #: (B, 3, H, W): the trunk's HVI output, not clamped; with a detail head, the HVI of that head's output.
    hvi: Tensor


def _build_head(width: int, out_channels: int, is_separable: bool) -> nn.Module:
    if not is_separable:
        return ScaledConv(width, out_channels, 3, gain=0.1)
    depthwise = build_depthwise_conv(width)
    nn.init.dirac_(depthwise.weight, groups=width)
    return nn.Sequential(depthwise, ScaledConv(width, out_channels, 1, gain=0.1))


class PHVIISPNet(nn.Module):
    """The network behind every recipe and ablation. The default config is the publication's architecture."""

    def __init__(self, config: NetworkConfig = NetworkConfig()) -> None:  # noqa: B008
        super().__init__()
        self.config = config
        width, phase_count = config.widths[0], config.phase_count
        kernel_size = 1 if config.lightweight else 3
        self.stem = RGGBToFeatures(config) if config.stem_width else None
        self.hvi = HVI()
        self.embed_hv = ScaledConv(3 * phase_count, width, kernel_size, gain=4)
        self.embed_i = ScaledConv(phase_count, width, kernel_size, gain=4)
        self.feature_projection = (
            BranchPair(lambda: nn.Conv2d(config.stem_width, width, 1)) if config.feed_features else None
        )
        self.levels = UNetLevel(config)
        self.output_convs = ResidualStack(config, width, config.output_convolutions)
        self.head_hv = _build_head(width, 2 * phase_count, config.lightweight)
        self.head_i = _build_head(width, phase_count, config.lightweight)
        self.refiner = ResidualRefiner(config) if config.refiner else None
        self.detail_head = DetailHead(config) if config.detail_width else None

    @classmethod
    def from_pretrained(cls, model: str | os.PathLike[str] = "fast") -> Self:
        """Load "fast", "paper" or a weights file, on the CPU and in evaluation mode.

        Raises:
            WeightsError: If the file is missing or damaged.
        """
        return cls.from_weights(read_weights(model))

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        """Build the network that `weights` describes, on the CPU and in evaluation mode.

        Raises:
            WeightsError: If the tensors do not match the config.
        """
        try:
            network = cls(weights.config)
        except (RuntimeError, KeyError, ValueError, ZeroDivisionError) as error:
            raise WeightsError(weights.path, f"the config describes no valid network: {error}") from error
        expected = {key: tuple(value.shape) for key, value in network.state_dict().items()}
        actual = {key: value.shape for key, value in weights.tensors.items()}
        for key in sorted(expected.keys() | actual.keys()):
            if actual.get(key) != expected.get(key):
                cause = (
                    f"tensor {key!r} has shape {actual.get(key)}, and the config needs {expected.get(key)}"
                )
                raise WeightsError(weights.path, cause)
        network.load_state_dict({key: torch.tensor(value) for key, value in weights.tensors.items()})
        return network.eval()

    def forward(
        self,
        packed_rggb: Tensor,
        *,
        gain: Tensor | float = 1.0,
        shot: Tensor | float = 3e-4,
        read: Tensor | float = 3.6e-7,
    ) -> Prediction:
        """Predict an image of (h * scale, w * scale) pixels from Bayer samples.

        Args:
            packed_rggb: (B, 4, h, w) planes R, G, G, B of any size, 0 at the black level and 1 at white.
            gain: Exposure times white balance, broadcastable to `packed_rggb`. For linear-output models only,
                as are `shot` and `read`.
            shot: A sample x has the noise variance `shot * x + read`, before `gain`. The default is mild.
            read: See `shot`.

        Raises:
            UsageError: If `packed_rggb` is not a floating-point tensor of that shape.
        """
        shape = tuple(packed_rggb.shape)
        if len(shape) != 4 or shape[1] != 4 or 0 in shape or not packed_rggb.is_floating_point():
            raise UsageError(
                f"packed_rggb must be a float tensor of shape (B, 4, h, w), not {packed_rggb.dtype} {shape};"
                " torch.nn.functional.pixel_unshuffle(mosaic, 2) packs a (B, 1, H, W) RGGB mosaic"
            )
        if self.config.output == "srgb":
            return self.predict({InputKind.PACKED: packed_rggb}, AttentionContext())
        parameters = (torch.as_tensor(value).to(packed_rggb) for value in (gain, shot, read))
        planes = encode_bayer_input(packed_rggb, *parameters)
        return self.predict({InputKind.BAYER: planes}, AttentionContext())

    def predict(self, inputs: Mapping[InputKind, Tensor], context: AttentionContext) -> Prediction:
        """Predict (h * scale, w * scale) pixels from encoded input planes (B, C, h, w) of any size.

        Inputs of several kinds form one batch, in the order of `inputs`. Bayer input must come first.
        """
        height, width = next(iter(inputs.values())).shape[2:]
        padding = (0, -width % SIZE_MULTIPLE, 0, -height % SIZE_MULTIPLE)
        if any(padding):
            inputs = {kind: F.pad(planes, padding, mode="replicate") for kind, planes in inputs.items()}
        scale = self.config.scale
        packed = self._predict_packed(inputs, context)
        output = F.pixel_shuffle(packed, scale)[:, :, : height * scale, : width * scale]
        if self.detail_head is None:
            return Prediction(self._decode_rgb(self.hvi.to_rgb(output)), output)
        return Prediction(self._decode_rgb(output), self.hvi.from_rgb(output))

    def predict_packed_rgb(self, inputs: Mapping[InputKind, Tensor], context: AttentionContext) -> Tensor:
        """Return `Prediction.rgb` before the pixel shuffle: (B, 3 * scale², h, w). 8 divides h and w."""
        packed = self._predict_packed(inputs, context)
        return self._decode_rgb(packed if self.detail_head else _transform_packed(self.hvi.to_rgb, packed))

    def _decode_rgb(self, encoded_rgb: Tensor) -> Tensor:
        return decode_camera_rgb(encoded_rgb) if self.config.output == "linear" else encoded_rgb

    def _predict_packed(self, inputs: Mapping[InputKind, Tensor], context: AttentionContext) -> Tensor:
        """Return (B, 3 * scale², h, w): encoded RGB in [0, 1] from a detail head, and otherwise HVI."""
        phase_count = self.config.phase_count
        if self.stem is None:
            rgb = average_greens(inputs[InputKind.PACKED]).repeat_interleave(phase_count, dim=1)
        else:
            rgb, features = self.stem(inputs)
        hvi = _transform_packed(self.hvi.from_rgb, rgb)
        planes = hvi.to(rgb.dtype)
        hv, i = self.embed_hv(planes), self.embed_i(planes[:, 2 * phase_count :])
        if self.feature_projection is not None:
            hv_features, i_features = self.feature_projection(features, features)
            hv, i = hv_features + hv, i_features + i
        hv, i = self.output_convs(*self.levels(hv, i, context))
        hvi = hvi + torch.cat([self.head_hv(hv), self.head_i(i)], dim=1)
        if self.detail_head is not None:
            return clamp_straight_through(self.detail_head(inputs, self.hvi.to_rgb(hvi), hv, i), 0.0, 1.0)
        if InputKind.BAYER not in inputs:
            return hvi
        bayer = inputs[InputKind.BAYER]
        if len(inputs) == 1:
            return self._refine_bayer(bayer, hvi, hv, i)
        count = len(bayer)
        return torch.cat([self._refine_bayer(bayer, hvi[:count], hv[:count], i[:count]), hvi[count:]])

    def _refine_bayer(self, planes: Tensor, hvi: Tensor, hv: Tensor, i: Tensor) -> Tensor:
        if self.refiner is None:
            return hvi
        return hvi + self.refiner(planes, _transform_packed(self.hvi.to_rgb, hvi), hv, i)


def _transform_packed(transform: Callable[[Tensor], Tensor], packed: Tensor) -> Tensor:
    """Apply a per-pixel color transform to (B, 3 * phases, h, w) planes, without a pixel shuffle."""
    return transform(packed.unflatten(1, (3, -1)).flatten(3)).reshape(packed.shape)
