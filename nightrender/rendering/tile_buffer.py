"""Regroups the network's tiles into the source windows of output blocks, with bounded memory."""

from collections.abc import Sequence

import numpy as np

from nightrender.arrays import Array, ArraySpace, get_namespace
from nightrender.frame import AnyArray, Rect
from nightrender.inference.tiling import Tile

#: A tile is replaced by a copy of the part that is still needed once that is less than this fraction of it.
_TRIM_FRACTION = 0.5


class TileBuffer:
    """Holds only those parts of the tiles so far that an incomplete window overlaps."""

    def __init__(self, windows: Sequence[Rect]) -> None:
        self._windows = windows
        self._starts = np.array([(window.top, window.left) for window in windows])
        self._stops = np.array([(window.bottom, window.right) for window in windows])
        self._missing_areas = (self._stops - self._starts).prod(axis=1)
        self._tiles: list[Tile] = []

    @property
    def bounds(self) -> Rect:
        """The smallest rectangle that holds all windows."""
        return _enclose_corners(self._starts, self._stops)

    def add_tile(self, tile: Tile) -> list[tuple[int, list[Tile]]]:
        """Return the index of each window that `tile` completes, with the tiles that cover it."""
        self._tiles.append(tile)
        areas = self._measure_overlaps(tile.rect)
        self._missing_areas -= areas
        completed = [
            (index, [part for part in self._tiles if min(part.rect.intersect(self._windows[index])[2:])])
            for index in np.flatnonzero((areas > 0) & (self._missing_areas == 0)).tolist()
        ]
        self._tiles = [trimmed for trimmed in map(self._trim_tile, self._tiles) if trimmed is not None]
        return completed

    def _measure_overlaps(self, rect: Rect) -> AnyArray:
        extents = np.minimum(self._stops, (rect.bottom, rect.right)) - np.maximum(self._starts, rect[:2])
        return extents.clip(min=0).prod(axis=1)

    def _trim_tile(self, tile: Tile) -> Tile | None:
        is_waiting = (self._measure_overlaps(tile.rect) > 0) & (self._missing_areas > 0)
        if not is_waiting.any():
            return None
        needed = _enclose_corners(self._starts[is_waiting], self._stops[is_waiting]).intersect(tile.rect)
        if needed.height * needed.width >= _TRIM_FRACTION * tile.rect.height * tile.rect.width:
            return tile
        return Tile(needed, get_namespace(tile.rgb).asarray(_slice_tile(tile, needed), copy=True))


def assemble_window(window: Rect, tiles: Sequence[Tile], space: ArraySpace) -> Array:
    """Return the (3, height, width) pixels of `window`, as a new array, from tiles that cover it."""
    rgb = space.allocate((3, window.height, window.width), "float32")
    for tile in tiles:
        common = tile.rect.intersect(window)
        rgb[:, *common.relative_to(window).slices] = _slice_tile(tile, common)
    return rgb


def _slice_tile(tile: Tile, rect: Rect) -> Array:
    return tile.rgb[:, *rect.relative_to(tile.rect).slices]


def _enclose_corners(starts: AnyArray, stops: AnyArray) -> Rect:
    (top, left), (bottom, right) = starts.min(axis=0).tolist(), stops.max(axis=0).tolist()
    return Rect(top, left, bottom - top, right - left)
