"""What a render needs from a runtime. `inference.factory` chooses the implementation."""

import os
from collections.abc import Callable, Sequence
from typing import Protocol

from nightrender.arrays import Array, ArraySpace
from nightrender.weights.graphs import NetworkInput

#: Beyond this, more concurrent tiles only cost memory.
_MAX_THREAD_COUNT = 16


class Backend(Protocol):
    """One weights file on one device. Arrays are in `space`, and `band` names a set of its weights."""

    @property
    def device(self) -> str: ...

    @property
    def space(self) -> ArraySpace: ...

    @property
    def thread_count(self) -> int:
        """The number of tiles to process concurrently."""

    @property
    def block_shape(self) -> tuple[int, int]:
        """The height and width of a post-processing block. On a CPU, a block fits the cache."""

    def choose_tile_size(self, pixel_count: int) -> int:
        """Return the default side of a tile for a frame of `pixel_count` pixels, both on the sensor."""

    def execute[Result](self, render: Callable[[], Result]) -> Result:
        """Call `render`, inside which all other methods are used, on a thread that may use the device.

        Raises:
            MemoryError: If the runtime fails to allocate memory.
        """

    def compute_attention(self, patches: NetworkInput, band: str | None) -> Sequence[Array]:
        """Return the attention matrices that a batch of patches pools."""

    def infer_tile(
        self, tile: NetworkInput, attention: Callable[[], Sequence[Array]], band: str | None
    ) -> Array:
        """Return (1, 3 * scale², h, w) float32 packed RGB.

        `attention` waits for the frame's matrices, so that the network can be prepared meanwhile.
        """


def get_cpu_thread_count() -> int:
    """Return this process's part of the CPU cores, at most _MAX_THREAD_COUNT."""
    core_count = (os.process_cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(min(core_count, _MAX_THREAD_COUNT), 1)
