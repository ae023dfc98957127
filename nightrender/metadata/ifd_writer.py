"""Serializing little-endian TIFF image file directories (IFDs)."""

import struct
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from nightrender.metadata.exif import Directory, Field
from nightrender.metadata.ifd import BYTE, LONG, RATIONAL, SHORT, SRATIONAL, UNDEFINED

#: The byte order, the magic number and the offset of the first IFD, which follows at once.
_TIFF_HEADER = b"II*\0\x08\0\0\0"
_ENTRY = struct.Struct("<HHI4s")
_INLINE_VALUE_BYTES = 4
_DTYPES = {BYTE: "u1", SHORT: "<u2", LONG: "<u4", RATIONAL: "<u4", SRATIONAL: "<i4"}
_DENOMINATOR = 100_000


@dataclass(frozen=True)
class IfdTree:
    """A directory, and the directories that it points to by the tag of each pointer."""

    fields: Directory
    children: dict[int, IfdTree] = field(default_factory=dict)


def make_numeric_field(field_type: int, values: ArrayLike) -> Field:
    """Return a field of one or more numbers. Rationals are rounded to five decimal places."""
    numbers = np.ravel(values)
    count = len(numbers)
    if field_type in (RATIONAL, SRATIONAL):
        numbers = np.stack([np.rint(numbers * float(_DENOMINATOR)), np.full(count, _DENOMINATOR)], axis=1)
    return Field(field_type, count, numbers.astype(_DTYPES[field_type]).tobytes())


def make_binary_field(data: bytes, field_type: int = UNDEFINED) -> Field:
    return Field(field_type, len(data), data)


def pack_tiff(root: IfdTree) -> bytes:
    """Return a TIFF header and the tree of directories. The length does not depend on the fields' values."""
    return _TIFF_HEADER + _pack_tree(root, len(_TIFF_HEADER))


def _pack_tree(ifd: IfdTree, offset: int) -> bytes:
    fields = ifd.fields | dict.fromkeys(ifd.children, make_numeric_field(LONG, 0))
    children_offset = offset + len(_pack_directory(fields, offset))
    children = b""
    for tag, child in ifd.children.items():
        child_offset = children_offset + len(children)
        fields[tag] = make_numeric_field(LONG, child_offset)
        children += _pack_tree(child, child_offset)
    return _pack_directory(fields, offset) + children


def _pack_directory(fields: Directory, offset: int) -> bytes:
    """Return one directory followed by its long values, to be stored at the even `offset`."""
    entries, values = struct.pack("<H", len(fields)), b""
    next_ifd_pointer = bytes(4)
    values_offset = offset + len(entries) + _ENTRY.size * len(fields) + len(next_ifd_pointer)
    for tag, (field_type, count, data) in sorted(fields.items()):
        if len(data) <= _INLINE_VALUE_BYTES:
            entries += _ENTRY.pack(tag, field_type, count, data)
        else:
            entries += _ENTRY.pack(tag, field_type, count, struct.pack("<I", values_offset + len(values)))
            values += data + bytes(len(data) % 2)
    return entries + next_ifd_pointer + values
