"""Limits the hot pixels of a single frame before the network sees them.

A lens spreads a point of light over several samples, but a hot pixel stands alone or in a pair. A sample may
therefore exceed its background only by as much as the samples around it support. Without this step the
network keeps some hot pixels as specks, since they resemble faint stars.

All levels below are in standard deviations of the noise.
"""

import math
from functools import reduce

import numpy as np

from nightrender.arrays import Array, ArraySpace, get_namespace
from nightrender.frame import NoiseProfile

#: The background is the median of four samples of the same color, at least this far away.
_MIN_BACKGROUND_DISTANCE = 4
#: A sample is examined only if it exceeds all four by this much, and by their range.
_MIN_EXCESS = 4
#: The samples up to this far away can support a sample's excess.
_SUPPORT_RADIUS = 2
#: The excess that is allowed without any support, and how much of its strongest neighbor then counts.
_BASE_LIMIT, _NEIGHBOR_BASE_LIMIT = 2, 1.5
#: The growth of the limit with the support.
_SUPPORT_GAIN = 4
#: What noise alone can give for the maximum, or the mean square, of several samples' excess.
_NOISE_ALLOWANCE = 2.5
#: The total weight of the eight neighbors in `_sum_adjacent`.
_ADJACENT_WEIGHT = 6
_MIN_VARIANCE = 1e-10
#: The host searches this many rows at a time, which fit in its cache.
_STRIP_ROWS = 32


def limit_hot_pixels(samples: Array, period: int, noise: NoiseProfile, space: ArraySpace) -> Array:
    """Return `samples`, which may be modified, with hot pixels lowered except in a narrow border.

    Args:
        samples: (H, W) or (H, W, 3) float32, from 0 at black to 1 at white.
        period: The CFA repeats after this many rows and columns.
        noise: The frame's noise profile. Its noisiest color counts for all.
        space: Where `samples` is.
    """
    distance = period * math.ceil(_MIN_BACKGROUND_DISTANCE / period)
    border = distance + _SUPPORT_RADIUS
    if min(samples.shape[:2]) <= 2 * border:
        return samples
    shot, read = float(noise.shot.max()), float(noise.read.max()) + _MIN_VARIANCE
    inner = _slice_interior(samples, border)
    if not space.is_host:
        inner -= _compute_correction(samples, distance, shot, read) * _find_peaks(
            samples, distance, shot, read
        )
        return samples
    # Peaks are rare, so only the windows around them are evaluated.
    strips = (samples[top : top + _STRIP_ROWS + 2 * border] for top in range(0, len(inner), _STRIP_ROWS))
    is_peak = np.concatenate([_find_peaks(strip, distance, shot, read) for strip in strips])
    peaks = np.unravel_index(np.flatnonzero(is_peak), is_peak.shape)
    windows = np.lib.stride_tricks.sliding_window_view(samples, (2 * border + 1,) * 2, (0, 1))[peaks]
    inner[peaks] -= _compute_correction(np.moveaxis(windows, 0, 2).copy(), distance, shot, read)[0, 0]
    return samples


def _find_peaks(samples: Array, distance: int, shot: float, read: float) -> Array:
    """Return which samples stand out from a smooth background, inside the border of `_compute_correction`."""
    xp, border = get_namespace(samples), distance + _SUPPORT_RADIUS
    cross = _slice_cross(samples, border, distance)
    highest, lowest = reduce(xp.maximum, cross), reduce(xp.minimum, cross)
    threshold = xp.maximum(_MIN_EXCESS * _compute_noise_std(highest, shot, read), highest - lowest)
    return _slice_interior(samples, border) > highest + threshold


def _compute_correction(samples: Array, distance: int, shot: float, read: float) -> Array:
    """Return what to subtract from (H, W, ...) `samples`, inside a border of `distance` + _SUPPORT_RADIUS."""
    xp, cross = get_namespace(samples), _slice_cross(samples, distance, distance)
    background = (sum(cross) - reduce(xp.maximum, cross) - reduce(xp.minimum, cross)) / 2
    noise_std = _compute_noise_std(background, shot, read)
    excess = (_slice_interior(samples, distance) - background) / noise_std
    limit = _BASE_LIMIT + _SUPPORT_GAIN * _compute_support(excess)
    excess, noise_std = (_slice_interior(values, _SUPPORT_RADIUS) for values in (excess, noise_std))
    # The further a sample is past the limit, the more certainly it is hot, and the less of it is kept.
    return (excess - limit * limit / xp.maximum(excess, limit)).clip(min=0) * noise_std


def _compute_support(excess: Array) -> Array:
    """Return the evidence of real light around each element, from 0, inside a border of _SUPPORT_RADIUS."""
    xp = get_namespace(excess)
    # A light of a pure color reaches only its own samples, two apart. Unlike a pair, it does so on both axes.
    offsets = [(y, x) for y in (-1, 0, 1) for x in (-2, 2)]
    horizontal = reduce(xp.maximum, (_slice_interior(excess, _SUPPORT_RADIUS, y, x) for y, x in offsets))
    vertical = reduce(xp.maximum, (_slice_interior(excess, _SUPPORT_RADIUS, y, x) for x, y in offsets))
    outer_excess = xp.minimum(horizontal, vertical) - _NOISE_ALLOWANCE
    # The strongest adjacent sample may be hot too, so it counts only as far as the other seven support it.
    strongest = reduce(xp.maximum, _slice_cross(excess, _SUPPORT_RADIUS, 1))
    remaining_sum = _sum_adjacent(excess) - strongest
    limit = _NEIGHBOR_BASE_LIMIT + _SUPPORT_GAIN * remaining_sum.clip(min=0) / (_ADJACENT_WEIGHT - 1)
    limited = xp.minimum(strongest, limit)
    mean = (remaining_sum + limited) / _ADJACENT_WEIGHT
    mean_square = (_sum_adjacent(excess * excess) - strongest**2 + limited**2) / _ADJACENT_WEIGHT
    neighbor_excess = xp.maximum(mean, outer_excess).clip(min=0)
    texture = (mean_square - _NOISE_ALLOWANCE).clip(min=0)
    return neighbor_excess + neighbor_excess * neighbor_excess + texture


def _compute_noise_std(signal: Array, shot: float, read: float) -> Array:
    return get_namespace(signal).sqrt(signal.clip(0, math.inf) * shot + read)


def _sum_adjacent(values: Array) -> Array:
    """Return the sum of each element's eight neighbors, with half the weight on the diagonal ones."""
    diagonal = (_slice_interior(values, _SUPPORT_RADIUS, y, x) for y in (-1, 1) for x in (-1, 1))
    return sum(_slice_cross(values, _SUPPORT_RADIUS, 1)) + sum(diagonal) / 2


def _slice_interior(values: Array, border: int, y: int = 0, x: int = 0) -> Array:
    """Return a view of `values` without `border` rows and columns on each side, displaced by (y, x)."""
    height, width = values.shape[:2]
    return values[border + y : height - border + y, border + x : width - border + x]


def _slice_cross(values: Array, border: int, distance: int) -> list[Array]:
    """Return the interior displaced by `distance` in each of the four directions."""
    offsets = ((-distance, 0), (distance, 0), (0, -distance), (0, distance))
    return [_slice_interior(values, border, y, x) for y, x in offsets]
