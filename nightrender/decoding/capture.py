"""A file's frame together with its EXIF and identity, and a header-only summary of the capture."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

from PIL.ExifTags import Base as Tag

from nightrender.decoding.checks import translate_decode_errors
from nightrender.decoding.ntire import PNG_SIGNATURE, find_sidecar, parse_png_header
from nightrender.decoding.reader import decode_file
from nightrender.errors import DecodeError
from nightrender.frame import Frame
from nightrender.metadata.exif import Exif, Field, parse_exif
from nightrender.metadata.ifd import ByteSource, map_file, read_image_ifds
from nightrender.settings import Settings

_DIGEST_LENGTH = 32
_MAX_MODEL_LENGTH = 128


@dataclass(frozen=True)
class DecodedCapture:
    frame: Frame
    exif: Exif
    #: The file name without its directory; empty for a frame that was created in memory.
    name: str
    #: The result of `hash_source_file`; empty for a frame that was created in memory.
    digest: str


@dataclass(frozen=True)
class CaptureInfo:
    """What a file's header states about the capture. None, or an empty `camera`, means unknown."""

    camera: str = ""
    #: (height, width) of the largest stored image. It is equal for files of one camera and mode, and may
    #: differ from the frame's size by the sensor's margins.
    size: tuple[int, int] | None = None
    #: The camera's clock in seconds since 1970, with subseconds.
    capture_time: float | None = None
    #: In seconds.
    exposure_time: float | None = None
    iso: float | None = None
    f_number: float | None = None
    #: In millimeters.
    focal_length: float | None = None


def read_capture(source: str | os.PathLike[str] | Frame, settings: Settings) -> DecodedCapture:
    """Decode and hash a file with the `black`, `white` and `lens` of `settings`, or wrap a frame.

    Raises:
        InputError: If the file is missing, corrupt or unsupported.
    """
    if isinstance(source, Frame):
        return DecodedCapture(source, _add_camera_model(Exif(), source), "", "")
    frame, exif = decode_file(source, black=settings.black, white=settings.white, lens=settings.lens)
    return DecodedCapture(frame, _add_camera_model(exif, frame), Path(source).name, hash_source_file(source))


def read_capture_info(path: str | os.PathLike[str]) -> CaptureInfo:
    """Read a file's header without decoding its samples. Missing or corrupt metadata is not an error.

    Raises:
        InputError: If the file cannot be opened.
    """
    with translate_decode_errors(path), map_file(path) as data:
        exif, size = parse_exif(data), _read_stored_size(data)
    return CaptureInfo(
        exif.camera, size, exif.capture_time, exif.exposure_time, exif.iso, exif.f_number, exif.focal_length
    )


def list_source_files(path: str | os.PathLike[str]) -> list[Path]:
    """Return the files that decoding `path` reads: itself and, for an NTIRE PNG, its JSON sidecar."""
    path = Path(path)
    sidecar = find_sidecar(path) if path.suffix.lower() == ".png" else None
    return [path, sidecar] if sidecar else [path]


def hash_source_file(path: str | os.PathLike[str]) -> str:
    """Return a truncated SHA-256 of the contents of `list_source_files(path)`.

    Raises:
        InputError: If a file is not a regular file or cannot be read.
    """
    digest = hashlib.sha256()
    with translate_decode_errors(path):
        for source_file in list_source_files(path):
            if source_file.exists() and not source_file.is_file():
                raise DecodeError("is not a regular file")
            with source_file.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _read_stored_size(data: ByteSource) -> tuple[int, int] | None:
    if data[: len(PNG_SIGNATURE)] == PNG_SIGNATURE:
        header = parse_png_header(data)
        return header.height, header.width
    ifds = read_image_ifds(data)
    sizes = [(ifd.read_integer(Tag.ImageLength), ifd.read_integer(Tag.ImageWidth)) for ifd in ifds]
    return max((size for size in sizes if min(size) > 0), key=lambda size: size[0] * size[1], default=None)


def _add_camera_model(exif: Exif, frame: Frame) -> Exif:
    if Tag.Model in exif.main or not frame.camera:
        return exif
    return replace(exif, main=exif.main | {Tag.Model: Field.from_text(frame.camera[:_MAX_MODEL_LENGTH])})
