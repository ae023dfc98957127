"""Reading one pair, and aligning its frame and its target on one pixel grid."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from nightrender.data.images import format_size, read_image
from nightrender.data.layout import Pair
from nightrender.decoding import read_frame
from nightrender.decoding.lens import DNG_SOURCE
from nightrender.errors import InputError, UsageError
from nightrender.frame import AnyArray, Frame
from nightrender.preprocessing.ntire_alignment import (
    SENSOR_SIZE,
    TARGET_SIDE,
    compute_upright_coordinates,
    has_target_grid,
)
from nightrender.preprocessing.packing import PackedFrameView
from nightrender.preprocessing.paired import build_paired_input
from nightrender.rendering.coordinates import apply_orientation, invert_orientation
from nightrender.rendering.geometry import apply_geometry, compute_output_size

_WARP_INVERSION_ITERATIONS = 5


def read_pair(pair: Pair) -> tuple[Frame, NDArray[np.uint8]]:
    """Return the frame and its upright sRGB target. The only lens correction is a DNG's own.

    Raises:
        InputError: If a file is unreadable, or the two sizes do not match.
    """
    frame, target = read_frame(pair.raw), read_image(pair.target)
    if frame.lens_source not in ("", DNG_SOURCE):
        frame = read_frame(pair.raw, lens="off")
    if pair.bounds and not has_target_grid(frame):
        actual, expected = format_size(frame.samples.shape), format_size(SENSOR_SIZE)
        raise InputError(pair.raw, f"is {actual}, but the challenge's mosaics are {expected}")
    size = (TARGET_SIDE, TARGET_SIDE) if pair.bounds else compute_output_size(frame)
    if target.shape[:2] == size:
        return frame, target
    uncropped = replace(frame, crop=None, warp=None)  # tools built on LibRaw keep the sensor's margins
    if not pair.bounds and target.shape[:2] == compute_output_size(uncropped):
        return uncropped, target
    actual, expected = format_size(target.shape), format_size(size)
    raise InputError(pair.target, f"is {actual}, but {pair.raw.name} needs an image of {expected}")


def build_training_arrays(pair: Pair) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """Return the network's (4, h, w) input and its target: (h, w, 3) for NTIRE data, else (2h, 2w, 3)."""
    frame, target = read_pair(pair)
    try:
        planes = build_paired_input(frame, 1 if pair.bounds else 2)
    except UsageError as error:
        raise InputError(pair.raw, f"is {frame.sensor}, but training on pairs needs Bayer sensors") from error
    if pair.bounds:
        return planes, target
    target = _invert_geometry(target, frame)
    top, left = np.add(PackedFrameView(frame).sample_rect[:2], frame.crop_rect[:2])
    # Keep only the Bayer quads that the target covers completely.
    target = target[top % 2 :, left % 2 :]
    row_count, column_count = target.shape[0] // 2, target.shape[1] // 2
    planes = planes[:, (top + 1) // 2 :, (left + 1) // 2 :]
    return planes[:, :row_count, :column_count], target[: 2 * row_count, : 2 * column_count]


def resample_to_target_grid(image: AnyArray, bounds: tuple[int, int, int, int]) -> AnyArray:
    """Resample the upright, full-size render of an NTIRE frame to its target's 2000×2000 grid."""
    half_size = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.remap(half_size, *compute_upright_coordinates(bounds), cv2.INTER_LINEAR)


def _invert_geometry(image: AnyArray, frame: Frame) -> AnyArray:
    """Map an upright image back onto the sensor pixels in the frame's crop."""
    crop = frame.crop_rect
    image = np.ascontiguousarray(apply_orientation(image, invert_orientation(frame.orientation)))
    if image.shape[:2] != (crop.height, crop.width):
        image = cv2.resize(image, (crop.width, crop.height), interpolation=cv2.INTER_AREA)
    return image if frame.warp is None else _invert_warp(image, frame)


def _invert_warp(image: AnyArray, frame: Frame) -> AnyArray:
    """Resample a lens-corrected crop at the positions that its sensor pixels moved to."""
    crop = frame.crop_rect
    y, x = np.indices((frame.height, frame.width), np.float32)
    coordinates = np.dstack([x - crop.left, y - crop.top, x])
    # Warping an image of coordinates gives the source position of each output pixel.
    sources = apply_geometry(coordinates, replace(frame, orientation=1, pixel_aspect=1))[..., :2]
    grid = np.ascontiguousarray(coordinates[crop.slices][..., :2])
    displacements, positions = grid - sources, grid
    for _ in range(_WARP_INVERSION_ITERATIONS):  # a fixed-point iteration
        positions = grid + _sample_at(displacements, positions, cv2.INTER_LINEAR)
    return _sample_at(image, positions, cv2.INTER_CUBIC)


def _sample_at(values: AnyArray, positions: AnyArray, interpolation: int) -> AnyArray:
    x, y = positions[..., 0], positions[..., 1]
    return cv2.remap(values, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)
