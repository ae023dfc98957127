"""JPEG streams inside RAW files: their headers, and decoding that detects corrupt entropy-coded data."""

import re
import struct
from functools import partial
from typing import NamedTuple

from nightrender.decoding.checks import MAX_EDGE
from nightrender.frame import AnyArray

_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_START_OF_SCAN = 0xDA
_SEQUENTIAL_FRAME_MARKERS = (0xC0, 0xC1)
_LOSSLESS_FRAME_MARKER = 0xC3
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_DEFINE_RESTART_INTERVAL = 0xDD
#: In entropy-coded data, the byte 0xFF is followed by 0x00 or, with restart intervals, by their marker.
_SCAN_END = re.compile(rb"\xff[^\x00]")
_SCAN_END_WITH_RESTARTS = re.compile(rb"\xff(?:[^\x00\xd0-\xd7\xff]|\xff{15})")
#: The largest height and width of a minimum coded unit (MCU), at chroma subsampling of up to 2.
_MCU_EDGE = 16
#: The padding bits of a scan's last byte can decode into a run of MCUs of this many pixels.
_PADDING_LENGTH = 4 * _MCU_EDGE
_FILLER = b"\x55" * 64
_MAX_FINAL_ZERO_BYTES = 16


class JpegHeader(NamedTuple):
    height: int
    width: int
    component_count: int
    bit_depth: int
    #: The second byte of the start-of-frame marker, which identifies the coding process.
    frame_marker: int
    #: The positions in the stream of the height field and of the entropy-coded data.
    height_position: int
    scan_position: int
    #: Whether the first scan holds all components.
    is_interleaved: bool
    has_restart_markers: bool


def parse_jpeg_header(stream: bytes) -> JpegHeader:
    """Parse the segments up to the first scan.

    Raises:
        ValueError: If they are malformed, or do not include exactly one frame header.
    """
    position, frames, restart_interval = len(_START_OF_IMAGE), [], 0
    try:
        while stream.startswith(_START_OF_IMAGE) and stream[position] == 0xFF:
            marker, length = struct.unpack_from(">BH", stream, position + 1)
            if marker in _FRAME_MARKERS:
                frames.append((marker, position + 5, *struct.unpack_from(">BHHB", stream, position + 4)))
            elif marker == _DEFINE_RESTART_INTERVAL:
                (restart_interval,) = struct.unpack_from(">H", stream, position + 4)
            elif marker == _START_OF_SCAN and len(frames) == 1:
                frame_marker, height_position, bit_depth, height, width, component_count = frames[0]
                return JpegHeader(
                    height=height,
                    width=width,
                    component_count=component_count,
                    bit_depth=bit_depth,
                    frame_marker=frame_marker,
                    height_position=height_position,
                    scan_position=position + 2 + length,
                    is_interleaved=stream[position + 4] == component_count,
                    has_restart_markers=restart_interval > 0,
                )
            elif marker < 0xC0 or 0xD0 <= marker <= _START_OF_SCAN:  # not valid before the first scan
                break
            position += 1 if marker == 0xFF else 2 + length  # 0xFF is a fill byte
    except IndexError, struct.error:
        pass
    raise ValueError(f"the JPEG header is malformed at byte {position}")


def decode_jpeg(stream: bytes, header: JpegHeader) -> AnyArray:
    """Decode a lossless or lossy stream into (height, width) or (height, width, components) samples.

    libjpeg only warns if a scan has too little or too much data, and imagecodecs discards warnings. Once the
    data is exhausted, however, libjpeg outputs the mid-range value. So the frame is decoded with extra rows:
    in an intact stream that value begins directly after the last stated row.

    Raises:
        ValueError: If the scan's length does not match the frame's size.
        RuntimeError: If the codec rejects the stream.
    """
    import imagecodecs

    is_lossless = header.frame_marker == _LOSSLESS_FRAME_MARKER
    # A Huffman code has at least one bit: one for each lossless sample, or for each lossy block.
    if len(stream) * 8 < header.height * header.width // (1 if is_lossless else _MCU_EDGE**2):
        raise ValueError(f"{len(stream)} bytes of JPEG cannot hold {header.width} x {header.height} pixels")
    is_single_scan = header.is_interleaved and (
        is_lossless or header.frame_marker in _SEQUENTIAL_FRAME_MARKERS
    )
    # Lossless decoding detects the end of the data once per row, and lossy decoding once per MCU.
    is_narrow = header.width <= _PADDING_LENGTH
    extra_rows = 2 if is_lossless else -header.height % _MCU_EDGE + _MCU_EDGE + is_narrow * _PADDING_LENGTH
    if not is_single_scan or header.height + extra_rows > MAX_EDGE:
        return imagecodecs.jpeg_decode(stream)
    scan = _copy_through_scan(stream, header)
    is_padded = len(set(scan[-len(_FILLER) :])) == 1  # hardware encoders may pad a scan with a constant
    # Three lossless components are stored as they are, but libjpeg assumes YCbCr and refuses to convert it.
    color_space = "RGB" if is_lossless and header.component_count == 3 else None
    decode_stream = partial(imagecodecs.jpeg8_decode, colorspace=color_space, outcolorspace=color_space)
    struct.pack_into(">H", scan, header.height_position, header.height + extra_rows)
    try:
        extended = decode_stream(scan + _END_OF_IMAGE)
    except imagecodecs.Jpeg8Error, ValueError:
        if not is_lossless:
            raise
        return imagecodecs.ljpeg_decode(stream)  # it accepts Huffman tables that libjpeg rejects
    samples, mid_range = extended[: header.height], 1 << (header.bit_depth - 1)
    first_column = 0 if is_lossless or is_narrow else _PADDING_LENGTH
    if (extended[-1, first_column:] != mid_range).any() and not is_padded:
        raise ValueError(f"the JPEG scan has more data than its {header.height} rows need")
    if (samples[-1, -1] == mid_range).all():  # an intact image may end in this value, but ignores more data
        refilled = decode_stream(scan + _FILLER + _END_OF_IMAGE)
        stable_rows = header.height - (not is_lossless)  # chroma upsampling reads the row below
        if (refilled[:stable_rows] != samples[:stable_rows]).any():
            raise ValueError(f"the JPEG scan ends before its {header.height} rows are complete")
    return samples if is_lossless else decode_stream(stream)


def _copy_through_scan(stream: bytes, header: JpegHeader) -> bytearray:
    """Return the stream up to the end of its first scan's data."""
    end_pattern = _SCAN_END_WITH_RESTARTS if header.has_restart_markers else _SCAN_END
    if end := end_pattern.search(stream, header.scan_position):
        return bytearray(memoryview(stream)[: end.start()])
    if stream.endswith(bytes(len(_FILLER))):  # padding or an interrupted copy, which decoding tells apart
        return bytearray(stream.rstrip(b"\0") + bytes(_MAX_FINAL_ZERO_BYTES))
    return bytearray(stream)
