"""Capture sharpening: an unsharp mask that ignores residual noise and draws no halos."""

import math
from typing import NamedTuple

from nightrender.arrays import Array, get_namespace

#: The pixels on each side that the filter reads.
SHARPENING_MARGIN = 2

#: A pixel beside a straight edge differs from its 3×3 mean by at most this fraction of the 3×3 range.
_EDGE_DETAIL = 1 / 3
#: A pixel with more is on a thin line or a point, and may overshoot by this fraction of the excess.
_PEAK_GAIN = 0.9


class Sharpening(NamedTuple):
    #: The gain on the band-pass detail.
    amount: float
    #: Detail up to this is noise, and is not amplified.
    threshold: float


def sharpen_plane(plane: Array, sharpening: Sharpening) -> Array:
    """Return a sharpened copy of a contiguous (h, w) plane. Its margin is not valid."""
    xp, width = get_namespace(plane), plane.shape[1]
    # On the flattened plane, every operand is contiguous, which doubles NumPy's speed.
    pixels = plane.reshape(-1)
    step = width + 1
    inner = slice(2 * step, -2 * step)

    def reduce_neighborhood(combine: Array, values: Array) -> Array:
        rows = combine(values[:-2], values[2:])
        combine(rows, values[1:-1], out=rows)
        result = combine(rows[: -2 * width], rows[2 * width :])
        return combine(result, rows[width:-width], out=result)

    high_pass = reduce_neighborhood(xp.add, pixels)
    high_pass *= -1 / 9
    high_pass += pixels[step:-step]
    # A binomial filter removes the Nyquist frequency, where demosaicking leaves its errors.
    detail = high_pass
    for offset in (1, 1, width, width):
        detail = detail[:-offset] + detail[offset:]
    detail *= 1 / 16
    detail -= detail.clip(-sharpening.threshold, sharpening.threshold)
    minimum, maximum = (
        reduce_neighborhood(extreme, pixels[step:-step]) for extreme in (xp.minimum, xp.maximum)
    )
    overshoot = minimum - maximum
    overshoot *= _EDGE_DETAIL
    overshoot += xp.abs(high_pass[step:-step])
    overshoot *= _PEAK_GAIN
    overshoot = overshoot.clip(0, math.inf)
    detail *= sharpening.amount
    detail += pixels[inner]
    minimum -= overshoot
    maximum += overshoot
    sharpened = xp.zeros_like(pixels)
    xp.minimum(xp.maximum(detail, minimum, out=detail), maximum, out=sharpened[inner])
    return sharpened.reshape(plane.shape)
