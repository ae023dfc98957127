"""The noise model that a file states, as in a DNG's NoiseProfile tag."""

import numpy as np

from nightrender.frame import FloatArray, NoiseProfile

_MAX_SHOT_VARIANCE, _MAX_READ_VARIANCE = 0.5, 0.1
#: A fitted line may reach zero variance this far above black, so a slightly negative read term is valid.
_MAX_ZERO_CROSSING = 0.01


def parse_noise_profile(values: FloatArray | None) -> NoiseProfile | None:
    """Parse 1, 3 or 4 (shot, read) pairs. Returns None if they are missing or out of range."""
    if values is None or values.size not in (2, 6, 8):
        return None
    pairs = values.reshape(-1, 2)
    if len(pairs) == 4:  # one for each Bayer site, in an order that differs among phones
        pairs = pairs.mean(axis=0, keepdims=True)
    shot, read = (pairs * np.ones((3, 2))).T
    is_shot_valid = (shot >= 0) & (shot < _MAX_SHOT_VARIANCE)
    is_read_valid = (read >= -_MAX_ZERO_CROSSING * shot) & (read < _MAX_READ_VARIANCE)
    is_valid = (is_shot_valid & is_read_valid & (shot + read > 0)).all()
    return NoiseProfile(shot, np.maximum(read, 0)) if is_valid else None
