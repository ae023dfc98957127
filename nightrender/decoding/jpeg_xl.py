"""The header of a JPEG XL stream (ISO/IEC 18181), which imagecodecs does not expose before decoding."""

import struct
from typing import NamedTuple

_CODESTREAM_SIGNATURE = b"\xff\x0a"
#: The container's boxes that hold the codestream, and the bytes that precede it in their payload.
_CODESTREAM_BOXES = {b"jxlc": 0, b"jxlp": 4}
_HEADER_BYTES = 64
#: Width divided by height, by the size header's `ratio` code.
_ASPECT_RATIOS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}


class JpegXlHeader(NamedTuple):
    height: int
    width: int
    bit_depth: int
    extra_channel_count: int


class _BitReader:
    """Reads fields from the least significant bit of the first byte onwards."""

    def __init__(self, data: bytes) -> None:
        self._bits = int.from_bytes(data, "little")

    def read_bits(self, bit_count: int) -> int:
        self._bits, value = divmod(self._bits, 1 << bit_count)
        return value

    def read_u32(self, *encodings: tuple[int, int]) -> int:
        """Read a two-bit selector of one of four (offset, bit count) `encodings`, then the value."""
        offset, bit_count = encodings[self.read_bits(2)]
        return offset + self.read_bits(bit_count)

    def read_size(self) -> tuple[int, int]:
        """Read a SizeHeader as (height, width)."""
        is_multiple_of_8 = self.read_bits(1)
        height = self._read_edge(is_multiple_of_8)
        if ratio := _ASPECT_RATIOS.get(self.read_bits(3)):
            return height, height * ratio[0] // ratio[1]
        return height, self._read_edge(is_multiple_of_8)

    def _read_edge(self, is_multiple_of_8: int) -> int:
        return (
            8 * (1 + self.read_bits(5))
            if is_multiple_of_8
            else self.read_u32((1, 9), (1, 13), (1, 18), (1, 30))
        )


def parse_jpeg_xl_header(stream: bytes) -> JpegXlHeader:
    """Parse a bare codestream or a container.

    Raises:
        ValueError: If there is no codestream, or it has a preview or an animation, whose size is unbounded.
    """
    start = _find_codestream(stream) + len(_CODESTREAM_SIGNATURE)
    reader = _BitReader(stream[start : start + _HEADER_BYTES])
    height, width = reader.read_size()
    if reader.read_bits(1):  # all_default
        return JpegXlHeader(height, width, 8, 0)
    if reader.read_bits(1):  # extra_fields
        reader.read_bits(3)  # orientation
        if reader.read_bits(1):  # have_intrinsic_size
            reader.read_size()
        if reader.read_bits(2):  # have_preview, have_animation
            raise ValueError("the JPEG XL stream has a preview or an animation")
    if reader.read_bits(1):  # floating-point samples
        bit_depth = reader.read_u32((32, 0), (16, 0), (24, 0), (1, 6))
        reader.read_bits(4)  # exponent bits
    else:
        bit_depth = reader.read_u32((8, 0), (10, 0), (12, 0), (1, 6))
    reader.read_bits(1)  # modular_16_bit_buffers
    return JpegXlHeader(height, width, bit_depth, reader.read_u32((0, 0), (1, 0), (2, 4), (1, 12)))


def _find_codestream(stream: bytes) -> int:
    """Return the position of the codestream's signature."""
    position = 0
    while not stream.startswith(_CODESTREAM_SIGNATURE) and position + 16 <= len(stream):
        box_size, box_type, long_size = struct.unpack_from(">I4sQ", stream, position)
        header_size, box_size = (16, long_size) if box_size == 1 else (8, box_size)
        if box_type in _CODESTREAM_BOXES:
            position += header_size + _CODESTREAM_BOXES[box_type]
            break
        position += max(box_size, header_size)
    if not stream.startswith(_CODESTREAM_SIGNATURE, min(position, len(stream))):
        raise ValueError("the JPEG XL codestream is missing")
    return position
