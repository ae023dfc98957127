"""Runs a whole render in torch: on CUDA and MPS, and on a CPU that has no ONNX Runtime."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from torch.nn import functional as F

from nightrender.arrays import Array
from nightrender.errors import DeviceError
from nightrender.frame import AnyArray, FloatArray
from nightrender.models import PHVIISPNet
from nightrender.models.devices import resolve_torch_device
from nightrender.models.operations import compute_attention, infer_tile
from nightrender.weights.graphs import NetworkInput
from nightrender.weights.serialization import Weights

_TILE_SIZES = {"cpu": 1024, "cuda": 3072, "mps": 1536}
_BLOCK_SHAPES = {"cpu": (256, 1024), "cuda": (2048, 8192), "mps": (1024, 2048)}
#: MPS, the CPU allocator and oneDNN have no exception class for this.
_OUT_OF_MEMORY_MESSAGES = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "bad_alloc",
    "could not create a primitive",
)
#: MPS is not thread-safe, so all its work runs on this executor's one thread.
_MPS_EXECUTOR = ThreadPoolExecutor(1)


class TorchSpace:
    """Tensors on one device. CUDA transfers go through pinned memory, and only `download` waits."""

    is_host = False

    def __init__(self, device: torch.device) -> None:
        self._device, self._is_cuda = device, device.type == "cuda"

    def upload(self, array: AnyArray) -> Array:
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        return (tensor.pin_memory() if self._is_cuda else tensor).to(self._device, non_blocking=self._is_cuda)

    def download(self, array: Array) -> AnyArray:
        return torch.empty(array.shape, dtype=array.dtype, pin_memory=self._is_cuda).copy_(array).numpy()

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Array:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=self._device)

    def remap(self, planes: Array, grid: FloatArray, pitch: int, shape: tuple[int, int]) -> Array:
        extent = np.array(planes.shape[:0:-1], np.float32)[:, None, None]
        normalized = self.upload((2 * grid + 1) / extent - 1)[None]
        dense = F.interpolate(normalized, scale_factor=pitch, mode="bilinear")
        dense = dense[..., pitch : pitch + shape[0], pitch : pitch + shape[1]].permute(0, 2, 3, 1)
        resampled = F.grid_sample(planes[None], dense, "bicubic", "border", align_corners=False)
        local_minimum = -F.max_pool2d(-planes[None], 3, stride=1, padding=1)
        floor = F.grid_sample(local_minimum, dense, "nearest", "border", align_corners=False)
        return torch.maximum(resampled, floor)[0]


class TorchBackend:
    """Queues every operation from one thread, without waiting for the device between tiles."""

    thread_count = 1

    def __init__(self, weights: Weights, device: str) -> None:
        self._weights, self._uses_mps = weights, device.startswith("mps")
        self._load_network = cache(self._build_network)
        self._device = self.execute(lambda: resolve_torch_device(device))
        self.device, self.space = str(self._device), TorchSpace(self._device)
        self.block_shape = _BLOCK_SHAPES.get(self._device.type, _BLOCK_SHAPES["mps"])
        # Not bfloat16: smooth skies need the three more mantissa bits of float16.
        self._dtype = torch.float32 if self._device.type == "cpu" else torch.float16
        try:
            self.execute(lambda: self._load_network(None))
        except MemoryError as error:
            raise DeviceError(f"{self.device} has no free memory for the weights") from error

    def choose_tile_size(self, pixel_count: int) -> int:
        return _TILE_SIZES.get(self._device.type, _TILE_SIZES["mps"])

    def execute[Result](self, render: Callable[[], Result]) -> Result:
        try:
            return _MPS_EXECUTOR.submit(render).result() if self._uses_mps else render()
        except RuntimeError as error:
            if not any(part in str(error) for part in _OUT_OF_MEMORY_MESSAGES):
                raise
        raise MemoryError

    def compute_attention(self, patches: NetworkInput, band: str | None) -> Sequence[Array]:
        return compute_attention(self._get_network(band), patches, self._dtype)

    def infer_tile(
        self, tile: NetworkInput, attention: Callable[[], Sequence[Array]], band: str | None
    ) -> Array:
        return infer_tile(self._get_network(band), tile, attention(), self._dtype)

    def _get_network(self, band: str | None) -> PHVIISPNet:
        return self._load_network(band if band in self._weights.bands else None)

    def _build_network(self, band: str | None) -> PHVIISPNet:
        network = PHVIISPNet.from_weights(self._weights.select_band(band))
        return network.requires_grad_(False).to(self._device)
