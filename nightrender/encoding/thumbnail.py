"""Camera RGB converted to sRGB without a look, for previews and for the "before" of a comparison."""

import numpy as np
from numpy.typing import NDArray

from nightrender.color import linear_to_srgb
from nightrender.frame import FloatArray


def render_thumbnail(
    camera_rgb: FloatArray,
    gains: FloatArray,
    camera_to_srgb: FloatArray,
    *,
    compress_highlights: bool = False,
) -> NDArray[np.uint8]:
    """Return 8-bit sRGB.

    Args:
        camera_rgb: (h, w, 3) linear camera RGB that saturates at 1.
        gains: (3,) white balance times exposure.
        compress_highlights: Whether a tone curve takes the saturation level to white, instead of a clip.
    """
    # Clipping all channels at the lowest saturation level keeps saturated highlights neutral.
    saturation_level = float(gains.min())
    balanced = np.minimum(camera_rgb * gains.astype(np.float32), saturation_level)
    linear_srgb = (balanced @ camera_to_srgb.T.astype(np.float32)).clip(min=0)
    if compress_highlights and saturation_level > 1:  # Reinhard's curve, on the strongest channel
        strongest = linear_srgb.max(axis=2, keepdims=True)
        linear_srgb *= (1 + strongest / saturation_level**2) / (1 + strongest)
    return (linear_to_srgb(linear_srgb.clip(max=1)) * 255 + 0.5).astype(np.uint8)
