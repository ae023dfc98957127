"""Geometry acts on linear light, before tone mapping and dithering."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from nightrender import Renderer, Settings, UsageError
from nightrender.arrays import HOST
from nightrender.color import SRGB_TO_XYZ, srgb_to_linear
from nightrender.frame import NoiseProfile, RadialWarp, Rect
from nightrender.inference.tiling import Tile
from nightrender.rendering.geometry import apply_geometry
from nightrender.rendering.tile_buffer import TileBuffer, assemble_window
from testkit.dng import X_TRANS
from testkit.simulate import NO_NOISE, STRONG_NOISE, compute_psnr, make_uniform_image, simulate_frame

NEUTRAL = Settings(look="neutral")


@pytest.fixture(scope="module")
def star_frame():
    rng, sky = np.random.default_rng(0), np.zeros((384, 384))
    sky[*rng.integers(8, 376, (2, 150))] = rng.uniform(1, 4, 150)
    return simulate_frame(np.dstack([cv2.GaussianBlur(sky, None, 1) + 0.002] * 3), NO_NOISE)


@pytest.mark.parametrize("size", [377, 192, 96, 41])
def test_stars_keep_flux_at_any_size(renderer, star_frame, size):
    def measure_flux(settings):
        return srgb_to_linear(renderer.render(star_frame, settings) / 255).mean() - 0.002

    assert measure_flux(replace(NEUTRAL, size=size)) == pytest.approx(measure_flux(NEUTRAL), rel=0.02)


def test_resizing_matches_opencv_area_filter(renderer, photo):
    frame = simulate_frame(photo * 0.5)
    full, resized = (
        srgb_to_linear(renderer.render(frame, replace(NEUTRAL, size=size), depth=32)) for size in (None, 451)
    )
    error = resized - cv2.resize(full, (451, 299), interpolation=cv2.INTER_AREA)
    assert np.quantile(np.abs(error), 0.99) < 1e-4  # out-of-gamut pixels are clipped in another order


def test_resized_sky_has_no_banding(renderer):
    frame = simulate_frame(np.ones((384, 512, 3)) * np.linspace(0.02, 0.026, 512)[:, None], NO_NOISE)
    dithered, exact = (renderer.render(frame, replace(NEUTRAL, size=128), depth=depth) for depth in (8, 32))
    assert np.abs((dithered - exact * 255).mean(axis=0)).max() < 0.1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_crop_equals_that_part_of_the_whole_image(renderer, photo, orientation):
    frame = simulate_frame(photo[150:350, 200:460], stops=1, pattern="GBRG")
    frame = replace(frame, orientation=orientation, crop=Rect(3, 6, 190, 250))
    if orientation > 6:
        frame = replace(frame, warp=RadialWarp(np.array([[1, 0.98, 0.93]])))
    cropped = renderer.render(frame, Settings(crop=(101, 30, 70, 45)))
    assert compute_psnr(cropped, renderer.render(frame)[30:75, 101:171]) > 45


def test_crop_outside_image_is_refused(renderer, star_frame):
    with pytest.raises(UsageError, match="380,0,10,10 does not lie within the 384 x 384"):
        renderer.render(star_frame, Settings(crop=(380, 0, 10, 10)))


def test_warp_leaves_no_dark_ring_around_light(star_frame):
    image = np.full((384, 384, 3), 0.01, np.float32)
    image[60:64, 70:74] = 30
    warped = apply_geometry(image, replace(star_frame, warp=RadialWarp(np.array([[0.97, 0.95]]))))
    assert warped.min() == pytest.approx(0.01, rel=1e-3) and warped.max() > 25


def test_output_is_independent_of_block_shape(renderer, photo):
    frame = simulate_frame(photo[150:300, 200:400], stops=1)
    small_blocks = Renderer(device="cpu")
    small_blocks.pipeline.backend.block_shape = (24, 56)
    np.testing.assert_allclose(
        small_blocks.render(frame, depth=32), renderer.render(frame, depth=32), atol=1e-3
    )


def test_tile_buffer_completes_each_window_once_and_releases_tiles():
    rng = np.random.default_rng(0)
    image = rng.random((3, 90, 120), np.float32)
    starts = rng.integers(0, (90, 120), (40, 2)).tolist()
    windows = [Rect(*start, 17, 33).intersect(Rect(0, 0, 90, 120)) for start in starts]
    buffer, completed = TileBuffer(windows), []
    for rect in (Rect(top, left, 30, 40) for top in (0, 30, 60) for left in (0, 40, 80)):
        for index, tiles in buffer.add_tile(Tile(rect, image[:, *rect.slices])):
            assert np.array_equal(
                assemble_window(windows[index], tiles, HOST), image[:, *windows[index].slices]
            )
            completed.append(index)
    assert sorted(completed) == list(range(40)) and not buffer._tiles


@pytest.mark.parametrize("pattern", ["GRBG", X_TRANS, None], ids=["bayer", "x-trans", "linear"])
def test_variance_map_scales_noise_locally(renderer, pattern):
    frame = simulate_frame(make_uniform_image(0.05, 128), STRONG_NOISE, pattern=pattern)
    variance_map = np.ones((64, 64), np.float16)
    variance_map[:, 32:] = 1 / 64
    image = renderer.render(replace(frame, variance_map=variance_map), NEUTRAL, depth=32)
    assert image[:, 80:].std() > 3 * image[:, :48].std()  # understated noise is left in
    scaled = NoiseProfile(frame.noise.shot * 1.25, frame.noise.read * 1.25)
    equivalent = replace(frame, noise=scaled, variance_map=np.full((64, 64), 0.8, np.float32))
    assert compute_psnr(renderer.render(equivalent, NEUTRAL), renderer.render(frame, NEUTRAL)) > 60


def test_p3_output_has_the_same_color_in_wider_primaries(renderer):
    frame = simulate_frame(make_uniform_image((0.4, 0.05, 0.1), 64), NO_NOISE)
    srgb, p3 = (
        srgb_to_linear(renderer.render(frame, NEUTRAL, depth=32, color_space=name)[32, 32])
        for name in ("srgb", "p3")
    )
    p3_to_xyz = np.array([[0.48657, 0.26567, 0.19822], [0.22897, 0.69174, 0.07929], [0, 0.04511, 1.04394]])
    np.testing.assert_allclose(p3_to_xyz @ p3, SRGB_TO_XYZ @ srgb, atol=3e-4)
