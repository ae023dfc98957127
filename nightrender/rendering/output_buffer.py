"""The last step of a render: dithering, quantization and orientation, into the output array."""

import numpy as np

from nightrender.arrays import Array, ArraySpace, get_namespace
from nightrender.frame import AnyArray, Rect
from nightrender.rendering.coordinates import Geometry, apply_orientation, orient_rect
from nightrender.settings import Depth

_DTYPES = {8: "uint8", 16: "uint16", 32: "float32"}
#: The steps per row and per column of the R2 low-discrepancy sequence.
_R2_STEPS = (0.56984, 0.754878)
#: The dither stays this far inside (0, 1), so that black stays 0 and white never overflows.
_DITHER_INSET = 0.01


class OutputBuffer:
    """An upright (H, W, channel_count) image that is filled block by block, from any thread."""

    def __init__(
        self, geometry: Geometry, channel_count: int, depth: Depth, space: ArraySpace, *, dither: bool
    ) -> None:
        self._geometry, self._depth, self._space = geometry, depth, space
        self._image = space.allocate((*geometry.output_shape, channel_count), _DTYPES[depth])
        self._dither_phases = None
        if dither and depth == 8:
            # The pattern depends only on the position on the canvas, and not on the blocks or on a crop.
            self._dither_phases = [
                space.upload((np.arange(length) * step % 1).astype(np.float32))
                for length, step in zip(geometry.canvas[2:], _R2_STEPS, strict=True)
            ]

    def write_block(self, rect: Rect, planes: Array) -> None:
        """Store (channel_count, height, width) values in [0, 1] at `rect` of the canvas."""
        if self._depth != 32:
            planes = planes * float(2**self._depth - 1) + self._compute_rounding_offset(rect)
        geometry = self._geometry
        target = self._image[orient_rect(rect, geometry.viewport, geometry.orientation).slices]
        for channel, plane in enumerate(planes):  # several times faster than one transposition
            target[..., channel] = apply_orientation(plane, geometry.orientation)

    def download_image(self) -> AnyArray:
        return self._space.download(self._image)

    def _compute_rounding_offset(self, rect: Rect) -> Array | float:
        if self._dither_phases is None:
            return 0.5
        (row_phases, column_phases), (rows, columns) = self._dither_phases, rect.slices
        phases = row_phases[rows, None] + column_phases[columns]
        return (phases - get_namespace(phases).floor(phases)) * (1 - 2 * _DITHER_INSET) + _DITHER_INSET
