"""Structural similarity (Wang et al., 2004), per channel, with an 11 × 11 Gaussian window."""

import math

from torch import Tensor

from nightrender.metrics.blur import blur_separable

WINDOW_SIZE = 11
_SIGMA = 1.5
_GAUSSIAN = [math.exp(-((tap - WINDOW_SIZE // 2) ** 2) / (2 * _SIGMA**2)) for tap in range(WINDOW_SIZE)]
_TAPS = tuple(value / sum(_GAUSSIAN) for value in _GAUSSIAN)
#: The stabilizers of the luminance and the contrast-structure terms, for a range of 1.
_C1, _C2 = 0.01**2, 0.03**2


def compute_ssim_map(first: Tensor, second: Tensor) -> Tensor:
    """Compare (..., H, W) planes with a range of 1, wherever the window fits: (..., H - 10, W - 10)."""
    mean_first, mean_second = blur_separable(first, _TAPS), blur_separable(second, _TAPS)
    mean_product, mean_squares = mean_first * mean_second, mean_first.square() + mean_second.square()
    covariance = blur_separable(first * second, _TAPS) - mean_product
    variance_sum = blur_separable(first.square() + second.square(), _TAPS) - mean_squares
    return (2 * mean_product + _C1) * (2 * covariance + _C2) / ((mean_squares + _C1) * (variance_sum + _C2))
