"""Boxes of the ISO base media file format, the container of AVIF and MP4."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from nightrender.encoding.container import ByteRange, ContainerError, get_file_size, read_exactly

BOX_HEADER = struct.Struct(">I4s")
#: The version and flags that start the payload of a "full" box, all zero.
VERSION_0 = bytes(4)
_SIZE_TO_END, _SIZE_64_BIT = 0, 1


class Box(NamedTuple):
    box_type: bytes
    #: The offset of the header.
    offset: int
    payload: ByteRange


def pack_box(box_type: bytes, *payload: bytes) -> bytes:
    return BOX_HEADER.pack(BOX_HEADER.size + sum(map(len, payload)), box_type) + b"".join(payload)


def iterate_boxes(file: BinaryIO, parent: ByteRange | None = None) -> Iterator[Box]:
    """Yield the boxes in `parent`, or in the whole file. Raise ContainerError at one that does not fit."""
    offset, end = (parent.offset, parent.end) if parent else (0, get_file_size(file))
    while offset < end:
        size, box_type = BOX_HEADER.unpack(read_exactly(file, offset, BOX_HEADER.size))
        header_size = BOX_HEADER.size
        if size == _SIZE_64_BIT:
            size = int.from_bytes(read_exactly(file, offset + header_size, 8))
            header_size += 8
        elif size == _SIZE_TO_END:
            size = end - offset
        if not header_size <= size <= end - offset:
            raise ContainerError(f"the {box_type!r} box at offset {offset} has an invalid size, {size}")
        yield Box(box_type, offset, ByteRange(offset + header_size, size - header_size))
        offset += size


def find_box(file: BinaryIO, box_type: bytes, parent: ByteRange | None = None) -> Box:
    """Return the first box of `box_type`, or raise ContainerError."""
    for box in iterate_boxes(file, parent):
        if box.box_type == box_type:
            return box
    raise ContainerError(f"there is no {box_type!r} box")
