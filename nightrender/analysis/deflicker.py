"""Smooths a time-lapse's meterings, so that exposure, tone and color follow the scene's trend."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from nightrender.analysis.metering import Metering
from nightrender.frame import FloatArray

#: The frames on each side that affect a frame.
_RADIUS = 12
#: Frames show different scenes if their typical difference in stops exceeds both this fraction of the one
#: that unrelated scenes of their contrast would have, and this absolute value.
_MAX_RELATIVE_DIFFERENCE, _MAX_DIFFERENCE = 0.6, 0.2
#: They also do if they differ by more than this many stops both as recorded and as exposed.
_MAX_EXPOSED_CHANGE = 2.0
_MEAN_SHIFT_ITERATIONS = 8


def smooth_meterings(meterings: Sequence[Metering]) -> list[Metering]:
    """Return a smoothed metering for each one, in order. No frame is smoothed towards another scene."""
    smoothed: dict[int, Metering] = {}
    for indices in split_scenes(meterings):
        smoothed.update(zip(indices, _smooth_scene([meterings[index] for index in indices]), strict=True))
    return [smoothed[index] for index in range(len(meterings))]


def split_scenes(meterings: Sequence[Metering]) -> list[list[int]]:
    """Group frame indices at cuts and at changes of camera.

    A scene resumes after an interruption of up to _RADIUS frames, such as a flash of lightning.
    """
    scenes: list[list[int]] = []
    recent: list[list[int]] = []
    for index, metering in enumerate(meterings):
        matches = (scene for scene in recent if _is_same_scene(meterings[scene[-1]], metering))
        if (current := next(matches, None)) is None:
            scenes.append(current := [])
        current.append(index)
        recent = [current, *(scene for scene in recent if index - _RADIUS <= scene[-1] < index)]
    return scenes


def _is_same_scene(first: Metering, second: Metering) -> bool:
    if first.camera_key != second.camera_key:
        return False
    # Below the noise floor, the logarithm would turn noise into contrast.
    before, after = (np.maximum(m.raw_log_brightness, np.log2(m.noise_floor)) for m in (first, second))
    change = _estimate_change(before, after)
    if min(abs(change), abs(change + second.stops - first.stops)) > _MAX_EXPOSED_CHANGE:
        return False
    contrasts = [np.median(np.abs(plane - np.median(plane))) for plane in (before, after)]
    limit = max(_MAX_RELATIVE_DIFFERENCE * float(np.hypot(*contrasts)), _MAX_DIFFERENCE)
    return bool(np.median(np.abs(after - before - change)) <= limit)


def _smooth_scene(meterings: list[Metering]) -> list[Metering]:
    levels = _estimate_levels(np.array([metering.raw_log_brightness for metering in meterings]))
    stops = _compute_trend(levels + [metering.stops for metering in meterings]) - levels
    white_balances = np.exp(_compute_trend(np.log([metering.white_balance for metering in meterings])))
    corrections = np.exp(_compute_trend(np.log([metering.cast_correction for metering in meterings])))
    # `levels` assumes that all signal scales with the exposure, so the offsets must scale too.
    scales = np.exp2(levels)[:, None, None]
    offsets = (
        _compute_trend([(metering.black_error, metering.flare) for metering in meterings] / scales) * scales
    )
    shifts = levels.astype(np.float32)[:, None, None]
    planes = _compute_running_median([metering.log_brightness for metering in meterings] - shifts) + shifts
    return [
        replace(
            metering,
            white_balance=white_balances[index],
            cast_correction=corrections[index],
            stops=float(stops[index]),
            black_error=offsets[index, 0],
            flare=offsets[index, 1],
            log_brightness=planes[index],
        )
        for index, metering in enumerate(meterings)
    ]


def _estimate_levels(planes: FloatArray) -> FloatArray:
    """Return how many stops brighter than the first each of (n, h, w) log2 planes was recorded.

    Canceling these also removes the flicker of a camera that changes its own exposure.
    """
    chained = np.cumsum([0.0] + [_estimate_change(before, after) for before, after in pairwise(planes)])
    # Errors accumulate along the chain, so each frame is measured again, against all its neighbors.
    typical = _compute_running_median(planes - chained.astype(np.float32)[:, None, None])
    return np.array([_estimate_change(*pair) for pair in zip(typical, planes, strict=True)])


def _estimate_change(before: FloatArray, after: FloatArray) -> float:
    """Return the mode of the change in stops. A median would follow a passing headlight."""
    changes = np.sort((after - before)[before + after >= np.quantile(before + after, 0.1)])
    span = len(changes) // 3
    widths = changes[span:] - changes[: len(changes) - span]
    # Mean shift, from the middle of the densest third.
    change, bandwidth = changes[widths.argmin() + span // 2], 1.5 * widths.min() + 1e-4
    for _ in range(_MEAN_SHIFT_ITERATIONS):
        change = np.average(changes, weights=np.exp(-0.5 * ((changes - change) / bandwidth) ** 2))
    return float(change)


def _compute_running_median(values: FloatArray) -> FloatArray:
    """Filter along the first axis. At the ends the window slides inwards and keeps its length."""
    length = 2 * _RADIUS + 1
    starts = np.clip(np.arange(len(values)) - _RADIUS, 0, max(len(values) - length, 0))
    return np.array([np.median(values[start : start + length], axis=0) for start in starts])


def _compute_trend(values: FloatArray) -> FloatArray:
    """Remove transients with a running median, and then steps with a running mean."""
    medians = _compute_running_median(values)
    windows = (slice(max(index - _RADIUS, 0), index + _RADIUS + 1) for index in range(len(values)))
    return np.array([medians[window].mean(axis=0) for window in windows])
