"""Generate examples/night.dng from a photo.

python -m benchmarks.example PHOTO
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from nightrender.color import srgb_to_linear
from testkit import simulate

ROOT = Path(__file__).resolve().parents[1]
DNG_PATH = ROOT / "examples" / "night.dng"
CREDIT = "Simulated RAW, from a CC0 photo by the Budgie Desktop Developers"
SIZE = (1760, 990)


def write_example_dng(photo: Path) -> None:
    linear_srgb = srgb_to_linear(np.asarray(Image.open(photo).resize(SIZE, Image.Resampling.LANCZOS)) / 255)
    # Expand the photo's compressed highlights, so that light sources are brighter than white.
    linear_srgb *= 1 + 5 * linear_srgb.max(axis=2, keepdims=True) ** 8
    frame = simulate.simulate_frame(linear_srgb / 4, simulate.STRONG_NOISE)
    simulate.save_frame(
        frame, DNG_PATH, tags={"Make": "Simulated", "Model": "Sensor", "UniqueCameraModel": CREDIT}
    )


if __name__ == "__main__":
    write_example_dng(Path(sys.argv[1]))
