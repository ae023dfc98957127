"""The input of sRGB-output models, which are trained on RAW and sRGB pairs."""

import numpy as np
from numpy.typing import NDArray

from nightrender.errors import UsageError
from nightrender.frame import Frame, Rect
from nightrender.preprocessing.ntire_alignment import compute_plane_coordinates, has_target_grid
from nightrender.preprocessing.packing import RGGB, PackedFrameView

#: The rows of packed pixels that are normalized at a time.
_STRIP_HEIGHT = 256


def is_aligned(frame: Frame, scale: int) -> bool:
    """Return whether the planes, and so the network's output, lie on the NTIRE challenge's target grid."""
    return scale == 1 and has_target_grid(frame)


def build_paired_input(frame: Frame, scale: int) -> NDArray[np.float32]:
    """Return R, G, G, B planes (4, h, w), from 0 at black to 1 at white and not clipped.

    At scale 1 they are the paper's: not white-balanced, and resampled onto the target's grid if the frame
    is the challenge's. At scale 2 they carry the capture's white balance and baseline exposure, because the
    image that a camera or an editor makes depends on both.

    Raises:
        UsageError: If the sensor is not Bayer.
    """
    planes = _pack_frame(frame)
    if scale == 2:
        gains = frame.white_balance[RGGB] * 2**frame.baseline_exposure
        planes *= gains.astype(np.float32)[:, None, None]
    if not is_aligned(frame, scale):
        return planes
    import cv2

    x, y = compute_plane_coordinates(frame)
    return np.stack([cv2.remap(plane, x, y, cv2.INTER_LINEAR) for plane in planes])


def _pack_frame(frame: Frame) -> NDArray[np.float32]:
    view = PackedFrameView(frame)
    if view.bayer_margins is None:
        raise UsageError(
            f"weights trained on pairs need a Bayer sensor, and this one is {frame.sensor}; use --model fast"
        )
    planes = np.empty((4, *view.shape), np.float32)
    for top in range(0, view.shape[0], _STRIP_HEIGHT):
        strip = planes[:, top : top + _STRIP_HEIGHT]
        np.multiply(*view.read_packed(Rect(top, 0, *strip.shape[1:])), out=strip)
    return planes
