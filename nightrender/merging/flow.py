"""Dense alignment by coarse-to-fine Lucas-Kanade on tiles.

A flow field has shape (rows, columns, 2) and holds (x, y) displacements in blocks: the reference's content at
position p is found in the other frame at p + flow. It covers the whole grid at any resolution.

Each tile yields a measurement with a 2×2 precision matrix. The estimate is refined from an affine model of
the whole frame, through ever smaller windows, down to the tile. So a flat or noisy tile follows its
surroundings, and a textured one follows parallax.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from nightrender.frame import AnyArray, FloatArray
from nightrender.merging.guide import (
    SMOOTHED_VARIANCE,
    average_product,
    compute_gradients,
    compute_structure_tensor,
    smooth_plane,
)
from nightrender.preprocessing.planes import apply_box_filter, apply_gaussian_filter, resize_plane

TILE_SIZE = 8
#: The pyramid ends before its short side falls below this.
_MIN_LEVEL_SIZE = 24
#: The level, counted from the coarsest, on which phase correlation finds the initial shift.
_INITIAL_LEVEL = 1
#: Iterations on the finest level, the next one, and all others.
_ITERATION_COUNTS = (1, 2, 3)
#: In blocks: the standard deviation of the flow about an affine one.
_AFFINE_ERROR = 0.4
#: For each window: its Gaussian sigma in tiles; and, in blocks, the standard deviations of its correction and
#: of the flow that it leaves unexplained.
_WINDOWS = ((4.0, 1.0, 0.25), (1.3, 0.5, 0.12))
#: In pixels of a level: the largest change in one iteration.
_MAX_STEP = 1.5
#: The variance of one gradient component of a guide, from unit white noise.
_GRADIENT_VARIANCE = 10 / 64 * 6 / 16
#: A tile is an outlier as far as its difference's power exceeds this multiple of the noise power, and the
#: power that a displacement of this many pixels would cause.
_OUTLIER_THRESHOLD, _OUTLIER_DISPLACEMENT = 2.0, 0.3


@dataclass(frozen=True)
class _Level:
    """One level of the reference's pyramid, with the terms that do not depend on the other frame.

    Per-tile vectors have shape (2, rows, columns). Symmetric matrices have (3, rows, columns): xx, xy, yy.
    """

    image: FloatArray
    gradients: tuple[FloatArray, FloatArray]
    #: The variance of the white noise before smoothing, relative to the finest level's.
    variance: float
    mean_gradient: FloatArray
    #: The fraction of the gradients' power that is signal, in each direction.
    signal_fraction: FloatArray
    #: The precision of a tile's measurement, per pixel and at unit noise.
    precision: FloatArray


class FlowEstimator:
    """Aligns luminance guides with one reference. `estimate_flow` may be called from several threads."""

    def __init__(self, reference: FloatArray, valid_shape: tuple[int, int]) -> None:
        self._valid_fractions = np.divide(valid_shape, reference.shape)
        pyramid = _build_pyramid(reference)
        self._levels = [_prepare_level(image, 0.25**index) for index, image in enumerate(pyramid)]

    def estimate_flow(self, guide: FloatArray) -> FloatArray:
        """Return the flow from the reference to `guide`, with one vector per tile."""
        pyramid = _build_pyramid(guide)
        flow = self._estimate_shift(pyramid)
        for index in reversed(range(len(pyramid))):
            level, scale = self._levels[index], np.float32(len(guide) / len(pyramid[index]))
            flow = resize_flow(flow, *level.precision.shape[1:]) / scale
            for _ in range(_ITERATION_COUNTS[min(index, len(_ITERATION_COUNTS) - 1)]):
                flow = self._refine_flow(level, pyramid[index], flow)
            flow *= scale
        return flow

    def _estimate_shift(self, pyramid: list[FloatArray]) -> FloatArray:
        """Return the phase correlation's shift as a (1, 1, 2) flow, or zero if that matches better."""
        index = max(len(pyramid) - 1 - _INITIAL_LEVEL, 0)
        reference, image = self._levels[index].image, pyramid[index]
        window = cv2.createHanningWindow(image.shape[::-1], cv2.CV_32F)
        shift, _ = cv2.phaseCorrelate(*((plane - plane.mean()) * window for plane in (reference, image)))
        candidates = np.array([(0, 0), np.nan_to_num(shift)], np.float32).reshape(2, 1, 1, 2)
        errors = [np.abs(warp_plane(image, flow, image) - reference).mean() for flow in candidates]
        return candidates[np.argmin(errors)] * (len(pyramid[0]) / len(image))

    def _refine_flow(self, level: _Level, image: FloatArray, flow: FloatArray) -> FloatArray:
        valid_shape = np.ceil(self._valid_fractions * image.shape).astype(int)
        difference = compute_difference(level.image, image, flow, valid_shape.tolist())
        tile_shape = flow.shape[:2]
        # Removing each tile's mean makes the fit insensitive to small changes in brightness.
        mean = resize_plane(difference, *tile_shape)
        *products, power = (
            average_product(difference, other, *tile_shape) for other in (*level.gradients, difference)
        )
        covariance = np.stack(products) - level.mean_gradient * mean

        # A tile that stays far from the reference, as on a moving subject, counts for less.
        mismatch = apply_box_filter(power) / (2 * SMOOTHED_VARIANCE * level.variance)
        gradient_power = (level.precision[0] + level.precision[2]) / level.variance
        outlier_score = np.maximum(mismatch - _OUTLIER_THRESHOLD, 0) / (
            _OUTLIER_THRESHOLD + _OUTLIER_DISPLACEMENT**2 * gradient_power
        )
        weight = TILE_SIZE**2 / (2 * level.variance) / (np.maximum(mismatch, 1) * (1 + outlier_score))
        precision, previous = level.precision * weight, np.ascontiguousarray(np.moveaxis(flow, 2, 0))
        information = _multiply(precision, previous) - _multiply(level.signal_fraction, covariance) * weight
        estimate = _regularize_flow(precision, information, previous, level.variance**0.5)
        return np.stack([*previous + np.clip(estimate - previous, -_MAX_STEP, _MAX_STEP)], 2)


def resize_flow(flow: FloatArray, height: int, width: int) -> FloatArray:
    """Resample a flow field without changing its unit."""
    return flow if flow.shape[:2] == (height, width) else resize_plane(flow, height, width)


def warp_plane(
    plane: AnyArray,
    flow: FloatArray,
    background: AnyArray,
    valid_shape: Sequence[int] | None = None,
    interpolation: int = cv2.INTER_LINEAR,
) -> AnyArray:
    """Sample `plane` at each position plus `flow`, which is in pixels of `plane`.

    The result has the values of `background` where either position is outside `valid_shape`.
    """
    area = np.s_[:, :] if valid_shape is None else np.s_[: valid_shape[0], : valid_shape[1]]
    offsets, warped = resize_flow(flow, *plane.shape[:2]), background.copy()
    flags = interpolation | cv2.WARP_RELATIVE_MAP
    cv2.remap(plane[area], offsets[area], None, flags, warped[area], cv2.BORDER_TRANSPARENT)
    return warped


def compute_difference(
    reference: FloatArray, image: FloatArray, flow: FloatArray, valid_shape: Sequence[int] | None = None
) -> FloatArray:
    """Return the warped `image` minus `reference`; 0 where either position is outside `valid_shape`."""
    difference = warp_plane(image, flow, reference, valid_shape)
    difference -= reference
    return difference


def _build_pyramid(guide: FloatArray) -> list[FloatArray]:
    pyramid = [guide]
    while min(pyramid[-1].shape) >= 2 * _MIN_LEVEL_SIZE:
        height, width = pyramid[-1].shape
        pyramid.append(smooth_plane(resize_plane(pyramid[-1], height / 2, width / 2)))
    return pyramid


def _prepare_level(image: FloatArray, variance: float) -> _Level:
    tile_shape = image.shape[0] / TILE_SIZE, image.shape[1] / TILE_SIZE
    x, y = compute_gradients(image)
    mean_x, mean_y = resize_plane(x, *tile_shape), resize_plane(y, *tile_shape)
    xx, xy, yy = compute_structure_tensor((x, y), TILE_SIZE)
    xx, xy, yy = xx - mean_x * mean_x, xy - mean_x * mean_y, yy - mean_y * mean_y
    # The noise's power is subtracted from each eigenvalue of this structure tensor.
    radius = np.hypot((xx - yy) / 2, xy) + 1e-20
    eigenvalues = np.stack([(xx + yy) / 2 + radius, (xx + yy) / 2 - radius])
    identity = np.array([1, 0, 1], np.float32)[:, None, None]
    major_projection = (identity + np.stack([(xx - yy) / 2, xy, (yy - xx) / 2]) / radius) / 2
    signal = np.maximum(eigenvalues - _GRADIENT_VARIANCE * variance, 0)
    fraction = signal / np.maximum(eigenvalues, 1e-20)
    signal_fraction, precision = (
        minor * identity + (major - minor) * major_projection
        for major, minor in (fraction, fraction * signal)
    )
    return _Level(image, (x, y), variance, np.stack([mean_x, mean_y]), signal_fraction, precision)


def _regularize_flow(
    precision: FloatArray, information: FloatArray, previous: FloatArray, block_size: float
) -> FloatArray:
    """Return a smooth estimate from the tiles' measurements m, given as `information = precision @ m`.

    Args:
        previous: The flow before this iteration.
        block_size: The size of a block in pixels of this level.
    """
    # No tile is more precise than the model that it is fitted to, so none can dominate a window.
    trace = precision[0] + precision[2]
    weight = 1 / (1 + trace * _AFFINE_ERROR**2)
    estimate = _fit_affine_flow(precision * weight, information * weight, previous)
    for sigma, correction_std, model_error in _WINDOWS:
        weight = 1 / (1 + trace * model_error**2)
        terms = (*(information - _multiply(precision, estimate)), *precision)
        x, y, xx, xy, yy = (apply_gaussian_filter(term * weight, sigma) for term in terms)
        tile_count = 4 * np.pi * sigma**2
        ridge = 1 / (tile_count * (correction_std * block_size) ** 2)
        xx, yy = xx + ridge, yy + ridge
        determinant = np.maximum(xx * yy - xy * xy, ridge**2)
        estimate[0] += (yy * x - xy * y) / determinant
        estimate[1] += (xx * y - xy * x) / determinant
    return estimate


def _fit_affine_flow(precision: FloatArray, information: FloatArray, previous: FloatArray) -> FloatArray:
    """Fit an affine flow to the measurements, with a weak ridge penalty on its distance from `previous`."""
    ridge = 1 / previous[0].size
    y_powers, x_powers = (
        np.vander(np.linspace(-1, 1, length), 3, increasing=True) for length in previous.shape[1:]
    )
    # The exponents of y and x in the basis functions 1, x and y.
    y_exponents, x_exponents = np.array([0, 0, 1]), np.array([0, 1, 0])
    moments = y_powers.T @ (precision + np.array([ridge, 0, ridge])[:, None, None]) @ x_powers
    xx, xy, yy = moments[:, y_exponents[:, None] + y_exponents, x_exponents[:, None] + x_exponents]
    vector = (y_powers.T @ (information + ridge * previous) @ x_powers)[:, y_exponents, x_exponents]
    coefficients = np.zeros((2, 3, 3))
    solution = np.linalg.lstsq(np.block([[xx, xy], [xy, yy]]), vector.ravel())[0]
    coefficients[:, y_exponents, x_exponents] = solution.reshape(2, 3)
    return (y_powers @ coefficients @ x_powers.T).astype(np.float32)


def _multiply(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Multiply per-tile symmetric matrices by per-tile vectors."""
    return matrices[:2] * vectors[0] + matrices[1:] * vectors[1]
