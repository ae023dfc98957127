"""Black and white levels: the file's own, unless the user or the masked border contradicts them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nightrender.cfa import iterate_cfa_sites, sample_patches
from nightrender.decoding.blank_data import check_blank_rows
from nightrender.errors import DecodeError
from nightrender.frame import AnyArray, FloatArray, Frame, NoiseProfile, Rect

#: A black level error below this fraction of the range is not corrected. Twice that tints the shadows.
_BLACK_TOLERANCE = 0.0003
#: The smallest tolerance, in sample units.
_MIN_BLACK_TOLERANCE = 1.5
#: The tolerance also grows by this fraction of the correction.
_RELATIVE_TOLERANCE = 0.1
_MAX_BLACK_FRACTION = 0.3
_MIN_BORDER_WIDTH, _MAX_BORDER_WIDTH = 4, 256
#: The width of the image's edge that is compared with a border.
_INNER_WIDTH = 12
#: A border is checked for uniformity in this many sections along its length.
_SECTION_COUNT = 8
#: A mean may deviate by this many standard errors.
_MAX_STANDARD_ERRORS = 4
_MAX_PATCH_EDGE, _PATCHES_PER_EDGE = 96, 16
#: White balance gains that differ by more than this give a gray surface unequal channels.
_MIN_GAIN_RANGE = 0.15


@dataclass(frozen=True)
class LevelOverrides:
    """The user's levels, in the file's units. None keeps the file's."""

    black: float | None = None
    white: float | None = None


@dataclass(frozen=True)
class Border:
    """A strip of the sensor outside the image, and the image's adjacent edge. Axis 0 runs along both."""

    outside: AnyArray
    inside: AnyArray


def collect_borders(sensor: AnyArray, active_area: Rect, masked_areas: Sequence[Rect] = ()) -> list[Border]:
    """Return the borders in `masked_areas` or, if there are none, those on all sides of `active_area`."""
    top, left, bottom, right = active_area.top, active_area.left, active_area.bottom, active_area.right
    strips = masked_areas or [
        Rect(top, 0, active_area.height, left),
        Rect(top, right, active_area.height, sensor.shape[1] - right),
        Rect(0, left, top, active_area.width),
        Rect(bottom, left, sensor.shape[0] - bottom, active_area.width),
    ]
    image, borders = sensor[active_area.slices], []
    first, last = slice(None, _INNER_WIDTH), slice(-_INNER_WIDTH, None)
    for strip in strips:
        outside = sensor[strip.slices]
        if outside.ndim != 2 or min(outside.shape) < _MIN_BORDER_WIDTH:
            continue
        if strip.right <= left or strip.left >= right:
            inside = image[:, first if strip.left < left else last]
        else:
            outside, inside = outside.T, image[first if strip.top < top else last].T
        borders.append(Border(outside[:, :_MAX_BORDER_WIDTH], inside))
    return borders


def resolve_levels(
    frame: Frame, overrides: LevelOverrides, borders: Sequence[Border] = (), neutral: FloatArray | None = None
) -> Frame:
    """Apply `overrides`. Without a black override, correct the black level from the masked `borders`.

    Args:
        frame: The frame with the file's levels.
        overrides: The user's levels.
        borders: The result of `collect_borders`.
        neutral: The camera RGB of the illuminant, if known.

    Raises:
        DecodeError: If white is not above black, or the frame ends in blank rows.
    """
    black = overrides.black
    if black is None and frame.black.max() < frame.white:
        check_blank_rows(frame)
        black = _estimate_border_black(frame, borders, neutral)
        if black is not None:
            frame = frame.add_notes(
                f"the file's black level is {frame.black.mean():g} but its masked border reads {black:g},"
                " which is used; --black overrides it"
            )
    return replace_levels(frame, black, overrides.white)


def replace_levels(frame: Frame, black: float | None, white: float | None) -> Frame:
    """Return the frame with each level that is not None replaced, and its noise profile rescaled to match.

    Raises:
        DecodeError: If white is not above black.
    """
    black_levels = frame.black if black is None else np.full((1, 1, *frame.black.shape[2:]), float(black))
    white = frame.white if white is None else float(white)
    if not 1e-6 < white - black_levels.max() < np.inf or not np.isfinite(black_levels).all():
        raise DecodeError(
            f"its white level ({white:g}) is not above its black level ({black_levels.max():g});"
            " set them with --black and --white"
        )
    gain = (frame.white - frame.black.mean()) / (white - black_levels.mean())
    noise = None
    if frame.noise and gain > 0:
        noise = NoiseProfile(frame.noise.shot * gain, frame.noise.read * gain**2)
    return replace(frame, black=black_levels, white=white, noise=noise)


def has_unequal_channels(gains: FloatArray | None) -> bool:
    """Return whether white balance `gains`, or their reciprocals, give gray clearly unequal channels."""
    return gains is not None and bool(np.ptp(gains) > _MIN_GAIN_RANGE)


def _estimate_border_black(
    frame: Frame, borders: Sequence[Border], neutral: FloatArray | None
) -> float | None:
    """Return the level of the masked borders if it clearly contradicts the stated black, else None."""
    min_black = float(frame.black.min())
    tolerance = max(_MIN_BLACK_TOLERANCE, _BLACK_TOLERANCE * (frame.white - min_black))
    # If gray has unequal channels, a strip with equal channels has received no light.
    is_light_tinted = frame.pattern is not None and has_unequal_channels(neutral)
    masked_levels = []
    for border in borders:
        level, _ = _compute_robust_statistics(border.outside)
        if not 0 < level < _MAX_BLACK_FRACTION * frame.white:
            continue
        if abs(level - frame.black.mean()) <= tolerance + np.ptp(frame.black) / 2:
            return None
        if _is_masked(
            border, level, max(tolerance, _RELATIVE_TOLERANCE * abs(level - min_black)), is_light_tinted
        ):
            masked_levels.append(level)
    if not masked_levels:
        return None
    level = float(np.median(masked_levels))
    # Some cameras subtract black from the image and not from the border.
    if _measure_darkest_patch(frame.samples) < level - max(
        tolerance, _RELATIVE_TOLERANCE * abs(level - min_black)
    ):
        return None
    return round(level, 1)


def _is_masked(border: Border, level: float, tolerance: float, is_light_tinted: bool) -> bool:
    """Return whether a border with the mean `level` shows no trace of the scene."""

    def is_uniform(parts: Sequence[AnyArray]) -> bool:
        statistics = ((*_compute_robust_statistics(part), part.size) for part in parts if part.size)
        return all(
            abs(mean - level) <= tolerance + _MAX_STANDARD_ERRORS * std / count**0.5
            for mean, std, count in statistics
        )

    sites = [border.outside[row::2, column::2] for row, column in np.ndindex(2, 2)]
    if not is_uniform(sites + np.array_split(border.outside, _SECTION_COUNT)):
        return False
    continues_image = is_uniform(np.array_split(border.inside, _SECTION_COUNT))
    return not continues_image or (is_light_tinted and _compute_robust_statistics(border.outside)[1] > 0)


def _compute_robust_statistics(values: AnyArray) -> tuple[float, float]:
    """Return the mean and standard deviation without outliers. A median would be quantized to integers."""
    ascending = np.sort(values, axis=None)
    indices = np.rint(np.array([0.16, 0.25, 0.75, 0.84]) * (ascending.size - 1)).astype(int)
    minus_sigma, first_quartile, third_quartile, plus_sigma = ascending[indices].tolist()
    radius = 2 * (third_quartile - first_quartile)
    inliers = ascending[(ascending >= first_quartile - radius) & (ascending <= third_quartile + radius)]
    return float(inliers.mean()), (plus_sigma - minus_sigma) / 2


def _measure_darkest_patch(samples: AnyArray) -> float:
    """Return the lowest upper confidence bound on the mean of any 2×2 site in a grid of patches."""
    edge = int(np.clip(min(samples.shape[:2]) // 4, 1, _MAX_PATCH_EDGE))
    patches = sample_patches(samples, np.linspace(0, 1, _PATCHES_PER_EDGE), edge)
    bounds = (
        site.mean(axis=(0, 1)) + _MAX_STANDARD_ERRORS * site.std(axis=(0, 1)) / site[..., 0, 0].size ** 0.5
        for _, site in iterate_cfa_sites(patches, np.zeros((2, 2), np.uint8))
    )
    return float(min(bound.min() for bound in bounds))
