"""What was read from a RAW file, and what the look decides about it."""

from typing import Any

from nightrender.analysis.metering import Metering, meter_frame
from nightrender.analysis.white_balance import compute_kelvin
from nightrender.cfa import format_cfa_pattern
from nightrender.frame import FloatArray, Frame
from nightrender.preparation import FrameSource, prepare_capture
from nightrender.rendering.geometry import compute_output_size
from nightrender.settings import Settings

_DEFAULT_SETTINGS = Settings()


def describe_frame(source: FrameSource, settings: Settings = _DEFAULT_SETTINGS) -> dict[str, Any]:
    """Return the facts that `nightrender info --json` prints, for a path or a Frame. No weights are loaded.

    The key "look" holds what the look in `settings` chooses.

    Raises:
        InputError: If the file cannot be read.
    """
    frame = prepare_capture([source], settings).frame
    metering = meter_frame(frame, settings)
    height, width = compute_output_size(frame)
    return {
        "camera": frame.camera,
        "format": frame.format,
        "sensor": frame.sensor,
        "pattern": None if frame.pattern is None else format_cfa_pattern(frame.pattern),
        "sensor_width": frame.width,
        "sensor_height": frame.height,
        "width": width,
        "height": height,
        "crop": frame.crop and frame.crop._asdict(),
        "pixel_aspect": frame.pixel_aspect,
        "orientation": frame.orientation,
        "black": frame.black.ravel().tolist(),
        "white": frame.white,
        "baseline_exposure": frame.baseline_exposure,
        "white_balance": frame.white_balance.tolist(),
        "as_shot_kelvin": _round_kelvin(frame, frame.white_balance) if frame.has_white_balance else None,
        "camera_to_srgb": frame.camera_to_srgb.tolist(),
        "noise": {
            "source": "file" if metering.noise is frame.noise else "estimated",
            "shot": metering.noise.shot.tolist(),
            "read": metering.noise.read.tolist(),
        },
        "largest_shading_gain": None if frame.shading is None else float(frame.shading.max()),
        "lens_source": frame.lens_source or None,
        "opcodes": list(frame.opcodes),
        "look": _describe_look(frame, metering, settings),
        "notes": list(frame.notes),
    }


def _describe_look(frame: Frame, metering: Metering, settings: Settings) -> dict[str, Any]:
    is_night = settings.look == "night"
    black_offset = (metering.black_error + metering.flare) * (frame.white - frame.black.max()) * is_night
    return {
        "name": settings.look,
        "exposure": (metering.stops if is_night else frame.baseline_exposure) + settings.exposure,
        "white_balance": metering.white_balance.tolist(),
        "white_balance_source": _name_white_balance_source(frame, metering, settings),
        "kelvin": _round_kelvin(frame, metering.white_balance),
        "black_offset": black_offset.tolist(),
    }


def _name_white_balance_source(frame: Frame, metering: Metering, settings: Settings) -> str:
    if settings.wb != "camera":
        return "automatic" if settings.wb == "auto" else "stated"
    if not frame.has_white_balance:
        return "automatic" if settings.look == "night" else "daylight"
    return "as shot" if (metering.cast_correction == 1).all() else "warm cast reduced"


def _round_kelvin(frame: Frame, gains: FloatArray) -> int | None:
    kelvin = compute_kelvin(frame, gains)
    return None if kelvin is None else int(round(kelvin, -1))
