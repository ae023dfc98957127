"""The exposure that a DNG's ProfileGainTableMap adds. Phones store their local tone mapping in that tag."""

import struct

import numpy as np

from nightrender import color
from nightrender.cfa import iterate_cfa_sites, sample_patches
from nightrender.decoding.dng_tags import DngTags, Tag
from nightrender.frame import FloatArray, Frame

#: Grid rows and columns; their spacing and origin as fractions of the image; table length; input weights.
_HEADER_FORMAT = "2I4dI5f"
#: ProfileGainTableMap2 adds the data type, a gamma, and the gains at the smallest and largest integer.
_EXTENSION_FORMAT = "I3f"
_DATA_TYPES = ("u1", "u2", "f2", "f4")
_MAX_STOPS = 4.0
_PATCHES_PER_EDGE = 24
_PATCH_EDGE = 12
#: From linear sRGB to the ProPhoto RGB primaries, in which the table's input is defined.
_SRGB_TO_PROPHOTO = color.normalize_rows(np.array([[529, 330, 141], [98, 873, 28], [17, 118, 865]]) / 1000)


def measure_profile_gain(frame: Frame, tags: DngTags) -> float:
    """Return the median gain in stops that the map gives the scene; 0 if it is absent or malformed."""
    is_extended = bool(tags.read_bytes(Tag.ProfileGainTableMap2))
    data = tags.read_bytes(Tag.ProfileGainTableMap2 if is_extended else Tag.ProfileGainTableMap)
    if not data or min(frame.height, frame.width) < _PATCH_EDGE:
        return 0.0
    try:
        gains = _look_up_gains(frame, data, tags.raw_ifd.byte_order, is_extended)
    except ValueError, IndexError, struct.error:
        return 0.0
    stops = float(np.median(np.log2(gains)))
    return stops if abs(stops) <= _MAX_STOPS else 0.0


def _look_up_gains(frame: Frame, data: bytes, byte_order: str, is_extended: bool) -> FloatArray:
    """Return the gain of each patch, from the table at the nearest grid point."""
    header = struct.Struct(byte_order + _HEADER_FORMAT + (_EXTENSION_FORMAT if is_extended else ""))
    values = header.unpack_from(data)
    grid_shape, spacing, origin, table_length, weights = (
        values[:2],
        values[2:4],
        values[4:6],
        values[6],
        values[7:12],
    )
    data_type, gamma, min_gain, max_gain = values[12:] or (_DATA_TYPES.index("f4"), 1, 0, 0)
    tables = np.frombuffer(data, byte_order + _DATA_TYPES[data_type], offset=header.size)
    tables = tables.reshape(*grid_shape, table_length)

    positions = (np.arange(_PATCHES_PER_EDGE) + 0.5) / _PATCHES_PER_EDGE
    rows, columns = (
        np.nan_to_num(np.rint((positions - start) / step)).clip(0, count - 1).astype(int)
        for start, step, count in zip(origin, spacing, grid_shape, strict=True)
    )
    rgb = _sample_prophoto_rgb(frame, positions)
    table_input = (np.dstack([rgb, rgb.min(axis=2), rgb.max(axis=2)]) @ weights).clip(0, 1) ** gamma
    indices = np.nan_to_num(np.rint(table_input * table_length)).clip(0, table_length - 1).astype(int)
    gains = tables[rows[:, None], columns, indices].astype(np.float64)
    if tables.dtype.kind == "u":
        return np.asarray(min_gain + gains / np.iinfo(tables.dtype).max * (max_gain - min_gain))
    return gains


def _sample_prophoto_rgb(frame: Frame, positions: FloatArray) -> FloatArray:
    """Return (N, N, 3) mean colors, after baseline exposure, of patches at N fractions of each edge."""
    period = (1, 1) if frame.pattern is None else frame.pattern.shape
    patches = sample_patches(frame.samples, positions, _PATCH_EDGE, period)
    if frame.pattern is None:
        camera_rgb = np.atleast_3d(patches.mean(axis=(0, 1)))
    else:
        sites = [(index, site.mean(axis=(0, 1))) for index, site in iterate_cfa_sites(patches, frame.pattern)]
        camera_rgb = np.dstack(
            [np.mean([mean for index, mean in sites if index == c], axis=0) for c in range(3)]
        )
    black = frame.black.mean()
    balanced = (camera_rgb - black) / (frame.white - black) * frame.white_balance * 2**frame.baseline_exposure
    return np.asarray(balanced @ (_SRGB_TO_PROPHOTO @ frame.camera_to_srgb).T)
