"""The filters of the network's output, on constructed images."""

import numpy as np
import pytest
import torch

from nightrender.arrays import HOST
from nightrender.inference.torch_backend import TorchSpace
from nightrender.rendering.linear_filters import desaturate_highlights, raise_clipped_channels, suppress_grid
from nightrender.weights.config import InputKind
from nightrender.weights.graphs import NetworkInput
from tests.preprocessing.frames import sample_scene

GAIN = np.array([2.0, 1.0, 1.5])
#: Daylight, tungsten with exposure, and shade.
WHITE_BALANCES = [(2.0, 1.0, 1.5), (1.8, 1.26, 5.4), (2.9, 1.0, 1.2)]
CLIPPED_RED = (2.0, 0.2, 0.05)
INTERIOR = np.s_[:, 2:-2, 2:-2]


def make_patterned_image(color, period, contrast):
    """Return (3, 72, 72) `color` times a random pattern with a mean of 1 in each channel."""
    pattern = np.random.default_rng(0).uniform(-contrast, contrast, (3, period, period))
    pattern -= pattern.mean(axis=(1, 2), keepdims=True)
    factors = 1 + np.tile(pattern, (72 // period, 72 // period))
    return (np.reshape(color, (3, 1, 1)) * factors).astype(np.float32)


@pytest.mark.parametrize("color", [CLIPPED_RED, (0.3, 1.0, 0.2), (0.1, 0.3, 1.5), (1.2, 1.2, 1.2)])
@pytest.mark.parametrize("period", [2, 4])
def test_faint_pattern_in_a_clipped_color_is_removed(color, period):
    filtered = suppress_grid(make_patterned_image(color, period, 0.02), GAIN, HOST)
    np.testing.assert_allclose(filtered[INTERIOR], make_patterned_image(color, 1, 0)[INTERIOR], rtol=1e-5)


@pytest.mark.parametrize("color", [(0.95, 0.95, 0.95), (0.6, 0.06, 0.02), (0, 0, 0), (-0.01, 0, -0.02)])
def test_unclipped_neutral_highlights_and_dim_colors_keep_their_texture(color):
    image = make_patterned_image(color, 2, 0.02)
    assert np.array_equal(suppress_grid(image.copy(), GAIN, HOST), image)


def test_edge_of_a_clipped_light_stays_sharp():
    image = make_patterned_image(CLIPPED_RED, 1, 0)
    image[..., 36:] = 0.01
    filtered = suppress_grid(image.copy(), GAIN, HOST)
    assert np.array_equal(filtered[..., 36:], image[..., 36:])
    assert filtered[0, :, :36].min() > 0.95 * CLIPPED_RED[0]


@pytest.mark.parametrize("apply_filter", [suppress_grid, desaturate_highlights])
def test_dense_evaluation_on_a_device_matches_the_host(apply_filter):
    rng = np.random.default_rng(0)
    image = (rng.random((3, 99, 80)) * np.where(rng.random((99, 80)) < 0.003, 2, 0.3)).astype(np.float32)
    actual = apply_filter(torch.tensor(image), GAIN, TorchSpace(torch.device("cpu")))
    assert not np.array_equal(actual, image)
    np.testing.assert_allclose(actual, apply_filter(image, GAIN, HOST), atol=1e-6)


@pytest.mark.parametrize("gain", WHITE_BALANCES)
def test_saturated_pixel_turns_neutral_and_pixels_below_saturation_keep_their_color(gain):
    rng = np.random.default_rng(0)
    pixels = np.column_stack([gain, rng.uniform(-0.1, 0.87, (3, 999)) * min(gain)])[:, None]
    filtered = desaturate_highlights(pixels.copy(), np.array(gain), HOST)
    np.testing.assert_allclose(filtered[:, 0, 0], max(gain))
    assert np.array_equal(filtered[..., 1:], pixels[..., 1:])


@pytest.mark.parametrize("gain", WHITE_BALANCES)
@pytest.mark.parametrize("weak_channel", range(3))
def test_clipped_color_turns_neutral_gradually(gain, weak_channel):
    """The slope, in stops per stop, is the factor by which residual noise grows into mottling."""
    pixels = np.tile(np.reshape(gain, (3, 1, 1)), 1000)
    stops = np.linspace(-4, 0, 1000)
    pixels[weak_channel] *= 2**stops
    filtered = desaturate_highlights(pixels, np.array(gain), HOST)[weak_channel, 0]
    slopes = np.gradient(np.log2(filtered), stops)
    assert slopes.min() > -1e-9
    assert slopes.max() < 5


@pytest.mark.parametrize("space", [HOST, TorchSpace(torch.device("cpu"))])
@pytest.mark.parametrize("sensor", ["x-trans", "quad-bayer"])
@pytest.mark.parametrize("start", range(8, 14))
def test_clipped_channel_is_raised_only_inside_the_light(space, sensor, start):
    scene = np.full((36, 36, 3), 0.1)
    scene[start:28, start:28, 0] = 1
    colors = sample_scene(np.broadcast_to(np.arange(3), scene.shape), sensor)
    arrays = {
        "samples": sample_scene(scene, sensor)[None],
        "measured": colors == np.arange(3)[:, None, None],
        "gain": np.tile(GAIN[:, None, None], (36, 36)),
    }
    inputs = NetworkInput(
        InputKind.MOSAIC, **{k: space.upload(v[None].astype(float)) for k, v in arrays.items()}
    )
    rgb = np.asarray(raise_clipped_channels(space.upload(np.zeros((3, 36, 36))), inputs, space))
    assert (rgb[0, start + 2 : 26, start + 2 : 26] == GAIN[0]).all()
    assert not rgb[np.moveaxis(scene, 2, 0) < 1].any()
