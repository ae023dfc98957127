"""Smooth gains that raise the weak channels of strongly colored regions while the network runs.

Most training scenes are near gray. In strongly colored light the network fails to use the detail that the
channels share, and misjudges their levels. It takes any gain for each sample and scales the noise to match,
so these gains lose no information. Its output is divided by them.
"""

import numpy as np

from nightrender.analysis.metering import Metering
from nightrender.frame import FloatArray
from nightrender.interpolation import build_blur_matrix
from nightrender.weights.config import MAX_LINEAR_VALUE

#: Each channel's local mean is raised to this fraction of the strongest channel's, by at most this factor.
_MIN_RELATIVE_LEVEL, _MAX_GAIN = 0.5, 4
#: The local mean's standard deviation in pixels, and its minimum in blocks of the metering's thumbnail.
_BLUR_PIXELS, _MIN_BLUR_BLOCKS = 48, 0.7
#: This and one noise standard deviation are added to each mean, so that noise alone is not amplified.
_LEVEL_OFFSET = 0.005
#: np.interp knots (the second highest channel as a fraction of saturation, how far a block counts as gray).
_GRAY_WEIGHT_BY_LEVEL = ((0.5, 0.9), (0.0, 1.0))


def compute_equalization_gains(metering: Metering, gain: FloatArray, long_edge: int) -> FloatArray:
    """Return (3, h, w) positive float32 gains that evenly cover all of the frame's samples.

    Args:
        metering: The frame's metering.
        gain: (3,) exposure times white balance, which is where each channel saturates.
        long_edge: The frame's longer side in samples, after any binning.
    """
    channel_gain, shading = gain[:, None, None], 1 if metering.shading is None else metering.shading
    sensor_levels = np.moveaxis(metering.camera_rgb, 2, 0).astype(np.float64)
    levels = sensor_levels * channel_gain
    # Where a second channel clips, the network needs the true color of the third to reconstruct it.
    gray_weight = np.interp(np.median(sensor_levels, axis=0) / shading, *_GRAY_WEIGHT_BY_LEVEL)
    levels += (levels.max(axis=0) - levels) * gray_weight

    std = max(_BLUR_PIXELS * max(levels.shape[1:]) / long_edge, _MIN_BLUR_BLOCKS)
    row_weights, column_weights = (build_blur_matrix(length, std) for length in levels.shape[1:])
    levels = (row_weights @ levels @ column_weights.T).clip(min=0)
    variance = levels.max(axis=0) * gain[1] * metering.shot_noise + (gain[1] * metering.noise_floor) ** 2
    levels += _LEVEL_OFFSET + np.sqrt(variance)
    gains = (_MIN_RELATIVE_LEVEL * levels.max(axis=0) / levels).clip(1, _MAX_GAIN)

    # If a raised channel would lose highlights to the network's limited range, all channels are lowered.
    used_range = np.minimum(channel_gain * shading / MAX_LINEAR_VALUE, 1)
    return np.asarray(gains / np.maximum((gains * used_range).max(axis=0), 1), np.float32)
