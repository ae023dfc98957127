"""Networks to and from weights files. Nothing is pickled."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nightrender.models.phvi_ispnet import PHVIISPNet
from nightrender.weights.serialization import Tensors, Weights, write_weights


def extract_tensors(network: PHVIISPNet) -> Tensors:
    """Return the network's state dict as float32 arrays."""
    return {key: value.float().cpu().contiguous().numpy() for key, value in network.state_dict().items()}


def save_weights(
    network: PHVIISPNet, path: str | os.PathLike[str], metadata: dict[str, Any] | None = None
) -> None:
    """Write the network, its config and JSON-serializable `metadata` atomically, without ONNX graphs."""
    write_weights(Weights(Path(path), network.config, extract_tensors(network), metadata=metadata or {}))


def save_noise_band(
    weights: Weights, band: str, network: PHVIISPNet, path: str | os.PathLike[str], metadata: dict[str, Any]
) -> None:
    """Write `weights` with `network` as its set for the noise band `band`, in float16."""
    changed = {
        key: value.astype(np.float16)
        for key, value in extract_tensors(network).items()
        if key not in weights.tensors or not np.array_equal(value, weights.tensors[key])
    }
    write_weights(replace(weights, path=Path(path), bands=weights.bands | {band: changed}, metadata=metadata))
