"""The lens data of Nikon Z files: blocks of rationals in a TIFF structure inside the tag NEFInfo."""

import numpy as np
from PIL.ExifTags import Base as Tag

from nightrender.decoding.lens.profile import FULL_FRAME_RADIUS_MM, Curve, LensProfile, compute_half_diagonal
from nightrender.frame import FloatArray, Frame
from nightrender.metadata.exif import Exif
from nightrender.metadata.ifd import ByteSource, Ifd, read_first_ifd

_NEF_INFO_TAG, _TIFF_OFFSET = 0xC7D5, 10
_DISTORTION_TAG, _ABERRATION_TAG = 5, 7
_VERSION = b"0100"
#: The byte of the distortion block that holds the camera's setting, and the setting's values.
_MODE_OFFSET, _NO_DATA, _SWITCHED_OFF = 4, 0, 2
#: Byte offsets in the distortion block: the unit radius in mm, the terms in r⁴, r³ and r², and the zoom.
_DISTORTION_OFFSETS = (8, 20, 28, 36, 64)
#: Byte offsets in the aberration block: the terms in r³, r², r and 1, for red and then for blue.
_ABERRATION_OFFSETS = (20, 28, 36, 44, 56, 64, 72, 80)
_NATIVE_ASPECT_RATIO = 3 / 2
#: The unit radius divided by the image's half diagonal lies in this range only in a crop mode.
_CROP_MODE_RATIO_RANGE = (1.15, 2.5)


def read_nikon_profile(frame: Frame, data: ByteSource, exif: Exif) -> LensProfile | None:
    """Vignetting is left out: the cameras apply an unknown fraction of the stated gain."""
    info = _find_nef_info(data)
    values = _read_rationals(info, _DISTORTION_TAG, _DISTORTION_OFFSETS) if info else None
    if info is None or values is None or (mode := info.read_bytes(_DISTORTION_TAG)[_MODE_OFFSET]) == _NO_DATA:
        return None
    radius_mm, *terms, zoom = values
    distortion = _build_polynomial(np.array([*terms, 0, 1]) / (1 + zoom))
    aberration = None
    if (shifts := _read_rationals(info, _ABERRATION_TAG, _ABERRATION_OFFSETS)) is not None:
        aberration = _build_polynomial(shifts[:4]), _build_polynomial(shifts[4:])
    unit_radius = compute_half_diagonal(frame, _NATIVE_ASPECT_RATIO) * _compute_crop_ratio(radius_mm, exif)
    return LensProfile(
        "Nikon metadata", unit_radius, None if mode == _SWITCHED_OFF else distortion, aberration
    )


def _build_polynomial(coefficients: FloatArray) -> Curve:
    """The highest power comes first."""
    return lambda radii: np.polyval(coefficients, radii)


def _find_nef_info(data: ByteSource) -> Ifd | None:
    first_ifd = read_first_ifd(data)
    for ifd in first_ifd.collect_image_ifds() if first_ifd else []:
        if _NEF_INFO_TAG in ifd:
            return read_first_ifd(data, ifd.entries[_NEF_INFO_TAG].position + _TIFF_OFFSET)
    return None


def _read_rationals(info: Ifd, tag: int, offsets: tuple[int, ...]) -> FloatArray | None:
    """Return the signed rationals at `offsets` of a block; None if it is too short or of another version."""
    block = info.read_bytes(tag)
    if not block.startswith(_VERSION) or len(block) < max(offsets) + 8:
        return None
    pairs = [np.frombuffer(block, f"{info.byte_order}i4", 2, offset) for offset in offsets]
    return np.array([numerator / denominator if denominator else 0.0 for numerator, denominator in pairs])


def _compute_crop_ratio(radius_mm: float, exif: Exif) -> float:
    """Return the unit radius divided by the image's half diagonal, such as 1.5 for a DX crop."""
    equivalent_length = exif.get_number(Tag.FocalLengthIn35mmFilm)
    if not equivalent_length or not exif.focal_length:
        return 1.0
    ratio = radius_mm / FULL_FRAME_RADIUS_MM * equivalent_length / exif.focal_length
    return ratio if _CROP_MODE_RATIO_RANGE[0] <= ratio <= _CROP_MODE_RATIO_RANGE[1] else 1.0
