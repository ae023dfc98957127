"""`limit_hot_pixels` on simulated skies, whose hot pixels and lights are known."""

import numpy as np
import pytest
import torch

from nightrender.arrays import HOST
from nightrender.evaluation.sensor import sample_cfa
from nightrender.frame import NoiseProfile
from nightrender.inference.torch_backend import TorchSpace
from nightrender.preprocessing.hot_pixels import limit_hot_pixels
from testkit.dng import QUAD_BAYER, X_TRANS, parse_pattern

SIZE, SKY_LEVEL, NOISE_STD = 200, 0.01, 0.001
NOISE = NoiseProfile(np.full(3, 0.5 * NOISE_STD**2 / SKY_LEVEL), np.full(3, 0.5 * NOISE_STD**2))
#: 23 apart, so that they fall on every site of each CFA.
POSITIONS = np.array(list(np.ndindex(8, 8))) * 23 + 18

each_sensor = pytest.mark.parametrize("sensor", ["RGGB", X_TRANS, QUAD_BAYER, "linear", "monochrome"])


def expose_sky(sensor, lights=0):
    """Return noisy samples of a sky plus (SIZE, SIZE, 3) `lights`, and the CFA's period."""
    signal, period = np.full((SIZE, SIZE, 3), SKY_LEVEL) + lights, 1
    if sensor == "monochrome":
        signal = signal.mean(axis=2)
    elif sensor != "linear":
        pattern = parse_pattern(sensor)
        signal, period = sample_cfa(signal, pattern), len(pattern)
    noise_std = np.sqrt(signal * NOISE.shot[0] + NOISE.read[0])
    return np.random.default_rng(0).normal(signal, noise_std).astype(np.float32), period


def draw_lights(color, sigma, peak):
    centers = POSITIONS + np.random.default_rng(1).uniform(-0.5, 0.5, POSITIONS.shape)
    rows, columns = np.ogrid[:SIZE, :SIZE]
    profile = sum(np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / (2 * sigma**2)) for y, x in centers)
    return profile[..., None] * np.array(color) * peak * NOISE_STD


@each_sensor
@pytest.mark.parametrize("excess", [20, 500])
@pytest.mark.parametrize(
    ("pair_offset", "max_error"),
    [((0, 0), 2), ((0, 1), 4.5), ((1, 0), 4.5), ((0, 2), 2), ((2, 0), 2), ((2, 2), 2)],
)
def test_hot_pixels_and_pairs_are_reduced_to_noise_level(sensor, excess, pair_offset, max_error):
    samples, period = expose_sky(sensor)
    indices = tuple(np.concatenate([POSITIONS, POSITIONS + pair_offset]).T)
    samples[indices] += excess * NOISE_STD
    errors = limit_hot_pixels(samples, period, NOISE, HOST)[indices] - SKY_LEVEL
    assert np.abs(errors).mean() < max_error * NOISE_STD


@each_sensor
@pytest.mark.parametrize(
    ("color", "sigma", "peak"),
    [((0.5, 1, 0.6), 0.7, 30), ((0.5, 1, 0.6), 0.9, 8), ((1, 0, 0), 1.3, 100), ((0, 0, 1), 1.3, 100)],
    ids=["sharp star", "faint star", "pure red", "pure blue"],
)
def test_points_of_light_keep_their_flux(sensor, color, sigma, peak):
    samples, period = expose_sky(sensor, draw_lights(color, sigma, peak))
    flux = (samples - expose_sky(sensor)[0]).sum()
    assert (samples - limit_hot_pixels(samples.copy(), period, NOISE, HOST)).sum() < 0.05 * flux


@each_sensor
def test_noise_and_thin_lines_are_unchanged(sensor):
    lines = np.zeros((SIZE, SIZE, 3))
    lines[50], lines[:, 51], lines[np.diag_indices(SIZE)] = (50 * NOISE_STD,) * 3
    samples, period = expose_sky(sensor, lines)
    is_changed = limit_hot_pixels(samples.copy(), period, NOISE, HOST) != samples
    assert is_changed.mean() < 2e-4
    assert not is_changed[lines[..., 0] > 0].any()


@each_sensor
def test_dense_evaluation_on_a_device_matches_the_host(sensor):
    samples, period = expose_sky(sensor, draw_lights((1, 0.3, 0.1), 0.6, 40))
    samples[np.random.default_rng(2).random(samples.shape) < 0.003] += 15 * NOISE_STD
    actual = limit_hot_pixels(torch.tensor(samples), period, NOISE, TorchSpace(torch.device("cpu")))
    np.testing.assert_allclose(actual, limit_hot_pixels(samples, period, NOISE, HOST), atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (12, 40), (13, 13), (45, 13)])
def test_small_noiseless_input_is_unchanged(shape):
    samples = limit_hot_pixels(np.zeros(shape, np.float32), 2, NoiseProfile(np.zeros(3), np.zeros(3)), HOST)
    assert samples.shape == shape
    assert not samples.any()
