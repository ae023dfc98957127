"""CIELAB measures of a finished image's tone and color."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from nightrender.color import D65_XYZ, SRGB_TO_XYZ, srgb_to_linear

MEASURED_SIZE = 800


class LookMeasures(NamedTuple):
    #: L* of the darkest 1% and of the median.
    darkest: float
    median: float
    #: The chroma of the mean color, over the whole image and over its darkest tenth.
    cast: float
    shadow_cast: float


def convert_to_lab(image):
    """Return the (3, ...) planes L*, a* and b* of an 8-bit sRGB image."""
    xyz = srgb_to_linear(image / 255) @ SRGB_TO_XYZ.T / D65_XYZ
    x, y, z = np.moveaxis(np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz * 841 / 108 + 4 / 29), -1, 0)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def measure_look(image):
    """Measure an (H, W, 3) uint8 image, reduced to MEASURED_SIZE pixels."""
    reduced = Image.fromarray(image)
    reduced.thumbnail((MEASURED_SIZE, MEASURED_SIZE))
    lightness, a, b = convert_to_lab(np.asarray(reduced))
    darkest, shadows, median = np.quantile(lightness, [0.01, 0.1, 0.5])
    is_shadow = lightness <= shadows
    shadow_cast = np.hypot(a[is_shadow].mean(), b[is_shadow].mean())
    return LookMeasures(darkest, median, np.hypot(a.mean(), b.mean()), shadow_cast)
