"""A simulated camera, independent of the one that training uses, and measures of its rendered images."""

import numpy as np

from nightrender.color import D65_XYZ, LUMINANCE, camera_to_srgb, linear_to_srgb, srgb_to_linear
from nightrender.evaluation.sensor import sample_cfa, simulate_readout
from nightrender.frame import Frame, NoiseProfile
from testkit.dng import parse_pattern, write_dng

XYZ_TO_CAMERA = np.array([[0.7309, -0.1403, -0.0519], [-0.8474, 1.6008, 0.2622], [-0.2433, 0.2826, 0.8064]])
CAMERA_TO_SRGB = camera_to_srgb(XYZ_TO_CAMERA)
NEUTRAL = XYZ_TO_CAMERA @ D65_XYZ / (XYZ_TO_CAMERA @ D65_XYZ)[1]
BLACK, WHITE = 1024, 16383
#: Shot and read variance.
NO_NOISE, MILD_NOISE, STRONG_NOISE = (0, 0), (3e-4, 6e-4**2), (3.45e-3, 7.2e-3**2)


def simulate_frame(linear_srgb, noise=MILD_NOISE, stops=0, pattern="RGGB", seed=0, clip_at_black=False):
    """Return a Frame whose neutral rendering is the (H, W, 3) `linear_srgb`.

    Args:
        noise: (shot, read) variance.
        stops: The underexposure, which the frame's baseline exposure compensates.
        pattern: The CFA, as `parse_pattern` takes it. None gives linear RGB samples.
        clip_at_black: Whether samples below the black level are clipped, as some cameras do.
    """
    rng = np.random.default_rng(seed)
    signal = (linear_srgb @ np.linalg.inv(CAMERA_TO_SRGB).T).clip(0) * NEUTRAL / 2**stops
    cfa = parse_pattern(pattern) if pattern else None
    if pattern:
        signal = sample_cfa(signal, cfa)
    samples = simulate_readout(signal, noise, rng, black=BLACK, white=WHITE)
    shot, read = noise
    return Frame(
        samples.clip(BLACK) if clip_at_black else samples,
        cfa,
        np.full((1, 1) if pattern else (1, 1, 3), float(BLACK)),
        WHITE,
        1 / NEUTRAL,
        CAMERA_TO_SRGB,
        XYZ_TO_CAMERA,
        baseline_exposure=stops,
        noise=NoiseProfile(np.full(3, shot), np.full(3, read)),
    )


def save_frame(frame, path, pattern="RGGB", **options):
    """Write a frame from `simulate_frame` as a DNG with no noise tag."""
    levels = {"black": BLACK, "white": WHITE, "baseline_exposure": frame.baseline_exposure}
    color_tags = {"pattern": pattern, "neutral": tuple(NEUTRAL), "xyz_to_camera": XYZ_TO_CAMERA}
    return write_dng(path, frame.samples, **levels, **color_tags, **options)


def make_uniform_image(color, size=192):
    return np.broadcast_to(np.asarray(color, float), (size, size, 3)).copy()


def linear_to_srgb8(linear_srgb):
    """Return sRGB values from 0 to 255, not rounded."""
    return linear_to_srgb(linear_srgb.clip(0, 1)) * 255


def decode_srgb(image):
    """Return the linear values of an integer sRGB image."""
    return srgb_to_linear(image / np.iinfo(image.dtype).max)


def compute_luminance(image):
    return decode_srgb(image) @ LUMINANCE


def compute_psnr(first, second):
    """Return the PSNR in dB between two arrays of values from 0 to 255."""
    return -10 * np.log10(np.mean((first / 255 - second / 255) ** 2) + 1e-12)
