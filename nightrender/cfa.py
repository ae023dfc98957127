"""Color filter array (CFA) patterns, and other tiles that repeat across a sensor."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nightrender.errors import DecodeError
from nightrender.frame import AnyArray

MAX_PERIOD = 16
NOT_RGB_MESSAGE = "has a CFA with colors other than red, green and blue, which is not supported"
_NAMED_PATTERNS = {
    "X-TRANS": "GGRGGB GGBGGR BRGRBG GGBGGR GGRGGB RBGBRG",
    "QUAD-BAYER": "RRGG RRGG GGBB GGBB",
}


def reduce_to_period(tile: AnyArray) -> AnyArray:
    """Return the smallest top left part of an (m, n, ...) tile that repeats to give all of it."""
    for axis in (0, 1):
        shifts = range(1, tile.shape[axis] + 1)
        period = next(shift for shift in shifts if np.array_equal(tile, np.roll(tile, shift, axis)))
        tile = tile.take(range(period), axis)
    return tile


def tile_pattern(tile: AnyArray, height: int, width: int, top: int = 0, left: int = 0) -> AnyArray:
    """Return the (height, width, ...) region at (top, left) of the periodic extension of `tile`."""
    rows, columns = np.arange(top, top + height), np.arange(left, left + width)
    return tile.take(columns % tile.shape[1], 1).take(rows % tile.shape[0], 0)


def find_pattern_offset(pattern: AnyArray, reference: AnyArray) -> tuple[int, int] | None:
    """Return the first (row, column) of `pattern` at which `reference` starts, or None if there is none."""
    if pattern.shape == reference.shape:
        for row, column in np.ndindex(pattern.shape):
            if np.array_equal(np.roll(pattern, (-row, -column), (0, 1)), reference):
                return row, column
    return None


def parse_cfa_pattern(colors: ArrayLike | str) -> NDArray[np.uint8]:
    """Validate a pattern and reduce it to one period.

    Args:
        colors: A 2-D array of 0 (red), 1 (green) and 2 (blue); the letters of a square pattern, row by row;
            "x-trans"; or "quad-bayer".

    Raises:
        DecodeError: If the shape is invalid, or the set of colors is not red, green and blue.
    """
    if isinstance(colors, str):
        letters = "".join(_NAMED_PATTERNS.get(colors.upper(), colors.upper()).split())
        side = round(len(letters) ** 0.5)
        if side * side != len(letters):
            raise DecodeError(
                f"has the CFA pattern {colors!r}, whose {len(letters)} letters are not a square"
            )
        colors = np.reshape(["RGB".find(letter) for letter in letters], (side, side))
    tile = np.asarray(colors)
    if tile.ndim != 2 or max(tile.shape) > MAX_PERIOD:
        raise DecodeError(f"has a CFA pattern of shape {tile.shape}; expected 2 axes of at most {MAX_PERIOD}")
    if set(tile.ravel().tolist()) != {0, 1, 2}:
        raise DecodeError(NOT_RGB_MESSAGE)
    return reduce_to_period(tile.astype(np.uint8))


def format_cfa_pattern(pattern: NDArray[np.uint8]) -> str:
    """Return a pattern's letters: "RGGB" for a 2×2 pattern, and rows separated by spaces for any other."""
    separator = "" if pattern.shape == (2, 2) else " "
    return separator.join("".join("RGB"[color] for color in row) for row in pattern)


def sample_patches(
    samples: AnyArray, positions: AnyArray, edge: int, period: tuple[int, ...] = (1, 1)
) -> AnyArray:
    """Copy a grid of square patches.

    Args:
        samples: (H, W, ...), with H and W at least `edge`.
        positions: (N,) positions along each axis, from 0 for the first patch that fits to 1 for the last.
        edge: The height and width of a patch.
        period: Each patch starts at a multiple of this (rows, columns), to keep the phase of a CFA.

    Returns:
        (edge, edge, N, N, ...).
    """
    rows, columns = (
        np.arange(edge)[:, None] + (positions * (size - edge)).astype(int) // step * step
        for size, step in zip(samples.shape[:2], period, strict=True)
    )
    return np.asarray(samples[rows[:, None, :, None], columns[None, :, None, :]])


def iterate_cfa_sites(samples: AnyArray, pattern: NDArray[np.uint8] | None) -> Iterator[tuple[int, AnyArray]]:
    """Yield (color index, view of `samples`) for each site of `pattern`, or for each plane if it is None."""
    if pattern is None:
        yield from enumerate(np.moveaxis(np.atleast_3d(samples), 2, 0))
        return
    row_period, column_period = pattern.shape
    for (row, column), color in np.ndenumerate(pattern[: samples.shape[0], : samples.shape[1]]):
        yield int(color), samples[row::row_period, column::column_period]
