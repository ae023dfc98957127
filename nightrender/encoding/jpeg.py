"""Baseline 4:4:4 JPEG, encoded on all cores.

Row strips are encoded as separate JPEGs with the same quantization and Huffman tables. A restart marker
resets the entropy coder just as a new file does, so their scans join into one scan that decodes to the same
pixels as a serial encoding.
"""

import io
import math
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from nightrender.encoding.container import (
    ByteRange,
    ContainerError,
    WriteOptions,
    encode_in_parallel,
    get_file_size,
    read_exactly,
)
from nightrender.errors import UsageError
from nightrender.frame import AnyArray
from nightrender.metadata.exif_writer import EXIF_PREFIX, add_compressed_image_tags, pack_exif
from nightrender.metadata.icc import build_icc_profile
from nightrender.metadata.xmp import JPEG_XMP_PREFIX

START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
APP1, APP2 = 0xFFE1, 0xFFE2
#: The marker and the length that precede a segment's payload.
SEGMENT_HEADER = struct.Struct(">HH")

_START_OF_FRAME, _START_OF_SCAN, _RESTART_INTERVAL, _FIRST_RESTART = 0xFFC0, 0xFFDA, 0xFFDD, 0xFFD0
_RESTART_MARKER_COUNT = 8
#: APP0 to APP15, and COM.
_METADATA_MARKERS = {*range(0xFFE0, 0xFFF0), 0xFFFE}
_BLOCK_SIZE = 8
_MAX_EDGE = 65500
#: A strip of the greatest width then has fewer than 65536 blocks, the limit of a restart interval.
_STRIP_ROWS = 64
#: The identifier, and "chunk 1 of 1".
_ICC_PREFIX = b"ICC_PROFILE\0\1\1"


def write_jpeg(file: BinaryIO, image: AnyArray, options: WriteOptions) -> None:
    """Write (H, W, 3) uint8."""
    file.write(START_OF_IMAGE + pack_metadata_segments(image, options))
    file.writelines(encode_jpeg_body(image, options.quality))


def pack_segment(marker: int, payload: bytes) -> bytes:
    return SEGMENT_HEADER.pack(marker, len(payload) + 2) + payload


def pack_xmp_segment(xmp: bytes) -> bytes:
    return pack_segment(APP1, JPEG_XMP_PREFIX + xmp)


def pack_metadata_segments(image: AnyArray, options: WriteOptions) -> bytes:
    """Return the EXIF, XMP and ICC segments."""
    exif = add_compressed_image_tags(options.exif, *image.shape[:2])
    return (
        pack_segment(APP1, EXIF_PREFIX + pack_exif(exif))
        + pack_xmp_segment(options.xmp)
        + pack_segment(APP2, _ICC_PREFIX + build_icc_profile(options.color_space))
    )


def encode_jpeg_body(image: AnyArray, quality: int) -> Iterator[bytes]:
    """Yield what follows a JPEG's metadata, from the tables to the end marker.

    Args:
        image: (H, W, 3) or (H, W) uint8.

    Raises:
        UsageError: If an edge exceeds JPEG's limit.
    """
    from imagecodecs import jpeg8_encode

    def encode_strip(top: int) -> bytes:
        strip = np.ascontiguousarray(image[top : top + _STRIP_ROWS])
        return bytes(jpeg8_encode(strip, quality, subsampling="444", optimize=False))

    height, width = image.shape[:2]
    if max(height, width) > _MAX_EDGE:
        raise UsageError(f"jpg holds at most {_MAX_EDGE} pixels a side, not {width}×{height}; use png or tif")
    for index, strip in enumerate(encode_in_parallel(encode_strip, range(0, height, _STRIP_ROWS))):
        segments = _list_coding_segments(io.BytesIO(strip))
        if index == 0:
            yield _build_coding_header(strip, segments, height, width)
        else:
            yield (_FIRST_RESTART + (index - 1) % _RESTART_MARKER_COUNT).to_bytes(2)
        _, scan_header = segments[-1]
        yield strip[scan_header.end : -len(END_OF_IMAGE)]
    yield END_OF_IMAGE


def locate_image_data(file: BinaryIO) -> list[ByteRange]:
    """Return the coding tables and all that follows them, which includes an appended gain map."""
    file_size = get_file_size(file)
    if read_exactly(file, file_size - len(END_OF_IMAGE), len(END_OF_IMAGE)) != END_OF_IMAGE:
        raise ContainerError("the file does not end with an end-of-image marker")
    ranges = [segment for _, segment in _list_coding_segments(file)]
    return [*ranges, ByteRange(ranges[-1].end, file_size - ranges[-1].end)]


def _list_coding_segments(file: BinaryIO) -> list[tuple[int, ByteRange]]:
    """Return the marker and the range of each segment that is not metadata, the scan header last."""
    segments = []
    offset, marker = len(START_OF_IMAGE), 0
    while marker != _START_OF_SCAN:
        marker, length = SEGMENT_HEADER.unpack(read_exactly(file, offset, SEGMENT_HEADER.size))
        if marker < _START_OF_FRAME:
            raise ContainerError(f"expected a marker at offset {offset}, found {marker:#06x}")
        segment = ByteRange(offset, 2 + length)
        if marker not in _METADATA_MARKERS:
            segments.append((marker, segment))
        offset = segment.end
    return segments


def _build_coding_header(
    strip: bytes, segments: list[tuple[int, ByteRange]], height: int, width: int
) -> bytes:
    """Return the first strip's coding segments, with the whole image's height and a restart interval."""
    header = b""
    for marker, segment in segments:
        payload = strip[segment.offset + SEGMENT_HEADER.size : segment.end]
        if marker == _START_OF_FRAME:  # the precision, the height, then the width and the components
            payload = payload[:1] + height.to_bytes(2) + payload[3:]
        elif marker == _START_OF_SCAN:
            blocks_per_strip = math.ceil(width / _BLOCK_SIZE) * (_STRIP_ROWS // _BLOCK_SIZE)
            header += pack_segment(_RESTART_INTERVAL, blocks_per_strip.to_bytes(2))
        header += pack_segment(marker, payload)
    return header
