"""The global curves, as lookup tables over the square root of the exposed level.

A lookup costs less than one logarithm, however many curves the table combines.
"""

import math

import numpy as np

from nightrender.arrays import Array, ArraySpace, get_namespace
from nightrender.color import apply_srgb_curve
from nightrender.frame import FloatArray

#: The gain map's maximum, and the offset in its formula: see `HdrImage`.
HDR_HEADROOM_STOPS = 3.0
HDR_OFFSET = 1e-4

#: Tables cover square roots up to this, with this many linear segments of this many entries each.
_MAX_ROOT, _SEGMENT_COUNT, _SEGMENT_LENGTH = 8.0, 4096, 64
#: The exposed levels at which a curve is evaluated.
TABLE_LEVELS = np.linspace(1e-6, _MAX_ROOT, _SEGMENT_COUNT + 1) ** 2

_MIDDLE_GRAY = 0.18
#: The night curve's slope in the shadows, log against log, and the level that it maps to a half.
_NIGHT_SLOPE, _NIGHT_MIDPOINT = 1.45, 0.38
#: The slope, log against log, that a contrast control of 1 adds.
_CONTRAST_SLOPE = 0.35
#: The blacks control acts below about this level, and changes the gain at black by this many stops.
_BLACKS_LEVEL, _BLACKS_STOPS = 0.02, 2.0
#: The HDR gain starts at this exposed level, or this many times below white if that is lower.
_HDR_START, _MIN_HDR_RANGE = 0.3, 2.5


class CurveTable:
    """A curve, given by its `values` at TABLE_LEVELS, with about 15 bits of precision."""

    def __init__(self, values: FloatArray, space: ArraySpace) -> None:
        knots = space.upload(values.astype(np.float32))[:, None]
        ramp = space.upload(np.arange(_SEGMENT_LENGTH, dtype=np.float32) / _SEGMENT_LENGTH)
        self._entries = (knots[:-1] + (knots[1:] - knots[:-1]) * ramp).reshape(-1)

    def look_up(self, roots: Array) -> Array:
        """Return the curve's values at the levels whose square roots are `roots`."""
        xp, entry_count = get_namespace(roots), _SEGMENT_COUNT * _SEGMENT_LENGTH
        positions = (roots * (entry_count / _MAX_ROOT)).clip(0, entry_count - 1)
        return xp.take(self._entries, xp.asarray(positions, dtype=xp.int64))


def apply_tone_controls(levels: FloatArray, contrast: float, blacks: float) -> FloatArray:
    """Return positive linear `levels` with the two controls, each from -1 to 1, applied."""
    blacks_gain = np.exp2(blacks * _BLACKS_STOPS * _BLACKS_LEVEL / (levels + _BLACKS_LEVEL))
    return levels * blacks_gain * (levels / _MIDDLE_GRAY) ** (contrast * _CONTRAST_SLOPE)


def apply_night_curve(levels: FloatArray, white: float) -> FloatArray:
    """Map positive linear `levels` to sRGB-encoded values, by a sigmoid that reaches 1 at `white`."""

    def apply_sigmoid(values: FloatArray | float) -> FloatArray | float:
        return 1 / (1 + (values / _NIGHT_MIDPOINT) ** -_NIGHT_SLOPE)

    # The second term makes up the sigmoid's shortfall at `white`, and leaves the shadows as they are.
    exponent = 2 + max(-math.log2(white), 0)
    display = apply_sigmoid(levels) + (1 - apply_sigmoid(white)) * np.minimum(levels / white, 1) ** exponent
    return np.minimum(apply_srgb_curve(display), 1)


def compute_gain_map(levels: FloatArray, white: float, white_stops: float) -> FloatArray:
    """Return the HDR gain at linear `levels`, as a fraction of HDR_HEADROOM_STOPS.

    It is 0 up to the midtones and `white_stops` at `white`. Above that it restores what SDR clips.
    """
    start = min(_HDR_START, white / _MIN_HDR_RANGE)
    ramp = np.clip(np.log(levels / start) / math.log(white / start), 0, 1)
    stops = white_stops * ramp**2 + np.log2(np.maximum(levels / white, 1))
    return np.minimum(stops / HDR_HEADROOM_STOPS, 1)
