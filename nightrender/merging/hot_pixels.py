"""Hot pixels: single samples that are far brighter than their neighbors in every frame."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from nightrender.frame import FloatArray
from nightrender.merging.guide import NoiseModel
from nightrender.merging.layout import BlockLayout

#: In standard deviations of one frame's noise: the least excess over all eight adjacent samples, and over the
#: median of the nearest samples of the same color.
_MIN_ADJACENT_EXCESS, _MIN_EXCESS = 2.5, 4.0
#: A point of light spreads to the adjacent samples. For a hot pixel they rise by less than this fraction of
#: its excess, plus this many standard deviations.
_MAX_SPREAD_FRACTION, _MAX_SPREAD_NOISE = 0.03, 0.7
#: The scene is smooth around a detectable hot pixel: samples of one color differ by less than this fraction
#: of its excess, plus this many standard deviations.
_MAX_TEXTURE_FRACTION, _MAX_TEXTURE_NOISE = 0.2, 4.0
_NEIGHBOR_COUNT = 8
_RING_KERNEL = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)


@dataclass(frozen=True)
class HotPixels:
    #: Flat indices (n,) into the result of `BlockLayout.read_signal`.
    indices: NDArray[np.intp]
    #: Flat indices (n, _NEIGHBOR_COUNT) of the nearest samples of the same color.
    neighbors: NDArray[np.intp]

    def repair(self, signal: FloatArray) -> None:
        """Replace each hot pixel of `signal` by its neighbors' median, in place."""
        signal.put(self.indices, np.median(signal.take(self.neighbors), axis=1))


def find_hot_pixels(
    minimum: FloatArray, reference: FloatArray, layout: BlockLayout, noise: NoiseModel
) -> HotPixels:
    """Detect hot pixels in two results of `BlockLayout.read_signal`.

    Args:
        minimum: Each sample's minimum over all frames, in which whatever moves is gone.
        reference: One frame, to rule out the isolated samples that moving texture leaves in `minimum`.
    """
    channels, rows, columns = _find_candidates(minimum, layout, noise)
    indices = np.ravel_multi_index((channels, rows, columns), minimum.shape)
    row_stride = minimum.shape[2]
    neighbor_offsets = _list_neighbor_offsets(layout) @ [row_stride, 1]
    neighbors = indices[:, None] + neighbor_offsets[rows % layout.period, columns % layout.period]
    steps = np.array([-row_stride, -1, 1, row_stride])
    adjacent, outer = (indices[:, None] + steps * distance for distance in (1, 1 + layout.period))

    background = np.median(minimum.take(neighbors), axis=1)
    excess, std = minimum.take(indices) - background, np.sqrt(noise.compute_variance(background))
    spread = (minimum.take(adjacent) - minimum.take(outer)).mean(1)
    is_hot = (excess > _MIN_EXCESS * std) & (spread < _MAX_SPREAD_FRACTION * excess + _MAX_SPREAD_NOISE * std)
    for signal in (minimum, reference):
        adjacent_texture = np.abs(signal.take(adjacent) - signal.take(outer)).max(1)
        texture = np.maximum(np.ptp(signal.take(neighbors), axis=1), adjacent_texture)
        is_hot &= texture < _MAX_TEXTURE_FRACTION * excess + _MAX_TEXTURE_NOISE * std
    return HotPixels(indices[is_hot], neighbors[is_hot])


def _find_candidates(minimum: FloatArray, layout: BlockLayout, noise: NoiseModel) -> NDArray[np.intp]:
    """Return the channels, rows and columns (3, n) of the samples that exceed all adjacent ones."""
    candidates, margin = [], layout.margin
    for channel, plane in enumerate(minimum):
        for strip in layout.strips:
            top = margin + strip.start * layout.block_size
            bottom = margin + min(strip.stop * layout.block_size, layout.height)
            if top < bottom:
                samples = plane[top - 1 : bottom + 1, margin - 1 : margin + layout.width + 1]
                threshold = np.asarray(cv2.dilate(samples, _RING_KERNEL), np.float32)
                threshold += _MIN_ADJACENT_EXCESS * np.sqrt(noise.compute_variance(threshold))
                rows, columns = np.divmod(np.flatnonzero((samples > threshold)[1:-1, 1:-1]), layout.width)
                candidates.append([np.full_like(rows, channel), rows + top, columns + margin])
    return np.concatenate(candidates, axis=1)


def _list_neighbor_offsets(layout: BlockLayout) -> NDArray[np.intp]:
    """Return each site's (y, x) offsets to the nearest samples of its color: (period, period, n, 2)."""
    period = layout.period
    offsets = np.indices((2 * period + 1,) * 2).reshape(2, -1).T - period
    offsets = offsets[np.argsort(np.square(offsets).sum(1), kind="stable")[1:]]
    nearest = [
        offsets[layout.pattern[*((offsets + site) % period).T] == color][:_NEIGHBOR_COUNT]
        for site, color in np.ndenumerate(layout.pattern)
    ]
    return np.reshape(nearest, (period, period, _NEIGHBOR_COUNT, 2))
