"""Reads and writes weights files: safetensors, with a versioned JSON header. See docs/design.md."""

import hashlib
import json
import os
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nightrender.errors import WeightsError
from nightrender.filesystem import atomic_write
from nightrender.frame import AnyArray
from nightrender.weights.config import (
    ARCHITECTURES,
    NetworkConfig,
    count_min_parameters,
    parse_config,
    serialize_config,
)
from nightrender.weights.migrations import FIRST_CURRENT_VERSION, migrate_config, migrate_tensor_key
from nightrender.weights.noise_bands import NOISE_BANDS

FORMAT_VERSION = 4
HEADER_KEY = "nightrender"
#: The version of the graphs' inputs and outputs. Stored graphs of another version are ignored.
GRAPH_VERSION = 1

_GRAPH_PREFIX = "graphs/"
_MAX_GRAPH_BYTES = 64 << 20
_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
#: A wheel carries the weights inside the package; a checkout has them beside it.
SHIPPED_DIRECTORY = _PACKAGE_DIRECTORY / "pretrained"
if not SHIPPED_DIRECTORY.is_dir():
    SHIPPED_DIRECTORY = _PACKAGE_DIRECTORY.parent / "weights"

Tensors = dict[str, AnyArray]


class Graph(NamedTuple):
    """An ONNX graph without weights."""

    #: The serialized model, compressed with zlib.
    compressed: bytes
    #: The state dict keys of its external initializers.
    tensor_keys: tuple[str, ...]

    def decompress(self) -> bytes:
        return zlib.decompressobj().decompress(self.compressed, _MAX_GRAPH_BYTES)


@dataclass(frozen=True)
class Weights:
    """The contents of a weights file. Tensors are float32 or float16, as stored."""

    path: Path
    config: NetworkConfig
    #: The general weights, by state dict key.
    tensors: Tensors
    #: For some noise bands, the tensors that replace general ones, and those of the band's own refiner.
    bands: dict[str, Tensors] = field(default_factory=dict)
    #: What the trainer recorded: recipe, data, split.
    metadata: dict[str, Any] = field(default_factory=dict)
    #: A short hash of the stored weights; empty until they have been written and read.
    fingerprint: str = ""
    #: ONNX graphs by `weights.graphs.GraphId.name`.
    graphs: dict[str, Graph] = field(default_factory=dict)

    @property
    def origin(self) -> str:
        """The name of shipped weights, which an upgrade keeps; for any others, the fingerprint."""
        return self.path.stem if self.path.resolve().parent == SHIPPED_DIRECTORY else self.fingerprint

    def select_band(self, band: str | None) -> Weights:
        """Return these weights with the tensors of `band`, if it has any, in place of the general ones."""
        if band not in self.bands:
            return self
        tensors = self.tensors | self.bands[band]
        has_refiner = any(key.startswith("refiner.") for key in tensors)
        return replace(self, config=replace(self.config, refiner=has_refiner), tensors=tensors)


def hash_tensors(tensors: Tensors) -> str:
    """Return a short hash of the tensors' values, in the order of their stored keys."""
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(np.ascontiguousarray(tensors[key]).data)
    return digest.hexdigest()[:16]


def write_weights(weights: Weights) -> None:
    """Write `weights` to `weights.path` atomically, replacing any file there."""
    tensors = dict(weights.tensors)
    for band, band_tensors in weights.bands.items():
        tensors |= {f"{band}/{key}": value for key, value in band_tensors.items()}
    header = {
        "version": FORMAT_VERSION,
        "config": serialize_config(weights.config),
        "digest": hash_tensors(tensors),
        "metadata": weights.metadata,
        "graph_version": GRAPH_VERSION,
        "graphs": {name: graph.tensor_keys for name, graph in weights.graphs.items()},
    }
    for name, graph in weights.graphs.items():
        tensors[_GRAPH_PREFIX + name] = np.frombuffer(graph.compressed, np.uint8)
    with atomic_write(weights.path, overwrite=True) as file:
        file.write(save(tensors, {HEADER_KEY: json.dumps(header)}))


def resolve_weights_path(model: str | os.PathLike[str]) -> Path:
    """Return the file of shipped weights by name, or `model` itself as a path."""
    return SHIPPED_DIRECTORY / f"{model}.safetensors" if model in ARCHITECTURES else Path(model)


def read_versioned_tensors(path: Path, header_key: str, max_version: int) -> tuple[dict[str, Any], Tensors]:
    """Return a safetensors file's JSON header, stored under `header_key`, and its tensors.

    Raises:
        WeightsError: If the header's version is above `max_version`. A damaged file raises other errors.
    """
    with safe_open(path, framework="numpy") as file:
        header = json.loads(file.metadata()[header_key])
        if (version := header["version"]) > max_version:
            raise WeightsError(path, f"format version {version} is from a newer release; upgrade nightrender")
        return header, {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118


def read_weights(model: str | os.PathLike[str]) -> Weights:
    """Read shipped weights by name, or a weights file of any version by path.

    Raises:
        WeightsError: If the file is missing, damaged, too large a network, or from a newer release.
    """
    path = resolve_weights_path(model)
    if not path.is_file():
        names = " or ".join(ARCHITECTURES)
        raise WeightsError(path, f"no such weights file; give {names}, or a .safetensors file")
    try:
        return _parse_weights(path, *read_versioned_tensors(path, HEADER_KEY, FORMAT_VERSION))
    except OSError as error:
        raise WeightsError(path, f"cannot read the weights: {error.strerror or error}") from error
    except (SafetensorError, KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        detail = f" ({error})" if isinstance(error, ValueError) else ""
        cause = f"damaged, or not a nightrender weights file{detail}; copy or install it again"
        raise WeightsError(path, cause) from error


def _parse_weights(path: Path, header: dict[str, Any], stored: Tensors) -> Weights:
    is_current = header["version"] >= FIRST_CURRENT_VERSION
    config = parse_config(header["config"] if is_current else migrate_config(header["config"]))
    tensors = {key: value for key, value in stored.items() if not key.startswith(_GRAPH_PREFIX)}
    # The hash is taken before keys are migrated, since output images record it.
    fingerprint = hash_tensors(tensors)
    if fingerprint != header["digest"]:
        raise ValueError(f"the tensors hash to {fingerprint}, and the header states {header['digest']}")
    sets: dict[str, Tensors] = {band: {} for band in ("", *NOISE_BANDS)}
    for stored_key, value in tensors.items():
        if value.dtype not in (np.float32, np.float16):
            raise ValueError(f"tensor {stored_key!r} is {value.dtype}, expected float32 or float16")
        band, _, key = stored_key.rpartition("/")
        sets[band][key if is_current else migrate_tensor_key(key)] = value
    general = sets.pop("")
    stored_count, min_count = sum(value.size for value in general.values()), count_min_parameters(config)
    if stored_count < min_count:
        raise ValueError(f"the config needs over {min_count} parameters, and the file holds {stored_count}")
    bands = {band: band_tensors for band, band_tensors in sets.items() if band_tensors}
    graphs = {}
    if header.get("graph_version") == GRAPH_VERSION:
        for name, tensor_keys in header["graphs"].items():
            graphs[name] = Graph(stored[_GRAPH_PREFIX + name].tobytes(), tuple(tensor_keys))
    return Weights(path, config, general, bands, dict(header["metadata"]), fingerprint, graphs)
