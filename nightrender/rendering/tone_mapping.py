"""Applies the night look or the neutral look to blocks of linear camera RGB, in NumPy or in torch.

This runs on every pixel, so it works in place on single planes, with square roots and lookup tables instead
of logarithms, and gives `clip` both bounds, with which NumPy is several times faster.
A name that ends in `root` is the square root of a linear level.
"""

import math

import numpy as np

from nightrender.analysis.metering import Metering
from nightrender.arrays import Array, ArraySpace, get_namespace
from nightrender.color import apply_matrix, apply_srgb_curve
from nightrender.frame import FloatArray, Frame, Rect
from nightrender.rendering.coordinates import Geometry
from nightrender.rendering.geometry import MapSampler
from nightrender.rendering.sharpening import SHARPENING_MARGIN, sharpen_plane
from nightrender.rendering.streaming import Rendition
from nightrender.rendering.tone_curves import (
    TABLE_LEVELS,
    CurveTable,
    apply_night_curve,
    apply_tone_controls,
    compute_gain_map,
)
from nightrender.rendering.tone_parameters import compute_tone_parameters
from nightrender.settings import ImageSpec, Settings

_MIN_LEVEL = 1e-10
#: The fraction of its blue cast that a pixel under a cooler light loses, until it has the as-shot balance.
_COOL_LIGHT_ADAPTATION = 0.45
#: Red is restored only to this power. In full, lights between the two balances would turn magenta.
_RED_ADAPTATION = 0.8
#: Warm pixels on the green side of amber regain red at this relative rate, up to this imbalance. Light that
#: is warmer than sodium differs from it mostly in blue, and would turn olive.
_OLIVE_ADAPTATION, _MAX_OLIVE_IMBALANCE = 1.5, 0.15
#: A color on the gamut's boundary gets this fraction of its strongest channel in its weakest.
_GAMUT_MARGIN = 0.006
#: The fraction of its chroma that a color loses per unit of its strongest channel's level, and at most.
_HIGHLIGHT_DESATURATION, _MAX_DESATURATION = 0.07, 0.8
#: The weight of a color's saturation before the curve, which by itself would bleach every highlight.
_KEPT_SATURATION = 0.35
#: Green added to pure blue, as a fraction of the chroma. Blue mixed with white alone looks violet.
_BLUE_HUE_CORRECTION = 0.2
#: No green is added to a blue that has the inverse of this as its fraction already.
_BLUE_HUE_SELECTIVITY = 4


class ToneMapper:
    """An `OutputTransform` from exposed, white-balanced camera RGB to display values."""

    def __init__(
        self,
        frame: Frame,
        metering: Metering,
        settings: Settings,
        spec: ImageSpec,
        geometry: Geometry,
        space: ArraySpace,
    ) -> None:
        parameters = compute_tone_parameters(frame, metering, settings, spec.color_space, geometry)
        #: The exposure at which the network runs, and so the scale of `apply`'s input.
        self.network_gain = parameters.network_gain
        self.margin = SHARPENING_MARGIN if parameters.sharpening else 0
        self._parameters, self._cast_correction = parameters, metering.cast_correction
        self._is_night = settings.look == "night"
        self._matrix = space.upload(parameters.matrix)
        offsets = np.array([parameters.black_error, parameters.flare], np.float32)
        self._black_error, self._flare = space.upload(offsets[..., None, None])
        self._shading = None
        if self._is_night and metering.shading is not None:
            self._shading = MapSampler(metering.shading[None], geometry, space, self.margin)
        self._tone_maps = parameters.tone_map and MapSampler(parameters.tone_map.maps, geometry, space)

        levels = apply_tone_controls(TABLE_LEVELS, settings.contrast, settings.blacks)
        white = parameters.white
        self._night_curve = self._control_gain = self._hdr_gain = None
        if self._is_night:
            adjusted_white = float(np.interp(white, TABLE_LEVELS, levels))
            self._night_curve = CurveTable(apply_night_curve(levels, adjusted_white), space)
        elif settings.contrast or settings.blacks:
            self._control_gain = CurveTable(levels / TABLE_LEVELS, space)
        if spec.kind == "hdr":
            self._hdr_gain = CurveTable(
                compute_gain_map(TABLE_LEVELS, white, parameters.hdr_white_stops), space
            )

    def apply(self, linear_rgb: Array, rect: Rect) -> Rendition:
        if self._night_curve:
            return self._apply_night_look(linear_rgb, rect, self._night_curve)
        return self._apply_neutral_look(linear_rgb, rect)

    def _apply_neutral_look(self, camera_rgb: Array, rect: Rect) -> Rendition:
        xp, transformed = get_namespace(camera_rgb), apply_matrix(self._matrix, camera_rgb)
        rgb = self._remove_margin(transformed[:3])
        if self.margin or self._tone_maps or self._control_gain:
            brightness_root = xp.sqrt(transformed[3].clip(_MIN_LEVEL, math.inf))
            gain_root = self._compute_gain_root(brightness_root, rect)
            rgb = rgb * gain_root**2
            if self._control_gain:
                rgb *= self._control_gain.look_up(self._remove_margin(brightness_root) * gain_root)
        gain_map = None
        if self._hdr_gain:
            gain_map = self._hdr_gain.look_up(xp.sqrt(xp.amax(rgb, 0).clip(0, math.inf)))[None]
        return Rendition(apply_srgb_curve(rgb.clip(0, 1)), gain_map)

    def _apply_night_look(self, camera_rgb: Array, rect: Rect, curve: CurveTable) -> Rendition:
        """Apply the curve to each pixel's strongest and weakest channels.

        The third keeps its relative position between them, which preserves hue.
        """
        xp, parameters = get_namespace(camera_rgb), self._parameters
        shading = self._shading.sample_rect(rect.expand(self.margin))[0] if self._shading else 1.0
        camera_rgb -= self._black_error * shading + self._flare
        _adapt_mixed_light(camera_rgb, self._cast_correction, parameters.chroma_floor)
        transformed = apply_matrix(self._matrix, camera_rgb)
        rgb, signed_brightness = transformed[:3], transformed[3]

        # The toe keeps detail below the black offset. Chroma fades where it would be mostly error.
        brightness = _apply_soft_floor(signed_brightness, parameters.toe_width**2)
        chroma_weight = brightness * brightness
        chroma_weight /= chroma_weight + (parameters.chroma_floor * shading) ** 2
        signed_brightness *= chroma_weight
        rgb *= chroma_weight
        rgb += xp.subtract(brightness, signed_brightness, out=signed_brightness)
        gain_root = self._compute_gain_root(xp.sqrt(brightness, out=brightness), rect)

        chroma_roots, low_root, high_root = map(self._remove_margin, _split_chroma(rgb))
        chroma_range = high_root - low_root
        chroma_range += _MIN_LEVEL
        ratio = low_root / high_root
        high_root = high_root * gain_root
        low, high = _apply_curve_to_extremes(curve, high_root, ratio)
        high -= low
        high /= chroma_range
        display_rgb = chroma_roots * high
        display_rgb += low
        return Rendition(display_rgb, self._hdr_gain and self._hdr_gain.look_up(high_root)[None])

    def _compute_gain_root(self, brightness_root: Array, rect: Rect) -> Array:
        """Return the square root of the gain from sharpening and local tone mapping, without the margin."""
        xp, parameters = get_namespace(brightness_root), self._parameters
        gain_root: Array = 1.0
        if self._tone_maps and parameters.tone_map:
            slope, offset = self._tone_maps.sample_rect(rect)
            slope *= xp.sqrt(xp.sqrt(self._remove_margin(brightness_root)))
            slope += offset
            gain_root = slope.clip(*parameters.tone_map.limits)
        if parameters.sharpening:
            ratio = sharpen_plane(brightness_root, parameters.sharpening)
            ratio /= brightness_root
            gain_root = self._remove_margin(ratio.clip(0.5, 2)) * gain_root
        return gain_root

    def _remove_margin(self, planes: Array) -> Array:
        margin = self.margin
        return planes[..., margin:-margin, margin:-margin] if margin else planes


def _adapt_mixed_light(camera_rgb: Array, cast_correction: FloatArray, floor: float) -> None:
    """Partly undo `cast_correction`, in place, for pixels that it would turn blue, as the sky, or olive.

    Args:
        camera_rgb: (3, h, w) white-balanced camera RGB.
        cast_correction: (3,) the factors in its white balance that suit the warm light.
        floor: The level below which color is not trusted.
    """
    red_factor, _, blue_factor = cast_correction.tolist()
    shift = math.log(blue_factor / red_factor)
    if shift < 0.01:
        return
    red, green, blue = camera_rgb
    inverse_mean = 2 / (blue + red).clip(floor, math.inf)
    # This is about half the logarithm of blue over red.
    coolness = blue - red
    coolness *= inverse_mean
    coolness *= 0.5
    rate = 2 * _COOL_LIGHT_ADAPTATION / shift
    cool_weight = coolness.clip(0, 1 / rate)
    greenness = green * inverse_mean
    greenness -= 1
    red_weight = get_namespace(green).minimum(greenness, -coolness).clip(0, _MAX_OLIVE_IMBALANCE)
    red_weight *= min(shift, 1) * _OLIVE_ADAPTATION
    red_weight += cool_weight
    for plane, scale, factor in (
        (red, red_weight, red_factor**_RED_ADAPTATION),
        (blue, cool_weight, blue_factor),
    ):
        scale *= (1 / factor - 1) * rate
        scale += 1
        plane *= scale


def _apply_soft_floor(values: Array, squared_width: Array | float) -> Array:
    """Return a smooth, positive max(values, 0), which is half the width at 0."""
    result = values * values
    result += squared_width
    get_namespace(result).sqrt(result, out=result)
    result += values
    result *= 0.5
    return result.clip(_MIN_LEVEL, math.inf)


def _split_chroma(linear_rgb: Array) -> tuple[Array, Array, Array]:
    """Compress (3, h, w) `linear_rgb` into the gamut, and split its square root, in place.

    Returns:
        Each channel's root minus the weakest's, the weakest's root, and the strongest's root.
    """
    xp, (red, green, blue) = get_namespace(linear_rgb), linear_rgb
    low, high = xp.minimum(red, green), xp.maximum(red, green)
    xp.minimum(low, blue, out=low)
    xp.maximum(high, blue, out=high)
    squared_width = high * high
    squared_width *= (2 * _GAMUT_MARGIN) ** 2
    lift = _apply_soft_floor(low, squared_width)
    lift -= low
    for planes in (linear_rgb, low, high):
        planes += lift
        xp.sqrt(planes, out=planes)
    linear_rgb -= low
    blueness = green * -_BLUE_HUE_SELECTIVITY
    blueness += blue
    blueness -= red
    blueness *= _BLUE_HUE_CORRECTION
    green += blueness.clip(0, math.inf)
    return linear_rgb, low, high


def _apply_curve_to_extremes(curve: CurveTable, high_root: Array, ratio: Array) -> tuple[Array, Array]:
    """Return the display values of the weakest and the strongest channel.

    Args:
        curve: The night curve.
        high_root: The strongest channel's root.
        ratio: The weakest channel's root divided by that. It is modified.
    """
    # An LED desaturates towards its core, and so still brightens after its own channel reaches white.
    desaturation = high_root * high_root
    desaturation *= _HIGHLIGHT_DESATURATION
    ratio += (1 - ratio) * desaturation.clip(0, _MAX_DESATURATION)
    low, high = curve.look_up(high_root * ratio), curve.look_up(high_root)
    ratio *= high
    ratio -= low
    ratio *= _KEPT_SATURATION
    low += ratio
    return low, high
