"""Turns a frame's metering and the user's settings into the parameters of tone mapping."""

import math
from dataclasses import dataclass

import numpy as np

from nightrender.analysis.local_tone import ToneMap, compute_tone_map
from nightrender.analysis.metering import Metering
from nightrender.analysis.scene import BRIGHTNESS_WEIGHTS
from nightrender.color import FROM_LINEAR_SRGB, LUMINANCE
from nightrender.frame import FloatArray, Frame
from nightrender.rendering.coordinates import Geometry
from nightrender.rendering.sharpening import Sharpening
from nightrender.settings import ColorSpace, Settings
from nightrender.weights.config import MAX_LINEAR_VALUE

_NIGHT_SATURATION = 1.08
#: The night curve reaches white this many times above the brightest block, within this range.
_HEADROOM, _WHITE_RANGE = 2.0, (1.2, 8.0)
#: It does so sooner, at this fraction of the sensor's saturation level, so that no lamp is gray.
_SATURATED_FRACTION = 0.9
#: The toe's width, as a fraction of the black offset's brightness, and at least.
_TOE_WIDTH, _MIN_TOE_WIDTH = 0.4, 1e-5
#: Chroma is halved at the sum of this many noise floors, this many black offsets, and this exposed level.
_CHROMA_NOISE_LEVEL, _CHROMA_OFFSET_LEVEL, _CHROMA_BLACK_LEVEL = 0.4, 0.7, 0.002
#: The unsharp mask's gain at full size, and for a reduced image, whose pixels are sharper already.
_SHARPENING_AMOUNT, _RESIZED_SHARPENING_AMOUNT = 4.5, 1.0
#: The sharpening threshold, as a fraction of the noise that the network removed at this exposed level.
_RESIDUAL_NOISE, _NOISE_REFERENCE_LEVEL = 0.025, 0.05
#: The HDR gain in stops at white: at least, and np.interp knots (fraction of highlights, at most).
_MIN_HDR_STOPS, _MAX_HDR_STOPS_BY_AREA = 2.0, ((0.05, 0.3), (3.0, 1.0))
_HIGHLIGHT_LEVEL = 0.4


@dataclass(frozen=True)
class ToneParameters:
    """Levels are linear and exposed, with middle gray near 0.18, unless stated otherwise."""

    #: The exposure at which the network runs.
    network_gain: float
    #: (4, 3) float32, from the network's camera RGB to linear output RGB and to brightness.
    matrix: FloatArray
    #: (3,) each, as in `Metering`, but on the scale of the network's camera RGB.
    black_error: FloatArray
    flare: FloatArray
    #: The width of the soft toe.
    toe_width: float
    #: The brightness at which the night look halves chroma, before lens shading gains.
    chroma_floor: float
    #: None if the local gain is 1 everywhere.
    tone_map: ToneMap | None
    #: For the square root of brightness; None for no sharpening.
    sharpening: Sharpening | None
    #: The level that maps to SDR white, and the HDR gain in stops there.
    white: float
    hdr_white_stops: float


def compute_tone_parameters(
    frame: Frame, metering: Metering, settings: Settings, color_space: ColorSpace, geometry: Geometry
) -> ToneParameters:
    is_night = settings.look == "night"
    stops = (metering.stops if is_night else frame.baseline_exposure) + settings.exposure
    # The network is trained on frames that saturate at display white or above.
    gain, network_gain = math.exp2(stops), math.exp2(max(stops, 0))
    saturation = (1 + settings.saturation) * (_NIGHT_SATURATION if is_night else 1)
    to_srgb = np.full((3, 3), 1 / 3) if frame.sensor == "monochrome" else frame.camera_to_srgb
    to_output = FROM_LINEAR_SRGB[color_space] @ (saturation * np.eye(3) + (1 - saturation) * LUMINANCE)
    matrix = np.vstack([to_output @ to_srgb, BRIGHTNESS_WEIGHTS]) * (gain / network_gain)

    log_brightness = metering.log_brightness + stops
    tone_map = None
    if is_night or settings.shadows or settings.highlights:
        tone_map = compute_tone_map(log_brightness, settings.shadows, settings.highlights, automatic=is_night)
    white = 1.0
    if is_night and tone_map:
        saturated = (
            min(network_gain * float(metering.white_balance.max()), MAX_LINEAR_VALUE) * gain / network_gain
        )
        # Where the user darkens the image, lamps darken too, as in the neutral look.
        saturated = max(saturated, min(saturated * 2**-settings.exposure, 1))
        min_gain = tone_map.limits[0] ** 2
        above_scene = float(np.clip(_HEADROOM * 2 ** log_brightness.max() * min_gain, *_WHITE_RANGE))
        white = min(_SATURATED_FRACTION * saturated * min_gain, above_scene)

    highlight_area = np.mean(log_brightness > math.log2(_HIGHLIGHT_LEVEL))
    max_hdr_stops = float(np.interp(highlight_area, *_MAX_HDR_STOPS_BY_AREA))
    black_offset = (metering.black_error + metering.flare) * metering.white_balance
    offset_brightness = float(np.abs(black_offset) @ BRIGHTNESS_WEIGHTS)
    color_error = _CHROMA_NOISE_LEVEL * metering.noise_floor + _CHROMA_OFFSET_LEVEL * offset_brightness
    return ToneParameters(
        network_gain=network_gain,
        matrix=matrix.astype(np.float32),
        black_error=metering.black_error * metering.white_balance * network_gain,
        flare=metering.flare * metering.white_balance * network_gain,
        toe_width=max(_TOE_WIDTH * offset_brightness * gain, _MIN_TOE_WIDTH),
        chroma_floor=color_error * gain + _CHROMA_BLACK_LEVEL,
        tone_map=tone_map,
        sharpening=_choose_sharpening(metering, settings, gain, geometry),
        white=white,
        hdr_white_stops=min(max(math.log2(white), _MIN_HDR_STOPS), max_hdr_stops),
    )


def _choose_sharpening(
    metering: Metering, settings: Settings, gain: float, geometry: Geometry
) -> Sharpening | None:
    strength = float(settings.look == "night") if settings.sharpen is None else settings.sharpen
    if not strength:
        return None
    # A preview's geometry is that of its binned samples.
    is_reduced = geometry.is_resized or geometry.sensor.width < metering.camera_key.width
    variance = metering.shot_noise * gain * _NOISE_REFERENCE_LEVEL + (metering.noise_floor * gain) ** 2
    root_noise_std = math.sqrt(variance / _NOISE_REFERENCE_LEVEL) / 2
    # Below 1, `settings.denoise` adds grain back, which is not to be amplified either.
    threshold = root_noise_std * (_RESIDUAL_NOISE + max(1 - settings.denoise, 0))
    return Sharpening(
        strength * (_RESIZED_SHARPENING_AMOUNT if is_reduced else _SHARPENING_AMOUNT), threshold
    )
