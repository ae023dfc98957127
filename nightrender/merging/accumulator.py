"""The weighted mean of aligned frames, at the reference's own CFA positions.

Interpolating a color plane would alias and would correlate its noise, and the network expects neither. So
each position takes the other frame's nearest sample of the same color. That sample lies up to a pixel away.
Its weight falls with the error that this offset causes, and the offsets' moments are summed too, so that the
shift and the blur that they leave in the mean can be corrected once, at the end.
"""

from concurrent.futures import Executor

import numpy as np

from nightrender.frame import FloatArray
from nightrender.merging.detail import OffsetMoments
from nightrender.merging.layout import GROUP_SCALE, BlockLayout
from nightrender.merging.sampling import NearestSampleTable

#: The moments of the offset (x, y): x, y, x², x·y, y².
_MOMENT_COUNT = 5
#: Samples are gathered for about this many groups at a time.
_STRIP_GROUP_COUNT = 24_000


class Accumulator:
    """Sums frames one at a time. Every argument other than `signal` has one value per group."""

    def __init__(self, layout: BlockLayout, error_tensor: FloatArray, executor: Executor) -> None:
        """Create empty sums. `error_tensor` is that of the reference's `LocalDetail`."""
        self._layout, self._error_tensor, self._executor = layout, error_tensor, executor
        self._table = NearestSampleTable(layout)
        rows, columns = shape = layout.group_shape
        step = max(_STRIP_GROUP_COUNT // columns, 1)
        self._strips = [slice(top, min(top + step, rows)) for top in range(0, rows, step)]
        self._totals = np.zeros((layout.channel_count, layout.group_size**2, *shape), np.float32)
        self._weights = np.zeros((self._table.class_count, *shape), np.float32)
        self._variances = np.zeros_like(self._weights)
        self._moments = np.zeros((_MOMENT_COUNT, *self._weights.shape), np.float32)

    def add_frame(
        self, signal: FloatArray, flow: FloatArray, weight: FloatArray, variance: FloatArray
    ) -> None:
        """Add the result of `BlockLayout.read_signal`, scaled to the reference's exposure.

        Args:
            flow: In blocks.
            weight: From 0 to 1. It is set to 0, in place, where the flow leaves the frame.
            variance: The frame's noise variance over the reference's.
        """
        planes = signal.reshape(len(signal), -1)

        def add_strip(strip: slice) -> None:
            indices, x, y, is_inside = self._table.locate_samples(flow[strip], strip.start)
            weight[strip] *= is_inside
            monomials = x, y, x * x, x * y, y * y
            error_variance = variance[strip] + monomials[2] * self._error_tensor[0, strip]
            error_variance += monomials[3] * self._error_tensor[1, strip]
            error_variance += monomials[4] * self._error_tensor[2, strip]
            weights = np.divide(weight[strip], error_variance, out=error_variance)
            self._weights[:, strip] += weights
            self._variances[:, strip] += weights * weights * variance[strip]
            for moment, monomial in zip(self._moments, monomials, strict=True):
                moment[:, strip] += np.multiply(monomial, weights, out=monomial)
            for plane, totals in zip(planes, self._totals, strict=True):
                for total, site_class, offset in zip(
                    totals, self._table.site_classes, self._table.site_offsets, strict=True
                ):
                    samples = plane[offset:].take(indices[site_class], mode="clip")
                    total[strip] += np.multiply(samples, weights[site_class], out=samples)

        list(self._executor.map(add_strip, self._strips))

    def compute_mean(self) -> tuple[FloatArray, FloatArray, OffsetMoments]:
        """Finish the sums, which are released.

        Returns:
            The mean (C, H, W) over the grid; each group's variance relative to the reference's; and the
            moments for `correct_offsets`.
        """
        layout, classes = self._layout, self._table.site_classes
        size = layout.group_size
        mean = np.empty((layout.channel_count, *np.multiply(layout.group_shape, size)), np.float32)

        def divide_strip(strip: slice) -> None:
            sites = layout.split_blocks(mean[:, strip.start * size : strip.stop * size], GROUP_SCALE)
            sites[:] = (self._totals[:, :, strip] / self._weights[classes, strip]).reshape(sites.shape)

        list(self._executor.map(divide_strip, self._strips))
        del self._totals
        self._moments /= self._weights
        class_fractions = (np.bincount(classes) / len(classes)).astype(np.float32)
        variance = np.tensordot(class_fractions, self._variances / np.square(self._weights), 1)
        return mean, variance, OffsetMoments(self._moments, classes.reshape(size, size))
