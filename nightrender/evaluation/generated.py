"""A small dataset of procedural night scenes and simulated mosaics, for `bench` without DATA."""

import json
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from nightrender.color import camera_to_srgb, linear_to_srgb
from nightrender.data.layout import SYNTHETIC_MARKER
from nightrender.data.synthetic.procedural import draw_night_scene
from nightrender.evaluation.sensor import sample_cfa, simulate_readout
from nightrender.frame import FloatArray

BLACK_LEVEL, WHITE_LEVEL = 256, 4095
_RGGB = np.array([[0, 1], [1, 2]])
_SCENE_SIZE = 384
_SCENE_COUNT = 3
_AS_SHOT_NEUTRAL = (0.45, 1.0, 0.6)
_XYZ_TO_CAMERA = ((0.95, -0.28, -0.1), (-0.42, 1.3, 0.12), (-0.08, 0.22, 0.62))
#: (shot, read) variance by name.
_NOISE_LEVELS = {"mild": (3e-4, 4e-7), "strong": (3.5e-3, 5e-5)}


def write_generated_set(directory: Path) -> None:
    """Write mosaics as PNG and JSON into raw/, and their ideal neutral renderings into reference/."""
    raw_directory, reference_directory = directory / "raw", directory / "reference"
    raw_directory.mkdir()
    reference_directory.mkdir()
    (directory / SYNTHETIC_MARKER).touch()
    for index in range(1, _SCENE_COUNT + 1):
        rng = np.random.default_rng((1, index))  # training seeds its scenes with single integers
        linear_srgb = draw_night_scene(rng, _SCENE_SIZE).clip(0, 1)
        camera_rgb = linear_srgb @ np.linalg.inv(camera_to_srgb(_XYZ_TO_CAMERA)).T * _AS_SHOT_NEUTRAL
        reference = np.rint(linear_to_srgb(linear_srgb) * 255).astype(np.uint8)
        for level, noise in _NOISE_LEVELS.items():
            name = f"scene{index}-{level}"
            metadata = build_sensor_metadata(_AS_SHOT_NEUTRAL, noise) | {"color_matrix_1": _XYZ_TO_CAMERA}
            iio.imwrite(raw_directory / f"{name}.png", simulate_mosaic(camera_rgb, noise, rng))
            (raw_directory / f"{name}.json").write_text(json.dumps(metadata))
            iio.imwrite(reference_directory / f"{name}.png", reference)


def simulate_mosaic(camera_rgb: FloatArray, noise: tuple[float, float], rng: Generator) -> NDArray[np.uint16]:
    """Return noisy 12-bit RGGB samples for (H, W, 3) camera RGB in [0, 1]."""
    return simulate_readout(sample_cfa(camera_rgb, _RGGB), noise, rng, black=BLACK_LEVEL, white=WHITE_LEVEL)


def build_sensor_metadata(neutral: tuple[float, ...], noise: tuple[float, float]) -> dict[str, Any]:
    """Return the NTIRE sidecar fields that describe the result of `simulate_mosaic`."""
    return {
        "black_level": [BLACK_LEVEL] * _RGGB.size,
        "white_level": WHITE_LEVEL,
        "cfa_pattern": _RGGB.ravel().tolist(),
        "as_shot_neutral": neutral,
        "noise_profile": noise,
    }
