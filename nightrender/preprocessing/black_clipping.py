"""Noise that a camera clips near the black level, which raises the shadows and lowers their variance."""

import math

import numpy as np

from nightrender.frame import FloatArray, Frame, NoiseProfile, Rect
from nightrender.preprocessing.normalization import normalize_samples

#: Samples are clipped if their minimum is below this level and more than this fraction of them equal it.
_MAX_CLIPPING_LEVEL, _MIN_CLIPPED_FRACTION = 0.005, 1e-3
_SAMPLED_ROW_COUNT = 64

# The mean and variance of max(x, 0), where x is normal with unit variance and mean _TRUE_MEAN.
_TRUE_MEAN = np.linspace(-2, 5, 71)
_POSITIVE_PROBABILITY = np.array([math.erfc(-mean / math.sqrt(2)) / 2 for mean in _TRUE_MEAN])
_CLIPPED_MEAN = _TRUE_MEAN * _POSITIVE_PROBABILITY + np.exp(-(_TRUE_MEAN**2) / 2) / math.sqrt(2 * math.pi)
_CLIPPED_VARIANCE = _POSITIVE_PROBABILITY + _TRUE_MEAN * _CLIPPED_MEAN - _CLIPPED_MEAN**2


def find_clipping_level(signal: FloatArray) -> float | None:
    """Return the minimum of normalized samples if they were clipped there, and otherwise None."""
    minimum = float(signal.min())
    is_frequent = np.count_nonzero(signal == minimum) > max(_MIN_CLIPPED_FRACTION * signal.size, 3)
    return minimum if is_frequent and minimum < _MAX_CLIPPING_LEVEL else None


def find_frame_clipping_level(frame: Frame) -> float | None:
    """Apply `find_clipping_level` to evenly spaced rows of `frame`."""
    rows = range(0, frame.height, frame.height // _SAMPLED_ROW_COUNT | 1)
    return find_clipping_level(
        np.concatenate([normalize_samples(frame, Rect(row, 0, 1, frame.width)) for row in rows])
    )


def estimate_unclipped_mean(mean: FloatArray, floor: float, std: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Invert the effect of clipping at `floor` on the mean of normally distributed samples.

    Args:
        mean: The mean of the clipped samples.
        std: The standard deviation of the noise before clipping; positive.

    Returns:
        The mean before clipping, and the fraction of the variance that clipping leaves.
    """
    standardized = (mean - floor) / std
    bias = std * np.interp(standardized, _CLIPPED_MEAN, _CLIPPED_MEAN - _TRUE_MEAN)
    return mean - bias, np.interp(standardized, _CLIPPED_MEAN, _CLIPPED_VARIANCE)


def estimate_unclipped_signal(mean: FloatArray, floor: float, noise: NoiseProfile, color: int) -> FloatArray:
    """Return the first result of `estimate_unclipped_mean` for noise that depends on the unknown signal."""
    signal = mean
    for _ in range(3):
        variance = noise.shot[color] * np.maximum(signal, 0) + noise.read[color]
        signal = estimate_unclipped_mean(mean, floor, np.sqrt(variance) + 1e-9)[0]
    return signal
