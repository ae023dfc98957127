"""Detection of an interrupted copy, which leaves part of a full-length file filled with 0x00 or 0xFF."""

import numpy as np

from nightrender.decoding.checks import CorruptFileError
from nightrender.frame import AnyArray, Frame
from nightrender.metadata.ifd import ByteSource

#: Cameras leave up to this many unused rows at the bottom of a frame.
_MAX_MARGIN_ROWS = 15
#: With a black level of at least this, an exposed row is never all zeros.
_MIN_BLACK_LEVEL = 16
#: The fewest columns on each side of a break in the middle of a row.
_MIN_COLUMN_COUNT = 8
#: Intact samples beside a break equal the fill value at most this often.
_MAX_MATCHING_FRACTION = 0.5
_MIN_DISTINCT_VALUES = 5
#: A single row of zeros may be a dead row of the sensor.
_MIN_HOLE_ROWS = 4
_CHUNK_BYTES = 1 << 16


def count_blank_bytes(data: ByteSource) -> int:
    """Return the length of the run of 0x00 or 0xFF that ends `data`."""
    fill = data[-1:]
    end = len(data)
    while end and fill in (b"\0", b"\xff"):
        start = max(end - _CHUNK_BYTES, 0)
        end = start + len(data[start:end].rstrip(fill))
        if end > start:
            break
    return len(data) - end


def count_constant_rows(image: AnyArray) -> int:
    """Return how many rows at the bottom of `image` consist entirely of its last sample's value."""
    fill = image[-1].flat[-1]
    return next((count for count, row in enumerate(image[::-1]) if (row != fill).any()), len(image))


def check_blank_rows(frame: Frame) -> None:
    """Raise CorruptFileError if the frame has constant rows that no scene can have produced.

    A black or saturated region is valid. It is rejected only if the sensor cannot output its value, or if it
    begins in the middle of a row and fills all later ones, which is the order of the bytes in the file.
    """
    image = frame.samples[frame.crop_rect.slices]
    blank_count = count_constant_rows(image)
    if blank_count == len(image):
        return
    fill, intact = image[-1].flat[-1], image[: len(image) - blank_count]
    # A noise-free test chart may hold any value.
    is_from_sensor = len(set(intact[0].ravel().tolist())) >= _MIN_DISTINCT_VALUES
    is_zero_impossible = is_from_sensor and frame.black.min() >= _MIN_BLACK_LEVEL
    if blank_count > min(_MAX_MARGIN_ROWS, len(image) // 4):
        is_above_white = is_from_sensor and fill > frame.white and not (intact[-2:-1] >= fill).any()
        if (fill == 0 and is_zero_impossible) or is_above_white or _ends_mid_row(intact, fill):
            raise CorruptFileError(
                f"the last {blank_count} of its {len(image)} rows are blank (value {fill:g})"
            )
    if is_zero_impossible:
        candidates = np.flatnonzero(np.atleast_3d(intact)[:, intact.shape[1] // 2, 0] == 0).tolist()
        zero_rows = [row for row in candidates if not intact[row].any()]
        if len(zero_rows) >= _MIN_HOLE_ROWS and intact[zero_rows[-1] :].any():
            raise CorruptFileError(f"{len(zero_rows)} rows from row {zero_rows[0]} are blank (value 0)")


def _ends_mid_row(intact: AnyArray, fill: float) -> bool:
    """Return whether the last row of `intact` changes to `fill` at a column where the row above does not."""
    if len(intact) < 2:
        return False
    previous_row, last_row = np.atleast_3d(intact[-2:] == fill).all(axis=2)
    break_column = int(np.flatnonzero(~last_row)[-1]) + 1
    if not _MIN_COLUMN_COUNT <= break_column <= len(last_row) - _MIN_COLUMN_COUNT:
        return False
    neighbors = (last_row[:break_column], previous_row[:break_column], previous_row[break_column:])
    is_run_unlikely = previous_row.mean() ** (len(last_row) - break_column) < 1e-9
    return bool(is_run_unlikely) and all(part.mean() < _MAX_MATCHING_FRACTION for part in neighbors)
