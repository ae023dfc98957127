"""Lets one definition of each image operation run on NumPy arrays and on torch tensors.

Such code calls only functions that both libraries spell alike, through `get_namespace`.
"""

import sys
import threading
from typing import Any, Protocol

import numpy as np

from nightrender.frame import AnyArray, FloatArray

#: A NumPy array or a torch tensor.
Array = Any

_BLAS_LOCK = threading.Lock()


def get_namespace(array: Array) -> Any:
    """Return the module, numpy or torch, whose functions apply to `array`."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def multiply_matrices(left: Array, right: Array) -> Array:
    """Return `left @ right`, for a small product on one of several threads.

    OpenBLAS allocates a buffer for each concurrent call, and ends the process if memory has run out. One call
    at a time reuses the buffer that it has.
    """
    with _BLAS_LOCK:
        return left @ right


class ArraySpace(Protocol):
    """The memory in which a render's images live: the host's, or a GPU's."""

    #: Whether code may branch on array values. On a GPU that would make the host wait.
    is_host: bool

    def upload(self, array: AnyArray) -> Array:
        """Return `array` in this space. The result may share its memory."""

    def download(self, array: Array) -> AnyArray: ...

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Array:
        """Return an uninitialized array. `dtype` is a name, such as "uint8"."""

    def remap(self, planes: Array, grid: FloatArray, pitch: int, shape: tuple[int, int]) -> Array:
        """Resample (C, H, W) float32 planes bicubically to (C, *shape), replicating their edges.

        The result is kept from falling below the minimum of its 3×3 source neighborhood, since the kernel's
        negative lobes would draw black rings around lights.

        Args:
            planes: The source.
            grid: (2, rows, columns) float32 source coordinates x and y, with pixel centers at integers. Entry
                (i, j) belongs to the center of the `pitch`² output pixels from ((i - 1) * pitch,
                (j - 1) * pitch), and the entries cover the output with a border of one.
            pitch: The grid's spacing in output pixels.
            shape: The output's height and width.
        """


class HostSpace:
    """NumPy arrays."""

    is_host = True

    def upload(self, array: AnyArray) -> Array:
        return array

    def download(self, array: Array) -> AnyArray:
        return array

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Array:
        return np.empty(shape, dtype)

    def remap(self, planes: Array, grid: FloatArray, pitch: int, shape: tuple[int, int]) -> Array:
        import cv2

        height, width = shape
        x, y = (cv2.resize(axis, None, fx=pitch, fy=pitch)[pitch:, pitch:][:height, :width] for axis in grid)
        result = np.empty((len(planes), height, width), np.float32)
        for plane, resampled in zip(planes, result, strict=True):
            cv2.remap(plane, x, y, cv2.INTER_CUBIC, resampled, cv2.BORDER_REPLICATE)
            local_minimum = cv2.erode(plane, np.ones((3, 3), np.uint8))
            floor = cv2.remap(local_minimum, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
            np.maximum(resampled, floor, out=resampled)
        return result


HOST = HostSpace()
