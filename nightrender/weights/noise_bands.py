"""Noise bands. Besides its general weights, a file may hold a set for Bayer frames in each band."""

import math
from collections.abc import Collection

#: Noise is classified by its standard deviation in green at this exposed level, with display white at 1.
REFERENCE_LEVEL = 0.1
#: Each band's minimum and maximum standard deviation. The first and last bands also take the frames beyond
#: them. Files store band names, so this table is part of the weights format.
NOISE_BANDS = {"clean": (2e-4, 0.006), "low": (0.006, 0.018), "medium": (0.018, 0.05), "high": (0.05, 0.15)}


def classify_noise_band(gain: float, shot: float, read: float) -> str:
    """Return the band of a frame with the noise profile (`shot`, `read`), after multiplication by `gain`."""
    std = math.sqrt(shot * gain * REFERENCE_LEVEL + read * gain**2)
    return next((name for name, (_, max_std) in NOISE_BANDS.items() if std < max_std), "high")


def find_nearest_band(band: str, candidates: Collection[str]) -> str | None:
    """Return the candidate nearest to `band`, preferring the less noisy one; None if there are none."""
    get_index = list(NOISE_BANDS).index
    return min(
        candidates,
        key=lambda other: (abs(get_index(other) - get_index(band)), get_index(other)),
        default=None,
    )
