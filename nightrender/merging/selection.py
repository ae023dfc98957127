"""Compare small summaries of the frames, to find their exposure ratios and to choose the reference."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from nightrender.frame import FloatArray, Frame
from nightrender.merging.layout import BlockLayout
from nightrender.preprocessing.black_clipping import find_frame_clipping_level
from nightrender.preprocessing.normalization import compute_signal_range
from nightrender.preprocessing.planes import apply_gaussian_filter, resize_plane
from nightrender.preprocessing.thumbnail import compute_thumbnail

#: Exposures whose ratio is below this count as equal.
EQUAL_EXPOSURE_RATIO = 1.15
_THUMBNAIL_SIZE, _MIN_THUMBNAIL_BLOCK_SIZE = 48, 8
#: Sharpness is measured in this many rows and columns of tiles.
_SHARPNESS_TILE_COUNT = 8
#: The largest side, in blocks, of the part of a tile that is measured.
_MAX_SHARPNESS_TILE_SIZE = 128
#: Frames within this log ratio of the sharpest count as equally sharp.
_SHARPNESS_TOLERANCE = 0.01
#: A frame can be the reference if its correlation with the most typical frame is this fraction of the median.
_MIN_RELATIVE_CORRELATION = 0.85
#: The thumbnail levels at which an exposure ratio can be measured. Noise clipped at black biases low levels.
_MIN_LEVEL, _MIN_LEVEL_IF_CLIPPED, _MAX_LEVEL = 0.002, 0.03, 0.6
_MIN_MEASURED_BLOCKS = 6


@dataclass(frozen=True)
class FrameSummary:
    #: Green block means, from 0 at black to 1 at white.
    thumbnail: FloatArray
    #: For each tile, the power of the scene's gradients, without the noise's.
    sharpness: FloatArray
    #: log2 of the signal level that the metadata implies, up to a constant.
    stated_exposure: float
    has_exposure_value: bool
    #: The result of `find_frame_clipping_level`.
    clipping_level: float | None


def summarize_frame(frame: Frame, layout: BlockLayout) -> FrameSummary:
    long_edge = min(_THUMBNAIL_SIZE, max(frame.height, frame.width) // _MIN_THUMBNAIL_BLOCK_SIZE + 1)
    return FrameSummary(
        compute_thumbnail(replace(frame, shading=None), long_edge)[..., 1].copy(),
        _measure_sharpness(frame, layout),
        -frame.baseline_exposure - (frame.exposure_value or 0),
        frame.exposure_value is not None,
        find_frame_clipping_level(frame),
    )


def estimate_gain(summary: FrameSummary, reference: FrameSummary) -> float:
    """Return the factor that brings a frame to the reference's exposure.

    The metadata's value is used unless the samples contradict it.
    """
    is_comparable = summary.has_exposure_value == reference.has_exposure_value
    stated_gain = 2 ** (reference.stated_exposure - summary.stated_exposure) if is_comparable else 1
    is_biased = summary.clipping_level is not None and summary.has_exposure_value
    darker, brighter = (
        extreme(summary.thumbnail, reference.thumbnail) for extreme in (np.minimum, np.maximum)
    )
    is_usable = (darker > (_MIN_LEVEL_IF_CLIPPED if is_biased else _MIN_LEVEL)) & (brighter < _MAX_LEVEL)
    if is_usable.sum() < _MIN_MEASURED_BLOCKS:
        return stated_gain
    product = darker * brighter
    is_usable &= product >= np.median(product[is_usable])
    ratios = reference.thumbnail[is_usable] / summary.thumbnail[is_usable]
    low, median, high = np.quantile(ratios, (0.15, 0.5, 0.85)).tolist()
    # The frames are not aligned yet, so blocks on edges scatter. Overruling EXIF takes their consensus.
    nearest = min(max(stated_gain, low), high) if summary.has_exposure_value else median
    return stated_gain if is_equal_exposure(nearest, stated_gain) else median


def find_duplicates(summaries: Mapping[int, FrameSummary], reference_index: int) -> set[int]:
    """Return the frames that repeat the reference or an earlier frame. Their noise would not average out."""
    originals: dict[bytes, int] = {}
    for index in (reference_index, *summaries):
        originals.setdefault(
            summaries[index].thumbnail.tobytes() + summaries[index].sharpness.tobytes(), index
        )
    return summaries.keys() - originals.values()


def is_equal_exposure(first_gain: float, second_gain: float) -> bool:
    return abs(math.log(first_gain / second_gain)) < math.log(EQUAL_EXPOSURE_RATIO)


def choose_reference(summaries: Mapping[int, FrameSummary]) -> int:
    """Return the key of the sharpest frame among those with the median exposure that show the common scene.

    Among equally sharp frames it is the one nearest to the middle of `summaries`.
    """
    keys = list(summaries)
    correlations = _correlate_thumbnails([summary.thumbnail for summary in summaries.values()])
    typical = int(np.argmax(correlations.sum(1)))
    threshold = _MIN_RELATIVE_CORRELATION * max(np.quantile(correlations[typical], 0.5, method="higher"), 0)
    related = [
        key for index, key in enumerate(keys) if index == typical or correlations[typical, index] >= threshold
    ]
    gains = {key: estimate_gain(summaries[key], summaries[keys[typical]]) for key in related}
    median_gain = sorted(gains.values())[len(gains) // 2]
    candidates = [key for key in related if is_equal_exposure(gains[key], median_gain)]

    # The median over tiles ignores the long, sharp-edged trails that camera shake draws from a few lamps.
    sharpness = np.array([summaries[key].sharpness.ravel() * gains[key] for key in candidates])
    typical_sharpness = np.maximum(sharpness.mean(0), 1e-20)
    is_detailed = typical_sharpness >= np.median(typical_sharpness)
    scores = np.median(sharpness[:, is_detailed] / typical_sharpness[is_detailed], axis=1)
    sharpest = np.compress(scores >= scores.max() - _SHARPNESS_TOLERANCE, candidates).tolist()
    return int(min(sharpest, key=lambda key: abs(keys.index(key) - (len(keys) - 1) / 2)))


def _correlate_thumbnails(thumbnails: list[FloatArray]) -> FloatArray:
    """Return the (n, n) correlations of the thumbnails' ranks, which do not depend on exposure."""
    blurred = np.array([apply_gaussian_filter(thumbnail, 1).ravel() for thumbnail in thumbnails])
    ranks = np.array([np.searchsorted(np.sort(values), values) for values in blurred], np.float64)
    ranks -= ranks.mean(1, keepdims=True)
    ranks /= np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-9)
    return ranks @ ranks.T


def _measure_sharpness(frame: Frame, layout: BlockLayout) -> FloatArray:
    """Multiply each gradient by the parallel one next to it, so that white noise and hot pixels cancel."""
    size = layout.block_size
    strides = np.array([frame.height, frame.width]) // size // _SHARPNESS_TILE_COUNT
    shape = np.minimum(strides, _MAX_SHARPNESS_TILE_SIZE)
    rows, columns = shape.tolist()
    sharpness = np.zeros((_SHARPNESS_TILE_COUNT, _SHARPNESS_TILE_COUNT), np.float32)
    if shape.min() < 2:
        return sharpness
    black, signal_range = float(frame.black.mean()), compute_signal_range(frame)
    for row, column in np.ndindex(sharpness.shape):
        top, left = (strides * (row, column) + (strides - shape) // 2) * size
        samples = frame.samples[top : top + rows * size, left : left + columns * size]
        means = resize_plane(samples[..., 1] if samples.ndim == 3 else samples, rows, columns)
        tile = np.sqrt(np.clip((means - black) / signal_range, 0, np.inf) + _MIN_LEVEL)
        x, y = np.diff(tile, axis=1), np.diff(tile, axis=0)
        sharpness[row, column] = cv2.mean(x[1:] * x[:-1])[0] + cv2.mean(y[:, 1:] * y[:, :-1])[0]
    return sharpness
