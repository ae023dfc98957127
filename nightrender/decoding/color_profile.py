"""White balance and color matrices by the DNG color model, from whatever part of them a file states."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nightrender import color
from nightrender.cfa import iterate_cfa_sites
from nightrender.frame import FloatArray, Frame

#: The fallback for a missing matrix: the mild crosstalk between channels that any sensor has.
_TYPICAL_CAMERA_TO_SRGB = np.array([[1.5, -0.4, -0.1], [-0.2, 1.4, -0.2], [0.0, -0.4, 1.4]])
_MAX_GAIN_RATIO = 100
_MAX_CONDITION_NUMBER = 1000
_INITIAL_KELVIN, _KELVIN_ITERATION_COUNT = 5000.0, 8
_D65_XY = color.D65_XYZ[:2] / color.D65_XYZ.sum()
#: The color fields of a frame whose camera RGB is linear sRGB, or that is monochrome.
IDENTITY_COLOR_FIELDS: dict[str, Any] = {
    "white_balance": np.ones(3),
    "camera_to_srgb": np.eye(3),
    "xyz_to_camera": color.XYZ_TO_SRGB,
}


@dataclass(frozen=True)
class Calibration:
    """A camera's response under one illuminant. The matrices are (3, 3)."""

    xyz_to_camera: FloatArray
    kelvin: float | None = None
    #: A DNG ForwardMatrix: from white-balanced reference camera RGB to XYZ under D50.
    forward_matrix: FloatArray | None = None
    #: From the reference camera, which `forward_matrix` describes, to this one.
    reference_to_camera: FloatArray = field(default_factory=lambda: np.eye(3))


def validate_matrix(values: ArrayLike | None) -> FloatArray | None:
    """Return nine numbers as a (3, 3) matrix, or None if they are missing or ill-conditioned."""
    if values is None or np.size(values) != 9:
        return None
    matrix = np.asarray(values, dtype=np.float64).reshape(3, 3)
    is_in_range = np.isfinite(matrix).all() and 1e-6 < np.abs(matrix).max() < 1e6
    return matrix if is_in_range and np.linalg.cond(matrix) < _MAX_CONDITION_NUMBER else None


def validate_gains(values: ArrayLike | None) -> FloatArray | None:
    """Return three numbers divided by the second, or None unless they are positive and of similar size."""
    if values is None or np.size(values) != 3:
        return None
    gains = np.asarray(values, dtype=np.float64).ravel()
    is_valid = np.isfinite(gains).all() and gains.min() > max(1e-9, gains.max() / _MAX_GAIN_RATIO)
    return gains / gains[1] if is_valid else None


def derive_calibration(camera_to_srgb: FloatArray, daylight_gains: FloatArray) -> Calibration:
    """Return the calibration of a camera from its matrix to sRGB and its white balance in daylight."""
    return Calibration(np.diag(1 / daylight_gains) @ np.linalg.inv(camera_to_srgb) @ color.XYZ_TO_SRGB)


def resolve_color(
    frame: Frame,
    calibrations: Sequence[Calibration],
    neutral: FloatArray | None,
    white_xy: FloatArray | None = None,
) -> Frame:
    """Fill in a frame's color fields.

    Args:
        frame: A frame with its final levels.
        calibrations: Those that the file states. If none is valid, a typical camera's is used, with a note.
        neutral: The camera RGB of the illuminant.
        white_xy: The illuminant's chromaticity, used if `neutral` is None. Without either, the gains
            are daylight's (with no calibration, the gray-world estimate) and `has_white_balance` is False.
    """
    if frame.sensor == "monochrome":
        return frame
    calibrations = [
        calibration
        for calibration in calibrations
        if validate_gains(calibration.xyz_to_camera @ color.D65_XYZ) is not None
    ]
    if neutral is None and white_xy is not None and calibrations:
        neutral = _compute_neutral(calibrations, white_xy)
    if neutral is None:
        daylight_neutral = _compute_neutral(calibrations, _D65_XY) if calibrations else None
        neutral = _measure_mean_color(frame) if daylight_neutral is None else daylight_neutral
        frame = replace(frame, has_white_balance=False)
    if not calibrations:
        calibrations = [derive_calibration(_TYPICAL_CAMERA_TO_SRGB, 1 / neutral)]
        frame = frame.add_notes("the file has no color matrix, so a typical camera's is used")
    calibration = _interpolate_calibrations(calibrations, _estimate_kelvin(calibrations, neutral))
    is_interpolated = calibration is not calibrations[-1]
    return replace(
        frame,
        white_balance=1 / neutral,
        camera_to_srgb=_compute_camera_to_srgb(calibration, neutral, is_interpolated),
        xyz_to_camera=calibration.xyz_to_camera,
    )


def remove_baked_white_balance(frame: Frame) -> Frame:
    """Return the frame with unit gains, for samples that the camera has already multiplied by its own.

    If the stated gains are already 1, those that were applied are unknown, and daylight's are assumed.
    """
    baked_gains = frame.white_balance
    if np.allclose(baked_gains, 1):
        daylight_neutral = frame.xyz_to_camera @ color.D65_XYZ
        baked_gains = daylight_neutral[1] / daylight_neutral
    xyz_to_camera = np.diag(baked_gains) @ frame.xyz_to_camera
    return replace(frame, white_balance=np.ones(3), xyz_to_camera=xyz_to_camera, has_white_balance=True)


def _measure_mean_color(frame: Frame) -> FloatArray:
    """Return the mean camera RGB of the unclipped samples, with green at 1; gray if it is invalid."""
    totals, counts = np.zeros(3), np.zeros(3)
    step = max(1, max(frame.height, frame.width) // 1024)
    for channel, site in iterate_cfa_sites(frame.samples, frame.pattern):
        values = site[::step, ::step] - frame.black.mean()
        values = values[values < 0.9 * (frame.white - frame.black.mean())]
        totals[channel] += values.sum()
        counts[channel] += values.size
    mean_color = validate_gains(totals / np.maximum(counts, 1))
    return np.ones(3) if mean_color is None else np.clip(mean_color, 0.2, 5)


def _compute_neutral(calibrations: Sequence[Calibration], xy: FloatArray) -> FloatArray | None:
    calibration = _interpolate_calibrations(calibrations, color.xy_to_kelvin(xy))
    return validate_gains(calibration.xyz_to_camera @ color.xy_to_xyz(xy))


def _estimate_kelvin(calibrations: Sequence[Calibration], neutral: FloatArray) -> float:
    """Find the illuminant's temperature by fixed-point iteration, as the matrix depends on it."""
    kelvin = _INITIAL_KELVIN
    for _ in range(_KELVIN_ITERATION_COUNT if len(calibrations) > 1 else 0):
        camera_to_xyz = np.linalg.pinv(_interpolate_calibrations(calibrations, kelvin).xyz_to_camera)
        xyz = np.maximum(camera_to_xyz @ neutral, 1e-6)
        kelvin = color.xy_to_kelvin(xyz[:2] / xyz.sum())
    return kelvin


def _interpolate_calibrations(calibrations: Sequence[Calibration], kelvin: float) -> Calibration:
    """Interpolate linearly in inverse temperature, clamped at the ends. The fallback is the last one."""
    by_inverse_kelvin = {
        1 / calibration.kelvin: calibration for calibration in calibrations if calibration.kelvin
    }
    if len(by_inverse_kelvin) < 2:
        return calibrations[-1]
    knots = sorted(by_inverse_kelvin)
    weights = [np.interp(1 / kelvin, knots, row) for row in np.eye(len(knots))]

    def blend_matrices(name: str) -> Any:
        matrices = [getattr(by_inverse_kelvin[knot], name) for knot in knots]
        return None if any(matrix is None for matrix in matrices) else np.tensordot(weights, matrices, 1)

    xyz_to_camera, reference_to_camera = (
        blend_matrices("xyz_to_camera"),
        blend_matrices("reference_to_camera"),
    )
    if validate_matrix(xyz_to_camera) is None or validate_matrix(reference_to_camera) is None:
        return calibrations[-1]
    return Calibration(xyz_to_camera, kelvin, blend_matrices("forward_matrix"), reference_to_camera)


def _compute_camera_to_srgb(
    calibration: Calibration, neutral: FloatArray, is_interpolated: bool
) -> FloatArray:
    """Return the matrix from white-balanced camera RGB to linear sRGB.

    A single ColorMatrix is used as LibRaw uses it, so that a camera's DNG and its own format agree.
    """
    if calibration.forward_matrix is not None:
        to_reference = np.linalg.inv(calibration.reference_to_camera) @ np.diag(neutral)
        if validate_gains(to_reference.sum(axis=1)) is not None:
            return _adapt_to_srgb(
                calibration.forward_matrix @ color.normalize_rows(to_reference), calibration
            )
    if is_interpolated:
        return _adapt_to_srgb(np.linalg.inv(calibration.xyz_to_camera) @ np.diag(neutral), calibration)
    return color.camera_to_srgb(calibration.xyz_to_camera)


def _adapt_to_srgb(balanced_to_xyz: FloatArray, calibration: Calibration) -> FloatArray:
    """Append Bradford adaptation from the matrix's white to D65, and the conversion to linear sRGB."""
    white_xyz = validate_gains(balanced_to_xyz.sum(axis=1))
    if white_xyz is None or white_xyz[0] > 2 * white_xyz[1]:  # no real illuminant has this color
        return color.camera_to_srgb(calibration.xyz_to_camera)
    to_d65 = color.compute_bradford_matrix(white_xyz, color.D65_XYZ)
    return color.normalize_rows(color.XYZ_TO_SRGB @ to_d65 @ balanced_to_xyz)
