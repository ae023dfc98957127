"""Local tone mapping, computed on the metering's thumbnail.

The square root of a pixel's gain is `slope * guide + offset`, where both maps are smooth and the guide is the
eighth root of the pixel's brightness (He and Sun, "Fast Guided Filter", 2015). The gain therefore steps where
the image does, and leaves no halo along a skyline. Roots stand in for logarithms, which cost several times as
much per pixel.
"""

import math
from dataclasses import dataclass

import numpy as np

from nightrender.frame import FloatArray
from nightrender.interpolation import build_blur_matrix

#: The guide is brightness to the power of 1 / GUIDE_ROOT.
GUIDE_ROOT = 8

#: Changes in brightness well under this many stops are texture, and keep their contrast.
_EDGE_STOPS = 1.0
#: The filter's standard deviation, as a fraction of the long edge.
_RADIUS = 0.035
#: The night look's gain in stops for shadows, and the slope that it adds to texture.
_NIGHT_SHADOW_GAIN, _NIGHT_DETAIL_GAIN = 0.55, 0.14
#: np.interp knots (the 97th percentile in stops from white, stops): its gain for highlights.
_NIGHT_HIGHLIGHT_GAIN = ((0.0, 3.0), (-1.2, -3.0))
#: The gain in stops of the shadows control and of the highlights control at 1.
_SHADOWS_STOPS, _HIGHLIGHTS_STOPS = 1.5, 1.3


@dataclass(frozen=True)
class ToneMap:
    #: (2, h, w) slope and offset, over all samples.
    maps: FloatArray
    #: The minimum and maximum of the gain's square root.
    limits: tuple[float, float]


def compute_tone_map(
    log_brightness: FloatArray, shadows: float, highlights: float, *, automatic: bool
) -> ToneMap:
    """Fit the local gain.

    Args:
        log_brightness: (h, w) exposed log2 brightness, with white at 0.
        shadows: The user's control, from -1 to 1.
        highlights: Likewise.
        automatic: Whether to add the night look's range compression and detail gain.
    """
    guide = np.exp2(log_brightness.astype(np.float64) / GUIDE_ROOT)
    guided_filter = _GuidedFilter(guide)
    base_slope, base_offset = guided_filter.fit_line(guide, _EDGE_STOPS)
    base = base_slope * guide + base_offset
    level = GUIDE_ROOT * np.log2(base)
    stops = shadows * _SHADOWS_STOPS * _compute_smoothstep(level, -2, -6)
    stops += highlights * _HIGHLIGHTS_STOPS * _compute_smoothstep(level, -3, 0.5)
    if automatic:
        stops += _NIGHT_SHADOW_GAIN * _compute_smoothstep(level, -3, -6.5)
        highlight_gain = float(np.interp(np.quantile(level, 0.97), *_NIGHT_HIGHLIGHT_GAIN))
        stops += highlight_gain * _compute_smoothstep(
            level, highlight_gain / 2 - 1.1, 1.9 - highlight_gain / 2
        )
    root_gain = np.exp2(stops / 2)
    maps = np.stack(guided_filter.fit_line(root_gain, _EDGE_STOPS / 2))
    # The first-order term of (brightness / base brightness) ** detail_gain.
    detail_gain = _NIGHT_DETAIL_GAIN * automatic
    detail_scale = guided_filter.blur_plane(root_gain / base) * detail_gain * GUIDE_ROOT / 2
    maps += detail_scale * np.stack([1 - base_slope, -base_offset])
    limits = float(root_gain.min()) * 2**-detail_gain, float(root_gain.max()) * 2**detail_gain
    return ToneMap(maps.astype(np.float32), limits)


def _compute_smoothstep(values: FloatArray, start: float, end: float) -> FloatArray:
    """Return 0 at `start`, 1 at `end`, and a cubic between them. `end` may be the smaller."""
    progress = np.clip((values - start) / (end - start), 0, 1)
    return progress * progress * (3 - 2 * progress)


class _GuidedFilter:
    def __init__(self, guide: FloatArray) -> None:
        std = max(_RADIUS * max(guide.shape), 0.5)
        self._row_weights, self._column_weights = (build_blur_matrix(length, std) for length in guide.shape)
        self._guide, self._mean = guide, self.blur_plane(guide)
        self._variance = self.blur_plane(guide**2) - self._mean**2

    def blur_plane(self, plane: FloatArray) -> FloatArray:
        return self._row_weights @ plane @ self._column_weights.T

    def fit_line(self, values: FloatArray, edge_stops: float) -> tuple[FloatArray, FloatArray]:
        """Return the local slope and offset from the guide to `values`, flat below a step of `edge_stops`."""
        mean_values = self.blur_plane(values)
        covariance = self.blur_plane(self._guide * values) - self._mean * mean_values
        slope = covariance / (self._variance + (self._mean * edge_stops * math.log(2) / GUIDE_ROOT) ** 2)
        return self.blur_plane(slope), self.blur_plane(mean_values - slope * self._mean)
