"""The DNG reader. It works from the tags, because LibRaw ignores most of what a phone's DNG needs."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from nightrender.cfa import MAX_PERIOD, NOT_RGB_MESSAGE, parse_cfa_pattern, reduce_to_period
from nightrender.decoding.checks import CorruptFileError, check_size, sanitize_pixel_aspect
from nightrender.decoding.color_profile import IDENTITY_COLOR_FIELDS, resolve_color, validate_gains
from nightrender.decoding.corrections import apply_linear_opcodes, apply_stored_opcodes, plan_opcodes
from nightrender.decoding.detection import CFA, is_raw_ifd
from nightrender.decoding.dng_color import read_calibrations, read_white_xy
from nightrender.decoding.dng_tags import DngTags, Tag
from nightrender.decoding.gain_table_map import measure_profile_gain
from nightrender.decoding.levels import LevelOverrides, collect_borders, resolve_levels
from nightrender.decoding.noise_profile import parse_noise_profile
from nightrender.decoding.opcodes import parse_opcodes
from nightrender.decoding.tiff_layout import FLOATING_POINT, TiffLayout, read_layout
from nightrender.decoding.tiff_samples import describe_encoding, read_stored_samples
from nightrender.errors import DecodeError
from nightrender.frame import AnyArray, FloatArray, Frame, NoiseProfile, Rect
from nightrender.metadata.ifd import Ifd

#: Values of NewSubfileType: the main image, and a processed copy of it.
_MAIN_IMAGE, _ENHANCED_IMAGE = 0, 16
_OPCODE_LIST_TAGS = (Tag.OpcodeList1, Tag.OpcodeList2, Tag.OpcodeList3)
_STRIP_ROWS = 32
_MAX_BASELINE_STOPS = 20


def read_dng(file: BinaryIO, ifds: list[Ifd], overrides: LevelOverrides) -> Frame:
    """Decode the main image of an open DNG with these IFDs. The frame's `camera` is the UniqueCameraModel.

    Raises:
        DecodeError: If the file is corrupt, too large or unsupported.
    """
    tags = DngTags(ifds[0], _find_raw_ifd(ifds))
    layout = read_layout(tags.raw_ifd)
    pixel_aspect = _read_pixel_aspect(tags)
    check_size(layout.height, layout.width, pixel_aspect)
    pattern = _read_pattern(tags) if tags.read_number(Tag.PhotometricInterpretation) == CFA else None
    if pattern is not None and layout.plane_count != 1:
        raise CorruptFileError(f"its mosaic has {layout.plane_count} planes")
    steps, opcode_notes = plan_opcodes([parse_opcodes(tags.read_bytes(tag)) for tag in _OPCODE_LIST_TAGS])
    table = tags.read_numbers(Tag.LinearizationTable)
    white_levels = _read_white_levels(tags, layout, table)

    max_code = float(white_levels.max()) if table is None else table.size - 1
    sensor = _deinterleave_samples(read_stored_samples(file, tags.raw_ifd, layout, max_code), tags)
    apply_stored_opcodes(sensor, steps, pattern)
    if table is not None and sensor.dtype == np.uint16:
        _linearize_samples(sensor, table)
    active_area = next(iter(_read_rects(tags, Tag.ActiveArea, sensor)), Rect(0, 0, *sensor.shape[:2]))
    samples, black = _subtract_black_deltas(sensor[active_area.slices], _read_black(tags, sensor), tags)

    frame = Frame(
        samples,
        pattern,
        black,
        float(white_levels.min()),
        **IDENTITY_COLOR_FIELDS,
        baseline_exposure=_read_baseline_exposure(tags),
        noise=_read_noise(tags, active_area),
        crop=_read_crop(tags, active_area),
        pixel_aspect=pixel_aspect,
        orientation=_read_orientation(tags),
        camera=tags.read_text(Tag.UniqueCameraModel),
        format=f"DNG, {describe_encoding(layout)}",
        opcodes=tuple(dict.fromkeys(step.opcode.name for step in steps)),
    ).add_notes(*opcode_notes)
    neutral = validate_gains(tags.read_numbers(Tag.AsShotNeutral))
    borders = collect_borders(sensor, active_area, _read_rects(tags, Tag.MaskedAreas, sensor))
    frame = resolve_levels(frame, overrides, borders, neutral)
    has_plane_whites = np.ptp(white_levels) > 0 and overrides.white is None
    frame = apply_linear_opcodes(frame, steps, white_levels if has_plane_whites else None)
    frame = resolve_color(frame, read_calibrations(tags), neutral, read_white_xy(tags))
    return replace(frame, profile_gain_stops=measure_profile_gain(frame, tags))


def _find_raw_ifd(ifds: list[Ifd]) -> Ifd:
    """Return the IFD of the main image, rather than of a preview, a mask or a reduced copy."""
    for subfile_type in (_MAIN_IMAGE, _ENHANCED_IMAGE):
        for ifd in filter(is_raw_ifd, ifds):
            if ifd.read_integer(Tag.NewSubfileType) == subfile_type:
                return ifd
    raise CorruptFileError("it is a DNG with no RAW image, so it is probably truncated")


def _read_pattern(tags: DngTags) -> NDArray[np.uint8]:
    if (cfa_layout := tags.read_number(Tag.CFALayout, 1)) != 1:
        raise DecodeError(
            f"has a staggered sensor (CFALayout {cfa_layout:g}, Fujifilm SuperCCD), which is not supported"
        )
    plane_colors = tags.read_numbers(Tag.CFAPlaneColor)
    if plane_colors is not None and plane_colors.tolist() != [0, 1, 2]:
        raise DecodeError(NOT_RGB_MESSAGE)
    shape, colors = tags.read_numbers(Tag.CFARepeatPatternDim, 2), tags.read_numbers(Tag.CFAPattern)
    rows, columns = (2, 2) if shape is None else map(int, shape)
    if colors is None or rows < 1 or colors.size != rows * columns:
        value_count = 0 if colors is None else colors.size
        raise CorruptFileError(f"its CFAPattern has {value_count} values; expected {rows} x {columns}")
    return parse_cfa_pattern(colors.reshape(rows, columns))


def _deinterleave_samples(stored: AnyArray, tags: DngTags) -> AnyArray:
    """Undo the grouping of rows and columns into fields, which makes a mosaic compress like an image."""
    row_factor = int(tags.read_number(Tag.RowInterleaveFactor, 1))
    column_factor = int(tags.read_number(Tag.ColumnInterleaveFactor, 1))
    if not (1 <= row_factor <= MAX_PERIOD and 1 <= column_factor <= MAX_PERIOD):
        raise CorruptFileError(f"its interleave factors are {row_factor} and {column_factor}")
    if row_factor == column_factor == 1:
        return stored
    sensor = np.empty_like(stored)
    for row, fields in enumerate(np.array_split(stored, row_factor, axis=0)):
        for column, field in enumerate(np.array_split(fields, column_factor, axis=1)):
            sensor[row::row_factor, column::column_factor] = field
    return sensor


def _linearize_samples(sensor: AnyArray, table: FloatArray) -> None:
    """Apply a LinearizationTable in place."""
    lookup = table.clip(0, 65535).astype(np.uint16)
    for top in range(0, len(sensor), _STRIP_ROWS):
        sensor[top : top + _STRIP_ROWS] = lookup.take(sensor[top : top + _STRIP_ROWS], mode="clip")


def _read_rects(tags: DngTags, tag: Tag, sensor: AnyArray) -> list[Rect]:
    """Return a tag's non-empty (top, left, bottom, right) rectangles, clipped to the sensor."""
    edges = tags.read_numbers(tag, 4, 8, 12, 16)
    corners = [] if edges is None else edges.reshape(-1, 4).clip(0, sensor.shape[:2] * 2).astype(int).tolist()
    rects = [Rect(top, left, bottom - top, right - left) for top, left, bottom, right in corners]
    return [rect for rect in rects if rect.height > 0 and rect.width > 0]


def _read_black(tags: DngTags, sensor: AnyArray) -> FloatArray:
    plane_shape = sensor.shape[2:]
    period, levels = tags.read_numbers(Tag.BlackLevelRepeatDim, 2), tags.read_numbers(Tag.BlackLevel)
    shape = (*((1, 1) if period is None else map(int, period.clip(1, MAX_PERIOD))), *plane_shape)
    if levels is None:
        return np.zeros((1, 1, *plane_shape))
    if levels.size == np.prod(shape):
        return reduce_to_period(levels.reshape(shape))
    if levels.size == 4 and not plane_shape:  # a Bayer quad without BlackLevelRepeatDim
        return reduce_to_period(levels.reshape(2, 2))
    return np.full((1, 1, *plane_shape), levels.mean())


def _subtract_black_deltas(
    samples: AnyArray, black: FloatArray, tags: DngTags
) -> tuple[AnyArray, FloatArray]:
    """Add the mean of the per-row and per-column offsets to `black`, and subtract the rest from `samples`."""
    for axis, tag in enumerate((Tag.BlackLevelDeltaV, Tag.BlackLevelDeltaH)):
        deltas = tags.read_numbers(tag, samples.shape[axis])
        if deltas is None or np.abs(deltas).max() > 65535:
            continue
        black = black + deltas.mean()
        if np.ptp(deltas) > 0:
            samples = samples.astype(np.float32, copy=False)
            np.moveaxis(samples, axis, -1)[...] -= (deltas - deltas.mean()).astype(np.float32)
    return samples, black


def _read_white_levels(tags: DngTags, layout: TiffLayout, table: FloatArray | None) -> FloatArray:
    """Return one white level, or one for each plane."""
    levels = tags.read_numbers(Tag.WhiteLevel)
    if levels is not None and levels.min() > 0:
        return levels if levels.size == min(layout.plane_count, 3) else levels[:1]
    if layout.sample_format == FLOATING_POINT:
        return np.ones(1)
    return np.array([2.0**layout.bit_depth - 1 if table is None else table.max()])


def _read_baseline_exposure(tags: DngTags) -> float:
    stops = tags.read_number(Tag.BaselineExposure) + tags.read_number(Tag.BaselineExposureOffset)
    return float(stops) if abs(stops) <= _MAX_BASELINE_STOPS else 0.0


def _read_noise(tags: DngTags, active_area: Rect) -> NoiseProfile | None:
    """NoiseProfile describes the sensor, so it does not apply to a denoised or downscaled image."""
    original_size = tags.read_numbers(Tag.OriginalDefaultFinalSize, 2)
    pixel_count = active_area.height * active_area.width
    is_downscaled = original_size is not None and original_size.prod() > 1.1 * pixel_count
    if is_downscaled or tags.read_number(Tag.NoiseReductionApplied) > 0:
        return None
    return parse_noise_profile(tags.read_numbers(Tag.NoiseProfile))


def _read_crop(tags: DngTags, active_area: Rect) -> Rect | None:
    """Return DefaultUserCrop, such as a square format, within the default crop; None for the whole area."""
    area_size = np.array([active_area.height, active_area.width])
    origin, size = tags.read_numbers(Tag.DefaultCropOrigin, 2), tags.read_numbers(Tag.DefaultCropSize, 2)
    start = np.zeros(2) if origin is None else origin[::-1].clip(0, area_size)
    extent = np.minimum(area_size if size is None else size[::-1], area_size - start)
    edges = tags.read_numbers(Tag.DefaultUserCrop, 4)
    if edges is not None and edges.min() >= 0 and edges.max() <= 1 and (edges[:2] < edges[2:]).all():
        start, extent = start + edges[:2] * extent, (edges[2:] - edges[:2]) * extent
    crop = Rect(*map(int, start), *map(round, extent.clip(0).tolist()))
    return crop if min(crop.height, crop.width) > 0 and crop != (0, 0, *area_size) else None


def _read_pixel_aspect(tags: DngTags) -> float:
    scale = tags.read_numbers(Tag.DefaultScale, 2)
    return 1.0 if scale is None else sanitize_pixel_aspect(scale[0] / scale[1])


def _read_orientation(tags: DngTags) -> int:
    """IFD 0 takes precedence: editors update only that one."""
    orientations = (ifd.read_integer(Tag.Orientation) for ifd in (tags.first_ifd, tags.raw_ifd))
    return next((orientation for orientation in orientations if 1 <= orientation <= 8), 1)
