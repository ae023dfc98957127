"""A capture's EXIF: an allowlist of tags, copied byte for byte from any container.

Other tags never leave this module. Maker notes, comments, thumbnails and XMP may hold a location or a
serial number, and the RAW's layout tags do not describe the rendered image.
"""

import os
import re
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fractions import Fraction
from typing import NamedTuple

from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag

from nightrender.metadata.ifd import (
    ASCII,
    LONG,
    NUMBER_TYPES,
    RATIONAL,
    SHORT,
    SRATIONAL,
    TIFF_HEADER_PATTERN,
    ByteSource,
    Ifd,
    map_file,
    read_first_ifd,
)

_MAIN_TAGS = (Tag.Make, Tag.Model, Tag.DateTime, Tag.Artist, Tag.Copyright)
_SERIAL_TAGS = (Tag.BodySerialNumber, Tag.LensSerialNumber)
_PHOTO_TAGS = (
    *_SERIAL_TAGS,
    *(Tag.DateTimeOriginal, Tag.SubsecTimeOriginal, Tag.OffsetTimeOriginal),
    *(Tag.DateTimeDigitized, Tag.SubsecTimeDigitized, Tag.OffsetTimeDigitized, Tag.OffsetTime),
    *(Tag.ExposureTime, Tag.FNumber, Tag.ShutterSpeedValue, Tag.ApertureValue, Tag.MaxApertureValue),
    *(Tag.ExposureProgram, Tag.ExposureMode, Tag.ExposureBiasValue, Tag.MeteringMode, Tag.Flash),
    *(Tag.ISOSpeedRatings, Tag.SensitivityType, Tag.RecommendedExposureIndex, Tag.ISOSpeed),
    *(Tag.StandardOutputSensitivity, Tag.FocalLength, Tag.FocalLengthIn35mmFilm, Tag.SubjectDistance),
    *(Tag.LightSource, Tag.WhiteBalance, Tag.LensSpecification, Tag.LensMake, Tag.LensModel),
)
_GPS_TAGS = tuple(GPS)
#: DNG tags, and the EXIF tags that have the same meaning.
_DNG_TO_EXIF_TAGS: dict[int, int] = {
    Tag.CameraSerialNumber: Tag.BodySerialNumber,
    Tag.LensInfo: Tag.LensSpecification,
}
#: 32-bit tags that hold the ISO speed when the 16-bit ISOSpeedRatings is saturated.
_EXTENDED_ISO_TAGS = (Tag.RecommendedExposureIndex, Tag.StandardOutputSensitivity, Tag.ISOSpeed)
MAX_SHORT_ISO = 65535

#: With this limit, all tags together fit one JPEG segment.
_MAX_VALUE_BYTES = 512
_MAX_CLASSIC_FIELD_TYPE = 13
#: The markers that precede TIFF data in CR3 (three boxes), MRW, and the JPEG inside RAF, RW2 and X3F.
_EMBEDDED_TIFF = re.compile(rb"(CMT[124]|\0TTW....|Exif\0\0)(?=" + TIFF_HEADER_PATTERN + rb")", re.DOTALL)
_CIFF_SIGNATURE = b"HEAPCCDR"
_CIFF_MAKE_AND_MODEL = re.compile(rb"(Canon)\0(Canon [ -~]{1,58})\0")
_CR3_GPS_MARKER = b"CMT4"
_SEARCHED_BYTES = 1 << 18


class Field(NamedTuple):
    """A tag's TIFF field type, its value count, and the values as little-endian bytes."""

    kind: int
    length: int
    data: bytes

    def to_number(self) -> float:
        """Return the first value of a SHORT, LONG or rational field, and 0 for any other field."""
        width = NUMBER_TYPES[self.kind].itemsize
        first, second = (int.from_bytes(self.data[start : start + width], "little") for start in (0, width))
        if self.kind in (RATIONAL, SRATIONAL):
            return first / second if second else 0
        return first if self.kind in (SHORT, LONG) else 0

    def to_text(self) -> str:
        return self.data.rstrip(b"\0").decode(errors="replace")

    @classmethod
    def from_text(cls, text: str | bytes) -> Field:
        data = (text.encode() if isinstance(text, str) else text) + b"\0"
        return cls(ASCII, len(data), data)

    @classmethod
    def from_integer(cls, value: int, kind: int = SHORT) -> Field:
        return cls(kind, 1, value.to_bytes(NUMBER_TYPES[kind].itemsize, "little"))

    @classmethod
    def from_rational(cls, value: float) -> Field:
        fraction = Fraction(value).limit_denominator(32000)
        return cls(RATIONAL, 1, struct.pack("<2I", *fraction.as_integer_ratio()))


Directory = dict[int, Field]


@dataclass(frozen=True)
class Exif:
    """The fields of IFD 0, the Exif IFD and the GPS IFD, by tag."""

    main: Directory = field(default_factory=dict)
    photo: Directory = field(default_factory=dict)
    gps: Directory = field(default_factory=dict)

    def get_text(self, tag: int) -> str:
        """Return the text of a tag in IFD 0 or the Exif IFD, or "" if it is absent."""
        value = self.main.get(tag) or self.photo.get(tag)
        return value.to_text() if value else ""

    def get_number(self, tag: int) -> float | None:
        """Return the first value of a tag in the Exif IFD, or None if it is absent or 0."""
        return (self.photo[tag].to_number() or None) if tag in self.photo else None

    @property
    def camera(self) -> str:
        """The make and model, without the make twice."""
        make, model = self.get_text(Tag.Make).strip(), self.get_text(Tag.Model)
        model_has_make = make and make.split()[0].lower() in model.lower()
        return (model if model_has_make else f"{make} {model}").strip()

    @property
    def exposure_time(self) -> float | None:
        """In seconds."""
        return self.get_number(Tag.ExposureTime)

    @property
    def f_number(self) -> float | None:
        return self.get_number(Tag.FNumber)

    @property
    def focal_length(self) -> float | None:
        """In millimeters."""
        return self.get_number(Tag.FocalLength)

    @property
    def iso(self) -> float | None:
        iso = self.get_number(Tag.ISOSpeedRatings)
        if iso is None or iso == MAX_SHORT_ISO:
            return next(filter(None, map(self.get_number, _EXTENDED_ISO_TAGS)), iso)
        return iso

    @property
    def capture_time(self) -> float | None:
        """The camera's clock in seconds since 1970, with subseconds. The time zone is ignored."""
        digits = re.findall(r"[0-9]{1,4}", self.get_text(Tag.DateTimeOriginal))
        subseconds = re.sub(r"[^0-9]", "", self.get_text(Tag.SubsecTimeOriginal))
        with suppress(ValueError):  # absent, blank or not a valid date
            year, month, day, hour, minute, second = map(int, digits[:6])
            moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
            return moment.timestamp() + float(f"0.{subseconds}")
        return None

    @property
    def has_location(self) -> bool:
        """Whether a coordinate is nonzero. A camera without a GPS fix writes zeros, or no coordinates."""
        coordinates = (self.gps[tag].data for tag in (GPS.GPSLatitude, GPS.GPSLongitude) if tag in self.gps)
        return any(any(data[:4] + data[8:12] + data[16:20]) for data in coordinates)  # the three numerators

    def remove_private_tags(self, *, keep_gps: bool, keep_serial: bool) -> Exif:
        """Return a copy without the GPS IFD and the serial numbers, unless they are to be kept."""
        photo = {tag: value for tag, value in self.photo.items() if keep_serial or tag not in _SERIAL_TAGS}
        return Exif(self.main, photo, self.gps if keep_gps else {})


def read_exif(path: str | os.PathLike[str]) -> Exif:
    """Read the EXIF of a file. Corrupt tags are omitted, and an unreadable file gives an empty result."""
    with suppress(OSError, ValueError), map_file(path) as data:
        return parse_exif(data)
    return Exif()


def parse_exif(data: ByteSource) -> Exif:
    """Collect the allowed tags from each block of TIFF data in a file. A tag's first occurrence wins."""
    fields: Directory = {}
    gps: Directory = {}
    for marker, ifd in iterate_tiff_blocks(data):
        if marker == _CR3_GPS_MARKER:
            gps = gps or _read_fields(ifd, _GPS_TAGS)
            continue
        block_fields = _read_fields(ifd, (*_MAIN_TAGS, *_PHOTO_TAGS, *_DNG_TO_EXIF_TAGS))
        for photo_ifd in ifd.read_children(IFD.Exif)[:1]:
            block_fields |= _read_fields(photo_ifd, _PHOTO_TAGS)
        for gps_ifd in ifd.read_children(IFD.GPSInfo)[:1]:
            gps = gps or _read_fields(gps_ifd, _GPS_TAGS)
        fields = block_fields | fields
    fields = {exif_tag: fields[tag] for tag, exif_tag in _DNG_TO_EXIF_TAGS.items() if tag in fields} | fields
    main = {tag: value for tag, value in fields.items() if tag in _MAIN_TAGS and value.kind == ASCII}
    main = main or _read_ciff_camera(data)
    return Exif(main, {tag: value for tag, value in fields.items() if tag in _PHOTO_TAGS}, gps)


def iterate_tiff_blocks(data: ByteSource) -> Iterator[tuple[bytes, Ifd]]:
    """Yield (marker, IFD 0) for the file itself, with marker b"", and for the first block of each marker."""
    starts = {b"": 0}
    for match in _EMBEDDED_TIFF.finditer(data[:_SEARCHED_BYTES]):
        starts.setdefault(match[1][:4], match.end())
    for marker, start in starts.items():
        if (ifd := read_first_ifd(data, start)) is not None:
            yield marker, ifd


def _read_ciff_camera(data: ByteSource) -> Directory:
    """Return Make and Model of a Canon CRW, which has no EXIF. Its records follow the image data."""
    match = _CIFF_MAKE_AND_MODEL.search(data[-_SEARCHED_BYTES:]) if data[6:14] == _CIFF_SIGNATURE else None
    return {Tag.Make: Field.from_text(match[1]), Tag.Model: Field.from_text(match[2])} if match else {}


def _read_fields(ifd: Ifd, tags: Collection[int]) -> Directory:
    return {tag: value for tag in ifd.entries if tag in tags and (value := _read_field(ifd, tag))}


def _read_field(ifd: Ifd, tag: int) -> Field | None:
    """Return a tag's field, or None if it is empty, unreadable or too long."""
    field_type, value_count, _, byte_count = ifd.entries[tag]
    data = ifd.read_bytes(tag, _MAX_VALUE_BYTES)
    if field_type == ASCII:
        text = data.partition(b"\0")[0].strip()  # cameras leave uninitialized memory after the terminator
        return Field.from_text(text) if text else None
    if not data or byte_count > _MAX_VALUE_BYTES or field_type > _MAX_CLASSIC_FIELD_TYPE:
        return None
    if ifd.byte_order == ">":
        width = NUMBER_TYPES[field_type].itemsize
        data = b"".join(data[start : start + width][::-1] for start in range(0, len(data), width))
    return Field(field_type, value_count, data)
