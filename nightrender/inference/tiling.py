"""Runs the network over a frame of any size in overlapping tiles, and blends them."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from nightrender.arrays import Array, ArraySpace, get_namespace
from nightrender.errors import DeviceError
from nightrender.frame import Rect
from nightrender.inference.backend import Backend
from nightrender.inference.tile_readers import TileReader, concatenate_inputs
from nightrender.weights.config import SIZE_MULTIPLE
from nightrender.weights.graphs import ATTENTION_GRID_SIZE, NetworkInput

#: Neighboring tiles cross-fade over this fraction of the halo, on each side of their border.
_FADE_FRACTION = 3 / 8
#: Every this many rows and columns are checked for values that are not finite.
_CHECKSUM_STRIDE = 8

#: Takes a tile's (3, H, W) RGB, its rectangle in packed pixels and its input. Returns RGB of that shape.
TileFilter = Callable[[Array, Rect, NetworkInput], Array]


class Span(NamedTuple):
    """A tile's extent along one axis, in packed pixels."""

    input_range: range
    #: The part of the image that is complete once this tile is blended.
    output_range: range


class Tile(NamedTuple):
    """A finished part of the network's output."""

    #: In output pixels: packed pixels times the network's scale.
    rect: Rect
    #: (3, height, width) float32.
    rgb: Array


class TiledInference:
    """The network's output for part of a frame, as tiles in row-major order. Only a few exist at a time.

    Args:
        backend: Runs the network.
        reader: Provides its input.
        region: The output pixels that are needed. The tiles cover at least these, once.
        tile_size: The maximum side of a tile in packed pixels, without its halo.
        scale: Output pixels per packed pixel, along one side.
    """

    def __init__(
        self, backend: Backend, reader: TileReader, region: Rect, tile_size: int, scale: int
    ) -> None:
        self._backend, self._reader, self._scale = backend, reader, scale
        row_spans, column_spans = (
            plan_spans(range(part.start // scale, -(-part.stop // scale)), length, tile_size, reader)
            for part, length in zip(region.slices, reader.shape, strict=True)
        )
        self._spans = list(product(row_spans, column_spans))
        #: Not finite if any tile was not. It stays on the device until `check_finite` reads it.
        self._checksum: Array = 0.0

    def __len__(self) -> int:
        return len(self._spans)

    def generate_tiles(self, executor: Executor, filter_tile: TileFilter) -> Iterator[Tile]:
        """Infer the tiles on `executor`, pass each through `filter_tile` there, and blend them here."""
        backend, reader = self._backend, self._reader
        attention = executor.submit(self._compute_attention)

        def infer_tile(rows: Span, columns: Span) -> Array:
            rect = _make_rect(rows.input_range, columns.input_range)
            inputs = reader.read_tile(rect)
            packed_rgb = backend.infer_tile(inputs, attention.result, reader.band)
            return filter_tile(_unpack_rgb(packed_rgb, self._scale, backend.space), rect, inputs)

        blender = _TileBlender(backend.space, 2 * _compute_fade(reader.halo), self._scale)
        unsubmitted = iter(self._spans)
        pending: deque[Future[Array]] = deque()
        for rows, columns in self._spans:
            # One more than there are threads, so that none idles while this thread blends.
            while len(pending) <= backend.thread_count and (spans := next(unsubmitted, None)):
                pending.append(executor.submit(infer_tile, *spans))
            tile = blender.blend_tile(pending.popleft().result(), rows, columns)
            self._checksum = self._checksum + tile.rgb[:, ::_CHECKSUM_STRIDE, ::_CHECKSUM_STRIDE].sum()
            yield tile

    def check_finite(self) -> None:
        """Raise DeviceError if a tile held NaN or infinity. This waits for the device."""
        if not math.isfinite(self._checksum):
            device = self._backend.device
            raise DeviceError(
                f"the network gave values that are not finite on {device}; try another --device"
            )

    def _compute_attention(self) -> Sequence[Array]:
        """Pool the attention matrices over patches spread across the whole frame, whatever the tiling."""
        (tops, height), (lefts, width) = (
            _plan_patches(n, self._reader.patch_size) for n in self._reader.shape
        )
        patches = [
            self._reader.read_patch(Rect(top, left, height, width)) for top, left in product(tops, lefts)
        ]
        return self._backend.compute_attention(concatenate_inputs(patches), self._reader.band)


def plan_spans(needed: range, length: int, tile_size: int, reader: TileReader) -> list[Span]:
    """Cover `needed`, on an axis of `length` packed pixels, with spans of one size.

    Spans start on multiples of SIZE_MULTIPLE, so that all tiles downsample the frame on the same grid. The
    counts below are in that unit.
    """
    unit = SIZE_MULTIPLE
    margin, halo = reader.margin // unit, reader.halo // unit
    first, end = needed.start // unit, math.ceil(needed.stop / unit)
    span_count = math.ceil((end - first) / max(tile_size // unit, 1))
    input_first, input_end = max(first - halo, -margin), min(end + halo, math.ceil(length / unit) + margin)
    extent = input_end - input_first
    span_size = math.ceil((extent + (span_count - 1) * 2 * halo) / span_count)
    starts = [input_first + (extent - span_size) * i // max(span_count - 1, 1) for i in range(span_count)]
    inputs = [range(start * unit, (start + span_size) * unit) for start in starts]
    borders = [
        (left.stop + right.start) // 2 - _compute_fade(reader.halo) for left, right in pairwise(inputs)
    ]
    outputs = [range(*ends) for ends in pairwise([needed.start, *borders, needed.stop])]
    return [Span(*ranges) for ranges in zip(inputs, outputs, strict=True)]


def _plan_patches(length: int, max_size: int) -> tuple[list[int], int]:
    """Return the starts and the size of the attention patches along one axis."""
    size = min(max_size, math.ceil(length / (SIZE_MULTIPLE * ATTENTION_GRID_SIZE)) * SIZE_MULTIPLE)
    centers = (np.arange(ATTENTION_GRID_SIZE) + 0.5) / ATTENTION_GRID_SIZE * length
    # Even starts keep the phase of a Quad Bayer pattern.
    return [max(int(center - size / 2) // 2 * 2, 0) for center in centers], size


def _compute_fade(halo: int) -> int:
    return int(halo * _FADE_FRACTION)


def _make_rect(rows: range, columns: range, scale: int = 1) -> Rect:
    return Rect(rows.start * scale, columns.start * scale, len(rows) * scale, len(columns) * scale)


def _unpack_rgb(packed_rgb: Array, scale: int, space: ArraySpace) -> Array:
    """Pixel-shuffle (1, 3 * scale², h, w) to (3, h * scale, w * scale)."""
    height, width = packed_rgb.shape[2:]
    phases = packed_rgb.reshape(3, scale, scale, height, width)
    rgb = space.allocate((3, height * scale, width * scale), "float32")
    for y, x in np.ndindex(scale, scale):  # several times faster than one transposition
        rgb[:, y::scale, x::scale] = phases[:, y, x]
    return rgb


class _TileBlender:
    """Takes tiles in row-major order, and keeps of each only the strips that later ones fade from."""

    def __init__(self, space: ArraySpace, overlap: int, scale: int) -> None:
        self._scale, self._overlap = scale, overlap * scale
        self._ramp = space.upload(((np.arange(self._overlap) + 0.5) / self._overlap).astype(np.float32))
        self._left_strip: Array = None
        self._top_strips: dict[int, Array] = {}

    def blend_tile(self, rgb: Array, rows: Span, columns: Span) -> Tile:
        xp, overlap = get_namespace(rgb), self._overlap
        rect = _make_rect(rows.output_range, columns.output_range, self._scale)
        inner = rect.relative_to(_make_rect(rows.input_range, columns.input_range, self._scale))
        rgb = rgb[:, inner.top :, inner.left :]
        is_first_in_row = not self._top_strips or rect.left == min(self._top_strips)
        if not is_first_in_row:
            rgb[..., :overlap] = self._left_strip + (rgb[..., :overlap] - self._left_strip) * self._ramp
        self._left_strip, rgb = rgb[..., rect.width : rect.width + overlap], rgb[..., : rect.width]
        if (above := self._top_strips.get(rect.left)) is not None:
            rgb[:, :overlap] = above + (rgb[:, :overlap] - above) * self._ramp[:, None]
        # A copy, since a view would keep the whole tile in memory until the next row.
        self._top_strips[rect.left] = xp.asarray(rgb[:, rect.height : rect.height + overlap], copy=True)
        return Tile(rect, rgb[:, : rect.height])
