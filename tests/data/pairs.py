"""Small datasets of RAW files and their target images."""

import json

import cv2
import imageio.v3 as iio
import numpy as np

from nightrender.color import linear_to_srgb
from testkit.dng import sample_mosaic, write_dng

NTIRE_SIDECAR = {
    "black_level": [256] * 4,
    "white_level": 4095,
    "cfa_pattern": [0, 1, 1, 2],
    "as_shot_neutral": [0.33, 1, 0.38],
    "orientation": "Rotate 90 CW",
    "huawei_bounds": [658, 2963, 0, 2654],
}


def make_smooth_image(seed, shape=(64, 80)):
    """Return (H, W, 3) linear sRGB, interpolated from a few random values."""
    knots = np.random.default_rng(seed).uniform(0.05, 0.8, (5, 6, 3))
    return cv2.resize(knots, shape[::-1])


def encode_srgb8(linear):
    return np.rint(linear_to_srgb(linear) * 255).astype(np.uint8)


def write_pairs(directory, count=4, shape=(64, 80), seed=0):
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        linear = make_smooth_image(seed + index, shape)
        write_dng(directory / f"{index}.dng", (sample_mosaic(linear) * 65535).astype(np.uint16))
        iio.imwrite(directory / f"{index}.png", encode_srgb8(linear))
    return directory


def write_ntire_layout(directory, names=("60", "310", "900"), raw="raw", sony="sony"):
    """Write the NTIRE layout and sidecars, with images far smaller than the real ones."""
    for subdirectory in (raw, sony):
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
    for name in names:
        iio.imwrite(directory / raw / f"{name}.png", np.full((32, 32), 1000 + int(name), np.uint16))
        (directory / raw / f"{name}.json").write_text(json.dumps(NTIRE_SIDECAR))
        iio.imwrite(
            directory / sony / f"{name}.JPG", encode_srgb8(make_smooth_image(int(name))), extension=".jpg"
        )
    return directory
