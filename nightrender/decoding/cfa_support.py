"""Conversion of the CFA patterns that the network was not trained on into ones that it was."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from nightrender.cfa import (
    find_pattern_offset,
    format_cfa_pattern,
    parse_cfa_pattern,
    reduce_to_period,
    tile_pattern,
)
from nightrender.errors import DecodeError
from nightrender.frame import AnyArray, Frame, NoiseProfile, Rect

_BAYER = parse_cfa_pattern("RGGB")
_X_TRANS = parse_cfa_pattern("x-trans")
#: The network takes Bayer with blocks of up to this edge: 2 is Quad Bayer.
_MAX_NATIVE_BLOCK_EDGE = 2


def convert_to_supported_cfa(frame: Frame) -> Frame:
    """Bin a Bayer pattern of blocks larger than 2×2, such as a phone's 3×3 or 4×4, to plain Bayer.

    A frame with Bayer, Quad Bayer, X-Trans or no CFA is returned as it is.

    Raises:
        DecodeError: For any other pattern.
    """
    pattern = frame.pattern
    if pattern is None or _is_x_trans(pattern):
        return frame
    block_edge = len(pattern) // 2
    offset = find_pattern_offset(pattern, _BAYER.repeat(block_edge, axis=0).repeat(block_edge, axis=1))
    if offset is None:
        raise DecodeError(
            f"has the CFA pattern {format_cfa_pattern(pattern)}, which is not supported: only Bayer,"
            " Bayer with square blocks and X-Trans are; convert it to a linear (demosaicked) DNG"
        )
    if block_edge <= _MAX_NATIVE_BLOCK_EDGE:
        return frame
    return _bin_blocks(frame, pattern, block_edge, offset[0] % block_edge, offset[1] % block_edge)


def _is_x_trans(pattern: NDArray[np.uint8]) -> bool:
    """Every rotation and reflection of X-Trans is also a translation of it."""
    return find_pattern_offset(pattern, _X_TRANS) is not None


def _bin_blocks(frame: Frame, pattern: NDArray[np.uint8], edge: int, top: int, left: int) -> Frame:
    """Average the blocks of `edge` × `edge` samples, the first of which starts at (top, left)."""
    height, width = (frame.height - top) // edge, (frame.width - left) // edge
    if min(height, width) < 1:
        raise DecodeError(f"has {frame.width} x {frame.height} samples, fewer than one {edge} x {edge} block")
    black_rows, black_columns = (math.lcm(period, edge) for period in frame.black.shape)
    black = _average_blocks(tile_pattern(frame.black, black_rows, black_columns, top, left), edge)
    crop = frame.crop and Rect(
        (frame.crop.top - top) // edge,
        (frame.crop.left - left) // edge,
        max(frame.crop.height // edge, 1),
        max(frame.crop.width // edge, 1),
    ).intersect(Rect(0, 0, height, width))
    return replace(
        frame,
        samples=_average_blocks(frame.samples[top : top + height * edge, left : left + width * edge], edge),
        pattern=pattern[top::edge, left::edge],
        black=reduce_to_period(black.astype(np.float64)),
        noise=frame.noise and NoiseProfile(frame.noise.shot / edge**2, frame.noise.read / edge**2),
        crop=crop if crop and min(crop.height, crop.width) > 0 else None,
    ).add_notes(
        f"the CFA has {edge} x {edge} blocks of one color, which were binned to {width} x {height} Bayer"
    )


def _average_blocks(samples: AnyArray, edge: int) -> AnyArray:
    totals = np.zeros((samples.shape[0] // edge, samples.shape[1] // edge), np.float32)
    for row, column in np.ndindex(edge, edge):
        totals += samples[row::edge, column::edge]
    return totals / np.float32(edge**2)
