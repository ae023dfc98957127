"""Weight aligned frames by their exposure: by inverse variance, and not at all where they saturate."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nightrender.frame import FloatArray
from nightrender.merging.accumulator import Accumulator
from nightrender.merging.clipping import compute_saturation_weight, neutralize_highlights
from nightrender.merging.flow import warp_plane
from nightrender.merging.guide import Guide, NoiseModel, compute_local_level
from nightrender.merging.layout import GROUP_SCALE, BlockLayout
from nightrender.merging.selection import EQUAL_EXPOSURE_RATIO, is_equal_exposure
from nightrender.preprocessing.planes import SATURATION_LEVEL, resize_plane

#: Keeps the sum of weights positive.
_MIN_REFERENCE_WEIGHT = 1e-9
#: Even a frame that matches poorly is better than the reference's trail.
_MIN_TRAIL_WEIGHT = 1e-3


@dataclass(frozen=True)
class AlignedFrame:
    #: From `BlockLayout.read_signal`, at the frame's own exposure.
    signal: FloatArray
    #: The factor to the reference's exposure, and so the frame's white level there.
    gain: float
    #: The noise after `gain`.
    noise: NoiseModel
    #: These have one value per group. The flow is in blocks.
    flow: FloatArray
    weight: FloatArray


class ExposureBlender:
    """Adds aligned frames with weights for their exposure: the shortest first, and the reference last."""

    def __init__(
        self,
        accumulator: Accumulator,
        layout: BlockLayout,
        guide: Guide,
        noise: NoiseModel,
        is_trail: NDArray[np.bool_] | None,
    ) -> None:
        """`guide` and `noise` are the reference's. It is not used in the groups where `is_trail` is true."""
        self._is_trail = is_trail
        self.accumulator = accumulator
        #: The saturation level of the shortest exposure, relative to the reference's.
        self.white = 1.0
        self.is_bracket = False
        self._layout, self._noise = layout, noise
        self._level = compute_local_level(guide)
        #: For each group, the highest weight among the frames that are shorter than the reference.
        self._support = np.zeros(layout.group_shape, np.float32)
        #: At the color guide's resolution: the sums of weight, and of weight times relative read noise.
        self._noise_sums = np.zeros((2, *self._level.shape), np.float32)

    def add_frame(self, frame: AlignedFrame) -> None:
        signal, weight, gain = frame.signal, frame.weight, frame.gain
        self.is_bracket |= not is_equal_exposure(gain, 1)
        if gain > self.white and not is_equal_exposure(gain, self.white):
            self.white = gain
        is_shortest = is_equal_exposure(gain, self.white)
        if self._is_trail is not None:
            weight[self._is_trail] += _MIN_TRAIL_WEIGHT
        if not is_shortest:
            saturation_weight = compute_saturation_weight(signal, self._layout)
            weight *= warp_plane(saturation_weight, frame.flow / GROUP_SCALE, np.zeros_like(weight))
        if gain != 1:
            is_saturated = signal >= SATURATION_LEVEL if is_shortest and gain < self.white else None
            signal *= gain
            if is_saturated is not None:
                signal[is_saturated] = self.white
        variance = frame.noise.compute_variance(self._level) / self._noise.compute_variance(self._level)
        self.accumulator.add_frame(signal, frame.flow, weight, resize_plane(variance, *weight.shape))
        if gain > EQUAL_EXPOSURE_RATIO:
            np.maximum(self._support, weight, out=self._support)
        self._add_noise(resize_plane(weight, *variance.shape) / variance, frame.noise)

    def add_reference(self, signal: FloatArray, white_balance: FloatArray) -> None:
        """Add the reference, except where it shows a trail, or is saturated and a shorter frame matches."""
        weight: FloatArray = np.ones_like(self._support)
        if self.white != 1:
            weight = compute_saturation_weight(signal, self._layout)
            neutralize_highlights(signal, self._layout, weight == 0, white_balance)
        # Where no shorter frame matches, as at a moving lamp, the saturated reference is all there is.
        fallback = np.square(np.maximum(0.5 - 2 * self._support, 0)) + _MIN_REFERENCE_WEIGHT
        weight = np.maximum(weight, fallback)
        if self._is_trail is not None:
            weight[self._is_trail] = _MIN_REFERENCE_WEIGHT
        flow = np.zeros((*weight.shape, 2), np.float32)
        self.accumulator.add_frame(signal, flow, weight, np.ones_like(weight))
        self._add_noise(resize_plane(weight, *self._level.shape), self._noise)

    def compute_noise_scale(self) -> FloatArray:
        """Return the `noise_scale` of `remove_clipping_bias`."""
        return self._noise_sums[1] / self._noise_sums[0]

    def _add_noise(self, weight: FloatArray, noise: NoiseModel) -> None:
        self._noise_sums[0] += weight
        self._noise_sums[1] += weight * (noise.read / self._noise.read) ** 0.5
