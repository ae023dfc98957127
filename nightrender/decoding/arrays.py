"""Construction of a frame from samples that are already in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nightrender import color
from nightrender.cfa import parse_cfa_pattern
from nightrender.decoding.cfa_support import convert_to_supported_cfa
from nightrender.decoding.checks import check_size
from nightrender.decoding.color_profile import (
    IDENTITY_COLOR_FIELDS,
    derive_calibration,
    validate_gains,
    validate_matrix,
)
from nightrender.errors import DecodeError, UsageError
from nightrender.frame import AnyArray, FloatArray, Frame, NoiseProfile


def frame_from_mosaic(
    mosaic: ArrayLike,
    pattern: str | ArrayLike | None = "RGGB",
    *,
    black: ArrayLike,
    white: float,
    white_balance: ArrayLike | None = None,
    camera_to_srgb: ArrayLike | None = None,
    noise: tuple[ArrayLike, ArrayLike] | None = None,
    baseline_exposure: float = 0.0,
    orientation: int = 1,
) -> Frame:
    """Wrap a sensor's samples for rendering. A uint16 or float32 array is not copied.

    Args:
        mosaic: (H, W) samples with black not subtracted, or (H, W, 3) linear camera RGB.
        pattern: The CFA pattern from the top left, row by row: letters such as "RGGB", "x-trans",
            "quad-bayer", or an array of 0 (red), 1 (green) and 2 (blue). None for a monochrome sensor.
            Ignored for linear RGB.
        black: The black level: a number, or an (m, n) array that repeats; three numbers for linear RGB.
        white: The value at which the sensor clips.
        white_balance: Gains for R, G and B. None leaves the samples as they are.
        camera_to_srgb: (3, 3) from white-balanced camera RGB to linear sRGB. None if the two are the same.
        noise: (shot, read), each one number or three, as in `NoiseProfile`. None to have it estimated.
        baseline_exposure: Stops of gain that give a normal exposure.
        orientation: The EXIF orientation, 1 to 8.

    Returns:
        The frame. A Bayer pattern with blocks larger than 2×2 is binned to plain Bayer.

    Raises:
        UsageError: If an argument is invalid, or the CFA pattern is not supported.
    """
    with _translate_mosaic_errors():
        samples = _validate_samples(mosaic)
        cfa_pattern = None if pattern is None or samples.ndim == 3 else parse_cfa_pattern(pattern)
    levels = _validate_black(black, samples.ndim)
    if not levels.max() < white < np.inf:
        raise UsageError(f"white ({white:g}) must be above black ({levels.max():g})")
    if orientation not in range(1, 9):
        raise UsageError(f"orientation must be from 1 to 8, not {orientation!r}")
    if not -20 <= baseline_exposure <= 20:
        raise UsageError(f"baseline_exposure must be from -20 to 20, not {baseline_exposure:g}")
    is_monochrome = cfa_pattern is None and samples.ndim == 2
    frame = Frame(
        samples,
        cfa_pattern,
        levels,
        float(white),
        **(IDENTITY_COLOR_FIELDS if is_monochrome else _build_color_fields(white_balance, camera_to_srgb)),
        baseline_exposure=float(baseline_exposure),
        noise=None if noise is None else _validate_noise(*noise),
        orientation=int(orientation),
    )
    with _translate_mosaic_errors():
        return convert_to_supported_cfa(frame)


@contextmanager
def _translate_mosaic_errors() -> Iterator[None]:
    try:
        yield
    except DecodeError as error:
        raise UsageError(f"the mosaic {error}") from None


def _validate_samples(mosaic: ArrayLike) -> AnyArray:
    samples = np.asarray(mosaic)
    if samples.ndim < 2 or samples.shape[2:] not in ((), (3,)) or samples.dtype.kind not in "uif":
        raise DecodeError(f"must be (H, W) or (H, W, 3) numbers, not {samples.shape} {samples.dtype}")
    check_size(*samples.shape[:2])
    if np.can_cast(samples.dtype, np.uint16):
        return samples.astype(np.uint16, copy=False)
    if not np.isfinite([samples.min(), samples.max()]).all():
        raise DecodeError("holds values that are not finite")
    return samples.astype(np.float32, copy=False)


def _validate_black(black: ArrayLike, dimension_count: int) -> FloatArray:
    levels = np.asarray(black, dtype=np.float64)
    if np.isfinite(levels).all() and levels.size:
        if dimension_count == 3 and levels.size in (1, 3):
            return np.ones((1, 1, 3)) * levels.ravel()
        if dimension_count == 2 and (levels.size == 1 or levels.ndim == 2):
            return levels.reshape(levels.shape if levels.ndim == 2 else (1, 1))
    expected = "three numbers" if dimension_count == 3 else "an (m, n) array laid out like the sensor"
    raise UsageError(f"black must be a number or {expected}, not {levels.tolist()}")


def _build_color_fields(white_balance: ArrayLike | None, camera_to_srgb: ArrayLike | None) -> dict[str, Any]:
    gains = np.ones(3) if white_balance is None else validate_gains(white_balance)
    if gains is None:
        raise UsageError(f"white_balance must be three positive gains for R, G and B, not {white_balance!r}")
    matrix = np.eye(3) if camera_to_srgb is None else validate_matrix(camera_to_srgb)
    if matrix is None or validate_gains(matrix.sum(axis=1)) is None:
        raise UsageError(
            f"camera_to_srgb must be an invertible (3, 3) matrix whose rows sum to about 1,"
            f" not {np.asarray(camera_to_srgb).tolist()}"
        )
    matrix = color.normalize_rows(matrix)
    xyz_to_camera = derive_calibration(matrix, gains).xyz_to_camera
    return {"white_balance": gains, "camera_to_srgb": matrix, "xyz_to_camera": xyz_to_camera}


def _validate_noise(shot: ArrayLike, read: ArrayLike) -> NoiseProfile:
    terms = [np.asarray(term, dtype=np.float64).ravel() for term in (shot, read)]
    if not all(term.size in (1, 3) and ((term >= 0) & (term <= 1)).all() for term in terms):
        raise UsageError(
            f"noise must be (shot, read), each one or three variances from 0 to 1, not {(shot, read)}"
        )
    return NoiseProfile(*(term * np.ones(3) for term in terms))
