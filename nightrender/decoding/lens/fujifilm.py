"""The lens data of RAF files: tables over the source radius, in the TIFF structure before the samples."""

import numpy as np

from nightrender.decoding.lens.profile import (
    Curve,
    LensProfile,
    build_linear_curve,
    compute_half_diagonal,
    invert_distortion,
)
from nightrender.decoding.maker_data import find_maker_note
from nightrender.frame import FloatArray, Frame
from nightrender.metadata.exif import Exif
from nightrender.metadata.ifd import ByteSource, Ifd, read_first_ifd

_RAF_SIGNATURE = b"FUJIFILM"
#: The bytes of the RAF header that hold the offset of the TIFF structure.
_TIFF_POINTER = slice(100, 104)
_RAW_IFD_TAG, _DISTORTION_TAG, _ABERRATION_TAG, _VIGNETTING_TAG = 0xF000, 0xF00B, 0xF00F, 0xF010
#: A table holds the unit radius in pixels divided by N, then N radii, then N values for each curve.
_TABLE_LENGTHS, _ABERRATION_TABLE_LENGTHS = (19, 23), (29, 31)
#: The stated unit radius is the whole sensor's. Relative to the crop's half diagonal it lies in this range.
_RADIUS_RATIO_RANGE = (0.97, 1.7)
#: The maker note's CropMode, and its values for the sports finder and the 1.25× electronic shutter crop.
_CROP_MODE_TAG, _CROPPED_MODES, _CROP_MODE_FACTOR = 0x104D, (2, 4), 1.25
_MAKER_NOTE_IFD_OFFSET = 12


def read_fujifilm_profile(frame: Frame, data: ByteSource, exif: Exif) -> LensProfile | None:
    if data[: len(_RAF_SIGNATURE)] != _RAF_SIGNATURE:
        return None
    first_ifd = read_first_ifd(data, int.from_bytes(data[_TIFF_POINTER]))
    ifd = next(iter(first_ifd.read_children(_RAW_IFD_TAG)), None) if first_ifd else None
    table = ifd.read_numbers(_DISTORTION_TAG, *_TABLE_LENGTHS) if ifd else None
    if ifd is None or table is None or not table[1:].any():
        return None
    radii, percentages = table[1:].reshape(2, -1)
    scale = _build_curve(radii, 1 + percentages / 100, center_value=1)
    unit_radius = _select_unit_radius(frame, data, float(table[0]) * len(radii))
    # The table has no zoom. The camera keeps the widest view that the sensor's border allows.
    border_radii = np.linspace(min(frame.height, frame.width), np.hypot(frame.height, frame.width)) / 2
    border_scale = scale(np.minimum(border_radii / unit_radius, 1)).max()
    distortion = invert_distortion(lambda source_radii: border_scale / scale(source_radii))
    return LensProfile(
        "Fujifilm metadata", unit_radius, distortion, _read_aberration(ifd), _read_vignetting(ifd)
    )


def _read_aberration(ifd: Ifd) -> tuple[Curve, Curve] | None:
    table = ifd.read_numbers(_ABERRATION_TAG, *_ABERRATION_TABLE_LENGTHS)
    if table is None or not table[1:].any():
        return None
    knot_count = (len(table) - 1) // 3
    radii, red, blue = table[1 : 1 + 3 * knot_count].reshape(3, -1)
    return _build_curve(radii, red, center_value=red[0]), _build_curve(radii, blue, center_value=blue[0])


def _read_vignetting(ifd: Ifd) -> Curve | None:
    table = ifd.read_numbers(_VIGNETTING_TAG, *_TABLE_LENGTHS)
    if table is None or not table[len(table) // 2 + 1 :].any():
        return None
    radii, percentages = table[1:].reshape(2, -1)
    illumination = _build_curve(radii, percentages / 100, center_value=1)
    return lambda source_radii: 1 / illumination(source_radii)


def _build_curve(radii: FloatArray, values: FloatArray, center_value: float) -> Curve:
    """Interpolate over the squared radius, in which the knots of the 9-knot tables are evenly spaced."""
    if radii[0] > 0:
        radii, values = np.r_[0, radii], np.r_[center_value, values]
    curve = build_linear_curve(radii**2, values)
    return lambda source_radii: curve(source_radii**2)


def _select_unit_radius(frame: Frame, data: ByteSource, stated_radius: float) -> float:
    crop_radius = compute_half_diagonal(frame)
    radius = stated_radius
    if not _RADIUS_RATIO_RANGE[0] <= stated_radius / crop_radius <= _RADIUS_RATIO_RANGE[1]:
        radius = crop_radius
    return max(radius, crop_radius * _CROP_MODE_FACTOR) if _read_crop_mode(data) in _CROPPED_MODES else radius


def _read_crop_mode(data: ByteSource) -> int:
    """The maker note has a signature before its IFD, is little-endian, and counts offsets from its start."""
    note = find_maker_note(data)
    if note is None:
        return 0
    return Ifd(data, note.base + note.offset, _MAKER_NOTE_IFD_OFFSET, "<").read_integer(_CROP_MODE_TAG)
