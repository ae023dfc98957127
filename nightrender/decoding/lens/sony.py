"""The lens data of ARW files: tables at even radii, in the raw IFD or in the scrambled SR2 IFD."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from nightrender.decoding.lens.profile import Curve, LensProfile, build_linear_curve, compute_half_diagonal
from nightrender.decoding.maker_data import find_maker_note
from nightrender.frame import FloatArray, Frame
from nightrender.metadata.exif import Exif
from nightrender.metadata.ifd import ByteSource, Ifd, read_first_ifd


class _TableTags(NamedTuple):
    distortion: int
    aberration: int
    vignetting: int


class _Switch(NamedTuple):
    """A camera setting: its tag in the raw IFD and the value for off there, and its maker note tag."""

    raw_tag: int
    raw_off_value: int
    maker_note_tag: int


_RAW_TAGS, _SR2_TAGS = _TableTags(0x7037, 0x7035, 0x7032), _TableTags(0x7982, 0x7980, 0x797D)
_DISTORTION_SWITCH, _SHADING_SWITCH = _Switch(0x7036, 0, 0x2013), _Switch(0x7031, 256, 0x2011)
#: The table values for a relative change of 1, and for one stop.
_DISTORTION_UNIT, _ABERRATION_UNIT, _STOP_UNIT = 2**14, 2**21, 2**13
_NATIVE_ASPECT_RATIO = 3 / 2
_SR2_OFFSET_TAG, _SR2_LENGTH_TAG, _SR2_KEY_TAG = 0x7200, 0x7201, 0x7221
_MAX_SR2_END = 1 << 20
#: The SR2 keystream is a lagged XOR generator, seeded by a linear congruential one.
_KEY_MULTIPLIER, _LONG_LAG, _SHORT_LAG = 48828125, 127, 63
_WORD_MASK = 0xFFFFFFFF


def read_sony_profile(frame: Frame, data: ByteSource, exif: Exif) -> LensProfile | None:
    """Distortion follows the camera's setting. Shading compensation, if it was on, is in the samples."""
    first_ifd = read_first_ifd(data)
    if first_ifd is None:
        return None
    raw_ifd = next(
        (ifd for ifd in first_ifd.collect_image_ifds() if ifd.entries.keys() & set(_RAW_TAGS)), None
    )
    ifd, tags = (raw_ifd, _RAW_TAGS) if raw_ifd else (_read_sr2_ifd(first_ifd), _SR2_TAGS)
    if ifd is None:
        return None
    scales, shifts, stops = (
        _read_table(ifd, tag, curve_count) for tag, curve_count in zip(tags, (1, 2, 1), strict=True)
    )
    if scales is None and shifts is None and stops is None:
        return None
    distortion = aberration = vignetting = None
    if scales is not None and not _is_switched_off(_DISTORTION_SWITCH, ifd, data):
        distortion = _build_curve(1 + scales[0] / _DISTORTION_UNIT)
    if shifts is not None:
        aberration = _build_curve(shifts[0] / _ABERRATION_UNIT), _build_curve(shifts[1] / _ABERRATION_UNIT)
    if stops is not None and _is_switched_off(_SHADING_SWITCH, ifd, data):
        vignetting = _build_curve(2 ** (stops[0] / _STOP_UNIT))
    unit_radius = compute_half_diagonal(frame, _NATIVE_ASPECT_RATIO)
    return LensProfile("Sony metadata", unit_radius, distortion, aberration, vignetting)


def _read_sr2_ifd(first_ifd: Ifd) -> Ifd | None:
    """Return the unscrambled SR2 IFD, which alone holds the lens data in bodies up to about 2013."""
    pointer = first_ifd.read_bytes(Tag.DNGPrivateData, 4)
    private = Ifd(first_ifd.data, 0, int.from_bytes(pointer, "little"), "<")
    start, word_count = private.read_integer(_SR2_OFFSET_TAG), private.read_integer(_SR2_LENGTH_TAG) // 4
    end = start + 4 * word_count
    if not pointer or not 0 < start < end <= min(len(first_ifd.data), _MAX_SR2_END):
        return None
    keystream = _generate_keystream(int.from_bytes(private.read_bytes(_SR2_KEY_TAG, 4), "little"), word_count)
    words = np.frombuffer(first_ifd.data[start:end], ">u4") ^ keystream
    return Ifd(
        bytes(start) + words.astype(">u4").tobytes(), 0, start, "<"
    )  # offsets count from the file's start


def _generate_keystream(key: int, word_count: int) -> NDArray[np.uint32]:
    words = []
    for _ in range(4):
        key = (key * _KEY_MULTIPLIER + 1) & _WORD_MASK
        words.append(key)
    words[3] = (words[3] << 1 | (words[0] ^ words[2]) >> 31) & _WORD_MASK
    while len(words) < _LONG_LAG:
        words.append(((words[-4] ^ words[-2]) << 1 | (words[-3] ^ words[-1]) >> 31) & _WORD_MASK)
    for _ in range(word_count):
        words.append(words[-_LONG_LAG] ^ words[-_SHORT_LAG])
    return np.array(words[_LONG_LAG:], np.uint32)


def _read_table(ifd: Ifd, tag: int, curve_count: int) -> FloatArray | None:
    """Return the (curve_count, N) values that follow the tag's value count; None if all are 0."""
    values = ifd.read_numbers(tag)
    if values is None or not values[0] or not values[1:].any():
        return None
    count = int(values[0])
    if not 2 * curve_count <= count < len(values) or count % curve_count:
        raise ValueError(f"tag {tag:#x} states {count} values and holds {len(values) - 1}")
    return values[1 : 1 + count].reshape(curve_count, -1)


def _build_curve(values: FloatArray) -> Curve:
    return build_linear_curve(np.linspace(0, 1, len(values)), values)


def _is_switched_off(switch: _Switch, ifd: Ifd, data: ByteSource) -> bool:
    if switch.raw_tag in ifd:
        return ifd.read_integer(switch.raw_tag) == switch.raw_off_value
    maker_note = find_maker_note(data)
    return maker_note is not None and maker_note.read_integer(switch.maker_note_tag, default=-1) == 0
