from dataclasses import replace

import numpy as np
import pytest

from nightrender.frame import NoiseProfile, Rect
from nightrender.preprocessing.binning import bin_frame
from nightrender.preprocessing.normalization import normalize_samples
from tests.preprocessing.frames import PATTERNS, SENSORS, make_frame, sample_scene


def get_signal(frame):
    return normalize_samples(frame, Rect(0, 0, frame.height, frame.width))


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("factor", [2, 3, 4, 5])
def test_binning_preserves_levels_and_states_its_noise(sensor, factor):
    color = np.array([0.1, 0.4, 0.2])
    clean = sample_scene(np.ones((60 * factor + 1, 101 * factor + 1, 3)) * color, sensor)
    expected = 0.4 if sensor == "monochrome" else np.broadcast_to(color, (60, 101, 3))
    np.testing.assert_allclose(get_signal(bin_frame(make_frame(clean, sensor), 100)), expected, atol=1e-4)

    noise = NoiseProfile(np.zeros(3), np.full(3, 1e-4))
    binned = bin_frame(make_frame(np.random.default_rng(0).normal(clean, 0.01), sensor, noise=noise), 100)
    assert binned.sensor == ("monochrome" if sensor == "monochrome" else "linear")
    if sensor == "linear":
        assert binned.noise is None
    else:
        np.testing.assert_allclose(get_signal(binned).std((0, 1)), np.sqrt(binned.noise.read), rtol=0.05)


@pytest.mark.parametrize("sensor", ["bayer", "gbrg", "linear"])
@pytest.mark.parametrize("factor", [2, 3, 4])
def test_gray_gradient_stays_neutral(sensor, factor):
    y, x = np.indices((30 * factor, 40 * factor))
    gray = (x + 2 * y) / 500
    binned = get_signal(bin_frame(make_frame(sample_scene(np.dstack([gray] * 3), sensor), sensor), 40))
    expected = gray.reshape(30, factor, 40, factor).mean((1, 3))
    np.testing.assert_allclose(binned[1:-1, 1:-1], np.dstack([expected] * 3)[1:-1, 1:-1], atol=1e-4)


@pytest.mark.parametrize("sensor", PATTERNS)
def test_highlight_stays_saturated_with_a_neutral_edge(sensor):
    scene = 1.0 * (np.hypot(*np.indices((120, 120)) - 57.3) < 40)
    frame = make_frame(scene, sensor)
    binned = get_signal(bin_frame(frame, 30))
    assert (binned[9:19, 9:19] == 1).all()
    balanced = binned[binned.max(2) < 1] * frame.white_balance
    red, green, blue = balanced.sum(0)
    assert green > 0.7 * max(red, blue)  # plain means give 0.5


def test_noise_clipped_at_black_leaves_no_bias():
    samples = np.random.default_rng(0).normal(0.002, 0.01, (400, 400))
    frame = make_frame(samples, floor=512, noise=NoiseProfile(np.zeros(3), np.full(3, 1e-4)))
    assert get_signal(frame).mean() > 0.005
    assert get_signal(bin_frame(frame, 100)).mean() == pytest.approx(0.002, abs=6e-4)


def test_crop_determines_factor_and_is_scaled():
    binned = bin_frame(make_frame(np.zeros((300, 420)), crop=Rect(7, 10, 281, 399), orientation=6), 100)
    assert (binned.samples.shape, binned.crop, binned.orientation) == ((100, 140, 3), Rect(2, 3, 93, 133), 6)


@pytest.mark.parametrize("size", [(1, 1), (150, 199), (3, 900)])
def test_frame_too_small_to_halve_is_unchanged(size):
    frame = make_frame(np.zeros(size))
    assert bin_frame(frame, 100) is frame


@pytest.mark.parametrize("sensor", ["bayer", "x-trans", "linear"])
@pytest.mark.parametrize(("size", "factor"), [((240, 400), 2), ((243, 401), 3), ((245, 407), 4)])
def test_variance_map_predicts_binned_noise(sensor, size, factor):
    variance_map = np.full(((size[0] + 1) // 2, (size[1] + 1) // 2), 0.1, np.float32)
    variance_map[:, 120:] = 1
    std = 1e-6 * np.sqrt(variance_map.repeat(2, 0).repeat(2, 1)[: size[0], : size[1], None])
    samples = sample_scene(np.random.default_rng(0).normal(0, std, (*size, 3)), sensor).astype(np.float32)
    noise = NoiseProfile(np.zeros(3), np.full(3, 1e-12))
    frame = make_frame(samples, sensor, black=0, white=1, noise=noise, variance_map=variance_map)
    binned = bin_frame(replace(frame, samples=samples), 400 // factor)
    assert binned.variance_map.shape == ((binned.height + 1) // 2, (binned.width + 1) // 2)
    factors = binned.variance_map.repeat(2, 0).repeat(2, 1)[: binned.height, : binned.width, None]
    standardized = get_signal(binned) / np.sqrt(factors * binned.noise.read)
    for part in np.split(standardized, [240 // factor], axis=1):
        assert part.std() == pytest.approx(1, rel=0.06)
