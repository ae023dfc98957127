"""The errors and size limits that all readers share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from nightrender.errors import DecodeError, InputError

MAX_MEGAPIXELS = 210  # a "200 MP" phone sensor has up to 201
MAX_EDGE = 65500  # libjpeg's limit
COPY_REMEDY = "copy it again from the camera or card"
CONVERT_REMEDY = "convert it with Adobe DNG Converter"
#: The valid range of a pixel's width divided by its height.
_PIXEL_ASPECT_RANGE = (0.25, 4)


class CorruptFileError(DecodeError):
    """The file violates its own format."""

    def __init__(self, detail: str) -> None:
        super().__init__(f"is damaged: {detail}; {COPY_REMEDY}")


@contextmanager
def translate_decode_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Convert DecodeError, OSError and MemoryError into an InputError that names `path`."""
    try:
        with np.errstate(all="ignore"):  # values from a header are validated explicitly
            yield
    except DecodeError as error:
        raise InputError(path, str(error)) from error
    except FileNotFoundError as error:
        raise InputError(path, "no such file") from error
    except OSError as error:
        raise InputError(path, f"cannot be read: {(error.strerror or str(error)).lower()}") from error
    except MemoryError as error:
        raise InputError(path, "there is not enough free memory to decode it") from error


def sanitize_pixel_aspect(pixel_aspect: float) -> float:
    """Return `pixel_aspect` if it is within the valid range, and 1 otherwise."""
    return float(pixel_aspect) if _PIXEL_ASPECT_RANGE[0] <= pixel_aspect <= _PIXEL_ASPECT_RANGE[1] else 1.0


def check_size(height: int, width: int, pixel_aspect: float = 1.0) -> None:
    """Validate a size from a header, before anything is allocated for it.

    Raises:
        DecodeError: If the image is empty, or exceeds the limits once stretched to square pixels.
    """
    if height < 1 or width < 1:
        raise DecodeError(f"holds no image: its size is {width} x {height}")
    height, width = round(height * max(1 / pixel_aspect, 1)), round(width * max(pixel_aspect, 1))
    if height * width > MAX_MEGAPIXELS * 1e6 or max(height, width) > MAX_EDGE:
        scaling = "" if pixel_aspect == 1 else f" after scaling for a pixel aspect ratio of {pixel_aspect:g}"
        raise DecodeError(
            f"is too large: {width} x {height} pixels{scaling}, and the limit is {MAX_MEGAPIXELS} megapixels"
            f" and {MAX_EDGE} pixels a side"
        )
