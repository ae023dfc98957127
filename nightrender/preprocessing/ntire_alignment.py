"""The mapping from the NTIRE 2025 challenge's 2000 × 2000 target to the phone's sensor.

The organizers' baseline downscales, warps, mirrors, resizes and crops. These steps are one mapping here, so
the planes are sampled once and keep the detail that the downscaling would lose.
"""

import numpy as np
from numpy.typing import NDArray

from nightrender.frame import Frame

SENSOR_SIZE = (6144, 8192)
TARGET_SIDE = 2000
#: Rows and columns of the upright planes, and of the image that `huawei_bounds` refers to.
UPRIGHT_SIZE = (4096, 3072)
BOUNDED_SIZE = (3538, 2654)
_TOP_MARGIN = 200
_DOWNSCALE = 4
#: From (x, y, 1) in the upright planes divided by _DOWNSCALE, to the second camera's view.
_HOMOGRAPHY = (
    (4.6784997, 5.3825771e-4, -260.50076),
    (9.1054139e-4, 4.6764960, -343.87198),
    (5.3933155e-7, 2.7009705e-7, 1.0),
)

Coordinates = tuple[NDArray[np.float32], NDArray[np.float32]]


def has_target_grid(frame: Frame) -> bool:
    """Return whether `frame` has the challenge's sensor size and bounds, which the mapping requires."""
    return frame.challenge_bounds is not None and sorted(frame.samples.shape) == sorted(SENSOR_SIZE)


def compute_upright_coordinates(bounds: tuple[int, int, int, int]) -> Coordinates:
    """Return x and y, each (2000, 2000), of every target pixel in the upright half-size planes."""
    top, _, left, right = bounds
    steps = np.arange(TARGET_SIDE) + 0.5
    x = (steps + left + (right - left - TARGET_SIDE) // 2) * UPRIGHT_SIZE[1] / BOUNDED_SIZE[1] - 0.5
    y = (steps + top + _TOP_MARGIN) * UPRIGHT_SIZE[0] / BOUNDED_SIZE[0] - 0.5
    mirrored = UPRIGHT_SIZE[1] - 1 - x
    source_x, source_y, divisor = (
        a * mirrored + (b * y[:, None] + c) for a, b, c in np.linalg.inv(_HOMOGRAPHY)
    )
    center = (_DOWNSCALE - 1) / 2
    return (
        (_DOWNSCALE * source_x / divisor + center).astype(np.float32),
        (_DOWNSCALE * source_y / divisor + center).astype(np.float32),
    )


def compute_plane_coordinates(frame: Frame) -> Coordinates:
    """Return `compute_upright_coordinates` in the half-size planes before the orientation is applied."""
    assert frame.challenge_bounds is not None
    x, y = compute_upright_coordinates(frame.challenge_bounds)
    if frame.orientation >= 5:  # EXIF orientations 5 to 8 transpose the image
        x, y = y, x
    if frame.orientation in (2, 3, 7, 8):
        x = frame.width // 2 - 1 - x
    if frame.orientation in (3, 4, 6, 7):
        y = frame.height // 2 - 1 - y
    return x, y
