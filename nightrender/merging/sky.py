"""Separate a moving sky from a fixed ground, and find the reference's aircraft and satellite trails.

The frames are summed twice: as they are ("static") and aligned on the stars. Structure that is stable in the
static frames is ground. The sky is the rest, as far as it is connected to moving stars.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from nightrender.frame import AnyArray, FloatArray
from nightrender.merging.flow import TILE_SIZE, resize_flow, warp_plane
from nightrender.merging.guide import COLOR_SCALE, SMOOTHED_VARIANCE, Guide
from nightrender.merging.layout import GROUP_SCALE, BlockLayout
from nightrender.merging.stars import BAND_PASS_STD, SkyMotion, compute_band_pass
from nightrender.preprocessing.planes import apply_box_filter, resize_plane

Mask = NDArray[np.bool_]

#: In blocks: the windows for edges and for faint texture.
_EDGE_WINDOW, _TEXTURE_WINDOW = 7, 31
#: Multiples of the noise power in the static mean, above which there is an edge, or faint texture.
_EDGE_THRESHOLD, _TEXTURE_THRESHOLD = 3.0, 0.6
#: Static spots that are smaller than this many blocks, and weaker than this multiple of the noise variance,
#: are warm pixels.
_MIN_GROUND_AREA, _MIN_SPOT_POWER = 250, 4.0
#: A region is sky if star tracks cover this fraction of it.
_MIN_TRACK_FRACTION = 0.001
#: The distance in blocks by which filtering spreads the ground's edges into the sky.
_EDGE_SPREAD = 10
#: A trail exceeds the other frames' maximum by this factor, plus this many standard deviations.
_TRAIL_FACTOR, _TRAIL_THRESHOLD = 1.5, 2.5
#: In blocks: the margin around a trail, and the least area of one that is weak or near the ground.
_TRAIL_RADIUS, _MIN_TRAIL_AREA = 5, 10
#: For `is_sky_sequence`: the least ratio of fixed to moving tiles, and a negligible fraction of moving tiles.
_MIN_STATIC_RATIO, _MAX_MOVING_FRACTION = 0.2, 0.005


@dataclass(frozen=True)
class SkyModel:
    #: These have one value per group. A trail is one that the reference shows and the other frames lack.
    is_sky: Mask
    is_trail: Mask
    #: The reference's guide, with its trails replaced by the other frames' mean.
    template: Guide

    def compose_flows(self, motion: SkyMotion, layout: BlockLayout) -> tuple[FloatArray, FloatArray]:
        """Return flows in blocks, at the resolutions of the luminance guide and the color guide.

        They are 0 on the ground and follow the stars in the sky. Where the ground hides that part of the sky
        in the other frame, they lead outside the frame.
        """
        tile_flow = motion.compute_flow()
        flow = resize_flow(tile_flow, *self.is_sky.shape)
        sky = self.is_sky.view(np.uint8)
        valid_shape = [math.ceil(length / GROUP_SCALE) for length in layout.valid_shape]
        is_visible = warp_plane(sky, flow / GROUP_SCALE, sky, valid_shape, cv2.INTER_NEAREST) > 0
        is_aligned, outside = self.is_sky & is_visible, -max(layout.shape)
        flow[~is_visible] = outside
        flow[~self.is_sky] = 0
        block_flow = cv2.resize(flow, layout.shape[::-1], interpolation=cv2.INTER_NEAREST)
        # A color pixel near the skyline mixes both layers, so it cannot be compared.
        color_shape = self.template.color.shape[:2]
        color_flow = resize_flow(tile_flow, *color_shape)
        color_flow[_dilate(_reduce_mask(~is_aligned, color_shape), 1)] = outside
        color_flow[~_dilate(_reduce_mask(self.is_sky, color_shape), 1)] = 0
        return np.asarray(block_flow, np.float32), color_flow


class _TrimmedMean:
    """The running mean of arrays without each element's largest value, which may belong to a trail."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.total, self._maximum = np.zeros(shape, np.float32), np.full(shape, -np.inf, np.float32)
        self._count = 0

    def add_values(self, values: FloatArray) -> None:
        self._count += 1
        self.total += values
        np.maximum(self._maximum, values, out=self._maximum)

    def compute_mean(self) -> FloatArray:
        return (self.total - self._maximum) / (self._count - 1) if self._count > 1 else self.total


class SkyStatistics:
    """Running sums over the frames other than the reference, for `build_model`."""

    def __init__(self, reference: Guide, band_pass: FloatArray, layout: BlockLayout) -> None:
        self._reference, self._band_pass, self._layout = reference, band_pass, layout
        self._motions: list[SkyMotion] = []
        #: Each of these is a pair: static, aligned.
        self._luminance_means = [_TrimmedMean(band_pass.shape) for _ in range(2)]
        self._color_means = [_TrimmedMean(reference.color.shape) for _ in range(2)]
        self._band_pass_sums = np.stack([band_pass] * 2)
        self._square_sums = np.square(self._band_pass_sums)
        #: The largest and the second largest aligned band-pass value, and at least 0.
        self._largest = np.zeros_like(self._band_pass_sums)

    def add_frame(self, guide: Guide, band_pass: FloatArray, motion: SkyMotion) -> None:
        self._motions.append(motion)
        tile_flow = motion.compute_flow()
        flow = resize_flow(tile_flow, *band_pass.shape)
        # Interpolation would lower the aligned frames' noise, and so favor the sky everywhere.
        aligned_band_pass, aligned_luminance = (
            warp_plane(plane, flow, plane, self._layout.valid_shape, cv2.INTER_NEAREST)
            for plane in (band_pass, guide.luminance)
        )
        aligned_color = warp_plane(guide.color, tile_flow / COLOR_SCALE, guide.color)
        layers = (
            (band_pass, guide.luminance, guide.color),
            (aligned_band_pass, aligned_luminance, aligned_color),
        )
        for index, (detail, luminance, color) in enumerate(layers):
            self._band_pass_sums[index] += detail
            cv2.accumulateSquare(detail, self._square_sums[index])
            self._luminance_means[index].add_values(luminance)
            self._color_means[index].add_values(color)
        first, second = self._largest
        np.maximum(second, np.minimum(first, aligned_band_pass), out=second)
        np.maximum(first, aligned_band_pass, out=first)

    def build_model(self) -> SkyModel:
        """Segment the frame. At least one frame must have been added."""
        is_sky = self._segment_sky()
        is_swept = self._find_swept_area(~is_sky)
        is_trail = self._find_trails(is_sky, is_swept)
        luminance = np.where(is_swept, *(mean.compute_mean() for mean in self._luminance_means))
        is_color_swept, is_color_trail = (
            _dilate(_reduce_mask(mask, self._reference.color.shape[:2]), 1)[..., None]
            for mask in (is_swept, is_trail)
        )
        color = np.where(is_color_swept, *(mean.compute_mean() for mean in self._color_means))
        template = Guide(
            np.where(is_trail, luminance, self._reference.luminance),
            np.where(is_color_trail, color, self._reference.color),
        )
        group_shape = self._layout.group_shape
        return SkyModel(~_reduce_mask(~is_sky, group_shape), _reduce_mask(is_trail, group_shape), template)

    def _find_trails(self, is_sky: Mask, is_swept: Mask) -> Mask:
        if len(self._motions) < 2:
            return np.zeros_like(is_sky)
        # A trail's ends overlap those in the adjacent frames, so one other frame may be as bright.
        threshold = (
            _TRAIL_FACTOR * self._largest[int(len(self._motions) > 2)] + _TRAIL_THRESHOLD * BAND_PASS_STD
        )
        # The sky next to a dark skyline is a ridge too, but in every static frame.
        static_mean = (self._band_pass_sums[0] - self._band_pass) / len(self._motions)
        excess = self._band_pass - np.clip(static_mean, 0, np.inf)
        is_peak = is_sky & (excess > threshold)
        # A short peak is noise or a twinkling star if it is weak, and near the ground it is a setting star.
        labels, statistics = _label_regions(_dilate(is_peak, _TRAIL_RADIUS))
        is_long = np.bincount(labels[is_peak], minlength=len(statistics)) >= _MIN_TRAIL_AREA
        is_strong = (
            np.bincount(labels[is_peak & ~is_swept & (excess > 2 * threshold)], minlength=len(is_long)) > 0
        )
        return (is_long | is_strong)[labels] & (labels > 0) & is_sky

    def _segment_sky(self) -> Mask:
        frame_count = len(self._motions) + 1
        variances = (self._square_sums - np.square(self._band_pass_sums) / frame_count) / (frame_count - 1)
        static, aligned = (apply_box_filter(variance, _EDGE_WINDOW) for variance in variances)
        rows, columns = self._layout.valid_shape
        noise = max(
            float(np.median(np.minimum(static, aligned)[:rows:4, :columns:4])), 0.5 * BAND_PASS_STD**2
        )
        mean_noise = noise / frame_count
        power = apply_box_filter(np.square(self._band_pass_sums[0] / frame_count), _EDGE_WINDOW)
        power -= static / frame_count

        # A star's track has power in the static mean too, but it varies over time, and less when aligned.
        is_edge = (power > _EDGE_THRESHOLD * mean_noise) & (power > 0.7 * (static - noise))
        is_edge &= static < 1.5 * aligned + 0.2 * noise
        labels, statistics = _label_regions(is_edge)
        edge_labels, region_count = labels[is_edge], len(statistics)
        static_sum, aligned_sum, strong_area = (
            np.bincount(edge_labels, values[is_edge], region_count)
            for values in (static, aligned, power > _MIN_SPOT_POWER * noise)
        )
        is_large = (statistics[:, cv2.CC_STAT_AREA] > _MIN_GROUND_AREA) & (aligned_sum > static_sum)
        is_ground = (is_large | ((strong_area > 0) & (aligned_sum > 2 * static_sum)))[labels]

        is_clear = ~self._find_swept_area(is_ground)
        limit = _EDGE_THRESHOLD * mean_noise
        texture, preference = (
            apply_box_filter(np.clip(values, -bound, bound) * is_clear, _TEXTURE_WINDOW)
            for values, bound in (
                (power - np.maximum(static - 1.5 * noise, 0), limit),
                (aligned - static, noise),
            )
        )
        is_ground |= (texture > _TEXTURE_THRESHOLD * mean_noise) & (preference > 0.5 * texture)

        labels, statistics = _label_regions(_erode(~is_ground, 2))
        is_track = (static > 2 * aligned) & (static > 2 * noise)
        track_areas = np.bincount(labels[is_track], minlength=len(statistics))
        is_sky = (track_areas > _MIN_TRACK_FRACTION * statistics[:, cv2.CC_STAT_AREA])[labels] & (labels > 0)
        return self._grow_to_horizon(is_sky, np.sqrt(np.clip(variances[0] - noise, 0, np.inf)))

    def _grow_to_horizon(self, is_sky: Mask, variation: FloatArray) -> Mask:
        """Extend the sky towards the ground's edges, as far as the static mean has the sky's level.

        Args:
            variation: The temporal standard deviation beyond noise. A star's track raises the mean by less.
        """
        frame_count = len(self._motions) + 1
        mean = (self._luminance_means[0].total + self._reference.luminance) / frame_count
        window = 4 * _EDGE_SPREAD + 1
        support = np.maximum(apply_box_filter(is_sky.view(np.uint8), window), 1e-6)
        sky_level = apply_box_filter(mean * is_sky, window) / support
        tolerance = 4 * (SMOOTHED_VARIANCE / frame_count) ** 0.5
        is_similar = (mean > sky_level - tolerance) & (mean < sky_level + tolerance + 2 * variation)
        grown = is_sky
        for _ in range(_EDGE_SPREAD):
            grown = is_sky | (_dilate(grown, 1) & is_similar)
        return grown

    def _find_swept_area(self, is_ground: Mask) -> Mask:
        """Return where the sky's motion leads onto the ground in any frame."""
        tile_shape = len(is_ground) // TILE_SIZE, is_ground.shape[1] // TILE_SIZE
        coverage = resize_plane(is_ground * np.float32(1), *tile_shape)
        swept = coverage.copy()
        for motion in self._motions:
            swept += warp_plane(coverage, motion.compute_flow() / TILE_SIZE, coverage)
        return resize_plane(swept, *is_ground.shape) > 0


def is_sky_sequence(reference: Guide, other: Guide, motion: SkyMotion) -> bool:
    """Tell a turning sky from a hand-held view of lights, given the motion of the points in two frames.

    It is a sky if some extended structure stays fixed, or if hardly any moves with the points.
    """
    first, second = (
        np.asarray(
            cv2.medianBlur(resize_plane(guide.luminance, *np.divide(guide.luminance.shape, 2)), 5), np.float32
        )
        for guide in (reference, other)
    )
    tile_flow = motion.compute_flow()
    static, aligned = (
        resize_plane(np.square(compute_band_pass(plane - first)), *tile_flow.shape[:2])
        for plane in (second, warp_plane(second, tile_flow / 2, second))
    )
    static, aligned = apply_box_filter(static), apply_box_filter(aligned)
    noise = 3 * np.median(np.minimum(static, aligned)) + 1e-3
    static_fraction = np.mean(aligned > 8 * static + noise)
    moving_fraction = np.mean(static > 2 * aligned + noise)
    has_ground = static_fraction > _MIN_STATIC_RATIO * moving_fraction
    return bool(has_ground or moving_fraction < _MAX_MOVING_FRACTION)


def _label_regions(mask: Mask) -> tuple[AnyArray, AnyArray]:
    """Return each element's connected region, 0 outside `mask`, and OpenCV's statistics for each region."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return labels, statistics


def _reduce_mask(mask: Mask, shape: tuple[int, ...]) -> Mask:
    """Return a smaller mask that is true wherever any part of `mask` is."""
    return resize_plane(mask.astype(np.float32), *shape) > 0


def _dilate(mask: Mask, radius: int) -> Mask:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) > 0


def _erode(mask: Mask, radius: int) -> Mask:
    return ~_dilate(~mask, radius)
