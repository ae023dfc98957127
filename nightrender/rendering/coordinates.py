"""The mapping from the sensor's grid to the output image: lens warp, crop, square pixels, size, orientation.

Three coordinate systems are used, all in the sensor's orientation:

- *source*: the image that is resampled, such as the network's output;
- *corrected*: the full-size image after the warp, the camera's crop and the pixel aspect;
- *canvas*: the image that is tone-mapped. It is the corrected image, or the user's crop of it once resized.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nightrender.arrays import Array, get_namespace
from nightrender.errors import UsageError
from nightrender.frame import FloatArray, Frame, RadialWarp, Rect, Warp
from nightrender.warp import compute_warped_coordinates

#: Pixels this close to square are not resampled, which would cost more detail than it gains in shape.
_SQUARE_TOLERANCE = 0.005
#: For each EXIF orientation: whether to reverse the rows, reverse the columns, and then swap the axes.
_ORIENTATION_STEPS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (True, True, False),
    4: (True, False, False),
    5: (False, False, True),
    6: (True, False, True),
    7: (True, True, True),
    8: (False, True, True),
}
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}


@dataclass(frozen=True)
class Geometry:
    #: All samples, and the visible ones.
    sensor: Rect
    crop: Rect
    warp: Warp | RadialWarp | None = None
    pixel_aspect: float = 1.0
    orientation: int = 1
    #: The sample at (y, x) is at `source_origin + (y, x)`, times `source_scale`, in the source.
    source_origin: tuple[int, int] = (0, 0)
    source_scale: float = 1.0
    #: The user's crop as (x, y, width, height) of the upright, full-size image, and the long edge's limit.
    user_crop: tuple[int, int, int, int] | None = None
    max_size: int | None = None

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        sensor = Rect(0, 0, frame.height, frame.width)
        return cls(sensor, frame.crop_rect, frame.warp, frame.pixel_aspect, frame.orientation)

    @cached_property
    def corrected(self) -> Rect:
        """The corrected image. To square the pixels one axis is stretched, so that no detail is lost."""
        height, width = self.crop.height, self.crop.width
        if self.pixel_aspect > 1 + _SQUARE_TOLERANCE:
            width = round(width * self.pixel_aspect)
        elif self.pixel_aspect < 1 - _SQUARE_TOLERANCE:
            height = round(height / self.pixel_aspect)
        return Rect(0, 0, height, width)

    @cached_property
    def region(self) -> Rect:
        """The part of the corrected image that is output.

        Raises:
            UsageError: If the user's crop does not lie within the image.
        """
        if self.user_crop is None:
            return self.corrected
        x, y, width, height = self.user_crop
        requested, upright = (
            Rect(y, x, height, width),
            orient_rect(self.corrected, self.corrected, self.orientation),
        )
        if requested.intersect(upright) != requested:
            raise UsageError(
                f"crop {x},{y},{width},{height} does not lie within"
                f" the {upright.width} x {upright.height} image"
            )
        return orient_rect(requested, upright, invert_orientation(self.orientation))

    @property
    def is_resized(self) -> bool:
        return self.max_size is not None and self.max_size < max(self.region.height, self.region.width)

    @property
    def is_remapped(self) -> bool:
        """Whether corrected pixels lie between the source's pixels."""
        return self.warp is not None or self.source_scale != 1 or self.corrected[2:] != self.crop[2:]

    @cached_property
    def canvas(self) -> Rect:
        if self.max_size is None or not self.is_resized:
            return self.corrected
        scale = self.max_size / max(self.region.height, self.region.width)
        return Rect(0, 0, max(round(self.region.height * scale), 1), max(round(self.region.width * scale), 1))

    @property
    def viewport(self) -> Rect:
        """The part of the canvas that is output."""
        return self.canvas if self.is_resized else self.region

    @property
    def output_shape(self) -> tuple[int, int]:
        """The upright height and width."""
        upright = orient_rect(self.viewport, self.viewport, self.orientation)
        return upright.height, upright.width

    @property
    def source_bounds(self) -> Rect:
        """The source pixels that hold samples."""
        samples = self.sensor.translate(*self.source_origin)
        top, left = (int(start * self.source_scale) for start in samples[:2])
        bottom, right = (int(np.ceil(end * self.source_scale)) for end in (samples.bottom, samples.right))
        return Rect(top, left, bottom - top, right - left)

    def locate_on_sensor(self, rows: FloatArray, columns: FloatArray) -> FloatArray:
        """Return the (1 or 3 planes, 2, rows, columns) sample coordinates x and y of corrected coordinates.

        All coordinates are continuous, with the top left corner of the first pixel at 0.
        """
        crop, corrected = self.crop, self.corrected
        x, y = np.meshgrid(
            crop.left + columns * (crop.width / corrected.width),
            crop.top + rows * (crop.height / corrected.height),
        )
        if self.warp is None:
            return np.array([[x, y]])
        return compute_warped_coordinates(self.warp, x, y, self.sensor, crop, self.pixel_aspect)

    def shrink_sensor(self, height: int, width: int) -> Self:
        """Return this geometry for a thumbnail of all samples that has `height` by `width` pixels."""
        scale_y, scale_x = height / self.sensor.height, width / self.sensor.width
        top, left = int(self.crop.top * scale_y), int(self.crop.left * scale_x)
        size = max(round(self.crop.height * scale_y), 1), max(round(self.crop.width * scale_x), 1)
        sensor = Rect(0, 0, height, width)
        return replace(self, sensor=sensor, crop=Rect(top, left, *size).intersect(sensor))


def invert_orientation(orientation: int) -> int:
    return _INVERSE_ORIENTATIONS.get(orientation, orientation)


def apply_orientation(image: Array, orientation: int) -> Array:
    """Turn an (h, w, ...) array upright, given its EXIF orientation. The result may be a view."""
    xp = get_namespace(image)
    reverse_rows, reverse_columns, swap_axes = _ORIENTATION_STEPS[orientation]
    if axes := tuple(axis for axis, is_reversed in enumerate((reverse_rows, reverse_columns)) if is_reversed):
        image = xp.flip(image, axes)
    return xp.swapaxes(image, 0, 1) if swap_axes else image


def orient_rect(rect: Rect, bounds: Rect, orientation: int) -> Rect:
    """Return where `rect` lies once the image `bounds` is turned upright, relative to that image's corner."""
    reverse_rows, reverse_columns, swap_axes = _ORIENTATION_STEPS[orientation]
    top = bounds.bottom - rect.bottom if reverse_rows else rect.top - bounds.top
    left = bounds.right - rect.right if reverse_columns else rect.left - bounds.left
    return Rect(left, top, rect.width, rect.height) if swap_axes else Rect(top, left, rect.height, rect.width)
