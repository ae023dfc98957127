"""Validates a `LensProfile` and samples it as a frame's `warp` and `shading`."""

from dataclasses import replace

import numpy as np

from nightrender.decoding.lens.framing import find_zoom, is_plausible_distortion, is_visible
from nightrender.decoding.lens.profile import Curve, LensProfile, compute_half_diagonal
from nightrender.frame import FloatArray, Frame, RadialWarp, Rect

_KNOT_COUNT = 257
_SHADING_GRID_POINTS = 65
#: A warp may read this many pixels outside the crop. Farther out, some sensors have masked columns.
_CROP_MARGIN = 4
#: Lenses reach about 0.002.
_MAX_ABERRATION = 0.01
#: Vignetting gains are exact up to the first value and approach the second, since they amplify noise too.
_EXACT_GAIN, _MAX_GAIN = 4.0, 5.0
_MAX_PLAUSIBLE_GAIN = 64.0
#: A plausible gain is this close to 1 at the center, and falls by at most this fraction outwards.
_GAIN_TOLERANCE = 0.1
_MIN_VISIBLE_GAIN = 1.01


def apply_profile(frame: Frame, profile: LensProfile) -> Frame:
    """Return `frame` with the profile's corrections. An implausible one is skipped with a note."""
    radii = np.linspace(0, compute_half_diagonal(frame) / profile.unit_radius, _KNOT_COUNT)
    distortion = profile.distortion
    aberration = None if frame.sensor == "monochrome" else profile.aberration
    skipped = []
    if distortion and not is_plausible_distortion(radii, distortion(radii)):
        distortion = None
        skipped.append("distortion")
    if aberration and not all(np.abs(curve(radii)).max() <= _MAX_ABERRATION for curve in aberration):
        aberration = None
        skipped.append("chromatic aberration")
    warp, shading = _tabulate_warp(frame, radii, distortion or np.ones_like, aberration), None
    if profile.vignetting:
        # Corners that the warp crops away may be black, and a model may have a pole there.
        largest_radius = radii[-1] * (warp.scales[:, -1].max() if warp else 1)
        gains = profile.vignetting(np.minimum(radii, largest_radius))
        if _is_plausible_vignetting(gains):
            shading = _tabulate_shading(frame, gains)
        else:
            skipped.append("vignetting")
    applied = {
        "distortion": warp is not None and (warp.scales != 1).any(axis=1).all(),
        "chromatic aberration": warp is not None and len(warp.scales) == 3,
        "vignetting": shading is not None,
    }
    names = ", ".join(name for name, is_applied in applied.items() if is_applied)
    frame = replace(frame, warp=warp, shading=shading, lens_source=names and f"{profile.source} ({names})")
    return frame.add_notes(
        *(
            f"the {name} correction from {profile.source} is implausible and was not applied"
            for name in skipped
        )
    )


def _is_plausible_vignetting(gains: FloatArray) -> bool:
    is_rising = (gains >= np.maximum.accumulate(gains) * (1 - _GAIN_TOLERANCE)).all()
    return bool(is_rising and abs(gains[0] - 1) <= _GAIN_TOLERANCE and gains.max() <= _MAX_PLAUSIBLE_GAIN)


def _tabulate_warp(
    frame: Frame, radii: FloatArray, distortion: Curve, aberration: tuple[Curve, Curve] | None
) -> RadialWarp | None:
    """Return the visible parts of the corrections, zoomed to fill the crop; None if there are none."""
    pixel_radii = np.linspace(0, compute_half_diagonal(frame), len(radii))
    bounds = frame.crop_rect.expand(_CROP_MARGIN).intersect(Rect(0, 0, frame.height, frame.width))

    def build_green_warp(zoom: float) -> RadialWarp:
        return RadialWarp(zoom * distortion(zoom * radii)[None])

    green = build_green_warp(find_zoom(build_green_warp, frame, bounds)).scales[0]
    has_distortion = is_visible((green - 1) * pixel_radii)
    if not has_distortion:
        green = np.ones_like(green)
    if aberration:
        source_radii = np.minimum(green * radii, radii[-1])
        offsets = [green * curve(source_radii) for curve in aberration]
        red, blue = (green + offset * is_visible(offset * pixel_radii) for offset in offsets)
        if (red != green).any() or (blue != green).any():
            return RadialWarp(np.array([red, green, blue]))
    return RadialWarp(green[None]) if has_distortion else None


def _tabulate_shading(frame: Frame, gains: FloatArray) -> FloatArray | None:
    """Return `Frame.shading` for gains at even radii from the crop's center to its corner."""
    if gains.max() < _MIN_VISIBLE_GAIN:
        return None
    headroom = _MAX_GAIN - _EXACT_GAIN
    limited = np.minimum(gains, _EXACT_GAIN) + headroom * np.tanh((gains - _EXACT_GAIN).clip(0) / headroom)
    crop = frame.crop_rect
    y = np.linspace(0.5, frame.height - 0.5, _SHADING_GRID_POINTS) - (crop.top + crop.height / 2)
    x = np.linspace(0.5, frame.width - 0.5, _SHADING_GRID_POINTS) - (crop.left + crop.width / 2)
    knots = np.linspace(0, compute_half_diagonal(frame), len(gains))
    grid = np.interp(np.hypot(y[:, None], x * frame.pixel_aspect), knots, limited)
    return np.dstack([grid.astype(np.float32)] * 3)
