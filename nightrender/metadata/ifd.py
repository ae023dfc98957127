"""Reader for TIFF image file directories (IFDs), which hold EXIF, DNG tags and most maker notes."""

import mmap
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ByteSource = bytes | mmap.mmap

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SRATIONAL = 1, 2, 3, 4, 5, 7, 10
#: The NumPy type of one number, by TIFF field type. A rational is two numbers. Types 16 to 18 are BigTIFF's.
NUMBER_TYPES = {
    field_type: np.dtype(name)
    for field_type, name in enumerate(
        ("u1", "u1", "u2", "u4", "u4", "i1", "u1", "i2", "i4", "i4", "f4", "f8", "u4"), start=1
    )
} | {16: np.dtype("u8"), 17: np.dtype("i8"), 18: np.dtype("u8")}
#: Matches the start of TIFF and BigTIFF data, and of ORF and RW2, which differ only in the magic number.
TIFF_HEADER_PATTERN = rb"(?:II[*+RU]|MM[\0O])"

_SUB_IFDS_TAG = 330
_BIGTIFF_MAGIC = 43
_MAX_ENTRY_COUNT = 4096
_MAX_IFD_COUNT = 32
_MAX_TEXT_BYTES = 200


class Entry(NamedTuple):
    """The location of a tag's value. `position` is absolute, and may lie beyond the end of the data."""

    field_type: int
    value_count: int
    position: int
    byte_count: int


class Ifd:
    """One IFD. The entry table is parsed at once, and values on demand. Malformed data never raises."""

    def __init__(
        self, data: ByteSource, base: int, offset: int, byte_order: str, *, is_bigtiff: bool = False
    ) -> None:
        """Parse the entry table at `base + offset`.

        Args:
            data: The file's contents.
            base: The position in `data` from which the IFD's offsets count.
            offset: The offset of the IFD.
            byte_order: "<" or ">".
            is_bigtiff: Whether counts and offsets have 64 bits.
        """
        self.data, self.base, self.offset = data, base, offset
        self.byte_order, self.is_bigtiff = byte_order, is_bigtiff
        self.entries: dict[int, Entry] = {}
        self._next_offset = 0
        with suppress(struct.error, OverflowError):  # the table runs past the end of the data
            self._parse_entries()

    def __contains__(self, tag: int) -> bool:
        return tag in self.entries

    def is_readable(self, tag: int) -> bool:
        """Return whether `tag` is present and its value lies within the data."""
        entry = self.entries.get(tag)
        return entry is not None and entry.position + entry.byte_count <= len(self.data)

    def read_bytes(self, tag: int, max_bytes: int | None = None) -> bytes:
        """Return the stored bytes of `tag`, or b"" if it is not readable."""
        if not self.is_readable(tag):
            return b""
        _, _, position, byte_count = self.entries[tag]
        return self.data[position : position + min(byte_count, max_bytes or byte_count)]

    def read_text(self, tag: int) -> str:
        """Return the stripped text of `tag`, or "" if it is not readable."""
        return self.read_bytes(tag, _MAX_TEXT_BYTES).partition(b"\0")[0].decode(errors="replace").strip()

    def read_numbers(self, tag: int, *valid_counts: int) -> NDArray[np.float64] | None:
        """Return the values of `tag`, with rationals divided out.

        Returns:
            None if the tag is not readable, a value is not finite, or `valid_counts` is given and does not
            contain the number of values.
        """
        if not self.is_readable(tag):
            return None
        field_type, value_count, _, _ = self.entries[tag]
        if not value_count or (valid_counts and value_count not in valid_counts):
            return None
        stored_type = NUMBER_TYPES[field_type].newbyteorder("<" if self.byte_order == "<" else ">")
        with np.errstate(all="ignore"):
            values = np.frombuffer(self.read_bytes(tag), stored_type).astype(np.float64)
            if field_type in (RATIONAL, SRATIONAL):
                values = np.where(values[::2] == 0, 0, values[::2] / values[1::2])
        return values if np.isfinite(values).all() else None

    def read_number(self, tag: int, default: float = 0) -> float:
        """Return the first value of `tag`, or `default`."""
        values = self.read_numbers(tag)
        return default if values is None else float(values[0])

    def read_integer(self, tag: int, default: int = 0) -> int:
        """Return the first value of `tag` as an integer, or `default`."""
        return int(self.read_number(tag, default))

    def read_children(self, tag: int) -> list[Ifd]:
        """Return the IFDs that `tag` points to."""
        offsets = self.read_numbers(tag)
        if offsets is None:
            return []
        return [self._read_at(int(offset)) for offset in offsets[:_MAX_IFD_COUNT] if offset > 0]

    def collect_image_ifds(self) -> list[Ifd]:
        """Return this IFD, then the non-empty IFDs that are chained to it or nested in it, each once."""
        ifds = {self.offset: self}
        queue = [self]
        while queue and len(ifds) < _MAX_IFD_COUNT:
            parent = queue.pop(0)
            siblings = [parent._read_at(parent._next_offset)] if parent._next_offset else []
            for ifd in parent.read_children(_SUB_IFDS_TAG) + siblings:
                if ifd.entries and ifd.offset not in ifds:
                    ifds[ifd.offset] = ifd
                    queue.append(ifd)
        return list(ifds.values())

    def _read_at(self, offset: int) -> Ifd:
        return Ifd(self.data, self.base, offset, self.byte_order, is_bigtiff=self.is_bigtiff)

    def _parse_entries(self) -> None:
        count_format, offset_format, inline_bytes = ("Q", "Q", 8) if self.is_bigtiff else ("H", "I", 4)
        entry_layout = struct.Struct(f"{self.byte_order}HH2{offset_format}")
        position = self.base + self.offset
        (entry_count,) = struct.unpack_from(self.byte_order + count_format, self.data, position)
        position += struct.calcsize(count_format)
        for _ in range(min(entry_count, _MAX_ENTRY_COUNT)):
            tag, field_type, value_count, value_offset = entry_layout.unpack_from(self.data, position)
            position += entry_layout.size
            if field_type in NUMBER_TYPES:
                numbers_per_value = 2 if field_type in (RATIONAL, SRATIONAL) else 1
                byte_count = value_count * numbers_per_value * NUMBER_TYPES[field_type].itemsize
                is_inline = byte_count <= inline_bytes
                value_position = position - inline_bytes if is_inline else self.base + value_offset
                self.entries.setdefault(tag, Entry(field_type, value_count, value_position, byte_count))
        (self._next_offset,) = struct.unpack_from(self.byte_order + offset_format, self.data, position)


def read_first_ifd(data: ByteSource, base: int = 0) -> Ifd | None:
    """Return IFD 0 of the TIFF data that starts at `base`, or None if no TIFF header is there."""
    header = data[base : base + 16].ljust(16, b"\0")
    if not re.match(TIFF_HEADER_PATTERN, header):
        return None
    byte_order = "<" if header.startswith(b"II") else ">"
    magic, offset, bigtiff_offset = struct.unpack_from(byte_order + "HIQ", header, 2)
    is_bigtiff = magic == _BIGTIFF_MAGIC
    return Ifd(data, base, bigtiff_offset if is_bigtiff else offset, byte_order, is_bigtiff=is_bigtiff)


def read_image_ifds(data: ByteSource) -> list[Ifd]:
    """Return IFD 0 of a TIFF-based file and the IFDs that it leads to; an empty list for any other file."""
    first_ifd = read_first_ifd(data)
    return first_ifd.collect_image_ifds() if first_ifd else []


@contextmanager
def map_file(path: str | os.PathLike[str]) -> Iterator[ByteSource]:
    """Map a file read-only. Anything but a non-empty regular file yields b"", so a FIFO never blocks.

    Raises:
        OSError: If the file is missing or cannot be opened.
    """
    if not os.stat(path).st_size or not os.path.isfile(path):  # noqa: PTH113, PTH116
        yield b""
        return
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:  # noqa: PTH123
        yield data
