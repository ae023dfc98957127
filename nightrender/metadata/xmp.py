"""Finding the XMP packet of an output file.

The search follows the container's structure, because EXIF text from a user's RAW file can imitate a packet.
"""

import os
import struct
from contextlib import suppress

from nightrender.metadata.ifd import ByteSource, map_file, read_first_ifd

JPEG_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
PNG_XMP_PREFIX = b"XML:com.adobe.xmp\0"
MP4_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")

_JPEG_SIGNATURE = b"\xff\xd8"
_JPEG_APP1, _JPEG_START_OF_SCAN = 0xFFE1, 0xFFDA
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_TIFF_TAG = 700
_PACKET_START = b"<x:xmpmeta"
#: Our AVIF and MP4 files have their metadata within this many bytes of the start.
_HEADER_BYTES = 1 << 16
_MAX_PACKET_BYTES = 1 << 20


def read_xmp_packet(path: str | os.PathLike[str]) -> bytes:
    """Return bytes that contain the XMP packet of a JPEG, PNG, TIFF, DNG, AVIF or MP4 file, or b"".

    Raises:
        OSError: If the file is missing or cannot be read.
    """
    with map_file(path) as data, suppress(struct.error):  # a truncated file
        if data[: len(_JPEG_SIGNATURE)] == _JPEG_SIGNATURE:
            return _find_in_jpeg(data)
        if data[: len(_PNG_SIGNATURE)] == _PNG_SIGNATURE:
            return _find_in_png(data)
        if data[4:8] == b"ftyp":
            return _find_in_boxes(data[:_HEADER_BYTES])
        if (first_ifd := read_first_ifd(data)) is not None:
            return first_ifd.read_bytes(_TIFF_TAG, _MAX_PACKET_BYTES)
    return b""


def _find_in_jpeg(data: ByteSource) -> bytes:
    offset = len(_JPEG_SIGNATURE)
    while True:
        marker, length = struct.unpack_from(">HH", data, offset)
        if marker == _JPEG_START_OF_SCAN or marker >> 8 != 0xFF:
            return b""
        segment = data[offset + 4 : offset + 2 + length]
        if marker == _JPEG_APP1 and segment.startswith(JPEG_XMP_PREFIX):
            return segment
        offset += 2 + length


def _find_in_png(data: ByteSource) -> bytes:
    offset = len(_PNG_SIGNATURE)
    while True:
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        if chunk_type == b"IDAT" or not chunk_type.isalpha():
            return b""
        chunk = data[offset + 8 : offset + 8 + min(length, _MAX_PACKET_BYTES)]
        if chunk_type == b"iTXt" and chunk.startswith(PNG_XMP_PREFIX):
            return chunk
        offset += 12 + length


def _find_in_boxes(header: bytes) -> bytes:
    """An MP4 has a box for the packet. In an AVIF, the packet is the item that follows the EXIF item."""
    _, box_type, after_box_type = header.partition(b"uuid" + MP4_XMP_UUID)
    if box_type:
        return after_box_type
    _, packet_start, packet = header.rpartition(_PACKET_START)
    return packet if packet_start else b""
