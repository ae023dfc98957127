"""The form that all sources of lens data share: curves over the radius from the center of the crop."""

from collections.abc import Callable
from dataclasses import dataclass
from math import hypot

import numpy as np
from numpy.typing import ArrayLike

from nightrender.frame import FloatArray, Frame

#: Maps radii, in units of `LensProfile.unit_radius`, to values of the same shape.
Curve = Callable[[FloatArray], FloatArray]

#: The half diagonal of a 36 × 24 mm frame.
FULL_FRAME_RADIUS_MM = 21.633
#: The source radii at which a model is sampled to invert it.
_INVERSION_RADII = np.linspace(0, 1.5, 769)


@dataclass(frozen=True)
class LensProfile:
    """The corrections for one capture. A curve is None if it is unknown or must not be applied."""

    #: The origin of the data, for `Frame.lens_source`.
    source: str
    #: The length in pixels of a radius of 1.
    unit_radius: float
    #: The source radius divided by the output radius, at an output radius.
    distortion: Curve | None = None
    #: The relative change of red's and of blue's radius, at a source radius of green.
    aberration: tuple[Curve, Curve] | None = None
    #: The gain at a source radius.
    vignetting: Curve | None = None


def build_linear_curve(radii: ArrayLike, values: ArrayLike) -> Curve:
    """Return the piecewise linear curve through the knots, constant beyond them.

    Raises:
        ValueError: If `radii` do not increase.
    """
    knots = np.asarray(radii, np.float64)
    if not (np.diff(knots) > 0).all():
        raise ValueError("its radii do not increase")
    knot_values = np.asarray(values, np.float64)
    return lambda at_radii: np.interp(at_radii, knots, knot_values)


def build_even_polynomial(*coefficients: float) -> Curve:
    """Return the curve c0 + c1 r² + c2 r⁴ + ..."""
    return lambda radii: np.polyval(coefficients[::-1], radii**2)


def invert_distortion(forward_scale: Curve) -> Curve:
    """Return `LensProfile.distortion` for a curve of output radius / source radius at a source radius.

    The result is NaN beyond the radius at which the model stops increasing.
    """
    forward_scales = forward_scale(_INVERSION_RADII)
    output_radii = _INVERSION_RADII * forward_scales
    count = 1 + np.logical_and.accumulate(np.diff(output_radii) > 0).sum()
    return lambda radii: np.interp(radii, output_radii[:count], 1 / forward_scales[:count], right=np.nan)


def compute_half_diagonal(frame: Frame, aspect_ratio: float | None = None) -> float:
    """Return the half diagonal in rows of the crop, or of the smallest frame of `aspect_ratio` around it.

    Lens data refers to the sensor's native format, also when the camera was set to 16:9 or 1:1.
    """
    height, width = float(frame.crop_rect.height), frame.crop_rect.width * frame.pixel_aspect
    if aspect_ratio:
        height, width = max(height, width / aspect_ratio), max(width, height * aspect_ratio)
    return hypot(height, width) / 2
