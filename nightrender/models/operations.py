"""The two operations that a render needs from the network. See `weights.graphs` for their interface."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

from nightrender.models.attention import AttentionContext
from nightrender.models.input_encoding import encode_bayer_input, encode_mosaic_input, encode_rgb_input
from nightrender.models.phvi_ispnet import PHVIISPNet
from nightrender.weights.config import InputKind
from nightrender.weights.graphs import NetworkInput

_ENCODERS: dict[InputKind, Callable[..., Tensor]] = {
    InputKind.BAYER: encode_bayer_input,
    InputKind.MOSAIC: encode_mosaic_input,
    InputKind.RGB: encode_rgb_input,
}


def compute_attention(
    network: PHVIISPNet, patches: NetworkInput, dtype: torch.dtype | None = None
) -> list[Tensor]:
    """Return the attention matrices that all of `patches` pool together. `dtype` is as in `infer_tile`."""
    context = AttentionContext(group=int(patches.samples.shape[0]))
    _run_network(network, patches, context, dtype)
    return context.matrices


def infer_tile(
    network: PHVIISPNet, tile: NetworkInput, attention: Sequence[Tensor], dtype: torch.dtype | None = None
) -> Tensor:
    """Return the tile's (1, 3 * scale², h, w) float32 packed RGB, as in `Prediction.rgb`.

    With a `dtype`, the convolutions run in it and in channels-last layout. The input encoding and the HVI
    transform stay in float32.
    """
    return _run_network(network, tile, AttentionContext(fixed=attention), dtype)


def _run_network(
    network: PHVIISPNet, inputs: NetworkInput, context: AttentionContext, dtype: torch.dtype | None
) -> Tensor:
    is_encoded = inputs.kind == InputKind.PACKED
    planes = inputs.samples if is_encoded else _ENCODERS[inputs.kind](**inputs.get_arrays())
    if dtype is None:
        return network.predict_packed_rgb({inputs.kind: planes}, context)
    with nullcontext() if dtype == torch.float32 else torch.autocast(planes.device.type, dtype):
        planes = planes.to(dtype, memory_format=torch.channels_last)
        return network.predict_packed_rgb({inputs.kind: planes}, context)
