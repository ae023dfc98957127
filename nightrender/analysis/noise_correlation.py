"""Measures noise at a coarse scale, where in-camera filtering leaves more of it than between neighbors.

Texture is also stronger at a coarse scale, but the two green planes of a Bayer CFA share it, while their
noise is independent. So it is measured in their difference, and their sum shows which patches are flat.
"""

import numpy as np

from nightrender.frame import AnyArray, FloatArray, NoiseProfile

#: DCT frequencies per patch, along each axis, of the coarse scale. Zero is left out, and banding with it.
_COARSE_FREQUENCIES = (1, 2, 3)
#: The fraction of the patches that count as flat, and their least number.
_FLAT_FRACTION, _MIN_PATCH_COUNT = 0.3, 100
#: The fraction of the shared texture's energy that the planes' diagonal offset may leave in their difference.
_TEXTURE_LEAKAGE = 0.5
#: A patch's energy is limited to this multiple of the median, so that hot pixels and stars count for little.
_MAX_RELATIVE_ENERGY = 3
#: np.interp knots (measured ratio, factor). A ratio near 1 is sampling error.
_FACTOR_BY_RATIO = ((1.15, 1.3, 3.0), (1.0, 1.3, 3.0))


def estimate_coarse_variance_factor(patches: FloatArray, pattern: AnyArray, noise: NoiseProfile) -> float:
    """Return the factor, at least 1, by which the variance at a coarse scale exceeds `noise`.

    Args:
        patches: (n, h, w) normalized samples.
        pattern: Their (2, 2) Bayer CFA pattern.
        noise: The profile measured at the finest scale.
    """
    count, height, width = patches.shape
    if count * _FLAT_FRACTION < _MIN_PATCH_COUNT or height != width or height % 2:
        return 1.0
    size = height // 2
    basis = np.sqrt(2 / size) * np.cos(np.pi / size * np.outer(_COARSE_FREQUENCIES, np.arange(size) + 0.5))
    basis = np.kron(basis, basis).T.astype(np.float32)
    first, second = (patches[:, y::2, x::2].reshape(count, -1) for y, x in np.argwhere(pattern == 1))
    variance = noise.shot[1] * first.mean(axis=1).clip(min=0) + noise.read[1] + 1e-16
    shared, independent = (
        np.square(planes @ basis).mean(axis=1) / (2 * variance) for planes in (first + second, first - second)
    )
    # For noise alone the two energies are independent, so selecting by one does not bias the other.
    flat = independent[shared <= np.quantile(shared, _FLAT_FRACTION)]
    ratio = float(np.minimum(flat, _MAX_RELATIVE_ENERGY * np.median(flat)).mean())
    texture = max(float(np.quantile(shared, _FLAT_FRACTION)) - ratio, 0)
    return float(np.interp(ratio - _TEXTURE_LEAKAGE * texture, *_FACTOR_BY_RATIO))
