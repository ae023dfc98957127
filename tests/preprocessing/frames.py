"""Frames made in memory, with every kind of sensor."""

import numpy as np

from nightrender.frame import Frame

BAYER = np.array([[0, 1], [1, 2]], np.uint8)
PATTERNS = {
    "bayer": BAYER,
    "gbrg": np.array([[1, 2], [0, 1]], np.uint8),
    "quad-bayer": BAYER.repeat(2, 0).repeat(2, 1),
    "x-trans": np.array(
        [
            ["RGB".index(c) for c in row]
            for row in ["GGRGGB", "GGBGGR", "BRGRBG", "GGBGGR", "GGRGGB", "RBGBRG"]
        ],
        np.uint8,
    ),
}
SENSORS = [*PATTERNS, "linear", "monochrome"]
#: Adobe's D65 matrix for the Canon EOS 5D Mark II.
XYZ_TO_CAMERA = np.array([[4716, 603, -830], [-7798, 15474, 2480], [-1496, 1937, 6651]]) / 1e4


def sample_scene(camera_rgb, sensor):
    """Return the samples that a sensor takes of an (H, W, 3) image."""
    if sensor == "linear":
        return camera_rgb
    if sensor == "monochrome":
        return camera_rgb[..., 1]
    pattern = PATTERNS[sensor]
    y, x = np.indices(camera_rgb.shape[:2])
    return camera_rgb[y, x, pattern[y % len(pattern), x % len(pattern)]]


def make_frame(signal, sensor="bayer", *, black=512, white=16383, floor=0, **fields):
    """Return a uint16 frame of `signal`, from 0 at black to 1 at white, clipped at the code `floor`."""
    fields = {
        "white_balance": np.array([2.0, 1.0, 1.6]),
        "camera_to_srgb": np.eye(3),
        "xyz_to_camera": XYZ_TO_CAMERA,
    } | fields
    return Frame(
        samples=np.clip(np.rint(signal * (white - black) + black), floor, white).astype(np.uint16),
        pattern=PATTERNS.get(sensor),
        black=np.full((1, 1, 3) if sensor == "linear" else (1, 1), float(black)),
        white=float(white),
        **fields,
    )


def add_noise(signal, shot, read, rng):
    """Add Poisson and Gaussian noise, with the variance shot * signal + read."""
    photons = rng.poisson(signal / shot) * shot if shot else signal
    return photons + rng.normal(0, np.sqrt(read), signal.shape)
