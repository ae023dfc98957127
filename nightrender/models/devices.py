"""Which torch device runs the network, and which precisions it has."""

from contextlib import suppress

import torch
from torch.nn import functional as F

from nightrender.errors import DeviceError


def resolve_torch_device(name: str) -> torch.device:
    """Return the device for "auto", "cpu", "mps", "cuda" or "cuda:N".

    "auto" is CUDA if it works, and otherwise the CPU. It never chooses MPS, which is untested.

    Raises:
        DeviceError: If the device is missing, or this torch build cannot run a convolution on it.
    """
    if name == "auto":
        with suppress(DeviceError):
            return resolve_torch_device("cuda")
        name = "cpu"
    try:
        device = torch.device(name)
        probe = torch.ones(8, 8, 3, 3, device=device)
        F.conv2d(probe, probe).sum().item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise DeviceError(f"the device {name!r} is not usable here ({cause}); try --device cpu") from error
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware has bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
