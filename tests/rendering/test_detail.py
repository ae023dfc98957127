"""`restore_detail` on constructed network outputs."""

import numpy as np
import pytest
import torch

from nightrender.rendering.detail import restore_detail
from nightrender.weights.config import InputKind
from nightrender.weights.graphs import NetworkInput

GAIN = np.array([4, 2, 3], np.float32)[:, None, None]
NOISE_STD = 1e-3
INTERIOR = np.s_[:, 5:-5, 5:-5]


def make_inputs(samples, convert=np.asarray):
    """Return the input for (1 or 3, H, W) `samples` that states read noise of NOISE_STD."""
    arrays = (samples, GAIN, 0 * GAIN, 0 * GAIN + NOISE_STD**2)
    return NetworkInput(InputKind.RGB, *(convert(array[None].astype(np.float32)) for array in arrays))


def make_noise(std, seed, channel_count=3):
    return np.random.default_rng(seed).normal(0, std, (channel_count, 64, 64))


@pytest.mark.parametrize("channel_count", [1, 3])
def test_attenuated_texture_is_restored(channel_count):
    texture = make_noise(0.02, 0, channel_count)
    output, expected = (0.2 + texture / 2) * GAIN, (0.2 + texture) * GAIN
    restored = restore_detail(output.copy(), make_inputs(0.2 + texture))
    assert (restored - expected)[INTERIOR].std() < 0.3 * (output - expected)[INTERIOR].std()


def test_noise_within_its_profile_does_not_return():
    scene = 0.2 + make_noise(0.02, 0)
    restored = restore_detail(scene * GAIN, make_inputs(scene + make_noise(NOISE_STD, 1)))
    assert np.array_equal(restored, scene * GAIN)


def test_flat_area_stays_flat_when_noise_exceeds_its_profile():
    output = np.full((3, 64, 64), 0.25) * GAIN
    restored = restore_detail(output.copy(), make_inputs(0.25 + make_noise(5 * NOISE_STD, 1)))
    assert np.array_equal(restored, output)


def test_saturated_pixels_keep_the_reconstruction():
    scene = 0.2 + make_noise(0.02, 0)
    scene[1] += 1.5
    assert np.array_equal(restore_detail(scene * GAIN, make_inputs(scene.clip(max=1))), scene * GAIN)


def test_torch_matches_numpy():
    texture = make_noise(0.005, 0)
    output = ((0.2 + texture / 2) * GAIN).astype(np.float32)
    actual = restore_detail(torch.tensor(output), make_inputs(0.2 + texture, torch.tensor))
    np.testing.assert_allclose(actual, restore_detail(output, make_inputs(0.2 + texture)), atol=1e-6)
