"""PNG, through imagecodecs: Pillow has no 16-bit RGB, and takes twice as long at 8 bits."""

import struct
import zlib
from typing import BinaryIO

import numpy as np

from nightrender.encoding.checksum import compute_checksum
from nightrender.encoding.container import ByteRange, ContainerError, WriteOptions, read_exactly
from nightrender.frame import AnyArray
from nightrender.metadata.exif_writer import pack_exif
from nightrender.metadata.icc import build_icc_profile
from nightrender.metadata.xmp import PNG_XMP_PREFIX

_SIGNATURE_BYTES = 8
_IHDR_END = 33
#: In an iTXt chunk: uncompressed, with no language tag and no translated keyword.
_PLAIN_TEXT_FIELDS = bytes(4)
_PROFILE_NAMES = {"srgb": b"sRGB", "p3": b"Display P3"}


def write_png(file: BinaryIO, image: AnyArray, options: WriteOptions) -> None:
    """Write (H, W, 3) uint8 or uint16.

    Photographs have few repeats for zlib to find, so the Paeth filter with run-length matching alone is as
    small as the defaults, and several times faster.
    """
    from imagecodecs import PNG, png_encode

    has_contiguous_rows = image[0].flags.c_contiguous and image.strides[0] > 0
    rows = image if has_contiguous_rows else np.ascontiguousarray(image)
    encoded = memoryview(png_encode(rows, level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.PAETH))
    profile = zlib.compress(build_icc_profile(options.color_space))
    file.write(encoded[:_IHDR_END])
    file.write(_pack_chunk(b"iCCP", _PROFILE_NAMES[options.color_space] + b"\0\0" + profile))
    file.write(_pack_chunk(b"eXIf", pack_exif(options.exif)))
    file.write(_pack_chunk(b"iTXt", PNG_XMP_PREFIX + _PLAIN_TEXT_FIELDS + options.xmp))
    file.write(encoded[_IHDR_END:])


def locate_image_data(file: BinaryIO) -> list[ByteRange]:
    """Verify the CRC of every chunk up to IEND, and return the IDAT chunks."""
    ranges = []
    offset, chunk_type = _SIGNATURE_BYTES, b""
    while chunk_type != b"IEND":
        length, chunk_type = struct.unpack(">I4s", read_exactly(file, offset, 8))
        data = ByteRange(offset + 8, length)
        stored_checksum = int.from_bytes(read_exactly(file, data.end, 4))
        if stored_checksum != compute_checksum(file, [data], zlib.crc32(chunk_type)):
            raise ContainerError(f"the CRC of the {chunk_type!r} chunk at offset {offset} does not match")
        if chunk_type == b"IDAT":
            ranges.append(data)
        offset = data.end + 4
    return ranges


def _pack_chunk(chunk_type: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + chunk_type + data + zlib.crc32(chunk_type + data).to_bytes(4)
