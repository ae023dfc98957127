"""Measures of the artifacts that PSNR misses, on simulated frames unless stated otherwise.

Each takes a `Renderer`. `pattern` is a CFA as `simulate_frame` takes it.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import rawpy
from scipy.ndimage import convolve1d, gaussian_filter, laplace
from skimage import data
from skimage.color import deltaE_ciede2000, rgb2lab

from nightrender import Settings
from nightrender.color import srgb_to_linear
from testkit.dng import QUAD_BAYER, X_TRANS
from testkit.simulate import (
    CAMERA_TO_SRGB,
    MILD_NOISE,
    NEUTRAL,
    NO_NOISE,
    STRONG_NOISE,
    WHITE,
    compute_luminance,
    compute_psnr,
    decode_srgb,
    linear_to_srgb8,
    make_uniform_image,
    save_frame,
    simulate_frame,
)

NEUTRAL_LOOK = Settings(look="neutral")
OTHER_SENSORS = {"X-Trans": X_TRANS, "Quad Bayer": QUAD_BAYER, "linear": None}
#: The (shot, read) variance and the underexposure in stops of a frame in each noise band.
NOISE_LEVELS = {
    "clean": ((4e-5, 1e-4**2), 2),
    "low": (MILD_NOISE, 2),
    "medium": (STRONG_NOISE, 1),
    "high": (STRONG_NOISE, 3),
}
_SKY_LEVEL = 0.01
#: Red and blue LED light in white-balanced camera RGB, as pure as in a real photo of a light show.
LED_COLORS = ((1, 0.08, 0.06), (0.045, 0.06, 1))


def load_photos():
    """Return three photos from scikit-image, in linear sRGB. The weights were not trained on them."""
    return [srgb_to_linear(read()[:384, 64:448] / 255) for read in (data.astronaut, data.rocket, data.coffee)]


def load_night_scenes(directory):
    """Return the night set's eight clean scenes, in linear sRGB."""
    return [srgb_to_linear(iio.imread(path) / 255) for path in sorted(Path(directory).glob("*-mild.png"))]


def render_neutral(renderer, frame):
    """Return the neutral look as sRGB values from 0 to 255, with 16-bit precision."""
    return renderer.render(frame, NEUTRAL_LOOK, depth=16) / 257


def measure_psnr(renderer, scenes, noise, pattern="RGGB", stops=2):
    """Return the mean PSNR of `scenes`, underexposed by `stops`."""
    images = (render_neutral(renderer, simulate_frame(scene, noise, stops, pattern)) for scene in scenes)
    return np.mean([compute_psnr(image, linear_to_srgb8(s)) for image, s in zip(images, scenes, strict=True)])


def measure_sensor_gaps(renderer, scenes, noise):
    """Return the PSNR of each of OTHER_SENSORS minus that of Bayer, on the same scenes and noise."""
    bayer = measure_psnr(renderer, scenes, noise)
    return {name: measure_psnr(renderer, scenes, noise, cfa) - bayer for name, cfa in OTHER_SENSORS.items()}


def measure_gain_over_ahd(renderer, scenes):
    """Return the mean PSNR gain over LibRaw's AHD on noiseless mosaics, read from files with no noise tag."""
    gains, interior = [], np.s_[8:-8, 8:-8]
    options = {"no_auto_bright": True, "adjust_maximum_thr": 0, "gamma": (1, 1), "output_bps": 16}
    with tempfile.TemporaryDirectory() as directory:
        for scene in scenes:
            path = save_frame(simulate_frame(scene, NO_NOISE), Path(directory, "clean.dng"))
            with rawpy.imread(str(path)) as raw:
                ahd = linear_to_srgb8(raw.postprocess(use_camera_wb=True, **options) / 65535)
            expected, image = linear_to_srgb8(scene)[interior], render_neutral(renderer, path)
            gains.append(compute_psnr(image[interior], expected) - compute_psnr(ahd[interior], expected))
    return np.mean(gains)


def _make_grid_positions(rng):
    """Return 49 (row, column) positions, 32 pixels apart, at random positions of the CFA."""
    return np.array(list(np.ndindex(7, 7))) * 32 + 20 + rng.integers(2, size=(49, 2))


def measure_stars_and_hot_pixels(renderer):
    """Render stars 2.4 pixels wide with peaks of 0.1 to 0.8, and saturated hot pixels between them.

    Returns:
        The mean fraction of its peak that a star keeps, and the largest linear error at a hot pixel.
    """
    rng, (rows, columns) = np.random.default_rng(0), np.indices((256, 256))
    positions = _make_grid_positions(rng)
    stars = sum(
        0.1 * 8 ** rng.random() * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / 2) for y, x in positions
    )
    frame = simulate_frame(make_uniform_image(_SKY_LEVEL, 256) + stars[..., None], MILD_NOISE, stops=2)
    star_indices, hot_indices = tuple(positions.T), tuple((positions + 16).T)
    frame.samples[hot_indices] = WHITE
    image = renderer.render(frame, NEUTRAL_LOOK, depth=16)
    retention = (compute_luminance(image) - _SKY_LEVEL)[star_indices] / stars[star_indices]
    return retention.mean(), np.abs(decode_srgb(image)[hot_indices] - _SKY_LEVEL).max()


def measure_hot_pixel_pairs(renderer, band, pattern="RGGB", distance=2):
    """Return the mean error, in 8-bit levels, at hot pixel pairs `distance` apart, 30 sigma above the sky.

    In-camera hot pixel filters leave pairs two apart, and samples that share an amplifier fail as adjacent
    ones. The error is that of the worst channel.
    """
    (shot, read), stops = NOISE_LEVELS[band]
    sky = make_uniform_image(_SKY_LEVEL, 256)
    frame = simulate_frame(sky, (shot, read), stops, pattern)
    first = _make_grid_positions(np.random.default_rng(0))
    second = first + np.where(np.arange(len(first))[:, None] % 2, (0, distance), (distance, 0))
    indices = tuple(np.concatenate([first, second]).T)
    frame.samples[indices] += round(30 * (shot * _SKY_LEVEL / 2**stops + read) ** 0.5 * WHITE)
    return np.abs(render_neutral(renderer, frame) - linear_to_srgb8(sky))[indices].max(axis=1).mean()


def measure_correlated_noise(renderer, band, pattern="RGGB"):
    """Return the 99.9th percentile of the error, in 8-bit levels, on a flat gray with correlated noise.

    The noise has the stated variance per pixel, and 1.7 times the expected variance after 4×4 binning of one
    Bayer plane, as measured on a Sony at ISO 12800. What remains of it is seen as scratches and specks.
    """
    noise, stops = NOISE_LEVELS[band]
    scene = make_uniform_image(0.05, 256)
    clean, frame = (simulate_frame(scene, variance, stops, pattern) for variance in (NO_NOISE, noise))
    residual = frame.samples.astype(float) - clean.samples
    taps = np.array([0.1, 0, 1, 0, 0.1]) / 1.02**0.5
    for axis in (0, 1):
        residual = convolve1d(residual, taps, axis, mode="wrap")
    image = render_neutral(renderer, replace(frame, samples=(clean.samples + residual).astype(np.float32)))
    return np.quantile(np.abs(image - np.median(image, axis=(0, 1)))[8:-8, 8:-8], 0.999)


def measure_faint_stars(renderer, band, pattern="RGGB"):
    """Render a dense field of red and blue stars, whose peaks are 3 to 24 times the sky's noise.

    Returns:
        The fraction of the stars' red-minus-blue signal that is kept; and the 99.5th percentile of the false
        light in empty sky, in noise standard deviations, which grows when stars are joined into streaks.
    """
    (shot, read), stops = NOISE_LEVELS[band]
    rng, sigma = np.random.default_rng(0), 0.9
    noise_std = (shot * _SKY_LEVEL * 2**stops + read * 4**stops) ** 0.5
    peaks = (rng.random((256, 256)) < 0.01) * 3 * 8 ** rng.random((256, 256)) * noise_std
    colors = 1 + rng.choice([-0.4, 0.4], (256, 256, 1)) * np.array([1, 0, -1])
    stars = gaussian_filter(peaks[..., None] * colors, (sigma, sigma, 0)) * 2 * np.pi * sigma**2
    frame = simulate_frame(stars + _SKY_LEVEL, (shot, read), stops, pattern)
    rendered = srgb_to_linear(render_neutral(renderer, frame) / 255) - _SKY_LEVEL
    color, expected_color = ((x[..., 0] - x[..., 2]).ravel() for x in (rendered, stars.clip(max=1)))
    false_light = (rendered - stars)[..., 1][stars[..., 1] < 0.1 * noise_std]
    return color @ expected_color / (expected_color @ expected_color), np.quantile(
        false_light, 0.995
    ) / noise_std


def measure_clipping_grid(renderer, band, pattern="RGGB"):
    """Return the worst two-pixel grid, in 8-bit levels, under strong and pale light that clips a channel."""
    (shot, read), stops = NOISE_LEVELS[band]
    noise, amplitudes = (shot * 2**stops, read * 4**stops), []
    for color in ((5, 0.02, 0.02), (4, 0.3, 0.02), (0.05, 0.1, 2.5), (1.3, 1.3, 1.3), (0.9, 1.1, 1.55)):
        frame = simulate_frame(make_uniform_image(color, 96), noise, 0, pattern)
        image = renderer.render(frame, replace(NEUTRAL_LOOK, exposure=-1), depth=16) / 257
        phase_means = image[12:-12, 12:-12].reshape(36, 2, 36, 2, 3).mean(axis=(0, 2))
        amplitudes.append(np.ptp(phase_means, axis=(0, 1)).max())
    return max(amplitudes)


def measure_colored_light(renderer, band, pattern="RGGB"):
    """Return the mean PSNR of three photos that are lit by each of LED_COLORS."""
    noise, stops = NOISE_LEVELS[band]
    camera_photos = [photo[96:288, 96:288] @ np.linalg.inv(CAMERA_TO_SRGB).T for photo in load_photos()]
    scenes = [(photo.clip(0) * color) @ CAMERA_TO_SRGB.T for photo in camera_photos for color in LED_COLORS]
    return measure_psnr(renderer, scenes, noise, pattern, stops)


def measure_small_lights(renderer, band, pattern="RGGB"):
    """Return the fraction of their strongest channel's flux that red and blue LEDs keep.

    They are 3.3 pixels wide, with peaks of 60 times the sky's noise, or at most a third of saturation.
    """
    (shot, read), stops = NOISE_LEVELS[band]
    peak = min(60 * (shot * _SKY_LEVEL * 2**stops + read * 4**stops) ** 0.5, 2**stops / 3)
    impulses, sigma = np.zeros((256, 256)), 1.4
    impulses[tuple(_make_grid_positions(np.random.default_rng(0)).T)] = peak * 2 * np.pi * sigma**2
    lights, fractions = gaussian_filter(impulses, sigma), []
    is_lit = lights > 0.02 * peak
    for color in LED_COLORS:
        scene = lights[..., None] * (CAMERA_TO_SRGB @ color) + _SKY_LEVEL
        image = renderer.render_linear(simulate_frame(scene, (shot, read), stops, pattern))
        levels = (image.camera_rgb / 65535 * 2**stops / NEUTRAL)[..., np.argmax(color)]
        fractions.append((levels - _SKY_LEVEL)[is_lit].sum() / lights[is_lit].sum())
    return np.mean(fractions)


def measure_variance_map_gap(renderer, scene, pattern="RGGB"):
    """Render a merge of 16 frames whose central square has the noise of one frame.

    Returns:
        The square's PSNR minus its PSNR in that one frame alone; and the same for the surroundings, against
        a frame that is merged everywhere. Both are near 0 if the variance map is followed.
    """
    (shot, read), size = STRONG_NOISE, min(scene.shape[:2]) // 4 * 4
    scene, is_single = scene[:size, :size], np.pad(np.ones((size // 2, size // 2), bool), size // 4)
    single, merged = (simulate_frame(scene, (shot / n, read / n), 1, pattern) for n in (1, 16))
    samples = merged.samples.copy()
    samples[is_single] = single.samples[is_single]
    variance_map = np.where(is_single[::2, ::2], 1, 1 / 16).astype(np.float32)
    image = render_neutral(renderer, replace(single, samples=samples, variance_map=variance_map))
    expected = linear_to_srgb8(scene)
    return tuple(
        compute_psnr(image[mask], expected[mask])
        - compute_psnr(render_neutral(renderer, frame)[mask], expected[mask])
        for frame, mask in ((single, is_single), (merged, ~is_single))
    )


def measure_sky_mottling(renderer):
    """Return the standard deviation of a* and b* over a flat sky in the `high` noise band."""
    frame = simulate_frame(make_uniform_image((0.04, 0.05, 0.09), 512), *NOISE_LEVELS["high"])
    return np.hypot(*rgb2lab(render_neutral(renderer, frame) / 255)[16:-16, 16:-16, 1:].std(axis=(0, 1)))


def measure_shadow_cast(renderer, clip_at_black):
    """Return the CIEDE2000 error of the mean color of a very noisy, deep shadow."""
    shadow = make_uniform_image(0.006, 256)
    image = render_neutral(
        renderer, simulate_frame(shadow, STRONG_NOISE, stops=2, clip_at_black=clip_at_black)
    )
    return deltaE_ciede2000(
        rgb2lab(image.mean(axis=(0, 1)) / 255), rgb2lab(linear_to_srgb8(shadow[0, 0]) / 255)
    )


def measure_lamp_roughness(renderer, pattern="RGGB"):
    """Measure dots and jagged rims where the channels of smooth lamps clip, in the night look.

    Returns:
        The 99.9th percentile of a pixel's distance from the mean of its four neighbors, in 8-bit levels.
    """
    glow = 10 / (1 + np.hypot(*(np.indices((128, 128, 1))[:2] - 64)) ** 2 / 100) ** 1.5
    colors = [(1, 0.5, 0.1), (0.1, 0.3, 1), (1, 0.03, 0.02), (0.3, 1, 0.6), (1, 1, 1), (0.6, 0.8, 1)]
    frames = [simulate_frame(glow * color + _SKY_LEVEL, MILD_NOISE, 0, pattern) for color in colors]
    images = np.array([renderer.render(frame, depth=16) / 257 for frame in frames])
    return np.quantile(np.abs(laplace(images, axes=(1, 2))) / 4, 0.999)


def measure_texture_retention(renderer):
    """Return the lowest fraction of fine contrast that is kept in three textures, at mild noise."""
    fractions = []
    for read in (data.brick, data.grass, data.gravel):
        scene = srgb_to_linear(read()[:256, :256, None] / 255) * (0.5, 0.4, 0.3)
        image = render_neutral(renderer, simulate_frame(scene, MILD_NOISE, stops=2))
        grays = (image.mean(axis=2), linear_to_srgb8(scene).mean(axis=2))
        detail, expected = (gray - gaussian_filter(gray, 2) for gray in grays)
        fractions.append((detail * expected).sum() / (expected * expected).sum())
    return min(fractions)


def measure_detail_loss(renderer, path):
    """Regress what denoising removes from a real file on its detail at 1 to 4 pixels. Noise gives 0."""
    denoised, noisy = (
        compute_luminance(renderer.render(path, Settings(denoise=d, sharpen=0), depth=16)) ** 0.5
        for d in (1, 0)
    )
    detail, removed = (gaussian_filter(x, 1) - gaussian_filter(x, 4) for x in (denoised, noisy - denoised))
    return (removed * detail).sum() / (detail * detail).sum()
