from dataclasses import replace

import cv2
import numpy as np
import pytest
from skimage import data

from nightrender.analysis.noise import estimate_noise, resolve_noise_profile
from nightrender.decoding import read_frame
from nightrender.frame import NoiseProfile, Rect
from nightrender.preprocessing.binning import bin_frame
from nightrender.preprocessing.normalization import normalize_samples
from nightrender.preprocessing.thumbnail import compute_thumbnail
from testkit.simulate import STRONG_NOISE, make_uniform_image, simulate_frame
from tests.preprocessing.frames import SENSORS, add_noise, make_frame, sample_scene

# Through a lens, which also smooths away the photograph's own film grain.
SCENE = cv2.GaussianBlur((data.astronaut() / 255) ** 2.2, (0, 0), 0.7) * [0.15, 0.3, 0.2]
LEVELS = np.array([[0.005], [0.03], [0.15]])
MILD, STRONG = (2e-4, 1e-6), (3e-3, 5e-5)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_std(noise, levels=LEVELS):
    return np.sqrt(noise.shot * levels + noise.read)


def make_profile(shot, read):
    return NoiseProfile(np.ones(3) * shot, np.ones(3) * read)


def assert_close(frame, truth, tolerance, levels=LEVELS):
    expected = compute_std(make_profile(*truth), levels)
    np.testing.assert_allclose(compute_std(estimate_noise(frame), levels), expected, rtol=tolerance)


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("truth", [MILD, STRONG])
def test_estimate_matches_truth_for_every_sensor(sensor, truth, rng):
    assert_close(make_frame(add_noise(sample_scene(SCENE, sensor), *truth, rng), sensor), truth, 0.08)


def test_estimate_ignores_banding_hot_pixels_saturation_and_padding(rng):
    signal = add_noise(sample_scene(SCENE, "bayer"), *STRONG, rng)
    signal += rng.normal(0, 0.007, (512, 1)) + rng.normal(0, 0.004, 512) + (rng.random((512, 512)) < 1e-3) / 3
    signal[:200, :300] = 2
    signal[:, -40:] = 0
    assert_close(make_frame(signal, black=1024), STRONG, 0.05)


@pytest.mark.parametrize("floor", [64, 60])
@pytest.mark.parametrize("exposure", [0, 0.1, 1])
def test_noise_clipped_at_black_is_estimated_before_clipping(floor, exposure, rng):
    signal = add_noise(sample_scene(SCENE * exposure, "bayer"), *STRONG, rng)
    assert_close(make_frame(signal, black=64, white=1023, floor=floor), STRONG, 0.06, LEVELS * exposure)


def test_coarse_quantization_counts_as_noise(rng):
    signal = add_noise(sample_scene(SCENE, "bayer"), 1e-4, 4e-6, rng)
    assert_close(make_frame(signal, black=16, white=271), (1e-4, 4e-6 + 1 / 12 / 255**2), 0.08)


@pytest.mark.parametrize("sensor", ["bayer", "linear"])
def test_separately_scaled_channels_are_estimated_separately(sensor, rng):
    gains = np.array([2.2, 1, 1.7])
    signal = sample_scene(add_noise(SCENE, *STRONG, rng) * gains, sensor)
    assert_close(make_frame(signal, sensor, black=2048), (STRONG[0] * gains, STRONG[1] * gains**2), 0.08)


def test_demosaicked_noise_is_measured_two_pixels_apart(rng):
    clean = sample_scene(SCENE, "bayer")
    rough, smooth = (
        cv2.cvtColor(make_frame(x).samples, cv2.COLOR_BayerRGGB2RGB) / (16383 - 512)
        for x in (add_noise(clean, 0, 5e-5, rng), clean)
    )
    error = rough - smooth
    variance = np.var(error[:, 2:] - error[:, :-2], axis=(0, 1)) / 2
    assert_close(make_frame(rough, "linear"), (0, variance), 0.15, LEVELS[:2])


def test_slightly_correlated_noise_is_measured_for_each_channel(rng):
    frame = make_frame(
        add_noise(sample_scene(SCENE.repeat(2, 0).repeat(2, 1), "bayer"), *STRONG, rng), black=1024
    )
    small = bin_frame(replace(frame, noise=make_profile(*STRONG)), 341)
    assert_close(small, (small.noise.shot, small.noise.read), 0.12)


@pytest.mark.parametrize("is_stated", [False, True])
def test_noise_correlated_within_each_plane_is_not_understated(is_stated, rng):
    clean = sample_scene(SCENE, "bayer")
    kernel = np.array([0.1, 0, 1, 0, 0.1])
    noise = cv2.sepFilter2D(add_noise(clean, *STRONG, rng) - clean, -1, kernel, kernel) / (kernel @ kernel)
    frame = make_frame(clean + noise, black=1024, noise=make_profile(*STRONG) if is_stated else None)
    ratio = compute_std(resolve_noise_profile(frame)) / compute_std(make_profile(*STRONG))
    # The filter keeps a sample's variance, and multiplies the amplitude at zero frequency by 1.41.
    assert ratio.min() > 1.08
    assert ratio.max() < 1.41


def test_texture_shared_by_channels_is_not_noise():
    texture = 0.1 + data.grass() / 255
    frame = make_frame(sample_scene(texture[..., None] * [0.15, 0.3, 0.2], "bayer"))
    green = normalize_samples(frame, Rect(0, 0, 512, 512))[::2, 1::2]
    apparent = np.std(np.diff(np.diff(green, axis=0), axis=1)) / 2
    assert compute_std(estimate_noise(frame), 0.17).max() < apparent / 5


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("size", [(1, 1), (2, 300), (5, 7), (17, 16), (90, 70)])
@pytest.mark.parametrize(("level", "sigma"), [(0, 0), (0.2, 0), (2, 0), (0, 0.01), (0.3, 0.2)])
def test_estimate_is_finite_for_any_frame(sensor, size, level, sigma, rng):
    with np.errstate(all="raise", under="ignore"):
        noise = estimate_noise(make_frame(sample_scene(rng.normal(level, sigma, (*size, 3)), sensor), sensor))
    assert noise.shot.shape == noise.read.shape == (3,)
    assert noise.shot.min() >= 0 and noise.read.min() >= 0
    assert compute_std(noise, level).max() <= 3 * sigma + 1e-6


def test_estimate_ignores_samples_outside_the_crop(rng):
    signal = add_noise(sample_scene(SCENE, "bayer"), *STRONG, rng)
    signal[:, :201] = rng.normal(0, 1e-4, (512, 201))
    assert_close(make_frame(signal, crop=Rect(3, 201, 500, 311)), STRONG, 0.05)


@pytest.mark.parametrize(
    ("error", "is_kept"), [(1, True), (0.6, True), (1.5, True), (0.25, False), (3, False)]
)
def test_stated_profile_is_kept_unless_contradicted(error, is_kept, rng):
    stated = make_profile(STRONG[0] * error, STRONG[1] * error)
    frame = make_frame(add_noise(sample_scene(SCENE, "bayer"), *STRONG, rng), noise=stated)
    assert (resolve_noise_profile(frame) is stated) == is_kept
    assert resolve_noise_profile(replace(frame, samples=frame.samples[:12, :12])) is stated


def test_texture_does_not_overrule_stated_profile():
    stated = make_profile(1e-7, 1e-10)
    assert (
        resolve_noise_profile(
            make_frame(sample_scene(data.grass()[..., None] / [900, 500, 700], "bayer"), noise=stated)
        )
        is stated
    )


def test_estimate_matches_night_set_levels(shared):
    for path in sorted((shared / "nightset").glob("*.dng")):
        frame = read_frame(path)
        levels = np.quantile(np.clip(compute_thumbnail(frame, 64), 0, 1), [0.1, 0.5, 0.9])[:, None]
        assert_close(frame, (3e-4, 6e-4**2) if "mild" in path.name else (3.45e-3, 7.2e-3**2), 0.05, levels)
        assert frame.noise is None or resolve_noise_profile(frame) is frame.noise


def test_estimate_matches_std_of_real_dark_frame(shared):
    frame = read_frame(shared / "raws/picamera-dark-frame.dng")
    green = normalize_samples(frame, Rect(0, 0, frame.height, frame.width))[::2, 1::2]
    unbanded = green - green.mean(0) - green.mean(1, keepdims=True) + green.mean()
    assert compute_std(estimate_noise(frame), green.mean())[1] == pytest.approx(unbanded.std(), rel=0.08)


def test_correct_profile_of_uniform_frame_is_kept():
    for seed in range(12):
        frame = simulate_frame(make_uniform_image(0.15), STRONG_NOISE, stops=1, seed=seed)
        assert resolve_noise_profile(frame) is frame.noise
