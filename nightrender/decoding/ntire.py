"""NTIRE Night Photography Rendering data, 2022 to 2025: a 16-bit PNG mosaic and a JSON sidecar."""

import json
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nightrender.cfa import parse_cfa_pattern
from nightrender.decoding.checks import CorruptFileError, check_size, translate_decode_errors
from nightrender.decoding.color_profile import (
    IDENTITY_COLOR_FIELDS,
    Calibration,
    resolve_color,
    validate_gains,
    validate_matrix,
)
from nightrender.decoding.levels import LevelOverrides, resolve_levels
from nightrender.decoding.noise_profile import parse_noise_profile
from nightrender.errors import DecodeError
from nightrender.frame import FloatArray, Frame, NoiseProfile
from nightrender.metadata.ifd import ByteSource

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_GRAYSCALE = 0
_MAX_JSON_BYTES = 4_000_000
#: The matrix that the challenge's baseline uses for the Huawei phone, whose JSON has none.
_HUAWEI_XYZ_TO_CAMERA = np.array(
    [
        [1.06835938, -0.29882812, -0.14257812],
        [-0.43164062, 1.35546875, 0.05078125],
        [-0.1015625, 0.24414062, 0.5859375],
    ]
)
#: The JSON names no illuminants. Its matrices come from Adobe's converter, which uses these temperatures.
_KELVIN_BY_MATRIX_KEY = {"color_matrix_1": 2850.0, "color_matrix_2": 6500.0}
_ORIENTATION_NAMES = (
    "horizontal (normal)",
    "mirror horizontal",
    "rotate 180",
    "mirror vertical",
    "mirror horizontal and rotate 270 cw",
    "rotate 90 cw",
    "mirror horizontal and rotate 90 cw",
    "rotate 270 cw",
)


@dataclass(frozen=True)
class NtireMetadata:
    """The contents of a sidecar. Fields that Frame also has mean the same here."""

    pattern: NDArray[np.uint8]
    black: FloatArray
    white: float
    #: The camera RGB of the illuminant, with green at 1.
    neutral: FloatArray | None
    calibrations: tuple[Calibration, ...]
    noise: NoiseProfile | None
    orientation: int
    #: `huawei_bounds`: first row, end row, first column, end column.
    bounds: tuple[int, int, int, int] | None
    linearization: NDArray[np.uint16] | None
    camera: str


class PngHeader(NamedTuple):
    width: int
    height: int
    bit_depth: int
    color_type: int


def parse_png_header(data: ByteSource) -> PngHeader:
    """Return the fields of a PNG's IHDR chunk. Those beyond the end of `data` are 0."""
    return PngHeader(*struct.unpack(">16x2I2B", data[:26].ljust(26, b"\0")))


def find_sidecar(png: Path) -> Path | None:
    """Return the JSON file with the same stem as `png`, or None."""
    return next((path for path in map(png.with_suffix, (".json", ".JSON")) if path.is_file()), None)


def read_ntire_metadata(png: str | os.PathLike[str]) -> NtireMetadata:
    """Read the sidecar of `png` without opening the PNG. Raises InputError if it is missing or invalid."""
    with translate_decode_errors(png):
        return _read_sidecar(Path(png))


def read_ntire_frame(png: Path, data: ByteSource, overrides: LevelOverrides) -> Frame:
    """Decode `data`, the contents of `png`. Raises DecodeError if it or its sidecar is invalid."""
    metadata = _read_sidecar(png)
    max_code = (overrides.white or metadata.white) if metadata.linearization is None else 0
    samples = _decode_mosaic(data, max_code)
    if metadata.linearization is not None:
        samples = metadata.linearization.take(samples, mode="clip")
    frame = Frame(
        samples,
        metadata.pattern,
        metadata.black,
        metadata.white,
        **IDENTITY_COLOR_FIELDS,
        noise=metadata.noise,
        orientation=metadata.orientation,
        challenge_bounds=metadata.bounds,
        camera=metadata.camera,
        format="NTIRE PNG and JSON",
    )
    return resolve_color(resolve_levels(frame, overrides), metadata.calibrations, metadata.neutral)


def _decode_mosaic(data: ByteSource, white: float) -> NDArray[np.uint16]:
    """Decode a grayscale PNG, whose bit depth must be able to represent `white`."""
    import imagecodecs

    header = parse_png_header(data)
    check_size(header.height, header.width)
    if header.color_type != PNG_GRAYSCALE:
        raise DecodeError(
            f"is a rendered PNG image (color type {header.color_type}), not a one-channel mosaic"
        )
    if header.bit_depth < 16 and white > 2**header.bit_depth:
        raise DecodeError(
            f"has {header.bit_depth} bits per sample, too few for its white level of {white:g};"
            " use the original 16-bit PNG"
        )
    try:
        samples = imagecodecs.png_decode(data[:])
    except (RuntimeError, ValueError) as error:
        raise CorruptFileError("its PNG data is truncated or corrupt") from error
    return (samples if samples.ndim == 2 else samples[..., 0]).astype(np.uint16, copy=False)


def _read_sidecar(png: Path) -> NtireMetadata:
    sidecar = find_sidecar(png)
    if sidecar is None:
        raise DecodeError(f"is a PNG image, not a RAW file (an NTIRE mosaic needs {png.stem}.json beside it)")
    if (size := sidecar.stat().st_size) > _MAX_JSON_BYTES:
        raise DecodeError(f"{sidecar.name} has {size} bytes, and the limit for metadata is {_MAX_JSON_BYTES}")
    try:
        return _parse_metadata(json.loads(sidecar.read_bytes()))
    except RecursionError as error:
        raise DecodeError(f"{sidecar.name} is nested too deeply to be its metadata") from error
    except ValueError as error:
        raise DecodeError(f"{sidecar.name} is not valid metadata: {error}") from error


def _parse_metadata(fields: Any) -> NtireMetadata:
    if not isinstance(fields, dict):
        raise ValueError("it must be a JSON object")
    black = _parse_required_numbers(fields, "black_level", 1, 4)
    table = _parse_numbers(fields, "linearization_table")
    matrices = {
        kelvin: validate_matrix(_parse_numbers(fields, key, 9))
        for key, kelvin in _KELVIN_BY_MATRIX_KEY.items()
    }
    calibrations = tuple(
        Calibration(matrix, kelvin) for kelvin, matrix in matrices.items() if matrix is not None
    )
    camera = fields.get("camera_name")
    return NtireMetadata(
        pattern=parse_cfa_pattern(_parse_required_numbers(fields, "cfa_pattern", 4).reshape(2, 2)),
        black=black.reshape((2, 2) if black.size == 4 else (1, 1)),
        white=float(_parse_required_numbers(fields, "white_level", 1, 3, 4).min()),
        neutral=validate_gains(_parse_numbers(fields, "as_shot_neutral", 3)),
        calibrations=calibrations or (Calibration(_HUAWEI_XYZ_TO_CAMERA),),
        noise=parse_noise_profile(_parse_numbers(fields, "noise_profile")),
        orientation=_parse_orientation(fields),
        bounds=_parse_bounds(fields),
        linearization=None if table is None else table.clip(0, 65535).astype(np.uint16),
        camera=camera if isinstance(camera, str) else "",
    )


def _flatten_numbers(value: Any) -> list[float]:
    """Return the numbers in nested lists, in which a fraction is {"Fraction": [numerator, denominator]}."""
    if isinstance(value, list):
        return [number for item in value for number in _flatten_numbers(item)]
    if isinstance(value, dict):
        numerator, denominator = _flatten_numbers(value["Fraction"])
        return [numerator / denominator]
    return [float(value)]


def _parse_numbers(fields: dict[str, Any], key: str, *valid_counts: int) -> FloatArray | None:
    if fields.get(key) in (None, []):
        return None
    try:
        numbers = np.array(_flatten_numbers(fields[key]))
    except ArithmeticError, KeyError, TypeError, ValueError:
        raise ValueError(f"{key} must hold numbers") from None
    if not numbers.size or not (np.abs(numbers) < 1e9).all():
        raise ValueError(f"{key} must hold finite numbers")
    if valid_counts and numbers.size not in valid_counts:
        raise ValueError(f"{key} must hold {' or '.join(map(str, valid_counts))} numbers, not {numbers.size}")
    return numbers


def _parse_required_numbers(fields: dict[str, Any], key: str, *valid_counts: int) -> FloatArray:
    numbers = _parse_numbers(fields, key, *valid_counts)
    if numbers is None:
        raise ValueError(f"{key} is missing")
    return numbers


def _parse_orientation(fields: dict[str, Any]) -> int:
    value = fields.get("orientation")
    if isinstance(value, str) and (name := " ".join(value.lower().split())) in _ORIENTATION_NAMES:
        return _ORIENTATION_NAMES.index(name) + 1
    if isinstance(value, str) and not value.strip().isdigit():
        raise ValueError(
            f'orientation must be from 1 to 8 or a name such as "Rotate 90 CW", not {value[:50]!r}'
        )
    code = _parse_numbers(fields, "orientation", 1)
    if code is not None and code[0] not in range(1, 9):
        raise ValueError(f"orientation must be from 1 to 8, not {code[0]:g}")
    return 1 if code is None else int(code[0])


def _parse_bounds(fields: dict[str, Any]) -> tuple[int, int, int, int] | None:
    numbers = _parse_numbers(fields, "huawei_bounds", 4)
    if numbers is None:
        return None
    top, bottom, left, right = map(int, numbers)
    if not (0 <= top < bottom and 0 <= left < right):
        raise ValueError(
            f"huawei_bounds must be first row, end row, first column, end column, not {numbers.tolist()}"
        )
    return top, bottom, left, right
