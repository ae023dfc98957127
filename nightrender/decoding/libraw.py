"""The reader for the cameras' own formats, through LibRaw."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import rawpy
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from nightrender.cfa import NOT_RGB_MESSAGE, parse_cfa_pattern, reduce_to_period
from nightrender.decoding.bad_pixels import repair_zero_samples
from nightrender.decoding.blank_data import count_blank_bytes, count_constant_rows
from nightrender.decoding.c_stderr import suppress_c_stderr
from nightrender.decoding.checks import CONVERT_REMEDY, CorruptFileError, check_size, sanitize_pixel_aspect
from nightrender.decoding.color_profile import (
    IDENTITY_COLOR_FIELDS,
    Calibration,
    derive_calibration,
    remove_baked_white_balance,
    resolve_color,
    validate_gains,
    validate_matrix,
)
from nightrender.decoding.detection import is_raw_ifd
from nightrender.decoding.levels import LevelOverrides, collect_borders, resolve_levels
from nightrender.decoding.libraw_crop import compute_crop, compute_visible_area
from nightrender.decoding.maker_data import MakerData, read_maker_data
from nightrender.decoding.tiff_layout import read_byte_ranges
from nightrender.errors import DecodeError
from nightrender.frame import AnyArray, FloatArray, Frame, Rect
from nightrender.metadata.exif import MAX_SHORT_ISO, Directory, Exif, Field
from nightrender.metadata.ifd import LONG, ByteSource, read_image_ifds

_MAX_FILE_BYTES = 2**31 - 1  # LibRaw's limit
_FLIP_TO_ORIENTATION = {0: 1, 1: 2, 3: 3, 2: 4, 4: 5, 6: 6, 7: 7, 5: 8}
#: LibRaw gives the second green the index 3.
_INDEX_TO_COLOR = np.array([0, 1, 2, 1])
#: A multiple of the period of every CFA pattern that LibRaw supports.
_PATTERN_EDGE = 48
#: For a Nikon, LibRaw reports its own white level divided by this as the maker's limit.
_NIKON_LIMIT_DIVISOR = 1.07
#: A shorter run of blank bytes at the end of a file is taken as padding.
_MIN_BLANK_BYTES = 4096


class UnsupportedFormatError(DecodeError):
    """LibRaw finds no RAW image in the file."""


def is_known_to_libraw(path: Path) -> bool:
    """Return whether LibRaw recognizes a file's header. No samples are decoded."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        return False
    with path.open("rb") as file, suppress(UnsupportedFormatError), _open_raw(file):
        return True
    return False


def read_with_libraw(
    file: BinaryIO, data: ByteSource, exif: Exif, overrides: LevelOverrides
) -> tuple[Frame, Exif]:
    """Decode an open file, whose mapped contents are `data`.

    Returns:
        The frame, and `exif` with the exposure settings that only LibRaw finds.

    Raises:
        UnsupportedFormatError: If LibRaw does not recognize the header.
        DecodeError: If the file is corrupt, too large or unsupported in another way.
    """
    if len(data) > _MAX_FILE_BYTES:
        raise DecodeError(
            f"is too large: {len(data) / 1e9:.1f} GB, and the limit for formats other than DNG is 2 GB"
        )
    make = exif.get_text(Tag.Make)
    maker_data = read_maker_data(data, make)
    with _open_raw(file) as raw:
        _unpack_raw(raw)
        exif = _add_libraw_exposure(exif, raw)
        frame = build_frame(raw, maker_data, overrides)
        _check_blank_bytes(data, raw, frame)
        # Canon's sRAW is never balanced, and asking LibRaw costs as much as decoding.
        may_be_balanced = frame.sensor == "linear" and not make.startswith("Canon")
        if maker_data.is_multiple_exposure or (may_be_balanced and is_already_balanced(raw)):
            frame = remove_baked_white_balance(frame)
    return frame, exif


def build_frame(raw: rawpy.RawPy, maker_data: MakerData, overrides: LevelOverrides) -> Frame:
    """Return the frame of an unpacked file. It shares no memory with LibRaw, which frees its own on close."""
    sizes, sensor = raw.sizes, raw.raw_image
    if (
        sizes.top_margin + sizes.height > sizes.raw_height + 2
        or sizes.left_margin + sizes.width > sizes.raw_width + 2
    ):
        raise DecodeError("has a diagonal sensor (Fujifilm SuperCCD), which is not supported")
    if raw.num_colors > 1 and raw.color_desc != b"RGBG":
        raise DecodeError(NOT_RGB_MESSAGE)
    visible = compute_visible_area(sizes, maker_data)
    samples, pattern, black = _copy_samples(raw, visible)
    frame = Frame(
        samples,
        pattern,
        black,
        _select_white_level(raw, float(black.max())),
        **IDENTITY_COLOR_FIELDS,
        baseline_exposure=maker_data.baseline_exposure,
        crop=compute_crop(sizes, visible, maker_data),
        pixel_aspect=sanitize_pixel_aspect(sizes.pixel_aspect),
        orientation=_FLIP_TO_ORIENTATION.get(sizes.flip, 1),
        format="camera RAW, through LibRaw",
    )
    gains = validate_gains(raw.camera_whitebalance[:3])
    neutral = None if gains is None else 1 / gains
    frame = resolve_levels(frame, overrides, collect_borders(sensor, visible), neutral)
    if maker_data.is_zero_dead:
        repair_zero_samples(samples, pattern)
    return resolve_color(frame, _read_calibrations(raw), neutral)


def is_already_balanced(raw: rawpy.RawPy) -> bool:
    """Return whether the white balance is baked into the samples, as in Nikon's and Sony's small RAWs.

    LibRaw shows that only in the gains that it processes with. Processing modifies `raw`, so call this last.
    """
    raw.dcraw_process(rawpy.Params(use_camera_wb=True, output_color=rawpy.ColorSpace.raw, user_flip=0))
    applied_gains = validate_gains((raw.auto_whitebalance or [])[:3])
    return applied_gains is not None and np.allclose(applied_gains, 1)


@contextmanager
def _open_raw(file: BinaryIO) -> Iterator[rawpy.RawPy]:
    with suppress_c_stderr():
        try:
            raw = rawpy.imread(file)
        except rawpy.LibRawError as error:
            raise UnsupportedFormatError(
                "is not a RAW file of a known format, or its header is damaged"
            ) from error
        with raw:
            yield raw


def _unpack_raw(raw: rawpy.RawPy) -> None:
    check_size(raw.sizes.raw_height, raw.sizes.raw_width, sanitize_pixel_aspect(raw.sizes.pixel_aspect))
    try:
        raw.unpack()
    except rawpy.LibRawUnsufficientMemoryError as error:
        raise MemoryError from error
    except (rawpy.LibRawFileUnsupportedError, rawpy.LibRawNotImplementedError) as error:
        raise DecodeError(f"uses a compression that is not supported; {CONVERT_REMEDY}") from error
    except rawpy.LibRawError as error:
        raise CorruptFileError("its image data is truncated or corrupt") from error


def _check_blank_bytes(data: ByteSource, raw: rawpy.RawPy, frame: Frame) -> None:
    """Raise CorruptFileError if compressed image data extends into blank bytes at the end of the file.

    Most of LibRaw's decoders accept any bytes. The blank ones are padding if other values there give the same
    samples, and a black or saturated region, which `check_blank_rows` has judged, if they give constant rows.
    """
    blank_count = count_blank_bytes(data)
    if blank_count - _count_padding_bytes(data) < _MIN_BLANK_BYTES:
        return
    image = frame.samples[frame.crop_rect.slices]
    expected_rows = blank_count / len(data) * len(image)
    is_uncompressed = len(data) >= frame.samples.size * np.log2(frame.white) / 8
    if is_uncompressed and count_constant_rows(image) >= expected_rows - (frame.height - len(image)) - 2:
        return
    refill_count = blank_count - _MIN_BLANK_BYTES // 2  # the first zeros may be the end of a header
    refilled_file = io.BytesIO(data[:-refill_count] + b"\x55" * refill_count)
    with suppress(DecodeError), _open_raw(refilled_file) as refilled:
        _unpack_raw(refilled)
        visible = frame.crop_rect.slices
        if np.array_equal(refilled.raw_image_visible[visible], raw.raw_image_visible[visible]):
            return
    raise CorruptFileError(f"the last {blank_count} of its {len(data)} bytes are blank")


def _count_padding_bytes(data: ByteSource) -> int:
    """Return how many bytes follow the strips or tiles of a TIFF's raw IFD; 0 if there is no such IFD."""
    raw_ifds = filter(is_raw_ifd, read_image_ifds(data))
    ends = [offset + byte_count for ifd in raw_ifds for offset, byte_count in read_byte_ranges(ifd)]
    return max(len(data) - max(ends, default=len(data)), 0)


def _add_libraw_exposure(exif: Exif, raw: rawpy.RawPy) -> Exif:
    """Add the settings that LibRaw found in a maker note, or in a container without EXIF, such as CRW."""
    fields: Directory = {}
    with suppress(OSError, ValueError, OverflowError, struct.error):  # a value is out of range
        other = raw.other
        if exif.iso in (None, MAX_SHORT_ISO) and other.iso_speed >= 1:
            fields[Tag.ISOSpeedRatings] = Field.from_integer(min(round(other.iso_speed), MAX_SHORT_ISO))
            if other.iso_speed > MAX_SHORT_ISO:
                fields[Tag.RecommendedExposureIndex] = Field.from_integer(round(other.iso_speed), LONG)
        if exif.capture_time is None and other.timestamp.year > 1970:
            fields[Tag.DateTimeOriginal] = Field.from_text(f"{other.timestamp:%Y:%m:%d %H:%M:%S}")
        for tag, value in (
            (Tag.ExposureTime, other.shutter_speed),
            (Tag.FNumber, other.aperture),
            (Tag.FocalLength, other.focal_length),
        ):
            if value > 0 and exif.get_number(tag) is None:
                fields[tag] = Field.from_rational(value)
    return Exif(exif.main, exif.photo | fields, exif.gps)


def _copy_samples(raw: rawpy.RawPy, visible: Rect) -> tuple[AnyArray, NDArray[np.uint8] | None, FloatArray]:
    """Return a copy of the visible samples, their CFA pattern and their black levels."""
    samples = raw.raw_image[visible.slices]
    black_levels = np.array(raw.black_level_per_channel, np.float64)
    if samples.ndim == 3:
        return samples[..., :3].copy(), None, black_levels[:3].reshape(1, 1, 3)
    if raw.num_colors == 1:
        return samples.copy(), None, black_levels[:1].reshape(1, 1)
    # Not raw_pattern, which is anchored outside the visible area. raw_color is defined only within it.
    rows, columns = (
        (margin + (np.arange(_PATTERN_EDGE) + start - margin) % _PATTERN_EDGE).tolist()
        for start, margin in ((visible.top, raw.sizes.top_margin), (visible.left, raw.sizes.left_margin))
    )
    indices = reduce_to_period(np.array([[raw.raw_color(row, column) for column in columns] for row in rows]))
    pattern = parse_cfa_pattern(_INDEX_TO_COLOR.take(indices, mode="clip"))
    return samples.copy(), pattern, reduce_to_period(black_levels[indices])


def _select_white_level(raw: rawpy.RawPy, black: float) -> float:
    """Prefer a valid limit that the maker states: LibRaw's white level is often just the largest code."""
    limit = min(raw.camera_white_level_per_channel or [0])
    is_derived = limit == int(raw.white_level / _NIKON_LIMIT_DIVISOR)
    is_valid = (black + raw.white_level) / 2 < limit < raw.white_level and not is_derived
    return float(limit if is_valid else raw.white_level)


def _read_calibrations(raw: rawpy.RawPy) -> list[Calibration]:
    """Use LibRaw's table of cameras, or else a matrix that the maker stored in the file."""
    xyz_to_camera, camera_to_srgb = (
        validate_matrix(raw.rgb_xyz_matrix[:3]),
        validate_matrix(raw.color_matrix[:, :3]),
    )
    if xyz_to_camera is not None:
        return [Calibration(xyz_to_camera)]
    for multipliers in (raw.daylight_whitebalance, raw.camera_whitebalance):
        gains = validate_gains(multipliers[:3])
        if camera_to_srgb is not None and gains is not None and np.ptp(gains) > 0:
            return [derive_calibration(camera_to_srgb, gains)]
    return []
