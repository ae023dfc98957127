"""The CRC-32 of a file's image data, stored in its XMP packet.

It covers no metadata, so that adding a keyword or a rating leaves it valid.
"""

import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from nightrender.encoding.container import ByteRange, read_chunks
from nightrender.metadata.xmp import read_xmp_packet
from nightrender.metadata.xmp_writer import add_xmp_properties

#: Tools that edit metadata may rewrite the attribute as an element, or change its quotes.
_STORED_CHECKSUM = re.compile(rb"""nightrender:ImageDataCRC32(?:>|=["'])([0-9a-f]{8})""")
_PLACEHOLDER = "00000000"
#: Every writer puts the XMP packet within this many bytes of the start.
_HEADER_BYTES = 1 << 16


def add_checksum_placeholder(xmp: bytes) -> bytes:
    """Return `xmp` with a property that `store_checksum` fills in once the image data is written."""
    return add_xmp_properties(xmp, {"nightrender:ImageDataCRC32": _PLACEHOLDER})


def compute_checksum(file: BinaryIO, ranges: Iterable[ByteRange], initial: int = 0) -> int:
    checksum = initial
    for chunk in read_chunks(file, ranges):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def store_checksum(file: BinaryIO, ranges: Iterable[ByteRange], xmp: bytes) -> None:
    """Overwrite the placeholder in `file` with the checksum of `ranges`.

    Args:
        xmp: The result of `add_checksum_placeholder`, to tell the placeholder from similar EXIF text.
    """
    checksum = compute_checksum(file, ranges)
    placeholder_and_rest = xmp[xmp.index(_PLACEHOLDER.encode()) :]
    file.seek(0)
    file.seek(file.read(_HEADER_BYTES).index(placeholder_and_rest))
    file.write(b"%08x" % checksum)


def read_stored_checksum(path: Path) -> int | None:
    match = _STORED_CHECKSUM.search(read_xmp_packet(path))
    return None if match is None else int(match[1], 16)
