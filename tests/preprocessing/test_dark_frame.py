from dataclasses import replace

import numpy as np
import pytest
from skimage import data

from nightrender.decoding import read_frame
from nightrender.frame import Rect
from nightrender.preprocessing.dark_frame import build_master_dark, check_dark_frame, subtract_master_dark
from nightrender.preprocessing.normalization import normalize_samples
from tests.preprocessing.frames import SENSORS, make_frame, sample_scene

STD = 0.002
SCENE = (data.astronaut()[:480, :480] / 255) ** 2.2 * 0.1


def subtract_dark_frame(light, dark):
    check_dark_frame(dark)
    return subtract_master_dark(light, build_master_dark([dark]))


def get_signal(frame):
    return normalize_samples(frame, Rect(0, 0, frame.height, frame.width))


def compute_residual(sensor, fixed, random_rows=0.0):
    """Return the corrected frame minus the scene and its random noise, in standard deviations."""
    rng = np.random.default_rng(0)
    scene = sample_scene(SCENE, sensor)
    fixed = sample_scene(np.broadcast_to(np.atleast_3d(fixed), SCENE.shape), sensor)
    light_noise, dark_noise = (
        sample_scene(rng.normal(0, STD, SCENE.shape) + rng.normal(0, random_rows, (480, 1, 1)), sensor)
        for _ in range(2)
    )
    result = subtract_dark_frame(
        make_frame(scene + fixed + light_noise, sensor), make_frame(fixed + dark_noise, sensor)
    )
    return (get_signal(result) - scene - light_noise) / STD


def compute_rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize("sensor", SENSORS)
def test_glow_and_fixed_banding_are_removed_without_adding_noise(sensor):
    rng = np.random.default_rng(1)
    y, x = np.indices((480, 480))
    fixed = 0.03 * np.exp(-np.hypot(y, x) / 120) + rng.normal(0, STD, 480) + rng.normal(0, STD, (480, 1))
    # Plain subtraction leaves 1, and doing nothing 3.
    assert compute_rms(compute_residual(sensor, fixed + 0.002)) < (0.6 if sensor == "x-trans" else 0.4)


@pytest.mark.parametrize("width", [40, 80, 160])
def test_strong_glow_is_accepted_as_dark(width):
    y, x = np.indices((480, 480))
    glow = 0.15 * np.exp(-((np.hypot(y - 100, x) / width) ** 2))
    assert compute_rms(compute_residual("bayer", glow)) < 0.06 * compute_rms(glow / STD)


def test_random_noise_and_banding_are_not_subtracted():
    assert compute_rms(compute_residual("bayer", 0.0, random_rows=STD / 2)) < 0.12


def test_fixed_pixel_offsets_are_removed():
    fixed = np.random.default_rng(1).normal(0, 3 * STD, (480, 480))
    assert compute_rms(compute_residual("bayer", fixed)) < 1.1


@pytest.mark.parametrize("sensor", SENSORS)
def test_hot_pixels_are_removed_and_highlights_stay_saturated(sensor):
    rng = np.random.default_rng(2)
    scene = sample_scene(np.full((240, 240, 3), 0.05), sensor).copy()
    scene[60:120, 60:120] = 2
    fixed = 0.01 + (rng.random(scene.shape) < 0.003) * rng.uniform(0.03, 1.5, scene.shape)
    light, dark = (make_frame(x + rng.normal(0, STD, x.shape), sensor) for x in (scene + fixed, fixed))
    result = get_signal(subtract_dark_frame(light, dark))
    assert (result[66:114, 66:114] == 1).all()
    assert np.abs(result[scene < 1] - 0.05).max() < 6 * STD


def test_noise_clipped_at_black_is_not_an_offset():
    rng = np.random.default_rng(3)
    light, dark = (make_frame(rng.normal(level, 0.01, (200, 200)), floor=512) for level in (0.1, 0))
    assert get_signal(subtract_dark_frame(light, dark)).mean() == pytest.approx(0.1, abs=5e-4)


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("size", [(1, 1), (3, 5), (2, 90), (33, 17)])
def test_tiny_frames(sensor, size):
    light, dark = (
        make_frame(sample_scene(np.full((*size, 3), level), sensor), sensor) for level in (0.3, 0.01)
    )
    np.testing.assert_allclose(get_signal(subtract_dark_frame(light, dark)), 0.29, atol=2e-4)


def test_exposed_dark_frame_is_refused():
    light, black = make_frame(sample_scene(SCENE, "bayer")), np.zeros((480, 480))
    for dark, cause in [
        (make_frame(black + 0.2), "not dark"),
        (light, "not dark"),
        (make_frame(sample_scene(black[..., None] + [0.005, 0.012, 0.007], "bayer")), "not dark"),
    ]:
        with pytest.raises(ValueError, match=cause):
            subtract_dark_frame(light, dark)


def test_column_banding_of_real_dark_frame_is_removed(shared):
    frame = read_frame(shared / "raws/picamera-dark-frame.dng")
    light, dark = (replace(frame, samples=half, crop=None) for half in np.split(frame.samples, 2))
    before, after = get_signal(light), get_signal(subtract_dark_frame(light, dark))
    assert after[::2].mean(0).std() < 0.6 * before[::2].mean(0).std()
    assert after.std() < before.std()
