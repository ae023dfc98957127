import os
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import Image

from testkit.dng import pack_opcode, pack_opcode_list
from tests.captures import write_capture
from tests.conftest import ROOT

COMMAND = [sys.executable, "-m", "nightrender"]
FIXTURE_DIRECTORY = ROOT / "tests" / "fixtures"


def get_statuses(report):
    return [outcome.status for outcome in report.files]


def read_files(directory):
    """Return the content of each file under `directory`, by its relative path."""
    paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def make_environment(**variables):
    """Return the environment for a subprocess that runs this checkout from any directory."""
    return os.environ | {"PYTHONPATH": str(ROOT)} | variables


def write_timed_capture(path, seed, seconds, *, exposure_time=0.1, camera="Camera", **options):
    """Write a capture whose EXIF time is `seconds` after a fixed moment."""
    time = datetime(2026, 11, 5, 23, 59, 58) + timedelta(seconds=seconds)
    tags = {"DateTimeOriginal": f"{time:%Y:%m:%d %H:%M:%S}", "ExposureTime": exposure_time, "Model": camera}
    return write_capture(Path(path), seed, tags=tags | {"UniqueCameraModel": camera}, **options)


def write_capture_with_note(path):
    """Write a capture with an unknown optional opcode, which gives a note."""
    return write_capture(path, tags={"OpcodeList1": pack_opcode_list(pack_opcode(999, optional=True))})


def write_ntire_capture(path, sidecar_suffix=".json"):
    """Write a mosaic PNG and its JSON sidecar, and return the sidecar's path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(0).integers(400, 440, (32, 48), np.uint16)).save(path)
    sidecar = path.with_suffix(sidecar_suffix)
    sidecar.write_text(
        '{"black_level": [256, 256, 256, 256], "white_level": 4095, "cfa_pattern": [0, 1, 1, 2],'
        ' "as_shot_neutral": [0.5, 1, 0.6]}'
    )
    return sidecar
