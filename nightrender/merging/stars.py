"""Star detection and registration, by a homography and a polynomial for lens distortion."""

from dataclasses import dataclass

import cv2
import numpy as np

from nightrender.frame import AnyArray, FloatArray
from nightrender.merging.flow import TILE_SIZE
from nightrender.preprocessing.planes import apply_gaussian_filter

#: The standard deviation that unit white noise has in the result of `compute_band_pass`.
BAND_PASS_STD = 0.33
_BACKGROUND_SIGMA = 3.0
#: In standard deviations.
_DETECTION_THRESHOLD = 4.2
_MAX_STAR_COUNT = 600
#: A peak is an edge if one principal curvature is more than about this many times the other.
_MAX_ELONGATION = 6.0
#: A peak is static if it keeps this fraction of its strength in two frames.
_STATIC_FRACTION = 0.6
#: The initial fit pairs each of this many stars with each of its nearest candidates.
_INITIAL_STAR_COUNT, _INITIAL_CANDIDATE_COUNT = 150, 5
#: In blocks: the distance within which stars are paired, in each round of fitting.
_MATCH_RADII = (3.0, 3.0, 2.0, 1.5, 1.0)
_MIN_MATCH_COUNT, _MIN_MATCH_FRACTION = 10, 0.15
#: The ridge penalty on the polynomial, which holds it near zero where there are no stars.
_POLYNOMIAL_RIDGE = 0.05
_MIN_POLYNOMIAL_MATCH_COUNT = 40


@dataclass(frozen=True)
class SkyMotion:
    """Maps (x, y) in blocks from the reference to another frame."""

    homography: AnyArray
    #: (10, 2) coefficients of `_compute_monomials`.
    polynomial: FloatArray
    grid_shape: tuple[int, int]

    def transform_points(self, points: FloatArray) -> FloatArray:
        projected = cv2.perspectiveTransform(points[None].astype(np.float64), self.homography)[0]
        return projected + _compute_monomials(points, self.grid_shape) @ self.polynomial

    def compute_flow(self) -> FloatArray:
        """Return the flow field, with one vector per tile."""
        rows, columns = (length // TILE_SIZE for length in self.grid_shape)
        centers = (np.indices((rows, columns))[::-1].reshape(2, -1).T + 0.5) * TILE_SIZE - 0.5
        return (self.transform_points(centers) - centers).reshape(rows, columns, 2).astype(np.float32)


def compute_band_pass(luminance: FloatArray) -> FloatArray:
    """Remove the background from a luminance guide, leaving stars and edges."""
    return luminance - apply_gaussian_filter(luminance, _BACKGROUND_SIGMA)


def detect_stars(band_pass: FloatArray, static: FloatArray, valid_shape: tuple[int, int]) -> FloatArray:
    """Return the subpixel (x, y) of the strongest round peaks that move, strongest first.

    Args:
        static: The minimum of two frames' `compute_band_pass`, in which only fixed peaks remain.
    """
    threshold = np.maximum(
        cv2.dilate(band_pass, np.ones((5, 5), np.uint8)), _DETECTION_THRESHOLD * BAND_PASS_STD
    )
    rows, columns = np.divmod(np.flatnonzero(band_pass >= threshold), band_pass.shape[1])
    is_inside = (np.minimum(rows, columns) > 0) & (rows < valid_shape[0] - 1) & (columns < valid_shape[1] - 1)
    is_kept = is_inside & (static[rows, columns] < _STATIC_FRACTION * band_pass[rows, columns])
    rows, columns = rows[is_kept], columns[is_kept]
    (top_left, top, top_right), (left, center, right), (bottom_left, bottom, bottom_right) = (
        [band_pass[rows + y, columns + x] for x in (-1, 0, 1)] for y in (-1, 0, 1)
    )
    xx, yy = 2 * center - left - right, 2 * center - top - bottom
    xy = (top_right + bottom_left - top_left - bottom_right) / 4
    is_round = (xx * yy - xy * xy) * (_MAX_ELONGATION + 2) > (xx + yy) ** 2
    order = np.flatnonzero(is_round)[np.argsort(-center[is_round])[:_MAX_STAR_COUNT]]
    x = columns[order] + (right - left)[order] / (2 * xx[order])
    y = rows[order] + (bottom - top)[order] / (2 * yy[order])
    return np.stack([x, y], 1)


def register_stars(
    reference: FloatArray, stars: FloatArray, grid_shape: tuple[int, int], prediction: SkyMotion | None = None
) -> SkyMotion | None:
    """Fit the motion from the `reference` stars to `stars`, or return None if too few of them match.

    Args:
        prediction: The motion of a neighboring frame, from which the search starts.
    """
    if min(len(reference), len(stars)) < _MIN_MATCH_COUNT:
        return None
    predicted = _fit_initial_positions(
        reference if prediction is None else prediction.transform_points(reference), stars
    )
    motion = None
    for radius in _MATCH_RADII:
        distances = _compute_distances(predicted, stars)
        is_matched = distances.min(1) < radius
        if is_matched.sum() < _MIN_MATCH_COUNT:
            return None
        motion = _fit_motion(reference[is_matched], stars[distances.argmin(1)[is_matched]], grid_shape)
        if motion is None:
            return None
        predicted = motion.transform_points(reference)
    # Stars fill the sky. Lights on one moving object do not.
    is_widespread = np.ptp(reference[is_matched], axis=0).max() > min(grid_shape) / 4
    return (
        motion if is_widespread and is_matched.sum() >= _MIN_MATCH_FRACTION * min(distances.shape) else None
    )


def _fit_initial_positions(points: FloatArray, stars: FloatArray) -> FloatArray:
    """Move `points` by the similarity transform that most of the brightest ones agree on."""
    sources, targets = points[:_INITIAL_STAR_COUNT], stars[:_INITIAL_STAR_COUNT]
    nearest = np.argsort(_compute_distances(sources, targets), axis=1)[:, :_INITIAL_CANDIDATE_COUNT]
    matrix, _ = cv2.estimateAffinePartial2D(
        sources.repeat(nearest.shape[1], axis=0),
        targets[nearest.ravel()],
        ransacReprojThreshold=_MATCH_RADII[0] / 2,
        maxIters=5000,
        confidence=0.9999,
    )
    return points if matrix is None else points @ matrix[:, :2].T + matrix[:, 2]


def _fit_motion(sources: FloatArray, targets: FloatArray, grid_shape: tuple[int, int]) -> SkyMotion | None:
    homography, _ = cv2.findHomography(sources, targets, cv2.USAC_MAGSAC, _MATCH_RADII[-1])
    if homography is None:
        return None
    monomials = _compute_monomials(sources, grid_shape)
    motion = SkyMotion(homography, np.zeros((monomials.shape[1], 2)), grid_shape)
    if len(sources) < _MIN_POLYNOMIAL_MATCH_COUNT:
        return motion
    residuals = targets - motion.transform_points(sources)
    polynomial = motion.polynomial
    for _ in range(3):  # Cauchy weights remove the influence of wrong pairs
        errors = np.square(residuals - monomials @ polynomial).sum(1, keepdims=True)
        weighted = monomials / (1 + errors / (4 * np.median(errors) + 1e-6))
        normal_matrix = weighted.T @ monomials + _POLYNOMIAL_RIDGE * np.eye(len(polynomial))
        polynomial = np.linalg.solve(normal_matrix, weighted.T @ residuals)
    return SkyMotion(homography, polynomial, grid_shape)


def _compute_monomials(points: FloatArray, grid_shape: tuple[int, int]) -> FloatArray:
    """Return the (n, 10) monomials up to degree 3 of coordinates that span -1 to 1 on the long side."""
    x, y = ((2 * points - grid_shape[::-1]) / max(grid_shape)).T
    x_powers, y_powers = (np.vander(values, 4, increasing=True).T for values in (x, y))
    return np.stack([x_powers[i] * y_powers[j] for i in range(4) for j in range(4 - i)], 1)


def _compute_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.sqrt(np.square(first[:, :1] - second[:, 0]) + np.square(first[:, 1:] - second[:, 1]))
