"""Parser for DNG opcode lists. They are big-endian whatever the file's byte order."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nightrender.decoding.checks import CorruptFileError
from nightrender.frame import AnyArray, FloatArray, Warp
from nightrender.interpolation import interpolate_grid

MAX_OPCODE_COUNT = 256
MAX_GAIN = 256
#: An opcode's ID, DNG version, flags and payload length.
_OPCODE_HEADER = struct.Struct(">4I")
_OPTIONAL_FLAG = 1
_UNBOUNDED = 2**31


@dataclass(frozen=True)
class Area:
    """The samples that an opcode applies to: every pitch-th row and column of a rectangle, in some planes."""

    rows: range
    columns: range
    planes: range

    def covers_image(self, height: int, width: int) -> bool:
        """Return whether the area spans the whole image, to within one pitch at each edge."""
        spans = ((self.rows, height), (self.columns, width))
        return all(span.start < span.step and span.stop > size - span.step for span, size in spans)

    @property
    def pitch(self) -> tuple[int, int]:
        return self.rows.step, self.columns.step


WHOLE_IMAGE = Area(range(_UNBOUNDED), range(_UNBOUNDED), range(3))


@dataclass(frozen=True)
class GainMap:
    area: Area
    #: (rows, columns, planes).
    gains: FloatArray
    #: (y, x) of the grid, as fractions of the image's height and width.
    spacing: tuple[float, float]
    origin: tuple[float, float]

    def compute_gains(
        self, rows: AnyArray, columns: AnyArray, plane: int, size: tuple[int, int]
    ) -> FloatArray:
        """Return the (rows, columns) gains of `plane` at pixel positions in an image of `size` (H, W)."""
        grid_rows, grid_columns = (
            ((positions + 0.5) / size[axis] - self.origin[axis]) / self.spacing[axis]
            for axis, positions in enumerate((rows, columns))
        )
        return interpolate_grid(self.gains[..., min(plane, self.gains.shape[2] - 1)], grid_rows, grid_columns)


@dataclass(frozen=True)
class Vignette:
    """A gain that is a polynomial in the squared distance from a center, with the farthest corner at 1."""

    #: Lowest power first.
    coefficients: FloatArray
    #: (x, y) as fractions of the width and height.
    center: tuple[float, float]
    area: Area = WHOLE_IMAGE

    def compute_gains(
        self, rows: AnyArray, columns: AnyArray, plane: int, size: tuple[int, int]
    ) -> FloatArray:
        """See `GainMap.compute_gains`."""
        (height, width), (x, y) = size, self.center
        max_squared_radius = (max(y, 1 - y) * height) ** 2 + (max(x, 1 - x) * width) ** 2
        squared_radii = np.add.outer((rows + 0.5 - y * height) ** 2, (columns + 0.5 - x * width) ** 2)
        gains = np.polyval(self.coefficients[::-1], squared_radii / max_squared_radius)
        return gains.clip(1 / MAX_GAIN, MAX_GAIN)


@dataclass(frozen=True)
class Curve:
    """A MapTable, or a MapPolynomial with its lowest power first."""

    area: Area
    values: FloatArray
    is_table: bool

    def map_values(self, x: FloatArray, full_scale: float) -> FloatArray:
        """Map `x`, which runs from 0 to `full_scale`. For noise below black, the curve is point-reflected."""
        magnitude = np.abs(x)
        if self.is_table:
            scale = 65535 / full_scale
            indices = np.rint(np.minimum(magnitude * scale, 65535)).astype(int)
            y, intercept = self.values.take(indices, mode="clip") / scale, self.values[0] / scale
        else:
            y, intercept = np.polyval(self.values[::-1], magnitude), self.values[0]
        return np.where(x < 0, 2 * intercept - y, y)


@dataclass(frozen=True)
class LineAdjustment:
    """An offset or a factor for each row, or each column, of an area."""

    area: Area
    values: FloatArray
    is_per_row: bool
    is_scale: bool


@dataclass(frozen=True)
class BadPixels:
    """The samples to interpolate: those that equal `marker` or, if it is None, those in `rectangles`."""

    marker: int | None
    #: (n, 4): top, left, bottom, right.
    rectangles: AnyArray


Gain = GainMap | Vignette
Adjustment = Gain | Curve | LineAdjustment


@dataclass(frozen=True)
class Opcode:
    name: str
    is_optional: bool
    #: None if the opcode is not supported or is malformed.
    action: Adjustment | BadPixels | Warp | None
    #: What is wrong with a malformed opcode; empty for any other.
    error: str = ""


class _PayloadReader:
    """Reads values in order. Raises ValueError if the data runs out or a value is not finite."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def read_array(self, type_code: str, count: int) -> AnyArray:
        dtype = np.dtype(">" + type_code)
        end = self._position + count * dtype.itemsize
        if end > len(self._data):
            raise ValueError(f"it has {len(self._data)} bytes and needs {end}")
        values = np.frombuffer(self._data, dtype, count, self._position)
        if not np.isfinite(values).all():
            raise ValueError(f"a value after byte {self._position} is not finite")
        self._position = end
        return values.astype(dtype.newbyteorder("="))

    def read_values(self, type_code: str, count: int) -> list[Any]:
        return list(self.read_array(type_code, count).tolist())

    def read_count(self, name: str, minimum: int, maximum: int = _UNBOUNDED) -> int:
        counts = self.read_array("u4", 1)
        _check_range(name, counts, minimum, maximum)
        return int(counts[0])

    def read_area(self) -> Area:
        top, left, bottom, right = self.read_values("i4", 4)
        first_plane, plane_count, row_pitch, column_pitch = self.read_values("u4", 4)
        if bottom <= top or right <= left:
            top, left, bottom, right = 0, 0, _UNBOUNDED, _UNBOUNDED
        _check_range("origin", (top, left), 0, np.inf)
        _check_range("plane count or pitch", (plane_count, row_pitch, column_pitch), 1, np.inf)
        planes = range(first_plane, first_plane + plane_count)
        return Area(range(top, bottom, row_pitch), range(left, right, column_pitch), planes)

    def read_center(self) -> tuple[float, float]:
        x, y = self.read_values("f8", 2)
        _check_range("center", (x, y), 0, 1)
        return x, y


def _check_range(name: str, values: Any, minimum: float, maximum: float) -> None:
    for value in (np.min(values), np.max(values)):
        if not minimum <= value <= maximum:
            raise ValueError(f"{name} {value:g} is not from {minimum:g} to {maximum:g}")


def _parse_warp(reader: _PayloadReader) -> Warp:
    plane_count = reader.read_count("plane count", 1, 3)
    if plane_count == 2:
        raise ValueError("plane count 2 is not 1 or 3")
    coefficients = reader.read_array("f8", plane_count * 6).reshape(plane_count, 6)
    _check_range("coefficient", coefficients, -100, 100)
    _check_range("scale", coefficients[:, 0], 0.1, 100)
    return Warp(coefficients, reader.read_center())


def _parse_vignette(reader: _PayloadReader) -> Vignette:
    coefficients = reader.read_array("f8", 5)
    _check_range("coefficient", coefficients, -1e4, 1e4)
    return Vignette(np.r_[1.0, coefficients], reader.read_center())


def _parse_bad_pixel_marker(reader: _PayloadReader) -> BadPixels:
    marker, _bayer_phase = reader.read_values("u4", 2)
    return BadPixels(marker, np.empty((0, 4), int))


def _parse_bad_pixel_list(reader: _PayloadReader) -> BadPixels:
    _bayer_phase, point_count, rectangle_count = reader.read_values("u4", 3)
    points = reader.read_array("i4", 2 * point_count).reshape(-1, 2).astype(int)
    rectangles = reader.read_array("i4", 4 * rectangle_count).reshape(-1, 4)
    return BadPixels(None, np.vstack([np.hstack([points, points + 1]), rectangles]))


def _parse_table(reader: _PayloadReader) -> Curve:
    area, length = reader.read_area(), reader.read_count("table length", 1, 65536)
    return Curve(area, reader.read_array("u2", length).astype(np.float32), is_table=True)


def _parse_polynomial(reader: _PayloadReader) -> Curve:
    area, degree = reader.read_area(), reader.read_count("degree", 0, 8)
    coefficients = reader.read_array("f8", degree + 1)
    _check_range("coefficient", coefficients, -1e9, 1e9)
    return Curve(area, coefficients, is_table=False)


def _parse_gain_map(reader: _PayloadReader) -> GainMap:
    area = reader.read_area()
    row_count, column_count = reader.read_count("row count", 1), reader.read_count("column count", 1)
    row_spacing, column_spacing, top, left = reader.read_values("f8", 4)
    plane_count = reader.read_count("plane count", 1)
    spacing = (1.0 if row_count == 1 else row_spacing), (1.0 if column_count == 1 else column_spacing)
    _check_range("spacing", spacing, 1e-9, np.inf)
    gains = reader.read_array("f4", row_count * column_count * plane_count)
    _check_range("gain", gains, 1 / MAX_GAIN, MAX_GAIN)
    return GainMap(area, gains.reshape(row_count, column_count, plane_count), spacing, (top, left))


def _parse_line_adjustment(reader: _PayloadReader, *, is_per_row: bool, is_scale: bool) -> LineAdjustment:
    area, line_count = reader.read_area(), reader.read_count("line count", 1)
    return LineAdjustment(area, reader.read_array("f4", line_count), is_per_row, is_scale)


#: The name and the parser of each opcode, by ID. The parser is None if the opcode is not supported.
_OPCODE_TYPES: dict[int, tuple[str, Callable[[_PayloadReader], Any] | None]] = {
    1: ("WarpRectilinear", _parse_warp),
    2: ("WarpFisheye", None),
    3: ("FixVignetteRadial", _parse_vignette),
    4: ("FixBadPixelsConstant", _parse_bad_pixel_marker),
    5: ("FixBadPixelsList", _parse_bad_pixel_list),
    6: ("TrimBounds", None),
    7: ("MapTable", _parse_table),
    8: ("MapPolynomial", _parse_polynomial),
    9: ("GainMap", _parse_gain_map),
    10: ("DeltaPerRow", partial(_parse_line_adjustment, is_per_row=True, is_scale=False)),
    11: ("DeltaPerColumn", partial(_parse_line_adjustment, is_per_row=False, is_scale=False)),
    12: ("ScalePerRow", partial(_parse_line_adjustment, is_per_row=True, is_scale=True)),
    13: ("ScalePerColumn", partial(_parse_line_adjustment, is_per_row=False, is_scale=True)),
    14: ("WarpRectilinear2", None),
}


def parse_opcodes(data: bytes) -> list[Opcode]:
    """Parse the value of an OpcodeList tag.

    Raises:
        CorruptFileError: If the opcode count or a payload length is invalid.
    """
    opcode_count, position, opcodes = int.from_bytes(data[:4]), 4, []
    if opcode_count > MAX_OPCODE_COUNT:
        raise CorruptFileError(
            f"an opcode list claims {opcode_count} opcodes, and the limit is {MAX_OPCODE_COUNT}"
        )
    for index in range(opcode_count):
        header = data[position : position + _OPCODE_HEADER.size].ljust(_OPCODE_HEADER.size, b"\0")
        opcode_id, _version, flags, length = _OPCODE_HEADER.unpack(header)
        position += _OPCODE_HEADER.size + length
        if position > len(data):
            raise CorruptFileError(f"opcode {index} ends at byte {position} of a list of {len(data)} bytes")
        opcodes.append(
            _parse_opcode(opcode_id, bool(flags & _OPTIONAL_FLAG), data[position - length : position])
        )
    return opcodes


def _parse_opcode(opcode_id: int, is_optional: bool, payload: bytes) -> Opcode:
    name, parse_payload = _OPCODE_TYPES.get(opcode_id, (f"number {opcode_id}", None))
    try:
        return Opcode(name, is_optional, parse_payload(_PayloadReader(payload)) if parse_payload else None)
    except ValueError as error:
        return Opcode(name, is_optional, None, str(error))
