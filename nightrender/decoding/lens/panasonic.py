"""The lens data of RW2 and Leica RWL files. These cameras apply shading compensation to the samples."""

import numpy as np

from nightrender.decoding.lens.profile import (
    Curve,
    LensProfile,
    build_even_polynomial,
    build_linear_curve,
    compute_half_diagonal,
    invert_distortion,
)
from nightrender.frame import FloatArray, Frame
from nightrender.metadata.exif import Exif
from nightrender.metadata.ifd import ByteSource, Ifd, read_first_ifd

_RW2_SIGNATURE = b"IIU\0"
_DISTORTION_TAG, _DISTORTION_WORD_COUNT = 0x0119, 16
_ABERRATION_TAG, _ABERRATION_WORD_COUNT = 0x011B, 32
#: Indices in the distortion data. The coefficients are those of r², r⁴ and r⁶.
_SCALE_INDEX, _FLAGS_INDEX, _UNIT_RADIUS_INDEX, _COEFFICIENT_INDICES = 5, 7, 12, [8, 4, 11]
_ENABLED_MASK = 0x0F
_COEFFICIENT_UNIT = 2**15
#: Indices in the aberration data: four radii in pixels, and the inward shifts there in 1/1000 pixel.
_KNOT_INDICES, _RED_INDICES, _BLUE_INDICES = [17, 16, 4, 11], [12, 23, 8, 26], [27, 10, 20, 29]
#: The stated unit radius is within this factor of the crop's half diagonal.
_MAX_RADIUS_RATIO = 2.5


def read_panasonic_profile(frame: Frame, data: ByteSource, exif: Exif) -> LensProfile | None:
    ifd = read_first_ifd(data)
    if ifd is None or data[: len(_RW2_SIGNATURE)] != _RW2_SIGNATURE:
        return None
    unit_radius, distortion = compute_half_diagonal(frame), None
    words = _read_words(ifd, _DISTORTION_TAG, _DISTORTION_WORD_COUNT)
    if words is not None and int(words[_FLAGS_INDEX]) & _ENABLED_MASK:
        stated_radius = float(words[_UNIT_RADIUS_INDEX])
        if not 1 / _MAX_RADIUS_RATIO < stated_radius / unit_radius < _MAX_RADIUS_RATIO:
            raise ValueError(f"its unit radius is {stated_radius:g} pixels; expected about {unit_radius:.0f}")
        coefficients = np.r_[_COEFFICIENT_UNIT, words[_COEFFICIENT_INDICES]]
        forward_scale = build_even_polynomial(*coefficients / (_COEFFICIENT_UNIT + words[_SCALE_INDEX]))
        unit_radius, distortion = stated_radius, invert_distortion(forward_scale)
    aberration = _read_aberration(ifd, unit_radius)
    if distortion is None and aberration is None:
        return None
    return LensProfile("Panasonic metadata", unit_radius, distortion, aberration)


def _read_aberration(ifd: Ifd, unit_radius: float) -> tuple[Curve, Curve] | None:
    """Return None also for the other layouts of the tag, whose words at these indices are no radii."""
    words = _read_words(ifd, _ABERRATION_TAG, _ABERRATION_WORD_COUNT)
    if words is None:
        return None
    knots = np.r_[0, words[_KNOT_INDICES]] / unit_radius
    if not (np.diff(knots) > 0).all():
        return None

    def build_curve(indices: list[int]) -> Curve:
        shift = build_linear_curve(knots, np.r_[0, -words[indices] / 1000 / unit_radius])
        # shift / radius is constant up to the first knot, so this avoids 0 / 0.
        return lambda radii: shift(radii.clip(knots[1])) / radii.clip(knots[1])

    return build_curve(_RED_INDICES), build_curve(_BLUE_INDICES)


def _read_words(ifd: Ifd, tag: int, count: int) -> FloatArray | None:
    """Return the first `count` signed 16-bit words of `tag`, or None if it has fewer."""
    stored = ifd.read_bytes(tag, 2 * count)
    return np.frombuffer(stored, "<i2").astype(np.float64) if len(stored) == 2 * count else None
