"""Applies a `Geometry` to linear light, one block of the canvas at a time."""

import math
from dataclasses import dataclass

import numpy as np

from nightrender.arrays import HOST, Array, ArraySpace, get_namespace, multiply_matrices
from nightrender.frame import AnyArray, FloatArray, Frame, Rect
from nightrender.interpolation import build_interpolation_matrix
from nightrender.rendering.coordinates import Geometry, apply_orientation

#: Source coordinates are computed at this spacing in pixels, and interpolated in between.
_GRID_PITCH = 8
_CUBIC_RADIUS = 2
#: In pixels; above the rounding error of float32 coordinates.
_MAX_IGNORED_SHIFT = 1e-3
#: Resizing multiplies by dense matrices, whose cost per pixel grows with the block. These limit the block's
#: side in corrected pixels, on the host and on a GPU.
_MAX_RESIZED_SIDES = {True: 320, False: 1536}
_THUMBNAIL_BLOCK_SHAPE = (1024, 1024)


@dataclass(frozen=True)
class Block:
    """A part of the viewport, and what it is computed from."""

    #: On the canvas.
    rect: Rect
    #: `rect` with the margin that neighborhood filters need. It may reach past the canvas.
    padded: Rect
    #: The corrected pixels that `padded` covers.
    corrected: Rect
    #: The source pixels that are read.
    window: Rect
    #: (1 or 3 planes, 2, rows, columns) coordinates in `window`, as `ArraySpace.remap` takes them; None
    #: if `corrected` is `window` itself.
    grids: FloatArray | None


def plan_blocks(
    geometry: Geometry, block_shape: tuple[int, int], margin: int, space: ArraySpace
) -> list[Block]:
    """Cover the viewport with blocks of at most `block_shape` pixels, each with `margin` pixels around it."""
    viewport, (height, width) = geometry.viewport, block_shape
    if geometry.is_resized:
        reduction = max(geometry.region[2:]) / max(viewport[2:])
        height = width = math.ceil(_MAX_RESIZED_SIDES[space.is_host] / reduction)
    return [
        _plan_block(geometry, Rect(top, left, height, width).intersect(viewport), margin)
        for top in range(viewport.top, viewport.bottom, height)
        for left in range(viewport.left, viewport.right, width)
    ]


def resample_block(source: Array, block: Block, geometry: Geometry, space: ArraySpace) -> Array:
    """Return the (C, h, w) pixels of `block.padded`, from the float32 `source` pixels of `block.window`.

    Resizing averages over each output pixel's area, so that a star keeps its flux. The canvas's edges are
    replicated.
    """
    xp, image = get_namespace(source), source
    if block.grids is not None:
        shape = (block.corrected.height, block.corrected.width)
        if len(block.grids) == 1:
            image = space.remap(source, block.grids[0], _GRID_PITCH, shape)
        else:
            planes = [
                _remap_plane(source[i : i + 1], grid, shape, space) for i, grid in enumerate(block.grids)
            ]
            image = xp.concatenate(planes)
    inside = block.padded.intersect(geometry.canvas)
    if geometry.is_resized:
        row_weights, column_weights = (
            _build_area_matrix(edges - start, length)
            for edges, start, length in zip(
                _compute_pixel_edges(geometry, inside), block.corrected[:2], block.corrected[2:], strict=True
            )
        )
        image = space.upload(row_weights) @ image @ space.upload(column_weights).T
    padded = block.padded.relative_to(inside)
    if padded.height != inside.height:
        image = image[:, space.upload(np.arange(padded.top, padded.bottom).clip(0, inside.height - 1))]
    if padded.width != inside.width:
        image = image[:, :, space.upload(np.arange(padded.left, padded.right).clip(0, inside.width - 1))]
    return image


def compute_output_size(frame: Frame) -> tuple[int, int]:
    """Return the height and width of the frame's upright image at full size."""
    return Geometry.from_frame(frame).output_shape


def apply_geometry(image: AnyArray, frame: Frame) -> AnyArray:
    """Return the upright, cropped, lens-corrected version of an (h, w, 3) image of all the samples.

    The image may be a thumbnail. The result has its dtype and its scale.
    """
    geometry = Geometry.from_frame(frame).shrink_sensor(*image.shape[:2])
    result = np.empty((*geometry.canvas[2:], 3), image.dtype)
    for block in plan_blocks(geometry, _THUMBNAIL_BLOCK_SHAPE, 0, HOST):
        source = np.ascontiguousarray(np.moveaxis(image[block.window.slices], 2, 0), np.float32)
        resampled = np.moveaxis(resample_block(source, block, geometry, HOST), 0, 2)
        if image.dtype.kind == "u":
            resampled = resampled.round().clip(0, np.iinfo(image.dtype).max)
        result[block.rect.slices] = resampled
    return np.ascontiguousarray(apply_orientation(result, frame.orientation))


class MapSampler:
    """Interpolates smooth (C, h, w) maps, which evenly cover all of a frame's samples, to canvas pixels."""

    def __init__(self, maps: FloatArray, geometry: Geometry, space: ArraySpace, margin: int = 0) -> None:
        self._margin = margin
        canvas, (row_count, column_count) = geometry.canvas, maps.shape[1:]
        self._row_positions = _locate_pixel_centers(canvas.height, row_count, margin)
        self._row_weights = build_interpolation_matrix(self._row_positions, row_count, space)
        column_positions = _locate_pixel_centers(canvas.width, column_count, margin)
        column_weights = build_interpolation_matrix(column_positions, column_count, space)
        #: (C, h, canvas width), so that a block needs only to interpolate between a few rows.
        self._wide_maps = space.upload(_resample_maps_to_canvas(maps, geometry)) @ column_weights.T

    def sample_rect(self, rect: Rect) -> Array:
        """Return the (C, height, width) float32 values in `rect`, at most `margin` past the canvas."""
        rows, columns = rect.translate(self._margin, self._margin).slices
        positions = self._row_positions[rows]
        knots = slice(math.floor(positions[0]), math.ceil(positions[-1]) + 1)
        return multiply_matrices(self._row_weights[rows, knots], self._wide_maps[:, knots, columns])


def _plan_block(geometry: Geometry, rect: Rect, margin: int) -> Block:
    padded = rect.expand(margin)
    corrected = padded.intersect(geometry.canvas)
    if geometry.is_resized:
        rows, columns = _compute_pixel_edges(geometry, corrected)
        corrected = _enclose_coordinates(rows, columns).intersect(geometry.region)
    if not geometry.is_remapped:
        window = corrected.translate(*geometry.crop[:2]).translate(*geometry.source_origin)
        return Block(rect, padded, corrected, window, None)
    rows, columns = (
        start + (np.arange(-1, length // _GRID_PITCH + 2) + 0.5) * _GRID_PITCH
        for start, length in zip(corrected[:2], corrected[2:], strict=True)
    )
    origin = np.reshape(geometry.source_origin[::-1], (2, 1, 1))
    grids = (geometry.locate_on_sensor(rows, columns) + origin) * geometry.source_scale - 0.5
    bounds = geometry.source_bounds
    x, y = np.stack([grids.min(axis=(0, 2, 3)), grids.max(axis=(0, 2, 3))], axis=1)
    x, y = x.clip(bounds.left, bounds.right - 1), y.clip(bounds.top, bounds.bottom - 1)
    window = _enclose_coordinates(y, x).expand(_CUBIC_RADIUS + 1).intersect(bounds)
    grids -= np.reshape((window.left, window.top), (2, 1, 1))
    return Block(rect, padded, corrected, window, grids.astype(np.float32))


def _remap_plane(plane: Array, grid: FloatArray, shape: tuple[int, int], space: ArraySpace) -> Array:
    """Slice a plane that moves by whole pixels, as green does if only chromatic aberration is corrected."""
    left, top = (round(float(axis[0, 0]) + (_GRID_PITCH + 1) / 2) for axis in grid)
    rows, columns = (np.arange(count) * _GRID_PITCH - (_GRID_PITCH + 1) / 2 for count in grid.shape[1:])
    shifts = grid[0] - (left + columns), grid[1] - (top + rows[:, None])
    rect = Rect(top, left, *shape)
    is_unmoved = all(np.abs(shift).max() < _MAX_IGNORED_SHIFT for shift in shifts)
    if is_unmoved and rect.intersect(Rect(0, 0, *plane.shape[1:])) == rect:
        return plane[:, *rect.slices]
    return space.remap(plane, grid, _GRID_PITCH, shape)


def _enclose_coordinates(rows: FloatArray, columns: FloatArray) -> Rect:
    top, left = math.floor(rows.min()), math.floor(columns.min())
    return Rect(top, left, math.ceil(rows.max()) - top, math.ceil(columns.max()) - left)


def _compute_pixel_edges(geometry: Geometry, rect: Rect) -> tuple[FloatArray, FloatArray]:
    """Return the corrected coordinates of the row and column edges of `rect` on a resized canvas."""
    region, canvas = geometry.region, geometry.canvas
    return (
        region.top + np.arange(rect.top, rect.bottom + 1) * (region.height / canvas.height),
        region.left + np.arange(rect.left, rect.right + 1) * (region.width / canvas.width),
    )


def _build_area_matrix(edges: FloatArray, length: int) -> FloatArray:
    """Return the (len(edges) - 1, length) weights that average unit pixels between consecutive `edges`."""
    covered = (edges.astype(np.float32)[:, None] - np.arange(length, dtype=np.float32)).clip(0, 1)
    overlap = np.diff(covered, axis=0)
    return overlap / overlap.sum(axis=1, keepdims=True)


def _locate_pixel_centers(length: int, knot_count: int, margin: int) -> FloatArray:
    """Return length + 2 * margin fractional knot indices. The knots are the centers of equal intervals."""
    return ((np.arange(-margin, length + margin) + 0.5) * knot_count / length - 0.5).clip(0, knot_count - 1)


def _resample_maps_to_canvas(maps: FloatArray, geometry: Geometry) -> FloatArray:
    """Resample maps that cover the sensor, bilinearly, to maps of the same shape that cover the canvas."""
    covered = geometry.region if geometry.is_resized else geometry.corrected
    row_count, column_count = maps.shape[1:]
    rows = covered.top + (np.arange(row_count) + 0.5) * (covered.height / row_count)
    columns = covered.left + (np.arange(column_count) + 0.5) * (covered.width / column_count)
    x, y = geometry.locate_on_sensor(rows, columns)[0]
    x = (x * column_count / geometry.sensor.width - 0.5).clip(0, column_count - 1)
    y = (y * row_count / geometry.sensor.height - 0.5).clip(0, row_count - 1)
    left, top = x.astype(np.intp), y.astype(np.intp)
    right, bottom = np.minimum(left + 1, column_count - 1), np.minimum(top + 1, row_count - 1)
    upper, lower = (
        maps[:, row, left] + (maps[:, row, right] - maps[:, row, left]) * (x - left) for row in (top, bottom)
    )
    return np.ascontiguousarray(upper + (lower - upper) * (y - top), np.float32)
