"""Estimates a frame's noise profile, variance = shot * level + read, from its flattest patches.

Texture can only add to a measurement, so measurements get less weight as they look less like white noise, and
as they rise above the line. Where the file clips noise at the black level, the fit models that and gives the
noise before clipping. A sensor's channels share one amplifier, so they are measured jointly, which cancels
most texture. They are measured separately only where that proves wrong: when a channel was scaled by itself,
or when demosaicking or compression has correlated neighbors. Such noise is measured two pixels apart.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nightrender.analysis.flat_patches import PatchStatistics, measure_patches, sample_patches
from nightrender.analysis.noise_correlation import estimate_coarse_variance_factor
from nightrender.cfa import tile_pattern
from nightrender.frame import FloatArray, Frame, NoiseProfile
from nightrender.preprocessing.black_clipping import estimate_unclipped_mean

_EPSILON = 1e-16
#: The texture that flat areas show: at most with white noise, and at least with correlated noise.
_WHITE_TEXTURE, _RESAMPLED_TEXTURE, _DEMOSAICKED_TEXTURE = 0.15, 0.5, 1.1
#: The fraction of the coarse band's texture that reaches the fine band too.
_TEXTURE_LEAKAGE = 0.2
#: Separate over joint standard deviations: below the first the channels differ; above the second is texture.
_MIN_SEPARATE_RATIO, _MAX_SEPARATE_RATIO = 0.88, 1.7
#: A file's own profile is used while the measured standard deviation is within these multiples of it.
_AGREEMENT_RANGE = (0.75, 1.5)
#: The least number of patches that can overrule a file's profile.
_MIN_PATCH_COUNT = 50
_FIT_ITERATIONS = 20

#: The statistics of all channels jointly, and of each channel.
_Measurements = tuple[PatchStatistics | None, list[PatchStatistics | None]]


class _Estimate(NamedTuple):
    noise: NoiseProfile
    #: (n, 3) the levels at which it was measured.
    levels: FloatArray
    #: If False, it may include texture, and is only an upper bound.
    is_white: bool
    #: Whether `noise` was raised to the variance at a coarse scale.
    is_coarse: bool = False


def estimate_noise(frame: Frame) -> NoiseProfile:
    """Return the noise that the samples show, without banding; zero for a tiny or saturated frame."""
    estimate = _estimate_from_patches(frame, sample_patches(frame))
    return estimate.noise if estimate else NoiseProfile(np.zeros(3), np.zeros(3))


def resolve_noise_profile(frame: Frame) -> NoiseProfile:
    """Return `frame.noise` itself, or an estimate if that is None or the samples plainly contradict it."""
    if frame.noise is None:
        return estimate_noise(frame)
    if frame.variance_map is not None:
        return frame.noise
    patches = sample_patches(frame)
    estimate = _estimate_from_patches(frame, patches)
    if estimate is None or len(patches) < _MIN_PATCH_COUNT:
        return frame.noise
    if (
        estimate.is_coarse
        and estimate_coarse_variance_factor(patches, np.asarray(frame.pattern), frame.noise) > 1
    ):
        return estimate.noise
    ratio = np.median(_compute_std_ratio(estimate.noise, frame.noise, estimate.levels))
    min_ratio, max_ratio = _AGREEMENT_RANGE
    return estimate.noise if ratio < min_ratio or (ratio > max_ratio and estimate.is_white) else frame.noise


def _estimate_from_patches(frame: Frame, patches: FloatArray) -> _Estimate | None:
    is_linear = frame.sensor == "linear"
    jointly, by_channel = _measure_linear(patches) if is_linear else _measure_mosaic(patches, frame)
    if jointly is None:
        return None
    joint = _fit_channels([_scale_variance(jointly, 1 / (1 + _TEXTURE_LEAKAGE * jointly.texture))])
    if frame.pattern is not None and frame.sensor == "bayer":
        factor = estimate_coarse_variance_factor(patches, frame.pattern, joint.noise)
        if factor > 1:
            noise = NoiseProfile(joint.noise.shot * factor, joint.noise.read * factor)
            return joint._replace(noise=noise, is_coarse=True)
    channels = [statistics for statistics in by_channel if statistics]
    if len(channels) < 3:
        return joint
    # In a linear frame, texture even in flat areas shows that the noise is correlated.
    correlation = _compute_min_texture(jointly) if is_linear else 0
    if correlation > _DEMOSAICKED_TEXTURE:
        # Even two pixels apart such noise is weak in the fine band, and a difference is mostly coarse.
        channels = [_scale_variance(statistics, statistics.spectral_tilt**0.8) for statistics in channels]
    separate = _fit_channels(channels)
    ratios = np.median(_compute_std_ratio(separate.noise, joint.noise, separate.levels), axis=0)
    # Slight correlation may be texture, but that would make each channel far noisier than all jointly.
    if correlation > _RESAMPLED_TEXTURE or (
        correlation > _WHITE_TEXTURE and ratios.max() < _MAX_SEPARATE_RATIO
    ):
        return separate._replace(is_white=False)
    # A single channel shows more texture, never less noise, unless the channels really differ.
    return separate if ratios.min() < _MIN_SEPARATE_RATIO else joint


def _scale_variance(statistics: PatchStatistics, factor: FloatArray | float) -> PatchStatistics:
    return replace(statistics, variance=statistics.variance * factor)


def _compute_min_texture(statistics: PatchStatistics) -> float:
    """Return the texture that remains in the flatter strata, which may be the noise's own correlation."""
    return float(np.quantile(statistics.texture, 0.25))


def _measure_mosaic(patches: FloatArray, frame: Frame) -> _Measurements:
    count, height, width = patches.shape
    pattern = np.zeros((1, 1), np.uint8) if frame.pattern is None else frame.pattern
    channels = tile_pattern(pattern, height, width).ravel()
    sites = np.vstack([np.indices((height, width)).reshape(2, -1), channels])
    samples = patches.reshape(count, 1, height * width)
    masks = [channels == channel for channel in np.unique(channels) if frame.pattern is not None]
    by_channel = [measure_patches(samples.compress(mask, axis=2), sites[:, mask]) for mask in masks]
    return measure_patches(samples, sites), by_channel


def _measure_linear(patches: FloatArray) -> _Measurements:
    """Single channels are measured at every second row and column."""

    def measure_parts(parts: list[FloatArray]) -> PatchStatistics | None:
        sites = np.indices(parts[0].shape[1:]).reshape(3, -1)
        return measure_patches(np.stack(parts, 1).reshape(len(patches), len(parts), sites.shape[1]), sites)

    _, height, width, _ = patches.shape
    phases = [patches[:, y : height - 1 + y : 2, x : width - 1 + x : 2] for y, x in np.ndindex(2, 2)]
    by_channel = [measure_parts([phase[..., channel, None] for phase in phases]) for channel in range(3)]
    return measure_parts([patches[:, :9, :9]]), by_channel


def _fit_channels(channels: list[PatchStatistics]) -> _Estimate:
    """Fit the statistics of each of three channels, or one set that stands for all."""
    shot, read = np.broadcast_to([_fit_noise_model(statistics) for statistics in channels], (3, 2)).T.copy()
    levels = [np.quantile(statistics.level, np.linspace(0.1, 0.9, 9)) for statistics in channels]
    is_white = all(_compute_min_texture(statistics) < _WHITE_TEXTURE for statistics in channels)
    return _Estimate(NoiseProfile(shot, read), np.maximum(np.transpose(levels), 0), is_white)


def _compute_std_ratio(noise: NoiseProfile, other: NoiseProfile, levels: FloatArray) -> FloatArray:
    variance, other_variance = (profile.shot * levels + profile.read + _EPSILON for profile in (noise, other))
    return np.sqrt(variance / other_variance)


def _fit_noise_model(statistics: PatchStatistics) -> FloatArray:
    """Return shot and read, by iteratively reweighted least squares on relative errors."""
    variance = statistics.variance
    relative_variance = 2 / statistics.degrees_of_freedom + 0.03**2
    level, unclipped_fraction = np.maximum(statistics.level, 0), np.ones_like(statistics.level)
    expected = variance + np.mean(variance) / 100 + _EPSILON
    for _ in range(_FIT_ITERATIONS):
        log_excess = np.maximum(np.log(variance / expected + _EPSILON), 0)
        outlier_penalty = log_excess**2 + (statistics.texture * np.minimum(5 * log_excess, 0.5)) ** 2
        weights = np.sqrt(statistics.area_fraction / (relative_variance + outlier_penalty)) / expected
        channel_weights = statistics.channel_weights * unclipped_fraction
        terms = np.array([(channel_weights * level).sum(axis=1), channel_weights.sum(axis=1)]).T
        coefficients = _solve_non_negative(terms * weights[:, None], variance * weights)
        expected = np.sqrt(expected * (terms @ coefficients + variance / 100 + _EPSILON))
        if statistics.clipping_level is not None:
            std = np.sqrt(coefficients[0] * level + coefficients[1] + _EPSILON)
            level, unclipped_fraction = estimate_unclipped_mean(
                statistics.level, statistics.clipping_level, std
            )
            level = np.maximum(level, 0)
    return coefficients


def _solve_non_negative(terms: FloatArray, values: FloatArray) -> FloatArray:
    """Return the two non-negative coefficients with which (n, 2) `terms` best give (n,) `values`."""
    unconstrained = np.linalg.lstsq(terms, values)[0]
    if unconstrained.min() >= 0:
        return unconstrained
    candidates = np.diag(values @ terms / (np.square(terms).sum(axis=0) + _EPSILON))
    return min(candidates, key=lambda coefficients: np.square(terms @ coefficients - values).sum())
