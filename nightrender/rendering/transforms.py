"""The output transforms that apply no look. `rendering.tone_mapping` has the looks."""

import numpy as np

from nightrender.arrays import Array, ArraySpace
from nightrender.color import FROM_LINEAR_SRGB, apply_matrix, apply_srgb_curve
from nightrender.frame import FloatArray, Rect
from nightrender.rendering.streaming import Rendition
from nightrender.settings import ColorSpace


class SensorScaleTransform:
    """Divides out the (3,) `gain` at which the network ran, so that 1 is the sensor's white level again."""

    margin = 0

    def __init__(self, gain: FloatArray, space: ArraySpace) -> None:
        self._scale = space.upload((1 / gain).astype(np.float32).reshape(3, 1, 1))

    def apply(self, linear_rgb: Array, rect: Rect) -> Rendition:
        return Rendition((linear_rgb * self._scale).clip(0, 1))


class SrgbTransform:
    """Encodes linear sRGB in `color_space`, without changing its tone or color."""

    margin = 0

    def __init__(self, color_space: ColorSpace, space: ArraySpace) -> None:
        self._matrix = space.upload(FROM_LINEAR_SRGB[color_space].astype(np.float32))

    def apply(self, linear_rgb: Array, rect: Rect) -> Rendition:
        return Rendition(apply_srgb_curve(apply_matrix(self._matrix, linear_rgb).clip(0, 1)))
