from dataclasses import replace

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from nightrender.frame import Rect
from nightrender.preprocessing.normalization import interpolate_shading, normalize_samples
from nightrender.preprocessing.thumbnail import compute_thumbnail
from tests.preprocessing.frames import SENSORS, make_frame, sample_scene


@pytest.mark.parametrize("sensor", ["bayer", "linear"])
@pytest.mark.parametrize("rect", [Rect(0, 0, 12, 18), Rect(3, 5, 7, 9), Rect(11, 17, 1, 1)])
def test_patterned_black_level_is_removed_at_any_phase(sensor, rect):
    rng = np.random.default_rng(0)
    planes = (3,) if sensor == "linear" else ()
    black = rng.uniform(50, 90, (2, 3, *planes))
    signal = rng.uniform(-0.04, 1.1, (12, 18, *planes))
    samples = signal * (1000 - black.max()) + np.tile(black, (6, 6, 1)[: black.ndim])
    frame = replace(make_frame(signal, sensor), samples=samples.astype(np.float32), black=black, white=1000.0)
    result = normalize_samples(frame, rect)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, signal[rect.slices], atol=1e-6)
    np.testing.assert_allclose(
        compute_thumbnail(frame, 1)[0, 0, 1], compute_green_mean(signal, sensor), atol=1e-6
    )


def compute_green_mean(signal, sensor):
    return signal[..., 1].mean() if sensor == "linear" else (signal[::2, 1::2] + signal[1::2, ::2]).mean() / 2


def test_shading_interpolation_matches_scipy():
    grid = np.random.default_rng(0).uniform(1, 3, (4, 6, 3))
    frame = make_frame(np.zeros((31, 50)), shading=grid)
    rows, columns = np.array([0, 7.5, 30]), np.arange(50)
    expected = RegularGridInterpolator((np.linspace(0, 30, 4), np.linspace(0, 49, 6)), grid)(
        tuple(np.meshgrid(rows, columns, indexing="ij"))
    )
    np.testing.assert_allclose(
        interpolate_shading(frame, rows, columns), np.moveaxis(expected, 2, 0), rtol=1e-5
    )
    np.testing.assert_allclose(interpolate_shading(frame, [-9], [80])[:, 0, 0], grid[0, -1], rtol=1e-6)
    assert interpolate_shading(replace(frame, shading=None), rows, columns) is None


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("size", [(1, 1), (1, 40), (5, 3), (97, 131), (600, 13)])
def test_thumbnail_of_uniform_frame_is_uniform(sensor, size):
    color = np.array([-0.01, 0.5, 0.25] if min(size) > 5 and sensor != "monochrome" else [0.5] * 3)
    frame = make_frame(
        sample_scene(np.ones((*size, 3)) * color, sensor), sensor, shading=np.full((1, 1, 3), 3.0)
    )
    thumbnail = compute_thumbnail(frame, 16)
    assert thumbnail.dtype == np.float32
    assert max(thumbnail.shape[:2]) <= 16
    np.testing.assert_allclose(thumbnail, np.broadcast_to(3 * color, thumbnail.shape), atol=2e-4)


def test_thumbnail_holds_block_means_of_all_samples():
    signal = np.random.default_rng(0).random((64, 96))
    thumbnail = compute_thumbnail(make_frame(signal), 12)
    np.testing.assert_allclose(
        thumbnail[..., 2], signal[1::2, 1::2].reshape(8, 4, 12, 4).mean((1, 3)), atol=1e-4
    )
    corner = np.zeros((65, 97))
    corner[-1, -1] = 1
    assert compute_thumbnail(make_frame(corner), 12)[-1, -1, 0] == pytest.approx(1 / 25)
