"""The lens data of Olympus and OM System files, in the maker note's ImageProcessing IFD."""

from nightrender.decoding.lens.profile import Curve, LensProfile, build_even_polynomial, compute_half_diagonal
from nightrender.decoding.maker_data import find_maker_note
from nightrender.frame import Frame
from nightrender.metadata.exif import Exif
from nightrender.metadata.ifd import ByteSource, Ifd

_IMAGE_PROCESSING_TAG = 0x2040
#: The terms in r², r⁴ and r⁶, then a scale. Newer bodies also have 0x1510, which their JPEGs do not follow.
_DISTORTION_TAG, _FALLBACK_DISTORTION_TAG = 0x150A, 0x1510
#: The terms in 1, r² and r⁴, for red and then for blue.
_ABERRATION_TAG = 0x150C
_NATIVE_ASPECT_RATIO = 4 / 3


def read_olympus_profile(frame: Frame, data: ByteSource, exif: Exif) -> LensProfile | None:
    maker_note = find_maker_note(data)
    for ifd in maker_note.read_children(_IMAGE_PROCESSING_TAG) if maker_note else []:
        distortion = _read_distortion(ifd, _DISTORTION_TAG) or _read_distortion(ifd, _FALLBACK_DISTORTION_TAG)
        aberration, terms = None, ifd.read_numbers(_ABERRATION_TAG, 6)
        if terms is not None and terms.any():
            aberration = build_even_polynomial(*terms[:3]), build_even_polynomial(*terms[3:])
        if distortion or aberration:
            unit_radius = compute_half_diagonal(frame, _NATIVE_ASPECT_RATIO)
            return LensProfile("Olympus metadata", unit_radius, distortion, aberration)
    return None


def _read_distortion(ifd: Ifd, tag: int) -> Curve | None:
    values = ifd.read_numbers(tag, 4)
    if values is None or not values[:3].any():
        return None
    polynomial, scale = build_even_polynomial(1, *values[:3]), values[3]
    return lambda radii: scale * polynomial(scale * radii)
