"""Small RAW files for the output and batch tests, and exiftool wrappers."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from nightrender.evaluation.sensor import simulate_readout
from testkit.dng import sample_mosaic, write_dng

LOCATION = "Hallstatt"
SERIAL = "SN8675309"
#: exiftool's names, and values as it prints them.
CAPTURE_TAGS = {
    "Make": "Test",
    "Model": "Camera",
    "LensModel": "Night 35mm F1.4",
    "DateTimeOriginal": "2026:11:05 23:41:07",
    "OffsetTimeOriginal": "+01:00",
    "ExposureTime": "1/15",
    "FNumber": 1.4,
    "ISO": 12800,
    "FocalLength": "35.0 mm",
    "Artist": "José Müller 夜",
    "Copyright": "© 2026 José",
}
PRIVATE_TAGS = {
    "EXIF:GPSLatitude": 47.5622,
    "EXIF:GPSLatitudeRef": "N",
    "EXIF:GPSLongitude": 13.6493,
    "EXIF:GPSLongitudeRef": "E",
    "EXIF:SerialNumber": SERIAL,
    "EXIF:LensSerialNumber": SERIAL,
    "EXIF:CameraSerialNumber": SERIAL,
    "EXIF:UserComment": LOCATION,
    "EXIF:ImageDescription": LOCATION,
    "XMP:City": LOCATION,
    "XMP:GPSLatitude": 47.5622,
}


def require_program(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is not installed")


def write_capture(path, seed=0, *, size=(48, 64), level=0.2, **options):
    """Write a DNG of a noisy ramp with a red patch in its top left corner. Its bytes depend on `seed`."""
    height, width = size
    scene = np.ones((height, width, 3)) * np.linspace(0.3, 1, width)[:, None] * level
    scene[: height // 3, : width // 3] = level * np.array([1, 0.1, 0.1])
    levels = {"black": 512, "white": 16383}
    samples = simulate_readout(sample_mosaic(scene), (0, 0.004**2), np.random.default_rng(seed), **levels)
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_dng(path, samples, **levels, **options)


def run_exiftool(*arguments):
    return subprocess.run(
        ["exiftool", *map(str, arguments)], capture_output=True, check=True, text=True
    ).stdout


def add_tags(path, *options):
    tags = {f"EXIF:{name}": value for name, value in CAPTURE_TAGS.items()} | PRIVATE_TAGS
    run_exiftool("-overwrite_original", *options, *(f"-{name}={value}" for name, value in tags.items()), path)
    return path


def read_tags(*paths):
    return json.loads(run_exiftool("-json", "-coordFormat", "%.4f", *paths))
