"""White balance: as shot, for a stated illuminant, or estimated from the image.

At night the mean color is a poor estimate of the illuminant, since signs, lamps and the sky dominate it. Real
illuminants lie near the black-body locus, so the estimate uses only well-lit, unsaturated surfaces whose
color could be an illuminant's. Warm light is then corrected only in part, as the eye does.

Temperatures are in mired, a million divided by kelvin, in which equal steps look about equally large. Tint is
the CIE 1960 distance from the locus, positive towards green.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from nightrender import color
from nightrender.analysis.scene import Scene
from nightrender.frame import FloatArray, Frame
from nightrender.settings import NamedWhiteBalance

#: A channel's gain over that of the strongest channel. No gain restores a color that the illuminant lacks.
_MAX_GAIN = 12.0
#: The stops by which a tint control of 1 raises red and blue over green.
_TINT_STOPS = 0.5
_MIREDS = np.linspace(40, 700, 133)
#: 7400 K, shade. Anything bluer is taken for the sky's own color.
_COOLEST_MIRED = 135
#: np.interp knots (rank from the coolest evidence to the warmest, weight) for a conservative estimate.
_CONSERVATIVE_WEIGHTS = ((0.05, 0.2, 0.35, 0.6), (0.0, 1.0, 1.0, 0.0))
#: `--wb auto` corrects fully up to 4000 K, and this fraction of any further warmth.
_WARM_MIRED, _WARM_CORRECTION = 250, 0.7
#: How many mired cooler than white `--wb auto` may leave the image's cool parts.
_MAX_COOL_SHIFT = 170
#: The night look leaves this many mired of a cast, and this fraction of the rest.
_KEPT_MIRED, _KEPT_FRACTION = 16, 0.1
#: np.interp knots (scene EV100, fraction): how much of that correction applies. A sunset keeps its color.
_CORRECTION_BY_LIGHT = ((7.0, 9.0), (1.0, 0.0))
#: np.interp knots (cast in mired, fraction): likewise. A small cast may be the subject's own color.
_CORRECTION_BY_CAST = ((20.0, 140.0), (0.0, 1.0))
_DAYLIGHT_MIRED = 154
#: An estimate that is more magenta than this comes from skin or brick, which must not turn sallow.
_MIN_LAMP_TINT = 0.0


class Illuminant(NamedTuple):
    mired: float
    tint: float
    #: From 0, without evidence, to 1.
    confidence: float
    #: The temperature of the image's coolest fifth.
    cool_mired: float


def choose_white_balance(frame: Frame, wb: NamedWhiteBalance | float, scene: Scene) -> FloatArray:
    """Return the (3,) gains, with green at 1, for "camera", "auto", "daylight" (D65) or kelvin."""
    if wb == "camera" or frame.sensor == "monochrome":
        return frame.white_balance
    if wb == "daylight":
        return _compute_gains(frame, color.D65_XYZ)
    if wb != "auto":
        return _compute_gains(frame, color.xy_to_xyz(color.kelvin_to_xy(wb)))
    light = estimate_illuminant(frame, scene)
    mired = min(
        light.mired,
        _WARM_MIRED + _WARM_CORRECTION * (light.mired - _WARM_MIRED),
        light.cool_mired + _MAX_COOL_SHIFT,
    )
    estimated = _compute_gains(frame, _compute_illuminant_xyz(mired, light.tint))
    return frame.white_balance ** (1 - light.confidence) * estimated**light.confidence


def reduce_warm_cast(gains: FloatArray, frame: Frame, scene: Scene, light_value: float) -> FloatArray:
    """Return (3,) `gains` moved towards the illuminant's, if they leave a dim scene orange or olive."""
    strength = float(np.interp(light_value, *_CORRECTION_BY_LIGHT))
    if not strength or frame.sensor == "monochrome":
        return gains
    light = estimate_illuminant(frame, scene, conservative=True)
    cast = light.mired - float(_locate_on_locus(_convert_to_xyz(frame, 1 / frame.white_balance))[0])
    strength *= light.confidence * float(np.interp(cast, *_CORRECTION_BY_CAST))
    kept = min(cast, _KEPT_MIRED + _KEPT_FRACTION * (cast - _KEPT_MIRED))
    # The warmth that is kept is measured from daylight, where it is amber. From sodium light it is olive.
    neutralizing, daylight, warm_daylight = (
        _compute_gains(frame, _compute_illuminant_xyz(mired, tint))
        for mired, tint in (
            (light.mired, max(light.tint, _MIN_LAMP_TINT)),
            (_DAYLIGHT_MIRED, 0),
            (_DAYLIGHT_MIRED + kept, 0),
        )
    )
    return gains ** (1 - strength) * (neutralizing * daylight / warm_daylight) ** strength


def apply_tint(gains: FloatArray, frame: Frame, tint: float) -> FloatArray:
    """Return (3,) `gains` shifted towards magenta by `tint`, from -1 to 1."""
    return gains if frame.sensor == "monochrome" else gains * 2 ** (np.array([1, 0, 1]) * tint * _TINT_STOPS)


def compute_kelvin(frame: Frame, gains: FloatArray) -> float | None:
    """Return the correlated color temperature that (3,) `gains` make neutral; None for a monochrome frame."""
    if frame.sensor == "monochrome":
        return None
    xyz = _convert_to_xyz(frame, 1 / gains)
    return color.xy_to_kelvin(xyz[:2] / xyz.sum())


def estimate_illuminant(frame: Frame, scene: Scene, *, conservative: bool = False) -> Illuminant:
    """Average the colors of the blocks that could show the illuminant, favoring bright and detailed ones.

    Args:
        frame: For its color matrix.
        scene: Its thumbnail.
        conservative: Whether to use only the cooler of those blocks. Wood, skin and brick are warmer than
            their light, and would otherwise be taken for a cast.
    """
    camera_rgb, shading = (_halve_image(image[scene.visible]) for image in (scene.camera_rgb, scene.shading))
    peak = (camera_rgb / shading).max(axis=2)
    # Near black, color comes from noise and from black-level error.
    signal_to_noise = peak / scene.noise_floor
    unsaturated = np.interp(peak, [0.7, 0.9], [1, 0])
    valid = np.interp(signal_to_noise, [1.5, 4], [0, 1]) * unsaturated
    if valid.sum() < 1:
        return Illuminant(_COOLEST_MIRED, 0, 0, _COOLEST_MIRED)
    mired, tint = _locate_on_locus(_convert_to_xyz(frame, camera_rgb.clip(min=0)))
    tint = tint.clip(-1, 1)
    # Mercury and fluorescent lamps lie on the green side of the locus.
    plausible = np.exp(-(((tint - 0.003) / 0.02) ** 2)) * np.interp(mired, [60, 120, 570, 660], [0, 1, 1, 0])
    evidence = valid * _compute_prominence(camera_rgb[..., 1], valid * plausible + 1e-12)
    weights = evidence * plausible + 1e-12
    confidence = min(1, valid.mean() / 0.01) * min(1, weights.sum() / evidence.sum() / 0.15)
    if conservative:
        histogram = np.bincount(np.searchsorted(_MIREDS, mired).ravel(), weights.ravel(), len(_MIREDS))
        ranks = (np.cumsum(histogram) - histogram / 2) / histogram.sum()
        weights *= np.interp(np.interp(mired, _MIREDS, ranks), *_CONSERVATIVE_WEIGHTS) + 1e-6
    # The sky is often too dim to be evidence, yet is what would turn blue.
    visible = np.interp(signal_to_noise, [0.5, 1.5], [0, 1]) * unsaturated * np.exp(-((tint / 0.04) ** 2))
    return Illuminant(
        mired=max(float(np.average(mired, weights=weights)), _COOLEST_MIRED),
        tint=float(np.clip(np.average(tint, weights=weights), -0.006, 0.015)),
        confidence=float(confidence),
        cool_mired=float(np.quantile(mired, 0.2, weights=visible + 1e-12, method="inverted_cdf")),
    )


def _halve_image(image: FloatArray) -> FloatArray:
    """Return the means of 2×2 blocks of (h, w, 3) `image`, which have less noise and cost less to analyze."""
    for axis in (0, 1):
        if image.shape[axis] > 1:
            rows = image.swapaxes(0, axis)
            image = ((rows[:-1:2] + rows[1::2]) / 2).swapaxes(0, axis)
    return image


def _compute_prominence(green: FloatArray, weights: FloatArray) -> FloatArray:
    """Return (h, w) weights: bright surfaces are more often white, and detailed ones vary in color."""
    bright = max(float(np.quantile(green, 0.95, weights=weights, method="inverted_cdf")), 1e-12)
    level = np.sqrt(np.clip(green / bright, 1e-3, 1))
    padded = np.pad(level, 1, mode="edge")
    detail = np.abs(padded[2:, 1:-1] - padded[:-2, 1:-1]) + np.abs(padded[1:-1, 2:] - padded[1:-1, :-2])
    return level**2 * np.clip(detail / level, 0.05, 0.3)


def _compute_gains(frame: Frame, illuminant_xyz: FloatArray) -> FloatArray:
    neutral = frame.xyz_to_camera @ illuminant_xyz
    neutral = np.maximum(neutral, neutral.max() / _MAX_GAIN)
    return neutral[1] / neutral


def _convert_to_xyz(frame: Frame, camera_rgb: FloatArray) -> FloatArray:
    return camera_rgb @ np.linalg.pinv(frame.xyz_to_camera).T


def _convert_to_uv(xyz: FloatArray) -> FloatArray:
    """Return the CIE 1960 (..., 2) chromaticity of (..., 3) XYZ."""
    return xyz[..., :2] * [4, 6] / np.maximum(xyz @ [1, 15, 3], 1e-15)[..., None]


@cache
def _tabulate_locus() -> tuple[FloatArray, FloatArray]:
    """Return, for each of _MIREDS, the black body's (u, v) and the unit normal that points towards green."""
    points = _convert_to_uv(np.array([color.xy_to_xyz(color.kelvin_to_xy(1e6 / mired)) for mired in _MIREDS]))
    normals = np.gradient(points, axis=0)[:, ::-1] * [-1, 1]
    return points, normals / np.linalg.norm(normals, axis=1, keepdims=True)


def _locate_on_locus(xyz: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mired and the tint of (..., 3) colors."""
    uv, (points, normals) = _convert_to_uv(xyz), _tabulate_locus()
    coefficients = np.vstack([-2 * points.T, np.square(points).sum(axis=1)]).astype(np.float32)
    homogeneous = np.insert(uv, 2, 1, axis=-1).astype(np.float32)
    nearest = (homogeneous @ coefficients).argmin(axis=-1)
    offset = uv - points[nearest]
    return _MIREDS[nearest], np.copysign(np.linalg.norm(offset, axis=-1), np.vecdot(offset, normals[nearest]))


def _compute_illuminant_xyz(mired: float, tint: float) -> FloatArray:
    points, normals = _tabulate_locus()
    u, v = (np.interp(mired, _MIREDS, axis) for axis in (points + tint * normals).T)
    return color.xy_to_xyz(np.array([3 * u, 2 * v]) / (2 * u - 8 * v + 4))
