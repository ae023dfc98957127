from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
import torch
from torch.nn import functional as F

from nightrender.data.synthetic.dataset import SyntheticDataset
from nightrender.data.synthetic.optics import sample_camera_matrices
from nightrender.data.synthetic.procedural import draw_night_scene
from nightrender.data.synthetic.sampler import BatchSampler
from nightrender.data.synthetic.scenes import SceneBank, read_scene
from nightrender.data.synthetic.sensor import Sensor, sample_sensor
from nightrender.errors import InputError

CPU = torch.device("cpu")
SHOT, READ = 1e-3, 3e-3**2
SENSOR_COUNT, SIZE = 100, 48


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def dataset():
    scenes = [draw_night_scene(np.random.default_rng(0), 96), np.ones((1, 1, 3), np.float32)]
    fractions = {"mosaic_fraction": 0.2, "rgb_fraction": 0.01, "flat_fraction": 0.05}
    return SyntheticDataset(scenes, scenes[:1], batch_size=16, crop_size=24, device=CPU, **fractions)


def make_sensor(**changes):
    ones = torch.ones(SENSOR_COUNT, 1, 1, 1)
    sensor = Sensor(ones, SHOT * ones, READ * ones, ones, 0 * ones, BatchSampler(SENSOR_COUNT, CPU))
    return replace(sensor, **changes)


def expose_uniform_light(sensor, level, channel_count=1):
    light = torch.full((SENSOR_COUNT, channel_count, SIZE, SIZE), level)
    return sensor.expose_mosaic(light) if channel_count == 1 else sensor.expose_rgb(light, 0 * sensor.shot)


def measure_variance(samples):
    """Return a low quantile over the sensors, to exclude those with hot pixels or banding."""
    return samples.flatten(1).var(1).quantile(0.2).item()


def test_batch_is_finite_and_depends_only_on_seed(dataset):
    for seed in range(20):
        batches = []
        for step in range(2):
            torch.manual_seed(seed)
            batches.append(dataset.load_batch(step))
        torch.testing.assert_close(*batches, rtol=0, atol=0)
        assert [tuple(part.shape[:2]) for part in batches[0]] == [(12, 8), (3, 28), (1, 24), (16, 3), (16, 3)]
        assert all(part.isfinite().all() for part in batches[0])


def test_validation_is_fixed_and_preserves_generator_state(dataset):
    state, first = torch.get_rng_state(), list(dataset.iterate_validation_batches())
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(5)
    torch.testing.assert_close(first, list(dataset.iterate_validation_batches()), rtol=0, atol=0)


def test_camera_matrices_preserve_white_and_invert():
    forward, inverse = sample_camera_matrices(BatchSampler(200, CPU))
    torch.testing.assert_close(forward.sum(2), torch.ones(200, 3))
    torch.testing.assert_close(inverse, torch.linalg.inv(forward))


@pytest.mark.parametrize("level", [0.02, 0.3])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_sample_variance_follows_noise_model_and_variance_map(level, channel_count):
    variance_map = torch.ones(1, 1, SIZE, SIZE)
    variance_map[..., SIZE // 2 :] = 1 / 16
    samples = expose_uniform_light(make_sensor(variance_map=variance_map), level, channel_count)
    assert samples.flatten(1).mean(1).median() == pytest.approx(level, rel=0.01)
    expected = SHOT * level + READ
    assert list(map(measure_variance, samples.chunk(2, dim=3))) == pytest.approx(
        [expected, expected / 16], rel=0.1
    )


def test_correlated_noise_keeps_pixel_variance_and_raises_binned_variance():
    samples = expose_uniform_light(make_sensor(is_correlated=torch.ones(SENSOR_COUNT, 1, 1, 1)), 0.3)
    expected = SHOT * 0.3 + READ
    assert measure_variance(samples) == pytest.approx(expected, rel=0.08)
    binned = F.avg_pool2d(F.pixel_unshuffle(samples, 2), 4)
    assert 1.3 < binned.flatten(1).var(1).median() * 16 / expected < 2.5


def test_hot_pixels_include_same_color_pairs():
    is_hot = expose_uniform_light(make_sensor(), 0.02) > 0.02 + 6 * (SHOT * 0.02 + READ) ** 0.5
    assert (is_hot & is_hot.roll(2, 3)).sum() > 0.03 * is_hot.sum() > 0


def test_variance_maps_range_from_single_frames_to_deep_merges():
    maps = sample_sensor(BatchSampler(1000, CPU), SIZE).variance_map
    minima, maxima = maps.flatten(1).aminmax(dim=1)
    assert maps[..., ::2, ::2].equal(maps[..., 1::2, 1::2])
    assert 0.8 < (minima == 1).float().mean() < 0.95
    assert 1 / 30 <= minima.min() < 1 / 25
    assert ((minima < 0.2) & (maxima == 1)).any()


def test_each_crop_comes_from_one_image():
    bank = SceneBank([np.full((9, 40, 3), 0.25, np.float32), np.full((33, 2, 3), 0.75, np.float32)], CPU)
    crops = bank.sample_crops(BatchSampler(40, CPU), 24)
    assert {tuple(crop.unique().tolist()) for crop in crops} == {(0.25,), (0.75,)}


def test_crops_favor_detail_and_include_flat_areas():
    image = np.full((128, 1024, 3), 0.25, np.float32)
    image[:, 512:] = np.random.default_rng(0).random((128, 512, 1))
    is_flat = SceneBank([image], CPU).sample_crops(BatchSampler(400, CPU), 16).flatten(1).std(1) < 1e-3
    assert 0.05 < is_flat.float().mean() < 0.25


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 3)])
@pytest.mark.parametrize(("code", "expected"), [(np.uint8(188), 0.50289), (np.uint16(20000), 0.07584)])
def test_integer_scene_is_read_as_srgb_at_full_depth(tmp_path, shape, code, expected):
    (tmp_path / "gray.PNG").write_bytes(cv2.imencode(".png", np.full(shape, code))[1])
    np.testing.assert_allclose(read_scene(tmp_path / "gray.PNG"), np.full((5, 6, 3), expected), atol=2e-5)


def test_float_scene_is_read_as_linear_radiance(tmp_path):
    radiance = np.random.default_rng(0).uniform(1, 50, (3, 5, 6)).astype(np.float16)
    tifffile.imwrite(tmp_path / "hdr.tif", radiance, photometric="rgb", planarconfig="separate")
    assert np.ptp(read_scene(tmp_path / "hdr.tif") / radiance.transpose(1, 2, 0)) < 1e-6


def test_unreadable_scene_is_named(tmp_path):
    (tmp_path / "broken.jpg").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        read_scene(tmp_path / "broken.jpg")
