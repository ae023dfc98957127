"""Flat-field correction of vignetting, color shading and dust shadows.

The smooth part of the master flat becomes the frame's lens shading, so that the network still knows the noise
and the saturation level of each sample. The remainder is denoised and applied to the samples.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from nightrender.frame import FloatArray, Frame, Rect
from nightrender.preprocessing.normalization import (
    compute_signal_range,
    encode_samples,
    interpolate_shading,
    normalize_samples,
    replace_samples,
)
from nightrender.preprocessing.planes import (
    SATURATION_LEVEL,
    apply_box_filter,
    estimate_robust_std,
    estimate_smooth_component,
    iterate_sites,
    resize_plane,
    subtract_site_black,
)
from nightrender.preprocessing.thumbnail import compute_thumbnail

#: The blocks on the long edge of the shading grid, and the least size of one in samples.
_MAX_GRID_SIZE, _MIN_GRID_BLOCK_SIZE = 32, 24
#: The finest scale of a dust shadow, in samples.
_DUST_BLOCK_SIZE = 4
_MAX_SHADING_GAIN, _MAX_DUST_GAIN = 16, 4
#: The least level of a flat frame, as a fraction of the signal range.
_MIN_LEVEL = 0.02
#: A frame is not flat if more than this fraction of its blocks differ from their neighbors by this contrast.
_MAX_EDGE_FRACTION, _MAX_EDGE_CONTRAST = 0.1, 0.05


@dataclass(frozen=True)
class MasterFlat:
    #: As `Frame.shading`; 1 at the center.
    shading: FloatArray
    #: (H / _DUST_BLOCK_SIZE, W / _DUST_BLOCK_SIZE) gains for all colors.
    dust_gain: FloatArray


def check_flat_frame(flat: Frame) -> None:
    """Raise ValueError if `flat` is underexposed, is saturated, or shows a scene."""
    camera_rgb = _compute_grid_means(flat)
    remedy = "expose an evenly lit surface to about half of white"
    if (level := np.median(camera_rgb[..., 1])) < _MIN_LEVEL:
        raise ValueError(f"the flat frame is too dark (its level is {level:.1%} of white); {remedy}")
    if camera_rgb.max() > SATURATION_LEVEL:
        raise ValueError(f"the flat frame is saturated; {remedy}")
    green = np.ascontiguousarray(camera_rgb[..., 1])
    is_edge = (np.abs(green - apply_box_filter(green)) > _MAX_EDGE_CONTRAST * level)[1:-1, 1:-1]
    if is_edge.sum() > _MAX_EDGE_FRACTION * is_edge.size:
        raise ValueError(f"the flat frame is not flat ({is_edge.mean():.0%} of it has edges); {remedy}")


def build_master_flat(flats: Iterable[Frame]) -> MasterFlat:
    """Sum one or more flat frames of one size and CFA, reading one at a time, and derive the gains."""
    remaining = iter(flats)
    first = next(remaining)
    area = Rect(0, 0, first.height, first.width)
    total = normalize_samples(first, area)
    for flat in remaining:
        total += normalize_samples(flat, area)
    master = replace(first, samples=total, black=np.zeros_like(first.black), white=1.0)

    knots = _compute_grid_means(master)
    for axis in (0, 1):  # from block centers to block corners, extrapolating at the border
        padded = np.pad(np.moveaxis(knots, axis, 0), ((1, 1), (0, 0), (0, 0)), "reflect", reflect_type="odd")
        knots = np.moveaxis((padded[:-1] + padded[1:]) / 2, 0, axis)
    center = np.maximum(knots[len(knots) // 2, knots.shape[1] // 2], 1e-6)
    shading = center / np.maximum(knots, center / _MAX_SHADING_GAIN)
    return MasterFlat(shading, _estimate_dust_gain(replace(master, shading=shading / center)))


def apply_master_flat(frame: Frame, master: MasterFlat) -> Frame:
    """Return `frame` without dust shadows. The flat's shading replaces the frame's own, which it includes."""
    signal_range = np.float32(compute_signal_range(frame))
    dust_gain = resize_plane(master.dust_gain, frame.height, frame.width)
    codes = np.empty(frame.samples.shape, np.uint16)
    for site in iterate_sites(frame):
        signal = subtract_site_black(frame, site) / signal_range
        np.multiply(signal, dust_gain[site.slices[:2]], out=signal, where=signal < SATURATION_LEVEL)
        codes[site.slices] = encode_samples(signal)
    return replace(replace_samples(frame, codes), shading=master.shading)


def _compute_grid_means(flat: Frame) -> FloatArray:
    long_edge = min(_MAX_GRID_SIZE, max(flat.height, flat.width) // _MIN_GRID_BLOCK_SIZE + 1)
    return compute_thumbnail(replace(flat, shading=None), long_edge)


def _estimate_dust_gain(master: Frame) -> FloatArray:
    """Return the gains that make `master` uniform, given shading that brings it close to 1.

    Its samples are overwritten.
    """
    rows, columns = np.arange(master.height), np.arange(master.width)
    for site in iterate_sites(master):
        gains = interpolate_shading(master, rows[site.slices[0]], columns[site.slices[1]])
        assert gains is not None
        master.samples[site.slices] *= gains[site.color]
    blocks = resize_plane(master.samples, master.height / _DUST_BLOCK_SIZE, master.width / _DUST_BLOCK_SIZE)
    transmission = np.atleast_3d(blocks).mean(2)
    variance = estimate_robust_std(np.diff(transmission)) ** 2 / 2
    return 1 / np.maximum(estimate_smooth_component(transmission, variance), 1 / _MAX_DUST_GAIN)
