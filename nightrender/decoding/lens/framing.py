"""Checks on a warp's geometry, and the zoom that keeps its corners on the sensor."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nightrender.frame import FloatArray, Frame, RadialWarp, Rect, Warp
from nightrender.warp import compute_warp_axes, compute_warped_coordinates

#: A correction that moves no pixel this far is not worth a resampling.
_MIN_VISIBLE_SHIFT = 0.2
#: A warp may read this many pixels beyond its bounds, where the edge is replicated.
_MAX_OVERSHOOT = 0.5
_ZOOM_ITERATIONS = 20
_GRID_POINTS = 33
#: The plausible ranges of source radius / output radius, and of the source radius's derivative.
_SCALE_RANGE, _SLOPE_RANGE = (0.5, 1.5), (0.05, 2.5)
#: A plausible source radius is within this fraction of the largest radius from a polynomial of this degree.
_MAX_RIPPLE, _SMOOTH_DEGREE = 0.003, 7
_MAX_TANGENTIAL_TERM = 0.1
#: The power of the radius in each term of a `Warp`.
_TERM_POWERS = np.array([1, 3, 5, 7, 2, 2])


def is_visible(shifts: FloatArray) -> bool:
    """Return whether any of `shifts`, in pixels, justifies a resampling."""
    return bool(np.abs(shifts).max() >= _MIN_VISIBLE_SHIFT)


def is_plausible_distortion(radii: FloatArray, scales: FloatArray) -> bool:
    """Return whether `scales` (source radius / output radius at `radii`, from 0) are bounded and smooth."""
    if not _is_within(scales, _SCALE_RANGE):
        return False
    output_radii = radii / radii[-1]
    source_radii = output_radii * scales
    ripple = source_radii - np.polyval(np.polyfit(output_radii, source_radii, _SMOOTH_DEGREE), output_radii)
    slopes = np.diff(source_radii) / np.diff(output_radii)
    return _is_within(slopes, _SLOPE_RANGE) and _is_within(ripple, (-_MAX_RIPPLE, _MAX_RIPPLE))


def find_zoom(build_warp: Callable[[float], Warp | RadialWarp], frame: Frame, bounds: Rect) -> float:
    """Return the factor, at most 1, on the output radius with which green is read only within `bounds`.

    Args:
        build_warp: Returns the warp for a factor.
        frame: Gives the crop that is to be filled.
        bounds: The samples that may be read.
    """
    zoom = 1.0
    origin, _ = compute_warp_axes(build_warp(zoom), _get_sensor(frame), frame.crop_rect, frame.pixel_aspect)
    lower = np.array([bounds.left, bounds.top]) - _MAX_OVERSHOOT - origin
    upper = np.array([bounds.right, bounds.bottom]) + _MAX_OVERSHOOT - origin
    for _ in range(_ZOOM_ITERATIONS):
        planes = _warp_points(build_warp(zoom), frame, _build_crop_grid(frame))
        offsets = planes[len(planes) // 2].T - origin
        extent = max((offsets / lower).max(), (offsets / upper).max())
        if zoom == 1 and extent <= 1:
            break
        zoom = min(zoom / extent, 1.0)
    return zoom


def frame_dng_warp(frame: Frame, warp: Warp) -> Frame:
    """Return `frame` with `warp` zoomed to fill the crop, or without it if it is invisible or implausible."""
    points = _build_crop_grid(frame)
    origin, units = compute_warp_axes(warp, _get_sensor(frame), frame.crop_rect, frame.pixel_aspect)
    radii = np.linspace(0, np.hypot(*((points.T - origin) / units).T).max(), _GRID_POINTS)
    is_plausible = np.abs(warp.coefficients[:, 4:]).max() <= _MAX_TANGENTIAL_TERM and all(
        is_plausible_distortion(radii, np.polyval(terms[3::-1], radii**2)) for terms in warp.coefficients
    )
    if not is_plausible or not 0 <= min(warp.center) <= max(warp.center) <= 1:
        note = "the DNG opcode WarpRectilinear is implausible and was not applied"
        return remove_dng_warp(frame).add_notes(note)

    def build_warp(zoom: float) -> Warp:
        return replace(warp, coefficients=warp.coefficients * zoom**_TERM_POWERS)

    zoomed = build_warp(find_zoom(build_warp, frame, _get_sensor(frame)))
    return replace(frame, warp=zoomed if is_visible(_warp_points(zoomed, frame, points) - points) else None)


def remove_dng_warp(frame: Frame) -> Frame:
    return replace(
        frame, warp=None, opcodes=tuple(name for name in frame.opcodes if name != "WarpRectilinear")
    )


def _is_within(values: FloatArray, limits: tuple[float, float]) -> bool:
    """NaN is within no limits."""
    return bool(((values >= limits[0]) & (values <= limits[1])).all())


def _get_sensor(frame: Frame) -> Rect:
    return Rect(0, 0, frame.height, frame.width)


def _build_crop_grid(frame: Frame) -> FloatArray:
    """Return the (2, N) coordinates x and y of points that cover the crop, edges included."""
    crop = frame.crop_rect
    x, y = np.linspace(crop.left, crop.right, _GRID_POINTS), np.linspace(crop.top, crop.bottom, _GRID_POINTS)
    return np.reshape(np.meshgrid(x, y), (2, -1))


def _warp_points(warp: Warp | RadialWarp, frame: Frame, points: FloatArray) -> FloatArray:
    x, y = points
    return compute_warped_coordinates(warp, x, y, _get_sensor(frame), frame.crop_rect, frame.pixel_aspect)
