"""The EXIF of an output image: the capture's tags, and those that describe the image itself."""

import numpy as np
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag

from nightrender.metadata.exif import Directory, Exif, Field
from nightrender.metadata.ifd import BYTE, LONG, RATIONAL, SHORT, SRATIONAL
from nightrender.metadata.ifd_writer import IfdTree, make_binary_field, make_numeric_field, pack_tiff
from nightrender.metadata.provenance import SOFTWARE
from nightrender.settings import ColorSpace

#: What precedes the TIFF header in a JPEG's APP1 segment, and in Pillow's `exif` argument.
EXIF_PREFIX = b"Exif\0\0"

_UPRIGHT = 1
_PIXELS_PER_INCH = 300
_UNIT_INCH = 2
_CHROMA_CENTERED = 1
_Y_CB_CR = bytes([1, 2, 3, 0])
#: EXIF names only sRGB. 0xFFFF, "uncalibrated", leaves the color space to the ICC profile.
_COLOR_SPACE_CODES = {"srgb": 1, "p3": 0xFFFF}
_SIGNED_RATIONAL_TAGS = (Tag.ShutterSpeedValue, Tag.ExposureBiasValue)


def add_output_tags(exif: Exif, color_space: ColorSpace | None) -> Exif:
    """Return `exif` with the tags of an upright output image. `color_space` is None for camera RGB."""
    main = exif.main | {
        Tag.Orientation: make_numeric_field(SHORT, _UPRIGHT),
        Tag.Software: Field.from_text(SOFTWARE),
        Tag.XResolution: make_numeric_field(RATIONAL, _PIXELS_PER_INCH),
        Tag.YResolution: make_numeric_field(RATIONAL, _PIXELS_PER_INCH),
        Tag.ResolutionUnit: make_numeric_field(SHORT, _UNIT_INCH),
    }
    photo = _normalize_rational_types(exif.photo) | {Tag.ExifVersion: make_binary_field(b"0232")}
    if color_space is not None:
        photo[Tag.ColorSpace] = make_numeric_field(SHORT, _COLOR_SPACE_CODES[color_space])
        photo[Tag.FlashPixVersion] = make_binary_field(b"0100")
    gps = exif.gps and {GPS.GPSVersionID: make_numeric_field(BYTE, (2, 3, 0, 0)), **exif.gps}
    return Exif(main, photo, gps)


def add_compressed_image_tags(exif: Exif, height: int, width: int) -> Exif:
    """Return `exif` with the tags that the EXIF standard requires of a compressed Y'CbCr image."""
    main = exif.main | {Tag.YCbCrPositioning: make_numeric_field(SHORT, _CHROMA_CENTERED)}
    photo = exif.photo | {
        Tag.ComponentsConfiguration: make_binary_field(_Y_CB_CR),
        Tag.ExifImageWidth: make_numeric_field(LONG, width),
        Tag.ExifImageHeight: make_numeric_field(LONG, height),
    }
    return Exif(main, photo, exif.gps)


def build_exif_ifd(exif: Exif) -> IfdTree:
    """Return the main directory, with the EXIF and GPS directories under it where they have fields."""
    children = {IFD.Exif: exif.photo, IFD.GPSInfo: exif.gps}
    return IfdTree(exif.main, {tag: IfdTree(fields) for tag, fields in children.items() if fields})


def pack_exif(exif: Exif) -> bytes:
    """Return EXIF as a TIFF block of its own, for JPEG, PNG and AVIF."""
    return pack_tiff(build_exif_ifd(exif))


def _normalize_rational_types(fields: Directory) -> Directory:
    """Give each rational the signedness that the standard specifies, where that preserves its value."""
    normalized = dict(fields)
    for tag, field in fields.items():
        if field.kind in (RATIONAL, SRATIONAL) and np.frombuffer(field.data, "<i4").min() >= 0:
            normalized[tag] = field._replace(kind=SRATIONAL if tag in _SIGNED_RATIONAL_TAGS else RATIONAL)
    return normalized
