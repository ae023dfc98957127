"""Reading rendered images: targets, references, predictions and training scenes."""

import io
from pathlib import Path

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

from nightrender.errors import InputError
from nightrender.frame import AnyArray
from nightrender.metadata.ifd import read_first_ifd
from nightrender.rendering.coordinates import apply_orientation

IMAGE_SUFFIXES = frozenset([".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp"])
_UINT16_PER_UINT8 = 257


def read_pixels(path: Path) -> AnyArray:
    """Return upright (H, W, 3) RGB in the file's own sample type: uint8, uint16 or floating-point.

    Grayscale is repeated in each channel. Alpha and color profiles are ignored.

    Raises:
        InputError: If the file cannot be read or decoded.
    """
    data = read_input_file(path)
    if not data:
        raise InputError(path, "is empty")
    try:
        pixels = _decode_tiff(data)
        if pixels is None:
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    except MemoryError:
        raise
    except Exception as error:  # each codec has error types of its own
        raise InputError(path, f"is damaged: {' '.join(str(error).split())}") from error
    if pixels is None:
        raise InputError(path, "is damaged, or not a JPEG, PNG, TIFF or WebP image")
    if pixels.dtype not in (np.uint8, np.uint16) and pixels.dtype.kind != "f":
        raise InputError(path, f"has {pixels.dtype} samples; expected 8-bit, 16-bit or floating-point")
    return pixels


def read_image(path: Path) -> NDArray[np.uint8]:
    """Return an 8-bit or 16-bit sRGB file as upright (H, W, 3) uint8, or raise InputError."""
    pixels = read_pixels(path)
    if pixels.dtype.kind == "f":
        raise InputError(path, f"has {pixels.dtype} samples; expected an 8-bit or 16-bit sRGB image")
    if pixels.dtype == np.uint16:
        return np.asarray(cv2.convertScaleAbs(pixels, alpha=1 / _UINT16_PER_UINT8))
    return pixels


def read_input_file(path: Path) -> bytes:
    """Return the content of `path`, or raise InputError with the system's cause."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}") from error


def format_size(shape: tuple[int, ...]) -> str:
    """Return "width × height" for an array shape."""
    return f"{shape[1]} × {shape[0]}"


def _decode_tiff(data: bytes) -> AnyArray | None:
    """Decode an RGB or grayscale TIFF, and return None for other data.

    OpenCV misreads planar TIFF above 8 bits, and has no half floats.
    """
    if read_first_ifd(data) is None:
        return None
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        page = tiff.pages.first
        is_rgb = page.photometric == tifffile.PHOTOMETRIC.RGB
        if not (is_rgb or page.photometric == tifffile.PHOTOMETRIC.MINISBLACK) or page.bitspersample % 8:
            return None
        planes = page.asarray(squeeze=False)[:, 0]  # (separate samples, H, W, interleaved samples)
        orientation = int(page.tags.valueof("Orientation", 1))
    samples = np.moveaxis(planes[..., 0], 0, 2) if len(planes) > 1 else planes[0]
    rgb = np.take(samples, [0, 1, 2] if is_rgb else [0, 0, 0], axis=2)
    return np.ascontiguousarray(apply_orientation(rgb, orientation)) if orientation in range(2, 9) else rgb
