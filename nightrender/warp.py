"""Lens correction models: where in the sensor's image each corrected pixel comes from."""

import numpy as np

from nightrender.frame import FloatArray, RadialWarp, Rect, Warp


def compute_warped_coordinates(
    warp: Warp | RadialWarp, x: FloatArray, y: FloatArray, sensor: Rect, crop: Rect, pixel_aspect: float
) -> FloatArray:
    """Return the (1 or 3 planes, 2, ...) source coordinates x and y of corrected points.

    Args:
        warp: The correction.
        x: Corrected coordinates in samples, with the top left corner of `sensor` at 0; likewise `y`.
        y: Of the same shape as `x`.
        sensor: All samples, over which a `Warp` is defined.
        crop: The visible samples, over which a `RadialWarp` is defined.
        pixel_aspect: A sample's width divided by its height.
    """
    (origin_x, origin_y), (unit_x, unit_y) = compute_warp_axes(warp, sensor, crop, pixel_aspect)
    u, v = (x - origin_x) / unit_x, (y - origin_y) / unit_y
    if isinstance(warp, RadialWarp):
        scales = _interpolate_tables(_drop_repeats(warp.scales), np.sqrt(u * u + v * v))
        return np.stack([origin_x + (x - origin_x) * scales, origin_y + (y - origin_y) * scales], axis=1)
    planes = [_apply_rectilinear_model(terms, u, v) for terms in _drop_repeats(warp.coefficients)]
    return np.array(
        [(origin_x + source_u * unit_x, origin_y + source_v * unit_y) for source_u, source_v in planes]
    )


def compute_warp_axes(
    warp: Warp | RadialWarp, sensor: Rect, crop: Rect, pixel_aspect: float
) -> tuple[FloatArray, FloatArray]:
    """Return the warp's center (x, y), and the length of its unit radius along x and y, in samples."""
    bounds, (center_x, center_y) = (sensor, warp.center) if isinstance(warp, Warp) else (crop, (0.5, 0.5))
    origin_x, origin_y = bounds.left + center_x * bounds.width, bounds.top + center_y * bounds.height
    # The unit of radius is the distance to the farthest corner.
    unit_x = np.hypot(
        max(center_x, 1 - center_x) * bounds.width, max(center_y, 1 - center_y) * bounds.height / pixel_aspect
    )
    return np.array([origin_x, origin_y]), np.array([unit_x, unit_x * pixel_aspect])


def _drop_repeats(planes: FloatArray) -> FloatArray:
    return planes[:1] if (planes == planes[0]).all() else planes


def _apply_rectilinear_model(
    terms: FloatArray, u: FloatArray, v: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The WarpRectilinear formula of the DNG specification."""
    squared_radius = u * u + v * v
    scale = np.polyval(terms[3::-1], squared_radius)
    t0, t1 = terms[4:]
    return (
        u * scale + 2 * t0 * u * v + t1 * (squared_radius + 2 * u * u),
        v * scale + 2 * t1 * u * v + t0 * (squared_radius + 2 * v * v),
    )


def _interpolate_tables(tables: FloatArray, radii: FloatArray) -> FloatArray:
    """Return the (planes, ...) values of (planes, N) tables at `radii`. The knots are even from 0 to 1."""
    last_index = tables.shape[1] - 1
    positions = np.minimum(radii, 1) * last_index
    indices = positions.astype(np.intp)
    slopes = np.diff(tables, append=tables[:, -1:])
    return tables.take(indices, axis=1) + slopes.take(indices, axis=1) * (positions - indices)
