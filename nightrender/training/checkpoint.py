"""A run's complete state in one safetensors file, with a versioned JSON header. Nothing is pickled."""

import json
import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save
from torch import Tensor

from nightrender.errors import UsageError, WeightsError
from nightrender.filesystem import atomic_write
from nightrender.training.optimizer import INITIAL_LOSS_SCALE
from nightrender.weights.config import NetworkConfig, parse_config, serialize_config
from nightrender.weights.migrations import migrate_config, migrate_tensor_key
from nightrender.weights.serialization import read_versioned_tensors

FORMAT_VERSION = 2
CHECKPOINT_NAME = "checkpoint.safetensors"
_HEADER_KEY = "nightrender_checkpoint"
_REMEDY = "start a new run, --from the model.safetensors beside it"
#: The oldest checkpoints identify the shipped weights by these fingerprints instead of by name.
_SHIPPED_FINGERPRINTS = {
    "629d368e5b80f2fd": "fast",
    "bf0617a2f4e6abf7": "fast",
    "65c1898eabca2dc5": "fast",
    "0c1be3d3fb54757e": "paper",
    "47710a0e80256832": "paper",
    "7e5247935e9c1ba7": "paper",
}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    config: NetworkConfig
    #: JSON values that must not change when the run resumes. Version 1 recorded only some of today's keys.
    identity: dict[str, Any]
    #: The order of the parameters in the optimizer's flat vectors; None in version 1.
    parameter_keys: list[str] | None
    #: "network.*", "optimizer.*" and "loss_scale".
    tensors: dict[str, Tensor]
    global_step: int
    best_psnr: float

    def check_identity(self, identity: dict[str, Any]) -> None:
        """Raise a `UsageError` that names the first entry of `identity` that differs from the stored one."""
        for key, requested in json.loads(json.dumps(identity)).items():
            stored = self.identity.get(key, requested)
            if stored != requested:
                raise UsageError(
                    f"{self.path.parent} holds a run with {key} {reprlib.repr(stored)}, not"
                    f" {reprlib.repr(requested)}; repeat its options, or choose a new output directory"
                )

    def restore_state(self, state: dict[str, Tensor], parameter_keys: list[str]) -> None:
        """Copy the stored tensors into `state`.

        Raises:
            WeightsError: If a tensor is missing, unexpected or misshapen, or the parameter order differs.
        """
        stored, expected = (
            {key: tuple(t.shape) for key, t in part.items()} for part in (self.tensors, state)
        )
        for key in sorted(stored.keys() | expected.keys()):
            if stored.get(key) != expected.get(key):
                cause = f"tensor {key!r} has shape {stored.get(key)}, and the run needs {expected.get(key)}"
                raise WeightsError(self.path, f"{cause}; {_REMEDY}")
        if self.parameter_keys not in (None, parameter_keys):
            raise WeightsError(
                self.path, f"the optimizer state lists its parameters in another order; {_REMEDY}"
            )
        for key, value in state.items():
            value.copy_(self.tensors[key])


def write_checkpoint(checkpoint: Checkpoint) -> None:
    header = {
        "version": FORMAT_VERSION,
        "config": serialize_config(checkpoint.config),
        "identity": checkpoint.identity,
        "parameter_keys": checkpoint.parameter_keys,
        "global_step": checkpoint.global_step,
        "best_psnr": checkpoint.best_psnr,
    }
    tensors = {key: value.cpu().contiguous() for key, value in checkpoint.tensors.items()}
    with atomic_write(checkpoint.path, overwrite=True) as file:
        file.write(save(tensors, {_HEADER_KEY: json.dumps(header)}))


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint of any version.

    Raises:
        WeightsError: If the file is damaged, or from a newer release.
    """
    try:
        header, arrays = read_versioned_tensors(path, _HEADER_KEY, FORMAT_VERSION)
        tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
        if header["version"] == 1:
            header, tensors = _migrate_version_1(header, tensors)
        return Checkpoint(
            path,
            parse_config(header["config"]),
            dict(header["identity"]),
            header["parameter_keys"],
            tensors,
            int(header["global_step"]),
            float(header["best_psnr"]),
        )
    except (SafetensorError, OSError, KeyError, TypeError, AttributeError, ValueError) as error:
        raise WeightsError(path, f"the checkpoint is damaged; {_REMEDY}") from error


def _migrate_version_1(
    header: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    stored = header["identity"]
    data, split = stored["data or split"]
    identity = {
        "recipe": stored["recipe"],
        "optimizer": stored["optimiser"],
        "fine_tuned_from": _SHIPPED_FINGERPRINTS.get(stored["--from"], stored["--from"]),
        "data": data,
        "split": split,
    }
    migrated_header = {
        "config": migrate_config(stored["network"]),
        "identity": identity,
        "parameter_keys": None,
        "global_step": header["done"],
        "best_psnr": header["best_psnr"],
    }
    migrated_tensors = {"loss_scale": tensors.pop("optimiser.scale", torch.tensor(INITIAL_LOSS_SCALE))}
    for key, value in tensors.items():
        prefix, _, name = key.partition(".")
        migrated_key = f"optimizer.{name}" if prefix == "optimiser" else f"network.{migrate_tensor_key(key)}"
        migrated_tensors[migrated_key] = value
    return migrated_header, migrated_tensors
