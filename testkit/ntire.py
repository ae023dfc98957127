"""Synthetic pairs in the exact layout and geometry of the NTIRE 2025 data.

A scene is drawn on the target's grid and mapped onto the phone's sensor by the inverse of the challenge
baseline's steps. They are written here as matrices, independently of the product's alignment. The mosaic is
dark, noisy and not white-balanced; the target has its own tone curve and colors.
"""

import json
from pathlib import Path

import cv2
import numpy as np

from nightrender.color import LUMINANCE, linear_to_srgb
from nightrender.data.layout import SYNTHETIC_MARKER
from nightrender.data.synthetic.procedural import draw_night_scene
from nightrender.evaluation.generated import BLACK_LEVEL, build_sensor_metadata, simulate_mosaic

SENSOR_HEIGHT, SENSOR_WIDTH = 6144, 8192
TARGET_SIZE = 2000
#: Covers the third of the sensor that the target shows. The rest stays black, which keeps the files small.
EXPOSED_REGION = np.s_[960:5120, 2200:6400]
NOISE = (3.45e-3, 5.14e-5)
NEUTRAL = (0.336, 1.0, 0.383)
CAMERA_TO_SRGB = np.array(
    [[1.46944, -0.39611, -0.07333], [-0.25485, 1.36056, -0.10571], [0.02469, -0.51112, 1.48642]]
)
HOMOGRAPHY = np.array(
    [
        [4.6784997, 5.3825771e-4, -260.50076],
        [9.1054139e-4, 4.6764960, -343.87198],
        [5.3933155e-7, 2.7009705e-7, 1],
    ]
)
#: The sensor's level for a scene value of 1.
EXPOSURE = 0.3


def compute_sensor_to_target(top: int) -> np.ndarray:
    """Return the homography from the sensor to the target, for `huawei_bounds` that start at row `top`."""

    def build_resize(x_scale: float, y_scale: float) -> np.ndarray:
        return np.array([[x_scale, 0, (x_scale - 1) / 2], [0, y_scale, (y_scale - 1) / 2], [0, 0, 1]])

    rotation = np.array([[0, -1, 3071], [1, 0, 0], [0, 0, 1]])
    mirror = np.array([[-1, 0, 3071], [0, 1, 0], [0, 0, 1]])
    crop = np.array([[1, 0, -327], [0, 1, -top - 200], [0, 0, 1]])
    warp = HOMOGRAPHY @ build_resize(1 / 4, 1 / 4) @ rotation @ build_resize(1 / 2, 1 / 2)
    return crop @ build_resize(2654 / 3072, 3538 / 4096) @ mirror @ warp


def render_target(linear_srgb: np.ndarray) -> np.ndarray:
    """Return the second camera's 8-bit image: brighter, more saturated and warmer, with a soft shoulder."""
    luminance = (linear_srgb @ LUMINANCE)[..., None]
    saturated = (luminance + 1.25 * (linear_srgb - luminance)).clip(0) * (1.12, 1, 0.85)
    tone_mapped = saturated / (saturated + 0.3) + (0, 0.001, 0.004)
    return np.rint(linear_to_srgb(tone_mapped.clip(0, 1)) * 255).astype(np.uint8)


def write_ntire_pair(directory: Path, index: int, scene_size: int = 500) -> None:
    """Write one pair. The scene is drawn at `scene_size` and enlarged, so it is softer than a real one."""
    rng = np.random.default_rng([2, index])
    scene = draw_night_scene(rng, scene_size)
    scene = cv2.resize(scene, (TARGET_SIZE, TARGET_SIZE), interpolation=cv2.INTER_CUBIC).clip(0)
    top = int(rng.integers(650, 680))
    srgb_to_camera = np.linalg.inv(CAMERA_TO_SRGB).T * NEUTRAL * EXPOSURE
    camera_rgb = cv2.warpPerspective(
        scene @ srgb_to_camera.astype(np.float32),
        compute_sensor_to_target(top),
        (SENSOR_WIDTH, SENSOR_HEIGHT),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    mosaic = np.full((SENSOR_HEIGHT, SENSOR_WIDTH), BLACK_LEVEL, np.uint16)
    mosaic[EXPOSED_REGION] = simulate_mosaic(camera_rgb[EXPOSED_REGION], NOISE, rng)
    geometry = {"orientation": "Rotate 90 CW", "huawei_bounds": [top, top + 2305, 0, 2654]}
    for subdirectory in ("raw", "sony"):
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
    (directory / SYNTHETIC_MARKER).touch()
    (directory / f"raw/{index}.json").write_text(json.dumps(build_sensor_metadata(NEUTRAL, NOISE) | geometry))
    cv2.imencode(".png", mosaic)[1].tofile(directory / f"raw/{index}.png")
    cv2.imencode(".jpg", render_target(scene)[..., ::-1])[1].tofile(directory / f"sony/{index}.JPG")
