"""The entry point of decoding: it detects a file's format and calls that format's reader."""

import math
import os
import stat
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, get_args

from PIL.ExifTags import Base as Tag

from nightrender.decoding.cfa_support import convert_to_supported_cfa
from nightrender.decoding.checks import CONVERT_REMEDY, COPY_REMEDY, translate_decode_errors
from nightrender.decoding.clipping import detect_clipping
from nightrender.decoding.detection import SIGNATURE_BYTES, X3F_SIGNATURE, identify_other_format, is_raw_ifd
from nightrender.decoding.lens import resolve_lens_correction
from nightrender.decoding.levels import LevelOverrides
from nightrender.decoding.ntire import PNG_SIGNATURE, read_ntire_frame
from nightrender.decoding.tiff_layout import check_not_truncated, read_byte_ranges
from nightrender.errors import DecodeError, UsageError
from nightrender.frame import Frame
from nightrender.metadata.exif import Exif, parse_exif
from nightrender.metadata.ifd import ByteSource, Ifd, map_file, read_image_ifds
from nightrender.settings import LensMode

#: Nikon's High Efficiency data is a JPEG XS stream.
_JPEG_XS_SIGNATURE = b"\xff\x10\xff\x50"
#: The Compression value of the "Compressed" and "Compressed (HQ)" modes of Sony's newest bodies.
_SONY_ARW6_COMPRESSION = 32766
#: The f-number that is assumed for a manual lens.
_DEFAULT_F_NUMBER = 2.8


def read_frame(
    path: str | os.PathLike[str],
    *,
    black: float | None = None,
    white: float | None = None,
    lens: LensMode = "auto",
) -> Frame:
    """Decode a RAW file, whose format is detected from its content. Thread-safe.

    Args:
        path: The file.
        black: Replaces the file's black level, in the file's units.
        white: Replaces the file's white level, in the file's units.
        lens: "auto" adds the lens correction from the file or from Lensfun; "off" applies none.

    Raises:
        InputError: If the file is missing, corrupt, too large or unsupported.
    """
    return decode_file(path, black=black, white=white, lens=lens)[0]


def decode_file(
    path: str | os.PathLike[str], *, black: float | None, white: float | None, lens: LensMode
) -> tuple[Frame, Exif]:
    """Return the result of `read_frame` and the file's EXIF."""
    if lens not in get_args(LensMode):
        raise UsageError(f"lens must be {' or '.join(get_args(LensMode))}, not {lens!r}")
    with translate_decode_errors(path):
        _check_regular_file(Path(path))
        with map_file(path) as data, Path(path).open("rb") as file:
            frame, exif = _decode_format(Path(path), file, data, LevelOverrides(black, white))
            frame = _add_capture_settings(frame, exif)
            frame = resolve_lens_correction(frame, data, exif, lens)
        if white is None:
            frame = detect_clipping(frame)
        return convert_to_supported_cfa(frame), exif


def _check_regular_file(path: Path) -> None:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise DecodeError("is a directory, not a file")
    if not stat.S_ISREG(status.st_mode):  # opening a FIFO would block
        raise DecodeError("is not a regular file")
    if not status.st_size:
        raise DecodeError(f"is empty; {COPY_REMEDY}")


def _decode_format(
    path: Path, file: BinaryIO, data: ByteSource, overrides: LevelOverrides
) -> tuple[Frame, Exif]:
    header = data[:SIGNATURE_BYTES]
    if other_format := identify_other_format(header):
        raise DecodeError(f"is {other_format}, not a RAW file")
    if header.startswith(X3F_SIGNATURE):
        raise DecodeError(
            "is a Sigma X3F file, which is not supported; export it as a DNG or TIFF from Sigma Photo Pro"
        )
    exif = parse_exif(data)
    if header.startswith(PNG_SIGNATURE):
        return read_ntire_frame(path, data, overrides), exif
    ifds = read_image_ifds(data)
    if ifds and Tag.DNGVersion in ifds[0]:
        from nightrender.decoding.dng import read_dng

        return read_dng(file, ifds, overrides), exif
    from nightrender.decoding.libraw import UnsupportedFormatError, read_with_libraw

    _check_known_compression(ifds)
    try:
        return read_with_libraw(file, data, exif, overrides)
    except UnsupportedFormatError as error:
        raise _explain_unsupported_tiff(ifds) if ifds else error from None


def _check_known_compression(ifds: list[Ifd]) -> None:
    """Raise DecodeError for the compressions that LibRaw would report as corrupt data or another format."""
    remedy = f"{CONVERT_REMEDY}, or set the camera to lossless compression"
    for ifd in ifds:
        if any(
            ifd.data[offset : offset + 4] == _JPEG_XS_SIGNATURE for offset, _ in read_byte_ranges(ifd)[:1]
        ):
            raise DecodeError(
                f"uses Nikon's High Efficiency (HE) compression, which is not supported; {remedy}"
            )
        if ifd.read_integer(Tag.Compression) == _SONY_ARW6_COMPRESSION:
            raise DecodeError(
                f"uses Sony's ARW 6 compression ({_SONY_ARW6_COMPRESSION}), which is not supported; {remedy}"
            )


def _explain_unsupported_tiff(ifds: list[Ifd]) -> DecodeError:
    """Return the error for a TIFF-based file that LibRaw does not recognize."""
    byte_ranges = [byte_range for ifd in ifds for byte_range in read_byte_ranges(ifd)]
    if not byte_ranges or not all(ifd.is_readable(tag) for ifd in ifds for tag in ifd.entries):
        return DecodeError(f"is truncated, or its header is damaged; {COPY_REMEDY}")
    check_not_truncated(byte_ranges, len(ifds[0].data))
    for ifd in filter(is_raw_ifd, ifds):
        compression = ifd.read_integer(Tag.Compression)
        return DecodeError(
            f"is a RAW file in an unsupported format (compression {compression}); {CONVERT_REMEDY}"
        )
    return DecodeError("is a TIFF image, or a RAW file in a format that is not supported")


def _add_capture_settings(frame: Frame, exif: Exif) -> Frame:
    exposure_time, iso, f_number = exif.exposure_time, exif.iso, exif.f_number
    exposure_value = None
    if exposure_time and iso:
        exposure_value = math.log2((f_number or _DEFAULT_F_NUMBER) ** 2 / exposure_time * 100 / iso)
    return replace(
        frame,
        camera=exif.camera or frame.camera,
        exposure_time=exposure_time,
        iso=iso,
        f_number=f_number,
        exposure_value=exposure_value,
    )
