"""Estimates how far each channel's darkest signal lies above the stated black level.

Black-level error and veiling flare both add an offset. White balance turns an equal offset magenta, and flare
has the color of the lamps, so either would tint the shadows and make them milky. They are kept apart because
lens shading gains multiply the error, while they only restore the flare that vignetting took away.
"""

import numpy as np

from nightrender.analysis.scene import Scene
from nightrender.frame import FloatArray

#: The offset is this fraction of the median color of this fraction of the blocks, the darkest.
_REMOVED_FRACTION, _DARKEST_FRACTION = 0.85, 0.01
#: The error is at most this many noise floors, and flare this fraction of the channel's mean, so that fog or
#: a plain sky is not taken for an offset.
_MAX_BLACK_ERROR, _MAX_FLARE = 0.6, 0.12
#: Flare is also at most this fraction of the median, so that bright lights do not erase most of a scene.
_MAX_FRACTION_OF_MEDIAN = 0.45
#: np.interp knots (darkest level over the sum of the limits, weight of the black-level error). A scene
#: without black does not show that error, and subtracting it regardless would tint the scene green.
_EVIDENCE_BY_DARKEST_LEVEL = ((1.2, 2.0), (1.0, 0.0))
#: np.interp knots (scene EV100, fraction of the flare). By day, the darkest areas are mostly real shade.
_FLARE_BY_LIGHT = ((8.0, 11.0), (1.0, 0.55))


def estimate_black_offset(scene: Scene, light_value: float) -> tuple[FloatArray, FloatArray]:
    """Return the (3,) signed black-level error and the (3,) flare, in the units of `scene`.

    `light_value` is the scene's exposure value at ISO 100.
    """
    camera_rgb, shading = scene.camera_rgb[scene.visible], scene.shading[scene.visible]
    max_error = _MAX_BLACK_ERROR * scene.noise_floor
    max_flare = _MAX_FLARE * camera_rgb.mean(axis=(0, 1)).clip(min=0)
    median = max(float(np.median(camera_rgb[..., 1])), 0)
    max_flare *= min(_MAX_FRACTION_OF_MEDIAN * median / (max_flare[1] + 1e-12), 1)

    darkest = _find_darkest_color(camera_rgb / shading)
    evidence = np.interp(darkest[1] / (max_error + max_flare[1]), *_EVIDENCE_BY_DARKEST_LEVEL)
    error = np.clip(_REMOVED_FRACTION * darkest, -max_error, evidence * max_error)
    darkest = _find_darkest_color(camera_rgb - error * (shading - 1))
    flare = np.clip(_REMOVED_FRACTION * darkest - error, 0, max_flare)
    return error, flare * np.interp(light_value, *_FLARE_BY_LIGHT)


def _find_darkest_color(camera_rgb: FloatArray) -> FloatArray:
    # Blocks are chosen by their neighbors, since their own values would select negative noise.
    padded = np.pad(camera_rgb.sum(axis=2), 1, mode="edge")
    neighbors = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return np.median(camera_rgb[neighbors <= np.quantile(neighbors, _DARKEST_FRACTION)], axis=0)
