"""Measures a frame's variance at each signal level, in its flattest patches.

Each patch is split into orthogonal components, ordered by how much energy a typical image has in them. That
order comes from a model in which neighbors are correlated and the channels share their detail, so the first
components compare channels with each other, and cancel texture that would pass for noise in any one channel.
The same model serves every CFA. Whole rows and columns are projected out, and banding with them.

White noise falls equally and independently into all components. So the fine band (the first components)
measures it, while the coarse band (the next ones) shows which patches are flat. Selecting patches by the
energy that is measured would select those where the noise happened to be low.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from nightrender.frame import FloatArray, Frame
from nightrender.preprocessing.black_clipping import find_clipping_level
from nightrender.preprocessing.normalization import compute_signal_range

PATCH_SIZE = 16

#: About this many pixels are read from a frame of any size, with one sample each or with three.
_PIXEL_COUNT, _LINEAR_PIXEL_COUNT = 400_000, 250_000
_SATURATED_LEVEL = 0.98
#: Patches with a constant side touch padding if they are fewer than this fraction; else there is no noise.
_MAX_MASKED_FRACTION = 0.25
_STRATUM_COUNT = 12
#: Where each band ends, as a fraction of the components.
_FINE_BAND_END, _COARSE_BAND_END = 0.15, 0.85
_FLATNESS_ITERATIONS = 8
_EPSILON = 1e-14


@dataclass(frozen=True)
class PatchStatistics:
    """One measurement for each of n brightness strata. Each is a blend of the channels' variances."""

    #: (n,)
    variance: FloatArray
    #: (n, channels) the mean signal.
    level: FloatArray
    #: (n, channels) each channel's weight in `variance`; rows sum to 1.
    channel_weights: FloatArray
    #: (n,) the fraction by which the coarse band exceeds the fine one: 0 for white noise, more with texture.
    texture: FloatArray
    #: (n,) the degrees of freedom of `variance`.
    degrees_of_freedom: FloatArray
    #: (n,) the fraction of the patches in each stratum.
    area_fraction: FloatArray
    #: The coarse band over the fine one in a typical patch of the flatter strata, and at least 1.
    spectral_tilt: float
    #: The level at which the darkest samples are clipped, if they are.
    clipping_level: float | None


def sample_patches(frame: Frame) -> FloatArray:
    """Return normalized, unsaturated patches (n, h, w) or (n, h, w, 3) of the crop, in phase with the CFA."""
    area = frame.crop_rect
    periods = (1, 1) if frame.pattern is None else frame.pattern.shape
    pixel_count = _LINEAR_PIXEL_COUNT if frame.sensor == "linear" else _PIXEL_COUNT
    spacing = PATCH_SIZE * np.sqrt(area.height * area.width / pixel_count)
    rows = _list_patch_indices(area.top, area.height, spacing, periods[0])
    columns = _list_patch_indices(area.left, area.width, spacing, periods[1])
    black_rows, black_columns = rows % frame.black.shape[0], columns % frame.black.shape[1]
    grid = frame.samples.take(rows, axis=0).take(columns, axis=2).astype(np.float32)
    grid -= frame.black.astype(np.float32).take(black_columns, axis=1).take(black_rows, axis=0)
    grid /= compute_signal_range(frame)
    patches = grid.swapaxes(1, 2).reshape(-1, rows.shape[1], *grid.shape[3:])
    is_unsaturated = patches.reshape(len(patches), -1).max(axis=1) < _SATURATED_LEVEL
    sides = (patches[:, 0], patches[:, -1], patches[:, :, 0], patches[:, :, -1])
    has_constant_side = np.any([np.ptp(side.reshape(len(side), -1), axis=1) == 0 for side in sides], axis=0)
    is_constant = is_unsaturated & has_constant_side
    is_masked = is_constant & (is_constant.mean() < _MAX_MASKED_FRACTION)
    return patches[is_unsaturated & ~is_masked]


def measure_patches(samples: FloatArray, sites: NDArray[np.intp]) -> PatchStatistics | None:
    """Measure patches; return None if they are too few or too small.

    Args:
        samples: (n, parts, m). A patch's parts are measured separately and averaged.
        sites: (3, m) the row, column and channel of each sample.
    """
    fine_basis, coarse_basis = _compute_band_bases(tuple(map(tuple, sites.tolist())))
    if not len(samples) or not fine_basis.size:
        return None
    membership = (sites[2, :, None] == np.unique(sites[2])).astype(np.float32)
    level = samples.mean(axis=1) @ (membership / membership.sum(axis=0))
    signal = np.maximum(level, 0)
    rough_std = 1.5 * np.median(np.abs(samples[:, 0] @ fine_basis[:, :4])) + np.float32(1e-7)
    # Shared detail cancels once the channels are equally bright. In the dark there is none to cancel.
    gain = 1 / (signal + 0.03 * signal.max(axis=1, keepdims=True) + rough_std)
    # A prior on how variance grows with the level makes the patches within a stratum comparable.
    prior_variance = signal + 3 * rough_std
    balanced = (samples - (level @ membership.T)[:, None]) * (gain @ membership.T)[:, None]
    fine, channel_weights = _compute_band_energy(balanced, fine_basis, gain, prior_variance, membership)
    coarse, _ = _compute_band_energy(balanced, coarse_basis, gain, prior_variance, membership)

    strata = _assign_strata(np.sqrt(prior_variance.mean(axis=1)))
    is_member = strata == np.arange(strata.max() + 1)[:, None]
    weights = is_member * _compute_flatness(fine, coarse, strata)
    patch_counts = weights.sum(axis=1)
    weights /= patch_counts[:, None]
    stratum_weights = weights @ channel_weights
    tilts = _compute_stratum_quantiles(coarse / (fine + _EPSILON), strata, 0.5)
    return PatchStatistics(
        variance=weights @ fine / stratum_weights.sum(axis=1),
        level=weights @ (channel_weights * level) / stratum_weights,
        channel_weights=stratum_weights / stratum_weights.sum(axis=1, keepdims=True),
        texture=np.maximum(weights @ coarse / (weights @ fine + _EPSILON) - 1, 0),
        degrees_of_freedom=patch_counts * fine_basis.shape[1],
        area_fraction=is_member.mean(axis=1),
        spectral_tilt=max(float(np.quantile(tilts, 0.25)), 1),
        clipping_level=find_clipping_level(samples),
    )


def _list_patch_indices(start: int, length: int, spacing: float, period: int) -> NDArray[np.intp]:
    """Return the (patch count, patch size) sample indices along one axis."""
    size = min(PATCH_SIZE, length)
    count = int((length - size) / max(spacing, PATCH_SIZE / 2)) + 1
    starts = np.linspace(start, start + length - size, count).astype(np.intp) // period * period
    return np.unique(starts)[:, None] + np.arange(size)


@lru_cache(maxsize=32)
def _compute_band_bases(sites: tuple[tuple[int, ...], ...]) -> tuple[FloatArray, FloatArray]:
    """Return orthonormal (m, components) bases of the fine band and of the coarse band."""
    row_offsets, column_offsets, channel_offsets = (np.subtract.outer(axis, axis) for axis in sites)
    distance = np.hypot(row_offsets, column_offsets) / 4
    is_same_channel = channel_offsets == 0
    image_covariance = np.exp(-distance) + 0.1 * is_same_channel * np.exp(-(distance**1.9))
    banding_covariance = is_same_channel * (1.0 * (row_offsets == 0) + (column_offsets == 0))
    energy, basis = np.linalg.eigh(image_covariance + 1e4 * banding_covariance)
    basis = basis[:, energy < 1e3].astype(np.float32)
    fine_end, coarse_end = (int(end * basis.shape[1]) for end in (_FINE_BAND_END, _COARSE_BAND_END))
    return basis[:, :fine_end].copy(), basis[:, fine_end:coarse_end].copy()


def _compute_band_energy(
    balanced: FloatArray,
    basis: FloatArray,
    gain: FloatArray,
    prior_variance: FloatArray,
    membership: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return each patch's energy in a band over the prior's, (n,), and each channel's weight in it."""
    components = (balanced.reshape(-1, len(basis)) @ basis).reshape(len(balanced), -1)
    channel_weights = gain**2 * (np.square(basis).mean(axis=1) @ membership)
    prior_energy = (channel_weights * prior_variance).sum(axis=1, dtype=np.float64)
    energy = np.vecdot(components, components) / components.shape[1]
    return energy / prior_energy, channel_weights / prior_energy[:, None]


def _assign_strata(brightness: FloatArray) -> NDArray[np.intp]:
    """Return each patch's stratum index. Strata are narrow where patches are many, and never wide."""
    rank = np.argsort(np.argsort(brightness)) / len(brightness)
    position = (brightness - brightness.min()) / (np.ptp(brightness) + _EPSILON)
    return np.unique(((0.6 * rank + 0.4 * position) * _STRATUM_COUNT).astype(np.intp), return_inverse=True)[1]


def _compute_stratum_quantiles(values: FloatArray, strata: NDArray[np.intp], fraction: float) -> FloatArray:
    counts = np.bincount(strata)
    indices = np.cumsum(counts) - counts + (counts * fraction).astype(np.intp)
    return values[np.lexsort((values, strata))[indices]]


def _compute_flatness(fine: FloatArray, coarse: FloatArray, strata: NDArray[np.intp]) -> FloatArray:
    """Return weights from 0 to 1 for the patches whose coarse energy is explained by their stratum's noise.

    The noise starts too high, and falls as textured patches drop out. If none is flat, the flattest remain.
    """
    min_coarse = _compute_stratum_quantiles(coarse, strata, 0.01) + _EPSILON
    noise = _compute_stratum_quantiles(fine, strata, 0.5)
    for _ in range(_FLATNESS_ITERATIONS):
        limit = 1.05 * np.maximum(noise, min_coarse)[strata]
        excess = np.square(np.maximum(coarse / limit - 1, 0) / 0.1)
        weights = 1 / ((1 + excess * excess) * np.square(np.maximum(fine / (2 * limit), 1)))
        noise = np.bincount(strata, weights * fine) / np.bincount(strata, weights)
    return weights
