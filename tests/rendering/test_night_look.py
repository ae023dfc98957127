import colorsys
from dataclasses import replace

import numpy as np
import pytest
from skimage.data import astronaut

from nightrender import Settings
from nightrender.color import FROM_LINEAR_SRGB, srgb_to_linear
from nightrender.frame import NoiseProfile
from nightrender.inspection import describe_frame
from testkit.look import convert_to_lab, measure_look
from testkit.simulate import (
    BLACK,
    MILD_NOISE,
    STRONG_NOISE,
    WHITE,
    compute_luminance,
    decode_srgb,
    make_uniform_image,
    simulate_frame,
)

SIZE = 128
RADIUS = np.hypot(*(np.indices((SIZE, SIZE)) - SIZE // 2))
LOW_NOISE = (1e-6, 1e-10)
SODIUM_LIGHT = (1, 0.45, 0.12)


@pytest.fixture(scope="module")
def scene(photo):
    return photo[::3, ::4]


@pytest.fixture(scope="module")
def gray_scene(photo):
    return photo[200::2, 200:450:2].mean(axis=2, keepdims=True)


def compute_median_luminance(image):
    return np.median(compute_luminance(image))


def compute_stops_between(first, second):
    return abs(np.log2(compute_median_luminance(first) / compute_median_luminance(second)))


def compute_ring_means(image, radii):
    width = radii.step
    return np.array([image[(start <= RADIUS) & (start + width > RADIUS)].mean(axis=0) for start in radii])


def simulate_led(color):
    glow = 0.5 * np.exp(-((RADIUS / 14) ** 2))
    return simulate_frame(make_uniform_image(0.003, SIZE) + glow[..., None] * color)


def store_lower(frame, stops):
    """Return the same light as float samples `stops` further below white."""
    scale = 2.0**-stops
    samples = (frame.samples.astype(np.float32) - BLACK) * np.float32(scale / (WHITE - BLACK))
    noise = NoiseProfile(frame.noise.shot * scale, frame.noise.read * scale**2)
    return replace(frame, samples=samples, black=np.zeros((1, 1)), white=1.0, noise=noise)


@pytest.mark.parametrize("level", [1, 1 / 8])
def test_two_stops_of_underexposure_change_less_than_half_a_stop(renderer, scene, level):
    images = [renderer.render(simulate_frame(scene * level / divisor)) for divisor in (1, 4)]
    assert compute_stops_between(*images) < 0.5


@pytest.mark.parametrize("compensation", ["baseline_exposure", "profile_gain_stops", "exposure_value"])
def test_same_light_stored_eight_stops_lower_gives_same_image(renderer, scene, compensation):
    frame = replace(simulate_frame(scene / 16), exposure_value=3)
    lower = store_lower(frame, 8)
    lower = replace(lower, **{compensation: getattr(lower, compensation) + 8})
    assert np.abs(renderer.render(lower).astype(int) - renderer.render(frame)).mean() < 0.5


def test_night_is_darker_than_day(renderer, scene):
    frame = simulate_frame(scene / 2)
    day, night = (renderer.render(replace(frame, exposure_value=value)) for value in (14, 1))
    assert 0.1 < compute_median_luminance(day) < 0.25
    assert 0.015 < compute_median_luminance(night) < compute_median_luminance(day) / 2.5


def test_snow_by_day_is_no_darker_than_the_camera_intended(renderer):
    frame = replace(simulate_frame(make_uniform_image(0.5, 64), stops=3), exposure_value=14)
    assert compute_median_luminance(renderer.render(frame)) > 0.5


def test_overexposed_moonlit_sky_stays_dark_and_moon_stays_white(renderer):
    sky = make_uniform_image((0.12, 0.16, 0.25), SIZE) + 60 * (RADIUS < 10)[..., None]
    overexposed, normal = (
        renderer.render(replace(simulate_frame(sky / 2**stops), exposure_value=stops - 3)) for stops in (0, 2)
    )
    assert compute_median_luminance(overexposed) < 0.05
    assert compute_stops_between(overexposed, normal) < 0.5
    assert overexposed[RADIUS < 7].mean(axis=0).min() > 250


@pytest.mark.parametrize("noise", [MILD_NOISE, STRONG_NOISE])
@pytest.mark.parametrize("clip_at_black", [False, True])
def test_lens_cap_frame_stays_black(renderer, noise, clip_at_black):
    frame = simulate_frame(make_uniform_image(0, SIZE), noise, clip_at_black=clip_at_black)
    assert renderer.render(frame).mean() < 3


@pytest.mark.parametrize("name", ["picamera-dark-frame.dng", "nikon-d500-near-black.dng"])
def test_real_dark_frame_stays_black(renderer, shared, name):
    assert renderer.render(shared / "raws" / name, Settings(crop=(0, 0, 256, 256))).mean() < 3


def test_faint_signal_far_above_the_noise_is_exposed_normally(renderer, scene):
    frame = simulate_frame(scene / 4)
    faint = store_lower(frame, 10)
    faint.samples[20:22, 20:22] = 1
    assert renderer.render(faint).mean() == pytest.approx(renderer.render(frame).mean(), rel=0.1)


def test_black_level_error_leaves_shadows_black_and_neutral(renderer, scene):
    silhouette = scene / 32
    silhouette[100:] = 0
    frame = simulate_frame(silhouette)
    half_read_noise = 0.5 * np.sqrt(MILD_NOISE[1]) * (WHITE - BLACK)
    measures = measure_look(renderer.render(replace(frame, black=frame.black - half_read_noise)))
    assert measures.darkest < 3
    assert measures.shadow_cast < 2


def test_vignetting_correction_leaves_empty_corners_dark_and_neutral(renderer):
    frame = simulate_frame(make_uniform_image(0.01, SIZE) * (RADIUS < 25)[..., None])
    shading = 1 + 2 * np.square(np.mgrid[-1:1:9j, -1:1:9j]).sum(axis=0)[..., None] * np.ones(3)
    half_read_noise = 0.5 * np.sqrt(MILD_NOISE[1]) * (WHITE - BLACK)
    image = renderer.render(replace(frame, black=frame.black - half_read_noise, shading=shading))
    lightness, a, b = convert_to_lab(image[RADIUS > 70]).mean(axis=1)
    assert lightness < convert_to_lab(image[RADIUS < 20])[0].mean() / 4
    assert np.hypot(a, b) < 2


def test_toe_keeps_shadow_steps_distinct(renderer):
    levels = np.array([0.001, 0.002, 0.004, 0.008, 0.1, 0.1, 0.1, 0.1])
    frame = simulate_frame(make_uniform_image(1, SIZE) * levels.repeat(16)[:, None], LOW_NOISE)
    steps = renderer.render(frame, depth=32)[:, 8:64:16].mean(axis=(0, 2)) * 255
    assert np.diff(steps).min() > 1


@pytest.mark.parametrize("ground", [0.003, 0.03, 0.3])
@pytest.mark.parametrize("color", [(1, 1, 1), (1, 0.6, 0.2)])
def test_lamp_is_white_and_has_no_dark_ring(renderer, ground, color):
    lamp = 60 * (RADIUS < 14) + 3 * ground * np.exp(-RADIUS / 17)
    image = renderer.render(simulate_frame(make_uniform_image(ground, SIZE) + lamp[..., None] * color))
    assert image[RADIUS < 11].mean(axis=0).min() > 250
    assert np.diff(compute_ring_means(image, range(17, 60, 4)).mean(axis=1)).max() < 1


@pytest.mark.parametrize("color", [(0, 0.05, 1), (1, 0.01, 0), (-0.05, 0, 1)])
def test_led_keeps_its_hue_and_brightens_to_its_center(renderer, color):
    rings = compute_ring_means(renderer.render(simulate_led(color)), range(0, 24, 4))
    assert (np.diff(decode_srgb(rings.astype(np.uint8)).sum(axis=1)) < 0).all()
    hue = colorsys.rgb_to_hsv(*np.maximum(color, 0))[0]
    assert all(abs((colorsys.rgb_to_hsv(*ring)[0] - hue + 0.5) % 1 - 0.5) < 16 / 360 for ring in rings)


def test_blue_led_does_not_turn_violet(renderer):
    red, green, _ = compute_ring_means(renderer.render(simulate_led((0, 0, 1))), range(0, 20, 4)).T
    assert (green > red + 10).all()


def test_p3_keeps_an_led_color_outside_srgb(renderer):
    frame = simulate_led((-0.2, 1, -0.02))
    ring = (RADIUS > 24) & (RADIUS < 27)
    p3_rgb = decode_srgb(renderer.render(frame, color_space="p3"))[ring].mean(axis=0)
    red, green, _ = np.linalg.solve(FROM_LINEAR_SRGB["p3"], p3_rgb)
    assert red < -0.1 * green


def test_stars_keep_their_color(renderer):
    sky = make_uniform_image(0.002, SIZE)
    star = 0.1 * np.exp(-(RADIUS[56:73, 56:73, None] ** 2) / 4)
    sky[24:41, 24:41] += star * (1, 0.7, 0.4)
    sky[88:105, 88:105] += star * (0.6, 0.75, 1)
    image = renderer.render(replace(simulate_frame(sky, LOW_NOISE, pattern=None), exposure_value=0)).astype(
        int
    )
    warm, cool = (image[center - 3 : center + 4, center - 3 : center + 4].mean((0, 1)) for center in (32, 96))
    assert warm[0] > 1.2 * warm[2]
    assert cool[2] > 1.1 * cool[0]


def test_street_light_stays_slightly_warm_and_sunset_keeps_its_color(renderer, gray_scene):
    frame = simulate_frame(gray_scene * SODIUM_LIGHT)

    def compute_warmth(exposure_value, wb="camera"):
        image = renderer.render(replace(frame, exposure_value=exposure_value), Settings(wb=wb))
        red, _, blue = np.median(image, axis=(0, 1))
        return red / blue

    assert 1.2 < compute_warmth(2) < 0.7 * compute_warmth(2, "daylight")
    assert compute_warmth(13) == pytest.approx(compute_warmth(13, "daylight"), rel=0.03)


def test_white_light_beside_street_light_turns_less_blue_than_under_one_balance(renderer, gray_scene):
    scene = gray_scene * SODIUM_LIGHT
    scene[:16, :16] = 0.05
    frame = replace(simulate_frame(scene), exposure_value=2)
    kelvin = describe_frame(frame)["look"]["kelvin"]
    mixed, single = (renderer.render(frame, Settings(wb=wb))[2:14, 2:14] for wb in ("camera", kelvin))
    assert 0.85 * convert_to_lab(single)[2].mean() < convert_to_lab(mixed)[2].mean() < 0


@pytest.mark.parametrize("exposure_value", [4, 12])
def test_skin_that_fills_the_frame_keeps_its_hue_and_chroma(renderer, exposure_value):
    face = srgb_to_linear(astronaut()[80:176, 180:268] / 255) / 2
    image = renderer.render(replace(simulate_frame(face), exposure_value=exposure_value))
    _, a, b = convert_to_lab(image[40:56, 12:28]).mean(axis=(1, 2))
    assert np.hypot(a, b) > 10
    assert 35 < np.degrees(np.arctan2(b, a)) < 75


def test_missing_white_balance_is_estimated_by_night_look_only(renderer, gray_scene):
    frame = replace(simulate_frame(gray_scene * (1, 0.8, 0.55)), exposure_value=13)
    missing = replace(frame, has_white_balance=False)
    assert measure_look(renderer.render(missing)).cast < measure_look(renderer.render(frame)).cast / 3
    neutral = Settings(look="neutral")
    np.testing.assert_array_equal(renderer.render(missing, neutral), renderer.render(frame, neutral))


def test_smooth_sky_does_not_band(renderer):
    sky = make_uniform_image((0.5, 0.7, 1), 256) * np.linspace(0.03, 0.033, 256)[:, None, None]
    frame = simulate_frame(sky, LOW_NOISE)
    dithered, exact = renderer.render(frame).mean(1), renderer.render(frame, depth=16).mean(1) / 257
    assert np.abs(dithered - exact).max() < 0.1


@pytest.mark.parametrize("look", ["night", "neutral"])
def test_each_control_moves_its_measure(renderer, photo, look):
    frame = simulate_frame(photo[150::4, 200:450:4] * np.linspace(0.2, 2, 63)[:, None])

    def measure_controls(**controls):
        image = renderer.render(frame, Settings(look=look, **controls))
        gray = image.mean(axis=2)
        return {
            "exposure": gray.mean(),
            "shadows": np.quantile(gray, 0.1),
            "blacks": np.quantile(gray, 0.02),
            "highlights": np.quantile(gray, 0.97),
            "contrast": gray.std(),
            "saturation": np.ptp(image, axis=2).mean(),
            "tint": image[..., ::2].mean() / image[..., 1].mean(),
        }

    for name, default in measure_controls().items():
        less, more = (measure_controls(**{name: value})[name] for value in (-1, 1))
        assert less * 1.03 < default < more / 1.03, name


def test_tint_applies_to_linear_output(renderer):
    frame = simulate_frame(make_uniform_image(0.1, 32))
    gains = renderer.render_linear(frame, Settings(tint=1)).white_balance
    np.testing.assert_allclose(gains / frame.white_balance, [2**0.5, 1, 2**0.5])


def test_sharpening_steepens_an_edge_without_halo_or_more_noise(renderer):
    edge = 0.05 + 0.2 / (1 + np.exp((32 - np.arange(64)) / 0.7))
    frame = simulate_frame(make_uniform_image(1, 64) * edge[:, None])
    soft, default, strong = (
        renderer.render(frame, Settings(sharpen=amount)).mean(axis=2) for amount in (0, None, 2)
    )
    slopes = [np.diff(image.mean(axis=0)).max() for image in (soft, default, strong)]
    assert slopes[0] * 1.15 < slopes[1] < slopes[2]
    assert default.mean(axis=0).min() > soft.mean(axis=0).min() - 2
    assert default.mean(axis=0).max() < soft.mean(axis=0).max() + 2
    assert default[:, :20].std() < 1.2 * soft[:, :20].std()


def test_sharpening_adds_no_halo_to_a_sharp_edge(renderer):
    edge = np.where(np.arange(64) < 32, 0.05, 0.25)
    frame = simulate_frame(make_uniform_image(1, 64) * edge[:, None], LOW_NOISE, pattern=None)
    soft, default = (
        renderer.render(frame, Settings(sharpen=amount)).mean(axis=(0, 2)) for amount in (0, None)
    )
    assert np.ptp(default) < np.ptp(soft) + 3


def test_neutral_look_sharpens_only_on_request(renderer, gray_scene):
    frame = simulate_frame(gray_scene * np.ones(3))
    default, off, on = (
        renderer.render(frame, Settings(look="neutral", sharpen=amount)).astype(int)
        for amount in (None, 0, 1)
    )
    np.testing.assert_array_equal(default, off)
    assert np.abs(np.diff(on, axis=1)).max() > np.abs(np.diff(off, axis=1)).max()


@pytest.mark.parametrize("ground", [0.003, 0.1])
def test_hdr_lifts_lamps_and_leaves_midtones(renderer, ground):
    scene = make_uniform_image(ground, SIZE) + 60 * (RADIUS < 8)[..., None]
    image = renderer.render_hdr(replace(simulate_frame(scene), exposure_value=3))
    stops = image.gain_map / 255 * image.headroom_stops
    assert stops[RADIUS < 5].min() > 1.5
    assert stops[compute_luminance(image.sdr) < 0.25].max() < 0.02


def test_bracket_keeps_highlights_four_stops_over_the_intended_white(renderer):
    scene = make_uniform_image(0.03, SIZE)
    scene[:48] = np.array([2, 4, 8, 14]).repeat(32)[:, None]
    image = renderer.render_hdr(replace(simulate_frame(scene, LOW_NOISE, stops=4), exposure_value=8))
    sdr = compute_luminance(image.sdr)
    hdr = sdr * 2 ** (image.gain_map / 255 * image.headroom_stops)
    assert np.median(sdr[64:]) > 0.01
    assert np.diff(image.sdr[20, 16::32, 1].astype(int)).min() >= 3
    assert np.diff(np.log2(hdr[20, 16::32])).min() > 0.2


def test_hdr_keeps_a_bright_sky_by_day_moderate(renderer):
    scene = make_uniform_image(0.15, SIZE)
    scene[:64] = 0.9
    image = renderer.render_hdr(replace(simulate_frame(scene), exposure_value=14))
    assert 0 < image.gain_map[:60].mean() / 255 * image.headroom_stops < 1.2
