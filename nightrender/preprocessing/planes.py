"""Operations on single float32 planes that calibration and merging share.

OpenCV is slow to import, so only the modules that load on demand may import this one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from nightrender.frame import AnyArray, FloatArray, Frame

#: From this fraction of white on, the network treats a sample as saturated.
SATURATION_LEVEL = 0.97
#: The block sizes of `estimate_smooth_component`. The fine ones repeat, since one pass leaves a residual.
_SHRINKAGE_BLOCK_SIZES = (32, 16, 8, 4, 4, 2, 2, 1)
#: A component is kept only where its local power exceeds this multiple of the noise variance.
_SHRINKAGE_THRESHOLD = 3
_STD_PER_MEAN_DEVIATION = 1.25
_MAX_STD_ROWS = 128


class Site(NamedTuple):
    """The samples at one position of the CFA period, which all have one color."""

    #: An index into `Frame.samples`.
    slices: tuple[slice | int, ...]
    color: int


def iterate_sites(frame: Frame) -> Iterator[Site]:
    """Yield sites that cover each sample once. Without a CFA the period is 2×2, which keeps planes small."""
    row_period, column_period = (2, 2) if frame.pattern is None else frame.pattern.shape
    shape = min(row_period, frame.height), min(column_period, frame.width), *frame.samples.shape[2:]
    for y, x, *channel in np.ndindex(shape):
        color = (channel or [1])[0] if frame.pattern is None else int(frame.pattern[y, x])
        yield Site((slice(y, None, row_period), slice(x, None, column_period), *channel), color)


def subtract_site_black(frame: Frame, site: Site) -> FloatArray:
    """Return the samples of `site` minus their black level, as float32 in the frame's own units."""
    row_slice, column_slice, *channel = site.slices
    rows, columns = np.arange(frame.height)[row_slice], np.arange(frame.width)[column_slice]
    black = frame.black[:, :, *channel].astype(np.float32)
    return frame.samples[site.slices] - black[:, columns % black.shape[1]][rows % len(black)]


def resize_plane(plane: AnyArray, height: float, width: float) -> FloatArray:
    """Resize by area averaging or bilinear enlargement. The size is rounded, and is at least 1×1."""
    size = max(round(width), 1), max(round(height), 1)
    is_reduction = size[0] * size[1] < plane.shape[0] * plane.shape[1]
    interpolation = cv2.INTER_AREA if is_reduction else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(plane, size, interpolation=interpolation), np.float32)


def apply_box_filter(plane: AnyArray, size: int = 3) -> FloatArray:
    """Return the mean over a `size` × `size` window around each element."""
    kernel = np.full(size, 1 / size, np.float32)
    return np.asarray(cv2.sepFilter2D(plane, cv2.CV_32F, kernel, kernel), np.float32)


def apply_gaussian_filter(plane: AnyArray, sigma: float) -> FloatArray:
    """Blur a float32 array with a Gaussian that is truncated at 2.5 `sigma`."""
    size = 2 * round(2.5 * sigma) + 1
    return np.asarray(cv2.GaussianBlur(plane, (size, size), sigma), np.float32)


def estimate_robust_std(values: FloatArray) -> float:
    """Estimate the standard deviation about 0, tolerating outliers and coarse quantization. 0 if empty."""
    magnitudes = np.abs(values[:: len(values) // _MAX_STD_ROWS + 1])
    if not magnitudes.size:
        return 0
    return _STD_PER_MEAN_DEVIATION * float(np.minimum(magnitudes, np.quantile(magnitudes, 0.95)).mean())


def estimate_smooth_component(plane: FloatArray, variance: float, row_variance: float = 0) -> FloatArray:
    """Denoise `plane` by shrinkage from coarse to fine scales.

    Args:
        variance: The variance of the white noise in each element.
        row_variance: The variance of the noise that a whole row shares.
    """
    height, width = plane.shape
    smooth = np.full_like(plane, plane.mean())
    for block_size in _SHRINKAGE_BLOCK_SIZES:
        residual = resize_plane(plane - smooth, height / block_size, width / block_size)
        noise_power = variance * residual.size / plane.size + row_variance * len(residual) / height
        power = apply_box_filter(residual * residual) + 1e-20
        residual *= np.maximum(1 - _SHRINKAGE_THRESHOLD * noise_power / power, 0)
        smooth += resize_plane(residual, height, width)
    return smooth
