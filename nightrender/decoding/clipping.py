"""Detection of the level at which the sensor really saturates.

If the white level is above it, white balance turns every saturated highlight magenta.
"""

from dataclasses import replace

import numpy as np

from nightrender.cfa import tile_pattern
from nightrender.decoding.levels import has_unequal_channels, replace_levels
from nightrender.frame import AnyArray, Frame

#: These are fractions of the range from black to the stated white.
_MIN_CLIP_LEVEL = 0.2
_MAX_CLIP_LEVEL = 0.99
_PEAK_HALF_WIDTH = 0.002
#: The range below a histogram peak with which it is compared.
_SHOULDER_WIDTH = 0.02
#: The width of a peak whose level varies by column.
_COLUMN_PEAK_WIDTH = 0.02
#: Floating-point data above this level has headroom, which is kept up to the maximum.
_MIN_HEADROOM, _MAX_HEADROOM = 1.25, 64

_MIN_PEAK_COUNT, _MIN_COLUMN_PEAK_COUNT = 12, 48
#: The numbers of hot pixels above a peak that are tried.
_OUTLIER_COUNTS = (0, 4, 16, 64, 256)
_MAX_SAMPLE_COUNT = 1_000_000
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def detect_clipping(frame: Frame) -> Frame:
    """Move `white` to a histogram peak below it, or above the maximum of a floating-point HDR file.

    `baseline_exposure` changes to match, so a time-lapse does not flicker when a highlight comes into view.
    """
    black = float(frame.black.mean())
    signal_range = frame.white - black
    row_maxima = frame.samples.max(axis=tuple(range(1, frame.samples.ndim)))
    max_level = float(row_maxima.max() - black) / signal_range
    clip_level = _find_clip_level(frame, np.flatnonzero(row_maxima > black + _MIN_CLIP_LEVEL * signal_range))
    if clip_level is not None and clip_level < _MAX_CLIP_LEVEL:
        frame = frame.add_notes(
            f"the sensor clips at {black + clip_level * signal_range:.5g},"
            f" below its stated white of {frame.white:.5g}"
        )
    elif frame.samples.dtype.kind == "f" and min(max_level, clip_level or max_level) > _MIN_HEADROOM:
        clip_level = min(clip_level or max_level * 1.05, _MAX_HEADROOM)
    else:
        return frame
    frame = replace_levels(frame, None, float(f"{black + clip_level * signal_range:.6g}"))
    stops = float(np.log2((frame.white - black) / signal_range))
    return replace(frame, baseline_exposure=frame.baseline_exposure + stops)


def _find_clip_level(frame: Frame, rows: AnyArray) -> float | None:
    """Return the lowest level at which a channel has a histogram peak at its maximum in `rows`, or None."""
    if not rows.size:
        return None
    row_count = max(16, _MAX_SAMPLE_COUNT // frame.samples[0].size)
    if rows.size > row_count:  # a low-discrepancy sequence, as an even stride could miss a color of the CFA
        rows = rows[(np.arange(row_count) * _GOLDEN_RATIO % 1 * rows.size).astype(int)]
    black = np.float32(frame.black.mean())
    values = (frame.samples[rows] - black) / np.float32(frame.white - black)
    channels = _sort_bright_values(frame, values, rows)
    if (column_level := _find_column_clip_level(frame, rows, channels[len(channels) // 2])) is not None:
        return column_level
    peaks = [level for level in map(_find_histogram_peak, channels) if level and level > _MIN_CLIP_LEVEL]
    if not peaks or values.min() > min(peaks) - _SHOULDER_WIDTH:
        return None
    # Equal channels under an illuminant that makes them unequal.
    if (
        len(peaks) == 3
        and max(peaks) - min(peaks) < _SHOULDER_WIDTH
        and has_unequal_channels(frame.white_balance)
    ):
        return min(peaks)
    max_level = max(
        float(channel[-_MIN_PEAK_COUNT]) for channel in channels if channel.size >= _MIN_PEAK_COUNT
    )
    peaks = [level for level in peaks if level > 0.9 * max_level]
    return min(peaks) if peaks and _is_variance_suppressed(frame, values, min(peaks)) else None


def _find_column_clip_level(frame: Frame, rows: AnyArray, green: AnyArray) -> float | None:
    """Return the lowest of the levels at which green saturates, if each column has its own, or None.

    Some sensors, such as the Nikon D700's, scale each column after saturation. The peak is then wide, and
    differs from a bright surface in that samples agree along columns but not along rows.

    Args:
        frame: The frame.
        rows: The indices of the sampled rows.
        green: The green channel's entry of `_sort_bright_values`.
    """
    if frame.pattern is None or green.size < _MIN_COLUMN_PEAK_COUNT:
        return None
    top = green[-_MIN_PEAK_COUNT]
    edges = np.array([top - 2 * _COLUMN_PEAK_WIDTH, top - _COLUMN_PEAK_WIDTH], green.dtype)
    shoulder_start, start = np.searchsorted(green, edges)
    peak_count = green.size - start
    if top > _MAX_CLIP_LEVEL or peak_count < max(_MIN_COLUMN_PEAK_COUNT, 3 * (start - shoulder_start)):
        return None
    (row_period, column_period), black = frame.pattern.shape, frame.black.mean()
    rows = rows[rows + row_period < frame.height]
    threshold = black + edges[1] * (frame.white - black)
    upper, lower = frame.samples[rows].astype(np.float32), frame.samples[rows + row_period]
    pairs = ((upper, lower), (upper[:, column_period:], upper[:, :-column_period]))
    vertical, horizontal = (np.abs(a - b)[np.minimum(a, b) > threshold] for a, b in pairs)
    if min(vertical.size, horizontal.size) < _MIN_PEAK_COUNT:
        return None
    is_column_pattern = _compute_median(horizontal) > 3 * _compute_median(vertical) + 1
    return float(green[start + peak_count // 10]) if is_column_pattern else None


def _sort_bright_values(frame: Frame, values: AnyArray, rows: AnyArray) -> list[AnyArray]:
    """Return each channel's values that can belong to a peak or its shoulder, in ascending order."""
    if frame.pattern is None:
        channels = list(np.moveaxis(np.atleast_3d(values), 2, 0))
        return [np.sort(channel[channel > _MIN_CLIP_LEVEL - _SHOULDER_WIDTH]) for channel in channels]
    colors = tile_pattern(frame.pattern, len(frame.pattern), frame.width)[rows % len(frame.pattern)]
    is_bright = values > _MIN_CLIP_LEVEL - _SHOULDER_WIDTH
    return [np.sort(np.extract(is_bright & (colors == color), values)) for color in range(3)]


def _find_histogram_peak(ascending: AnyArray) -> float | None:
    """Return the level of a narrow peak that outnumbers its shoulder and has only outliers above it."""
    for outlier_count in _OUTLIER_COUNTS:
        if outlier_count + _MIN_PEAK_COUNT > ascending.size:
            break
        top = ascending[-1 - outlier_count]
        edges = np.array(
            [top - _SHOULDER_WIDTH, top - _PEAK_HALF_WIDTH, top + _PEAK_HALF_WIDTH], ascending.dtype
        )
        shoulder_start, start, end = np.searchsorted(ascending, edges)
        if end - start >= max(_MIN_PEAK_COUNT, start - shoulder_start, 3 * (ascending.size - end)):
            return float(ascending[(start + end) // 2])
    return None


def _is_variance_suppressed(frame: Frame, values: AnyArray, level: float) -> bool:
    """Return whether samples at `level` have less noise than darker ones, as clipping removes the noise.

    A bright wall keeps its noise, and a noise-free chart has none at any level.
    """
    period = 1 if frame.pattern is None else frame.pattern.shape[1]
    left, middle, right = values[:, : -2 * period], values[:, period:-period], values[:, 2 * period :]
    curvature = np.abs(left - 2 * middle + right)
    lowest, highest = np.minimum(np.minimum(left, middle), right), np.maximum(np.maximum(left, middle), right)
    at_peak = curvature[(lowest > level - _PEAK_HALF_WIDTH) & (highest < level + _PEAK_HALF_WIDTH)]
    below_peak = curvature[highest < level - _SHOULDER_WIDTH][::7]
    code_count = max(float(frame.white - frame.black.mean()), 1)
    quantization = 1.5 / code_count if frame.samples.dtype.kind == "u" else 1e-4
    peak_noise = _compute_median(at_peak) if at_peak.size else 0
    return bool(below_peak.size and _compute_median(below_peak) > quantization + 1.5 * peak_noise)


def _compute_median(values: AnyArray) -> float:
    """Return the upper median. The first call of np.median imports numpy.ma, which takes longer than this."""
    return float(np.partition(values, values.size // 2)[values.size // 2])
