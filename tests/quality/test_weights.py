"""Bounds on the shipped weights' scores, and on the measures of `testkit.artifacts`."""

from dataclasses import replace

import imageio.v3 as iio
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from nightrender import Renderer, Settings
from nightrender.frame import NoiseProfile
from nightrender.weights.noise_bands import NOISE_BANDS, REFERENCE_LEVEL
from testkit import artifacts
from testkit.dng import QUAD_BAYER, X_TRANS
from testkit.simulate import (
    BLACK,
    CAMERA_TO_SRGB,
    MILD_NOISE,
    NEUTRAL,
    STRONG_NOISE,
    WHITE,
    compute_luminance,
    compute_psnr,
    linear_to_srgb8,
    make_uniform_image,
    simulate_frame,
)


def test_stars_are_kept_and_hot_pixels_removed(renderer):
    star_retention, hot_pixel_error = artifacts.measure_stars_and_hot_pixels(renderer)
    assert star_retention > 0.8
    assert hot_pixel_error < 0.02


def test_sky_mottling_is_faint(renderer):
    assert artifacts.measure_sky_mottling(renderer) < 1.2


@pytest.mark.parametrize("clip_at_black", [False, True])
def test_deep_shadow_has_no_color_cast(renderer, clip_at_black):
    assert artifacts.measure_shadow_cast(renderer, clip_at_black) < 1


@pytest.mark.parametrize("pattern", ["RGGB", None])
def test_clipped_lamps_have_smooth_rims(renderer, pattern):
    assert artifacts.measure_lamp_roughness(renderer, pattern) < 8


def test_noiseless_photos_beat_ahd(renderer):
    assert artifacts.measure_gain_over_ahd(renderer, artifacts.load_photos()) > 2


def test_noiseless_night_scenes_beat_ahd(renderer, shared):
    assert artifacts.measure_gain_over_ahd(renderer, artifacts.load_night_scenes(shared / "nightset")) > 2


@pytest.mark.parametrize(("pattern", "min_psnr"), [("RGGB", 31.7), (X_TRANS, 30.4), (None, 31.6)])
def test_detail_is_kept_in_colored_light(renderer, pattern, min_psnr):
    assert artifacts.measure_colored_light(renderer, "low", pattern) > min_psnr


@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS, QUAD_BAYER, None])
@pytest.mark.parametrize("color", artifacts.LED_COLORS)
def test_colored_light_keeps_its_level(renderer, pattern, color):
    frame = simulate_frame(make_uniform_image(CAMERA_TO_SRGB @ color, 96), MILD_NOISE, 2, pattern)
    levels = renderer.render_linear(frame).camera_rgb.mean(axis=(0, 1)) / 65535
    strongest = np.argmax(color)
    assert levels[strongest] == pytest.approx(NEUTRAL[strongest] / 4, rel=0.06)


@pytest.mark.parametrize("stops", [0, 3, 6])
@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS])
@pytest.mark.parametrize("color", artifacts.LED_COLORS)
def test_clipped_white_lamp_in_colored_light_stays_neutral(renderer, stops, pattern, color):
    scene = make_uniform_image(CAMERA_TO_SRGB @ color * 0.3, 128)
    scene[56:72, 56:72] = 4 * 2**stops
    frame = simulate_frame(scene, (3e-4 / 2**stops, 1e-9), stops, pattern)
    lamp = renderer.render(frame, Settings(look="neutral", highlights=-1))[59:69, 59:69]
    assert np.ptp(lamp, axis=2).max() <= 2


@pytest.mark.parametrize("noise", [(1e-5, 1e-9), (4e-5, 1e-8), MILD_NOISE])
def test_linear_frame_with_little_noise_is_closer_to_the_scene_than_its_samples(renderer, noise):
    scene = artifacts.load_photos()[0]
    frame = simulate_frame(scene, noise, 2, pattern=None)
    undenoised = ((frame.samples.astype(float) - BLACK) / (WHITE - BLACK) * 4 / NEUTRAL) @ CAMERA_TO_SRGB.T
    expected = linear_to_srgb8(scene)
    psnr = compute_psnr(artifacts.render_neutral(renderer, frame), expected)
    assert psnr > compute_psnr(linear_to_srgb8(undenoised), expected)


def test_fine_texture_is_kept(renderer):
    assert artifacts.measure_texture_retention(renderer) > 0.75


@pytest.mark.parametrize("name", ["phone-low-light-crop.dng", "canon-550d-dusk-chart.dng"])
def test_denoising_removes_almost_no_detail_from_real_file(renderer, shared, name):
    assert abs(artifacts.measure_detail_loss(renderer, shared / "raws" / name)) < 0.03


@pytest.mark.parametrize("noise", [MILD_NOISE, STRONG_NOISE])
def test_other_sensors_score_close_to_bayer(renderer, noise):
    gaps = artifacts.measure_sensor_gaps(renderer, artifacts.load_photos(), noise)
    assert gaps["linear"] > 0
    assert min(gaps["X-Trans"], gaps["Quad Bayer"]) > -1.5


@pytest.mark.parametrize("pattern", ["RGGB", QUAD_BAYER, None])
def test_denoising_follows_variance_map(renderer, photo, pattern):
    assert min(artifacts.measure_variance_map_gap(renderer, photo[200:392, 220:412], pattern)) > -0.3


@pytest.mark.parametrize("pattern", ["RGGR GBBG GBBG RGGR", "GGRR BBGG BBGG GGRR"])
def test_quad_bayer_psnr_is_independent_of_pattern_offset(renderer, photo, pattern):
    scenes = [photo[200:392, 220:412]]
    assert (
        np.ptp([artifacts.measure_psnr(renderer, scenes, MILD_NOISE, p) for p in (pattern, QUAD_BAYER)]) < 0.5
    )


@pytest.mark.parametrize("pattern", ["RGGB", "BGGR"])
def test_partial_denoising_leaves_fine_uniform_achromatic_grain(renderer, pattern):
    frame = simulate_frame(make_uniform_image(0.15), STRONG_NOISE, stops=1, pattern=pattern)
    denoised, grainy, grainier = (
        renderer.render(frame, Settings("neutral", denoise=amount), depth=16) / 257
        for amount in (1, 0.7, 0.4)
    )
    grain = grainy - denoised
    gray = grain.mean(axis=2)
    assert (grainier - denoised).std() == pytest.approx(2 * grain.std(), rel=0.1)
    assert (grain - gray[..., None]).std() < 0.05 * gray.std()
    assert gaussian_filter(gray, 2).std() < 0.2 * gray.std()
    assert np.ptp([gray[y::2, x::2].std() for y, x in np.ndindex(2, 2)]) < 0.1 * gray.std()


def test_night_set_mean_psnr_exceeds_31_db(renderer, shared):
    scores = [
        compute_psnr(renderer.render(path, artifacts.NEUTRAL_LOOK), iio.imread(path.with_suffix(".png")))
        for path in sorted((shared / "nightset").glob("*.dng"))
    ]
    assert np.mean(scores) > 31


def test_paper_model_psnr_exceeds_fast_model(renderer):
    paper, fast = (
        artifacts.measure_psnr(r, artifacts.load_photos(), MILD_NOISE) for r in (Renderer("paper"), renderer)
    )
    assert paper > fast + 0.1


@pytest.mark.parametrize("band", list(NOISE_BANDS)[1:])
def test_image_is_continuous_across_band_border(renderer, photo, band):
    """Otherwise a time-lapse on the border would flicker."""
    shot = NOISE_BANDS[band][0] ** 2 / (4 * REFERENCE_LEVEL)
    frame = simulate_frame(photo[120:376, 200:456], (shot, 0), stops=2)
    frames = [
        replace(frame, noise=NoiseProfile(frame.noise.shot * k, frame.noise.read)) for k in (0.999, 1.001)
    ]
    below, above = (renderer.render(one, artifacts.NEUTRAL_LOOK, depth=16) for one in frames)
    assert 38 < compute_psnr(below / 257, above / 257) < 70
    assert compute_luminance(below).mean() == pytest.approx(compute_luminance(above).mean(), rel=0.01)
