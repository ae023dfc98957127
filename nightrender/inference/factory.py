"""Chooses a backend: ONNX Runtime for a CPU and for WebGPU, and torch for CUDA and MPS."""

import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from nightrender.errors import DeviceError
from nightrender.inference.backend import Backend
from nightrender.weights.serialization import Weights

#: The device nodes of NVIDIA's driver, AMD's, and the GPU of Windows Subsystem for Linux.
_GPU_DEVICE_NODES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
TORCH_FALLBACK_NOTE = "ONNX Runtime is not installed, so the CPU renders through torch, which is slower"


def create_backend(weights: Weights, device: str) -> Backend:
    """Return a backend for "auto", "cpu", "cuda", "cuda:N", "mps" or "webgpu".

    "auto" is CUDA if a GPU proves able to run the network, and otherwise the CPU. Importing torch takes
    longer than a small render, so it is avoided where it would not be used.

    Raises:
        DeviceError: If a device that is named is missing or cannot run the network.
        WeightsError: If the tensors do not match the weights' config.
    """
    if device == "auto":
        if _may_have_cuda():
            with suppress(DeviceError):
                return create_backend(weights, "cuda")
        device = "cpu"
    if device in ("cpu", "webgpu") and has_onnx_runtime():
        from nightrender.inference.onnx_backend import OnnxBackend

        return OnnxBackend(weights, device)
    if device == "webgpu":
        raise DeviceError("the device 'webgpu' needs ONNX Runtime, which is not installed; try --device cpu")
    try:
        from nightrender.inference.torch_backend import TorchBackend
    except ImportError as error:
        raise DeviceError(f"the device {device!r} needs torch, which cannot be imported: {error}") from error
    return TorchBackend(weights, device)


def has_onnx_runtime() -> bool:
    return find_spec("onnxruntime") is not None


def _may_have_cuda() -> bool:
    if sys.platform == "win32":
        from ctypes.util import find_library

        return find_library("nvcuda") is not None
    return any(Path(node).exists() for node in _GPU_DEVICE_NODES)
