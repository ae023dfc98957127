"""The night look's automatic exposure.

It puts the scene's key at a level that shows how dark the scene was. That level follows the light only
weakly, so an underexposed capture comes out much like a correct one. Every threshold is relative to the noise
or to the scene, so the result does not depend on how far below white the samples are stored.
"""

import math

import numpy as np

from nightrender.analysis.scene import Scene
from nightrender.frame import FloatArray, Frame

#: np.interp knots (scene EV100, stops from white): where the key goes.
_KEY_BY_LIGHT = ((-6.0, 3.0, 12.0), (-5.0, -3.9, -2.7))
_HIGHLIGHT_QUANTILE = 0.99
#: np.interp knots (stops from key to highlights, stops): lamps mark a night scene, whose key is lower.
_KEY_BY_RANGE = ((2.2, 5.2), (0.0, -0.9))
#: np.interp knots (the same, stops): and whose light is less than its photon count suggests.
_LIGHT_BY_RANGE = ((3.0, 5.0), (0.0, -2.0))
#: np.interp knots (log2 brightness, weight) and (scene EV100, stops): the range that saturation hides.
_SATURATION_BY_LEVEL, _HIDDEN_RANGE_BY_LIGHT = ((-0.5, 0.2), (0.0, 1.0)), ((-2.0, 4.0), (3.0, 0.0))
#: np.interp knots (scene EV100, stops from white): the level that the 97th percentile may reach.
_MAX_SUBJECT_BY_LIGHT = ((-6.0, 0.0, 10.0), (-1.8, -0.9, -0.4))
#: The fraction of any excess that is taken back, and at most, in stops. Local tone mapping takes the rest.
_SUBJECT_PROTECTION, _MAX_PROTECTION = 0.7, 2.0
#: np.interp knots (scene EV100, stops): the least gain, relative to the one that the camera intended.
_MIN_GAIN_BY_LIGHT = ((0.0, 4.0), (-2.3, 0.4))
#: np.interp knots (stops, stops): the part of a profile's gain that is its tone curve, which ours replaces.
_CURVE_GAIN_BY_PROFILE_GAIN = ((0.0, 0.5, 2.0), (0.0, 0.6, 1.1))
#: The gain is limited so that the exposed noise floor stays below this level.
_MAX_NOISE_LEVEL = 0.12
#: Signal over the noise floor, from none to certain: for a signal above the black level's unevenness, which
#: is about one code of a 14-bit sensor, and for any signal.
_FAINT_SNR, _BLACK_ERROR_LEVELS, _CLEAR_SNR = (0.7, 1.5), (1e-4, 2.5e-4), (3.0, 5.0)
#: Middle gray lies this many stops below the sensor's white at the exposure that a camera meters.
_METERED_HEADROOM = 3.3


def compute_scene_key(log_brightness: FloatArray) -> float:
    """Return the typical log2 brightness. Black areas and lamps have a limited effect on it."""
    lit = np.quantile(log_brightness, 0.9)
    return float(np.clip(log_brightness, lit - 4, lit + 1).mean())


def estimate_light_value(frame: Frame, scene: Scene, log_brightness: FloatArray) -> float:
    """Return the scene's exposure value at ISO 100: about 14 by day, 4 in a lit street, -5 under stars."""
    key = compute_scene_key(log_brightness)
    if frame.exposure_value is not None:
        return frame.exposure_value + _get_intended_stops(frame) + key + _METERED_HEADROOM
    # Without exposure data, count the key's photons. A night scene may have had a long exposure.
    photon_stops = -math.log2(scene.shot_noise / 2**key + 1e-5)
    return photon_stops + float(
        np.interp(np.quantile(log_brightness, _HIGHLIGHT_QUANTILE) - key, *_LIGHT_BY_RANGE)
    )


def compute_exposure_stops(
    frame: Frame, scene: Scene, log_brightness: FloatArray, light_value: float
) -> float:
    """Return the gain in stops from the sensor's range to the tone curve's input.

    Args:
        frame: For the exposure that its camera intended.
        scene: For its noise floor.
        log_brightness: (h, w) log2 brightness of the visible blocks, with the sensor's white at 0.
        light_value: From `estimate_light_value`.
    """
    key = compute_scene_key(log_brightness)
    dark, bright, highlight, peak = np.quantile(log_brightness, [0.1, 0.97, _HIGHLIGHT_QUANTILE, 0.998])
    # A saturated lamp hides its true brightness.
    hidden_range = np.interp(peak, *_SATURATION_BY_LEVEL) * np.interp(light_value, *_HIDDEN_RANGE_BY_LIGHT)
    range_offset = np.interp(highlight - key + hidden_range, *_KEY_BY_RANGE)
    stops = np.interp(light_value, *_KEY_BY_LIGHT) + range_offset - key
    excess = bright + stops - np.interp(light_value, *_MAX_SUBJECT_BY_LIGHT)
    stops -= np.clip(_SUBJECT_PROTECTION * excess, 0, _MAX_PROTECTION)
    stops = min(stops, math.log2(_MAX_NOISE_LEVEL / scene.noise_floor))
    min_relative_stops = np.interp(light_value, *_MIN_GAIN_BY_LIGHT) + range_offset
    min_relative_stops -= np.interp(frame.profile_gain_stops, *_CURVE_GAIN_BY_PROFILE_GAIN)
    relative_stops = max(stops - _get_intended_stops(frame), min_relative_stops)
    presence = _estimate_signal_presence(max(2**bright - 2**dark, 2**key / 2), frame, scene)
    return _get_intended_stops(frame) + float(presence * relative_stops)


def _estimate_signal_presence(signal: float, frame: Frame, scene: Scene) -> float:
    """Return 1 if `signal` is light, and 0 if it may be noise or black-level error, as under a lens cap."""
    above_noise, far_above_noise = (
        np.interp(signal / scene.noise_floor, ratios, (0, 1)) for ratios in (_FAINT_SNR, _CLEAR_SNR)
    )
    above_black_error = np.interp(signal * 2 ** _get_intended_stops(frame), _BLACK_ERROR_LEVELS, (0, 1))
    return float(max(min(above_noise, above_black_error), far_above_noise))


def _get_intended_stops(frame: Frame) -> float:
    return frame.baseline_exposure + frame.profile_gain_stops
