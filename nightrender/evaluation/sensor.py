"""A plain sensor model for evaluation and tests. It shares no code with the one that training uses."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from nightrender.frame import AnyArray, FloatArray

#: Brighter light saturates in any case, and would overflow the Poisson sampler.
_MAX_SIGNAL = 2


def sample_cfa(rgb: AnyArray, pattern: AnyArray) -> AnyArray:
    """Return the (H, W) mosaic of an (H, W, 3) image under one period of a CFA: 0 red, 1 green, 2 blue."""
    mosaic = np.empty(rgb.shape[:2], rgb.dtype)
    for (row, column), channel in np.ndenumerate(pattern):
        sites = np.s_[row :: pattern.shape[0], column :: pattern.shape[1]]
        mosaic[sites] = rgb[..., channel][sites]
    return mosaic


def simulate_readout(
    signal: FloatArray, noise: tuple[float, float], rng: Generator, *, black: int, white: int
) -> NDArray[np.uint16]:
    """Return the digital numbers for `signal`, with Poisson shot noise and Gaussian read noise.

    Args:
        signal: Any shape, from 0 at the black level to 1 at the white level.
        noise: (shot, read). The variance at a signal x is shot * x + read.
    """
    shot, read = noise
    if shot:
        signal = rng.poisson(signal.clip(0, _MAX_SIGNAL) / shot) * shot
    noisy = signal + rng.normal(0, read**0.5, signal.shape)
    return (noisy * (white - black) + black).round().clip(0, white).astype(np.uint16)
