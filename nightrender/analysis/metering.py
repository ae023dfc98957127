"""Decides, once per frame, what depends on all of it: black offset, white balance and exposure."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nightrender.analysis.black_offset import estimate_black_offset
from nightrender.analysis.exposure import compute_exposure_stops, estimate_light_value
from nightrender.analysis.scene import BRIGHTNESS_WEIGHTS, Scene, measure_scene
from nightrender.analysis.white_balance import apply_tint, choose_white_balance, reduce_warm_cast
from nightrender.frame import FloatArray, Frame, NoiseProfile
from nightrender.settings import Settings

#: Below this fraction of the noise floor, a block's mean says more about the black level than the scene.
_MIN_BRIGHTNESS = 0.1


class CameraKey(NamedTuple):
    """Only frames that agree in these belong to one sequence."""

    camera: str
    sensor: str
    height: int
    width: int


@dataclass(frozen=True)
class Metering:
    """Levels are fractions of the sensor's range."""

    #: (3,) gains, with green at 1.
    white_balance: FloatArray
    #: (3,) factors by which the night look moved `white_balance` to reduce a warm cast.
    cast_correction: FloatArray
    #: The night look's gain.
    stops: float
    #: (3,) each. Before white balance, the night look subtracts `black_error * shading + flare`.
    black_error: FloatArray
    flare: FloatArray
    #: (h, w) green's lens shading gain; None without shading.
    shading: FloatArray | None
    #: (h, w) white-balanced log2 brightness over all samples, before that gain.
    log_brightness: FloatArray
    #: The same without white balance or black offset, by which the frames of a sequence are compared.
    raw_log_brightness: FloatArray
    #: As in `Scene`, but float16, since a sequence keeps the metering of every frame.
    camera_rgb: FloatArray
    #: These three are as in `Scene`.
    noise: NoiseProfile
    noise_floor: float
    shot_noise: float
    camera_key: CameraKey


def meter_frame(frame: Frame, settings: Settings) -> Metering:
    """Meter `frame` for the look, white balance and tint in `settings`."""
    scene = measure_scene(frame)
    gains = initial_gains = choose_white_balance(frame, settings.wb, scene)
    light_value = estimate_light_value(frame, scene, _compute_log_brightness(scene, gains)[scene.visible])
    if settings.look == "night" and settings.wb == "camera":
        gains = gains if frame.has_white_balance else choose_white_balance(frame, "auto", scene)
        gains = reduce_warm_cast(gains, frame, scene, light_value)
    black_error, flare = estimate_black_offset(scene, light_value)
    corrected = replace(scene, camera_rgb=scene.camera_rgb - black_error * scene.shading - flare)
    visible_brightness = _compute_log_brightness(scene, gains)[scene.visible]
    return Metering(
        white_balance=apply_tint(gains, frame, settings.tint),
        cast_correction=gains / initial_gains,
        stops=compute_exposure_stops(frame, scene, visible_brightness, light_value),
        black_error=black_error,
        flare=flare,
        shading=None if frame.shading is None else scene.shading[..., 1].astype(np.float32),
        log_brightness=_compute_log_brightness(corrected, gains),
        raw_log_brightness=_compute_log_brightness(scene, np.ones(3)),
        camera_rgb=scene.camera_rgb.astype(np.float16),
        noise=scene.noise,
        noise_floor=scene.noise_floor,
        shot_noise=scene.shot_noise,
        camera_key=CameraKey(frame.camera, frame.sensor, frame.height, frame.width),
    )


def _compute_log_brightness(scene: Scene, white_balance: FloatArray) -> FloatArray:
    brightness = np.maximum(scene.camera_rgb @ (white_balance * BRIGHTNESS_WEIGHTS), 0)
    return np.log2(brightness + _MIN_BRIGHTNESS * scene.noise_floor).astype(np.float32)
