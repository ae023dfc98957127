"""Metadata of the cameras' own formats that LibRaw does not report, or reports wrongly."""

import struct
from contextlib import suppress
from dataclasses import dataclass

from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from nightrender.decoding.detection import is_raw_ifd
from nightrender.decoding.jpeg import parse_jpeg_header
from nightrender.frame import Rect
from nightrender.metadata.exif import iterate_tiff_blocks
from nightrender.metadata.ifd import ByteSource, Ifd, read_first_ifd, read_image_ifds

_RAF_SIGNATURE, _RW2_SIGNATURE = b"FUJIFILM", b"IIU\0"
#: The position in a RAF of the offset of its records.
_RAF_RECORDS_POINTER = 92
_MAX_RAF_RECORD_COUNT = 256
_RAF_CROP_ORIGIN, _RAF_CROP_SIZE, _RAF_ASPECT_RATIO, _RAF_EXPOSURE_BIAS = 0x110, 0x111, 0x115, 0x9650
_MAX_EXPOSURE_BIAS_STOPS = 8
_CANON_ASPECT_INFO, _CANON_MULTIPLE_EXPOSURE = 0x009A, 0x4021
_CR3_MAKER_NOTE_BOX = b"CMT3"
_NIKON_MULTIPLE_EXPOSURE = 0x00B0
#: Nikon's modes "multiple exposure" and "image overlay", as 32-bit integers in either byte order.
_NIKON_MERGED_MODES = [mode.to_bytes(4, order) for mode in (1, 2) for order in ("big", "little")]
_OLYMPUS_IMAGE_PROCESSING, _OLYMPUS_ASPECT_FRAME = 0x2040, 0x1113
_SONY_CROP_ORIGIN, _SONY_CROP_SIZE = 0x74C7, 0x74C8
#: The signatures that start a maker note, and the offset of its IFD. Offsets count from the signature.
_OLYMPUS_SIGNATURES = {b"OLYMPUS\0": 12, b"OM SYSTEM\0": 16}
_NIKON_SIGNATURE, _NIKON_TIFF_OFFSET = b"Nikon\0\x02", 10
_SEARCHED_BYTES = 1 << 18


@dataclass(frozen=True)
class MakerData:
    #: The camera's crop, in the coordinates of the whole sensor.
    crop: Rect | None = None
    #: (height, width) of the camera's full-size JPEG, for a file that states no crop.
    jpeg_size: tuple[int, int] | None = None
    #: Whether the file states only the size of its crop, which is then centered.
    is_crop_centered: bool = False
    #: Width divided by height of the format that was chosen on the camera.
    aspect_ratio: float | None = None
    #: In stops.
    baseline_exposure: float = 0.0
    #: Whether the camera merged several exposures, and applied the white balance to their samples.
    is_multiple_exposure: bool = False
    #: Whether a sample of 0 marks a dead pixel.
    is_zero_dead: bool = False


def read_maker_data(data: ByteSource, make: str) -> MakerData:
    """Read what applies to the EXIF `make`. Malformed metadata is ignored."""
    if data[: len(_RAF_SIGNATURE)] == _RAF_SIGNATURE:
        return _read_fujifilm_data(data)
    if data[: len(_RW2_SIGNATURE)] == _RW2_SIGNATURE:
        return MakerData(is_zero_dead=True)
    make, maker_note = make.upper(), find_maker_note(data)
    if make.startswith("CANON") and maker_note:
        return _read_canon_data(maker_note)
    if make.startswith(("OLYMPUS", "OM DIGITAL")) and maker_note:
        return _read_olympus_data(maker_note)
    ifds = read_image_ifds(data)
    raw_ifd = next(filter(is_raw_ifd, ifds), None)
    if make.startswith("NIKON"):
        mode = maker_note.read_bytes(_NIKON_MULTIPLE_EXPOSURE)[4:8] if maker_note else b""
        return MakerData(jpeg_size=_read_jpeg_size(ifds), is_multiple_exposure=mode in _NIKON_MERGED_MODES)
    if raw_ifd is None:
        return MakerData()
    if make.startswith("SONY"):
        size = raw_ifd.read_numbers(_SONY_CROP_SIZE, 2)
        return MakerData(
            is_crop_centered=_SONY_CROP_ORIGIN not in raw_ifd and Tag.DefaultCropOrigin not in raw_ifd,
            aspect_ratio=None if size is None else _compute_aspect_ratio(*size),
        )
    return MakerData(crop=_read_default_crop(raw_ifd))


def find_maker_note(data: ByteSource) -> Ifd | None:
    """Return the maker note's IFD in Nikon's or Olympus's layout, or else as a bare IFD, like Canon's."""
    for marker, ifd in iterate_tiff_blocks(data):
        if marker == b"CMT1":
            position = data.find(_CR3_MAKER_NOTE_BOX, 0, _SEARCHED_BYTES)
            return read_first_ifd(data, position + len(_CR3_MAKER_NOTE_BOX)) if position > 0 else None
        for exif_ifd in ifd.read_children(IFD.Exif):
            if Tag.MakerNote not in exif_ifd:
                continue
            position, header = (
                exif_ifd.entries[Tag.MakerNote].position,
                exif_ifd.read_bytes(Tag.MakerNote, 16),
            )
            if header.startswith(_NIKON_SIGNATURE):
                return read_first_ifd(data, position + _NIKON_TIFF_OFFSET)
            for signature, offset in _OLYMPUS_SIGNATURES.items():
                if header.startswith(signature):
                    return Ifd(data, position, offset, ifd.byte_order)
            return Ifd(data, ifd.base, position - ifd.base, ifd.byte_order)
    return None


def _read_fujifilm_data(data: ByteSource) -> MakerData:
    records: dict[int, tuple[int, int]] = {}  # the first two 16-bit values of each
    with suppress(struct.error):
        (position,) = struct.unpack_from(">I", data, _RAF_RECORDS_POINTER)
        (record_count,) = struct.unpack_from(">I", data, position)
        position += 4
        for _ in range(min(record_count, _MAX_RAF_RECORD_COUNT)):
            tag, length, first, second = struct.unpack_from(">2H2h", data, position)
            records[tag] = first, second
            position += 4 + length
    has_crop = _RAF_CROP_ORIGIN in records and _RAF_CROP_SIZE in records
    numerator, denominator = records.get(_RAF_EXPOSURE_BIAS, (0, 0))
    stops = -numerator / denominator if denominator else 0.0
    height, width = records.get(_RAF_ASPECT_RATIO, (0, 0))
    return MakerData(
        crop=Rect(*records[_RAF_CROP_ORIGIN], *records[_RAF_CROP_SIZE]) if has_crop else None,
        aspect_ratio=_compute_aspect_ratio(width, height),
        baseline_exposure=stops if abs(stops) <= _MAX_EXPOSURE_BIAS_STOPS else 0.0,
    )


def _read_canon_data(maker_note: Ifd) -> MakerData:
    aspect_info = maker_note.read_numbers(_CANON_ASPECT_INFO, 5)  # code, width, height, left, top
    multiple_exposure = maker_note.read_numbers(_CANON_MULTIPLE_EXPOSURE)  # byte count, mode, ...
    return MakerData(
        aspect_ratio=None if aspect_info is None else _compute_aspect_ratio(*aspect_info[1:3]),
        is_multiple_exposure=multiple_exposure is not None and bool(multiple_exposure[1:2].any()),
    )


def _read_olympus_data(maker_note: Ifd) -> MakerData:
    for ifd in maker_note.read_children(_OLYMPUS_IMAGE_PROCESSING)[:1]:
        if (edges := ifd.read_numbers(_OLYMPUS_ASPECT_FRAME, 4)) is not None and edges.any():
            left, top, right, bottom = edges
            return MakerData(aspect_ratio=_compute_aspect_ratio(right - left + 1, bottom - top + 1))
    return MakerData()


def _read_default_crop(raw_ifd: Ifd) -> Rect | None:
    """Hasselblad states its crop in DNG's tags, which LibRaw reads only for Sony."""
    origin, size = (
        raw_ifd.read_numbers(Tag.DefaultCropOrigin, 2),
        raw_ifd.read_numbers(Tag.DefaultCropSize, 2),
    )
    if origin is None or size is None:
        return None
    active_area = raw_ifd.read_numbers(Tag.ActiveArea, 4)
    top, left = origin[::-1] + (0 if active_area is None else active_area[:2])
    return Rect(int(top), int(left), int(size[1]), int(size[0]))


def _read_jpeg_size(ifds: list[Ifd]) -> tuple[int, int] | None:
    """Return (height, width) of the largest JPEG that the IFDs point to."""
    sizes = []
    for ifd in ifds:
        start = ifd.read_integer(Tag.JpegIFOffset)
        with suppress(ValueError):  # the IFD has no JPEG
            header = parse_jpeg_header(ifd.data[start : start + _SEARCHED_BYTES])
            sizes.append((header.height, header.width))
    return max(sizes, default=None)


def _compute_aspect_ratio(width: float, height: float) -> float | None:
    return float(width / height) if min(width, height) > 0 else None
