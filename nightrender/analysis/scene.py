"""The linear thumbnail on which the decisions about a whole frame are made."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from nightrender.analysis.noise import resolve_noise_profile
from nightrender.frame import FloatArray, Frame, NoiseProfile
from nightrender.preprocessing.black_clipping import estimate_unclipped_signal, find_frame_clipping_level
from nightrender.preprocessing.normalization import compute_signal_range, interpolate_shading
from nightrender.preprocessing.thumbnail import compute_thumbnail

#: Weights from white-balanced camera RGB to a brightness that, unlike luminance, rates blue light as bright.
BRIGHTNESS_WEIGHTS = np.array([0.3, 0.5, 0.2])

_LONG_EDGE = 160
#: The least side of a block in samples, so that its mean has little noise.
_MIN_BLOCK_SIZE = 8
#: The noise floor is at least this fraction of the mean signal, for frames without noise.
_MIN_RELATIVE_NOISE = 1e-3


@dataclass(frozen=True)
class Scene:
    """Levels are fractions of the sensor's range, before white balance."""

    #: (h, w, 3) block means over all samples, with lens shading gains, and without the bias of clipped noise.
    camera_rgb: FloatArray
    #: (h, w, 3) the lens shading gains in `camera_rgb`.
    shading: FloatArray
    #: The rows and columns that lie within the frame's crop.
    visible: tuple[slice, slice]
    #: The frame's noise profile, stated or estimated.
    noise: NoiseProfile
    #: The standard deviation of a green sample in the dark, quantization included; positive.
    noise_floor: float
    #: The shot noise coefficient of a typical green sample.
    shot_noise: float


def measure_scene(frame: Frame) -> Scene:
    """Reduce `frame` in one pass over its samples, and resolve its noise profile meanwhile."""
    long_edge = min(_LONG_EDGE, max(frame.height, frame.width) // _MIN_BLOCK_SIZE + 1)
    with ThreadPoolExecutor(1) as executor:
        thumbnail = executor.submit(compute_thumbnail, frame, long_edge)
        clipping = executor.submit(find_frame_clipping_level, frame) if frame.variance_map is None else None
        noise = resolve_noise_profile(frame)
    camera_rgb = thumbnail.result().astype(np.float64)
    height, width = camera_rgb.shape[:2]
    rows, columns = (np.arange(height) + 0.5) / height, (np.arange(width) + 0.5) / width
    gains = interpolate_shading(frame, rows * frame.height - 0.5, columns * frame.width - 0.5)
    shading = np.ones_like(camera_rgb) if gains is None else np.moveaxis(gains, 0, 2)

    if clipping and (clipping_level := clipping.result()) is not None:
        for channel in range(3):
            means = camera_rgb[..., channel] / shading[..., channel]
            signal = estimate_unclipped_signal(means, clipping_level, noise, channel)
            camera_rgb[..., channel] = signal * shading[..., channel]

    variance_factor = frame.estimate_variance_factor()
    quantization_std = 0.5 / compute_signal_range(frame) if frame.samples.dtype.kind == "u" else 1e-12
    noise_floor = max(
        float(np.sqrt(noise.read[1] * variance_factor)),
        quantization_std,
        _MIN_RELATIVE_NOISE * float(np.median(camera_rgb)),
    )
    crop = frame.crop_rect
    visible = (
        _find_inner_blocks(crop.top / frame.height, crop.bottom / frame.height, height),
        _find_inner_blocks(crop.left / frame.width, crop.right / frame.width, width),
    )
    return Scene(camera_rgb, shading, visible, noise, noise_floor, float(noise.shot[1]) * variance_factor)


def _find_inner_blocks(start: float, end: float, block_count: int) -> slice:
    """Return the blocks, at least one, that lie between the fractions `start` and `end` of an axis."""
    first = min(math.ceil(start * block_count), block_count - 1)
    return slice(first, max(math.floor(end * block_count), first + 1))
