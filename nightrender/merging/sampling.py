"""Look up another frame's nearest sample of the same color, for every position of the reference's CFA."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nightrender.cfa import tile_pattern
from nightrender.frame import FloatArray
from nightrender.merging.layout import BlockLayout

#: Positions within a CFA period are quantized to at most this many steps, and to this many per sample.
_MAX_PERIOD_STEPS, _MAX_SAMPLE_STEPS = 48, 16
#: Breaks ties between equally near samples in the same direction for every site.
_TIE_BREAK = (1e-4, 3e-5)


class SampleLocations(NamedTuple):
    """Arrays of shape (classes, rows, columns), or (rows, columns), over some rows of groups."""

    #: Adding a site's `site_offsets` gives flat indices into a plane of `BlockLayout.read_signal`.
    indices: NDArray[np.intp]
    #: From the position that the flow asks for to the sample, in samples.
    offset_x: FloatArray
    offset_y: FloatArray
    #: False where the flow leads from inside the frame to outside.
    is_inside: NDArray[np.bool_]


class NearestSampleTable:
    """A table over the fractional positions in one CFA period.

    The sites of a group fall into classes whose nearest samples always lie at the same offset. A Bayer CFA
    has two: green, and red with blue.
    """

    def __init__(self, layout: BlockLayout) -> None:
        self._layout = layout
        period, size = layout.period, layout.group_size
        self._steps = max(min(_MAX_PERIOD_STEPS // period, _MAX_SAMPLE_STEPS), 1)
        self._row_stride = layout.shape[1] * layout.block_size + 2 * layout.margin
        positions = np.indices((period * self._steps,) * 2).reshape(2, -1).T / self._steps
        candidates = np.indices((3 * period,) * 2).reshape(2, -1).T - period
        by_site = np.empty((period, period, len(positions), 2), np.intp)
        for site, color in np.ndenumerate(layout.pattern):
            matching = candidates[layout.pattern[*((candidates + site) % period).T] == color]
            distances = np.square(matching).sum(1) - 2 * (positions + _TIE_BREAK) @ matching.T
            by_site[site] = matching[distances.argmin(1)]
        keys = [rows.tobytes() for rows in by_site.reshape(period**2, -1)]
        _, first_sites, classes = np.unique([keys.index(key) for key in keys], True, True)
        displacements = by_site.reshape(period**2, -1, 2)[first_sites]

        self.class_count = len(displacements)
        #: These have one entry for each site of a group, row by row.
        self.site_classes = tile_pattern(classes.reshape(period, period), size, size).ravel()
        self.site_offsets = np.indices((size, size)).reshape(2, -1).T @ [self._row_stride, 1]
        self._index_offsets = (displacements + layout.margin) @ [self._row_stride, 1]
        self._offset_y, self._offset_x = np.moveaxis(displacements - positions, 2, 0).astype(np.float32, "C")

    def locate_samples(self, flow: FloatArray, top: int) -> SampleLocations:
        """Look up the rows of groups from `top` on. `flow` is in blocks, and has one vector per group."""
        layout, steps = self._layout, self._steps
        period_steps, group_steps = layout.period * steps, layout.group_size * steps
        groups = (
            np.arange(top, top + len(flow), dtype=np.int32)[:, None],
            np.arange(flow.shape[1], dtype=np.int32),
        )
        periods, remainders, is_inside = [], [], []
        for group, component, length in zip(groups, (1, 0), (layout.height, layout.width), strict=True):
            position = np.rint(flow[..., component] * (layout.block_size * steps)).astype(np.int32)
            position += group * group_steps
            last = (length - 1) // layout.group_size * group_steps
            clamped = np.clip(position, -steps, last + steps)
            is_inside.append((clamped == position) | (group * group_steps > last))
            periods.append(clamped // period_steps)
            remainders.append(clamped - periods[-1] * period_steps)
        codes = (remainders[0] * period_steps + remainders[1]).astype(np.intp)
        indices, offset_x, offset_y = (
            table.take(codes, axis=1, mode="clip")
            for table in (self._index_offsets, self._offset_x, self._offset_y)
        )
        indices += (periods[0] * self._row_stride + periods[1]).astype(np.intp) * layout.period
        return SampleLocations(indices, offset_x, offset_y, is_inside[0] & is_inside[1])
