"""The MP4 container: where its media data is, and XMP at its start."""

from typing import BinaryIO

from nightrender.encoding.boxes import BOX_HEADER, find_box, pack_box
from nightrender.encoding.container import ByteRange, read_exactly
from nightrender.metadata.xmp import MP4_XMP_UUID

#: An upper bound on one frame's entries in the sample tables: size, timing, sync, dependency and chunk.
_INDEX_BYTES_PER_FRAME = 48
_INDEX_FIXED_BYTES = 8192


def locate_image_data(file: BinaryIO) -> list[ByteRange]:
    find_box(file, b"moov")
    return [find_box(file, b"mdat").payload]


def compute_header_size(frame_count: int, xmp: bytes) -> int:
    """Return the bytes to reserve ahead of the media data, for the moov box and `insert_xmp`."""
    return _INDEX_FIXED_BYTES + _INDEX_BYTES_PER_FRAME * frame_count + len(xmp)


def insert_xmp(file: BinaryIO, xmp: bytes) -> None:
    """Insert `xmp` ahead of the moov box, using the reserved space after it. The media data does not move."""
    movie, media = find_box(file, b"moov"), find_box(file, b"mdat")
    header = pack_box(b"uuid", MP4_XMP_UUID, xmp) + pack_box(b"moov", read_exactly(file, *movie.payload))
    free_size = media.offset - movie.offset - len(header) - BOX_HEADER.size
    file.seek(movie.offset)
    file.write(header + pack_box(b"free", bytes(free_size)))
