"""Interpolation of the samples that a file marks as defective."""

import numpy as np
from numpy.typing import NDArray

from nightrender.frame import AnyArray

_STRIP_ROWS = 256
#: The farthest neighbor that is used, in periods of the CFA.
_MAX_RADIUS = 4
_DIRECTIONS = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
#: If more samples than this fraction are 0, they are noise that was clipped, not dead pixels.
_MAX_DEAD_FRACTION = 0.01


def repair_samples(samples: AnyArray, is_bad: AnyArray, pattern: NDArray[np.uint8] | None) -> None:
    """In place, set each sample in the mask `is_bad` to the mean of its site's nearest valid samples."""
    row_period, column_period = (1, 1) if pattern is None else pattern.shape
    for top in range(0, len(samples), _STRIP_ROWS):
        rows, columns = np.divmod(np.flatnonzero(is_bad[top : top + _STRIP_ROWS]), is_bad.shape[1])
        rows += top
        for radius in range(1, _MAX_RADIUS + 1):
            if rows.size:
                steps = row_period * radius, column_period * radius
                rows, columns = _fill_from_neighbors(samples, is_bad, rows, columns, steps)


def repair_zero_samples(samples: AnyArray, pattern: NDArray[np.uint8] | None) -> None:
    """In place, repair the samples with which Panasonic marks dead pixels."""
    is_bad = find_marked_samples(samples, 0)
    if np.count_nonzero(is_bad) <= _MAX_DEAD_FRACTION * is_bad.size:
        repair_samples(samples, is_bad, pattern)


def find_marked_samples(samples: AnyArray, marker: int) -> AnyArray:
    """Return the (H, W) mask of the pixels in which every plane equals `marker`."""
    is_marked = samples == marker
    return np.asarray(is_marked if samples.ndim == 2 else is_marked.all(axis=2))


def rasterize_rectangles(rectangles: AnyArray, height: int, width: int) -> AnyArray:
    """Return the (height, width) mask of (n, 4) rectangles, each as top, left, bottom, right."""
    mask = np.zeros((height, width), bool)
    rectangles = rectangles.clip(0, mask.shape * 2)
    areas = (rectangles[:, 2:] - rectangles[:, :2]).clip(0).prod(axis=1)
    for top, left, bottom, right in rectangles[areas.cumsum() <= 2 * mask.size].tolist():  # bounds the work
        mask[top:bottom, left:right] = True
    return mask


def _fill_from_neighbors(
    samples: AnyArray, is_bad: AnyArray, rows: AnyArray, columns: AnyArray, steps: tuple[int, int]
) -> tuple[AnyArray, AnyArray]:
    """Fill from the eight neighbors at a distance of `steps`. Returns the positions left unfilled."""
    planes = np.atleast_3d(samples)
    totals, counts = np.zeros((rows.size, planes.shape[2])), np.zeros((rows.size, 1))
    for row_direction, column_direction in _DIRECTIONS:
        y, x = rows + row_direction * steps[0], columns + column_direction * steps[1]
        is_valid = (y >= 0) & (y < is_bad.shape[0]) & (x >= 0) & (x < is_bad.shape[1])
        is_valid[is_valid] = ~is_bad[y[is_valid], x[is_valid]]
        totals[is_valid] += planes[y[is_valid], x[is_valid]]
        counts[is_valid] += 1
    is_filled = counts[:, 0] > 0
    means = totals[is_filled] / counts[is_filled]
    planes[rows[is_filled], columns[is_filled]] = means if samples.dtype.kind == "f" else np.rint(means)
    return rows[~is_filled], columns[~is_filled]
