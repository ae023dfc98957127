"""How a TIFF IFD stores its image: size, sample format and the list of strips or tiles, validated."""

from dataclasses import dataclass
from typing import NamedTuple

from PIL.ExifTags import Base as Tag

from nightrender.decoding.checks import COPY_REMEDY, CorruptFileError, check_size
from nightrender.errors import DecodeError
from nightrender.frame import Rect
from nightrender.metadata.ifd import Ifd

#: Values of the Compression tag.
UNCOMPRESSED, LOSSLESS_JPEG, DEFLATE, LOSSY_JPEG, JPEG_XL = 1, 7, 8, 34892, 52546
#: Values of the SampleFormat tag.
UNSIGNED, SIGNED, FLOATING_POINT = 1, 2, 3
_SEPARATE_PLANES = 2
_MAX_SEGMENT_COUNT = 1 << 20
#: A tile may be this large even if the image is smaller.
_MIN_TILE_LIMIT_PIXELS = 1024 * 1024
#: Uncompressed strips are read in parts of about this size, so that no second copy of the image is held.
_READ_BYTES = 1 << 20


class Segment(NamedTuple):
    """A strip or a tile."""

    offset: int
    byte_count: int
    #: Its position in the image. A tile may extend past the image's edges.
    rect: Rect
    first_plane: int


@dataclass(frozen=True)
class TiffLayout:
    height: int
    width: int
    plane_count: int
    #: The planes in one segment: all of them, or 1.
    segment_plane_count: int
    #: The size of a tile, or of any strip but the last.
    segment_height: int
    segment_width: int
    is_tiled: bool
    bit_depth: int
    sample_format: int
    compression: int
    predictor: int
    byte_order: str

    @property
    def row_bytes(self) -> int:
        """The uncompressed size of one row of a segment."""
        return -(-self.segment_width * self.segment_plane_count * self.bit_depth // 8)


def read_layout(ifd: Ifd) -> TiffLayout:
    """Raises DecodeError if the size or sample format is invalid or unsupported."""
    height, width = ifd.read_integer(Tag.ImageLength), ifd.read_integer(Tag.ImageWidth)
    check_size(height, width)
    plane_count = ifd.read_integer(Tag.SamplesPerPixel, 1)
    if plane_count not in (1, 3) and not (plane_count == 4 and Tag.ExtraSamples in ifd):
        raise DecodeError(f"has {plane_count} color planes; only 1 and 3 are supported")
    bit_depth, sample_format = (
        ifd.read_integer(Tag.BitsPerSample),
        ifd.read_integer(Tag.SampleFormat, UNSIGNED),
    )
    valid_depths = {UNSIGNED: range(1, 33), SIGNED: (8, 16, 32), FLOATING_POINT: (16, 24, 32, 64)}
    if bit_depth not in valid_depths.get(sample_format, ()):
        raise DecodeError(
            f"has BitsPerSample {bit_depth} and SampleFormat {sample_format}, which is not supported"
        )
    is_tiled = Tag.TileOffsets in ifd or Tag.TileWidth in ifd
    if is_tiled:
        segment_height, segment_width = ifd.read_integer(Tag.TileLength), ifd.read_integer(Tag.TileWidth)
    else:
        segment_height, segment_width = min(ifd.read_integer(Tag.RowsPerStrip) or height, height), width
    max_pixels = max(2 * height * width, _MIN_TILE_LIMIT_PIXELS)
    if min(segment_height, segment_width) < 1 or segment_height * segment_width > max_pixels:
        raise CorruptFileError(
            f"its strips or tiles are {segment_width} x {segment_height} in an image of {width} x {height}"
        )
    is_planar = ifd.read_integer(Tag.PlanarConfiguration) == _SEPARATE_PLANES
    return TiffLayout(
        height=height,
        width=width,
        plane_count=plane_count,
        segment_plane_count=1 if is_planar else plane_count,
        segment_height=segment_height,
        segment_width=segment_width,
        is_tiled=is_tiled,
        bit_depth=bit_depth,
        sample_format=sample_format,
        compression=ifd.read_integer(Tag.Compression, UNCOMPRESSED),
        predictor=ifd.read_integer(Tag.Predictor, 1),
        byte_order=ifd.byte_order,
    )


def read_byte_ranges(ifd: Ifd) -> list[tuple[int, int]]:
    """Return (offset, byte count) of each strip or tile, unvalidated."""
    is_tiled = Tag.TileOffsets in ifd
    offsets = ifd.read_numbers(Tag.TileOffsets if is_tiled else Tag.StripOffsets)
    byte_counts = ifd.read_numbers(Tag.TileByteCounts if is_tiled else Tag.StripByteCounts)
    if offsets is None or byte_counts is None:
        return []
    pairs = zip(
        offsets[:_MAX_SEGMENT_COUNT].tolist(), byte_counts[:_MAX_SEGMENT_COUNT].tolist(), strict=False
    )
    return [(int(offset), int(byte_count)) for offset, byte_count in pairs]


def check_not_truncated(byte_ranges: list[tuple[int, int]], file_size: int) -> None:
    """Raise DecodeError if a range ends beyond `file_size`."""
    end = max((offset + byte_count for offset, byte_count in byte_ranges), default=0)
    if end > file_size:
        raise DecodeError(f"is truncated: it has {file_size} bytes of at least {end}; {COPY_REMEDY}")


def list_segments(ifd: Ifd, layout: TiffLayout) -> list[Segment]:
    """Raises DecodeError if segments are missing or truncated, or their sizes contradict the image's."""
    byte_ranges = read_byte_ranges(ifd)
    check_not_truncated(byte_ranges, len(ifd.data))
    planes = range(0, layout.plane_count, layout.segment_plane_count)
    tops, lefts = range(0, layout.height, layout.segment_height), range(0, layout.width, layout.segment_width)
    expected_count = len(planes) * len(tops) * len(lefts)
    stored_count = sum(min(byte_range) > 0 for byte_range in byte_ranges)
    # Surplus strips are ignored, but surplus tiles mean that the grid's width is wrong.
    if stored_count < expected_count or (layout.is_tiled and len(byte_ranges) != expected_count):
        raise CorruptFileError(
            f"it has {stored_count} strips or tiles, and {layout.width} x {layout.height} pixels"
            f" need {expected_count}"
        )
    origins = ((plane, top, left) for plane in planes for top in tops for left in lefts)
    segments = []
    for (offset, byte_count), (plane, top, left) in zip(byte_ranges, origins, strict=False):
        if min(offset, byte_count) < 1:
            raise CorruptFileError(f"its strip or tile at row {top}, column {left} is empty")
        rect = Rect(top, left, min(layout.segment_height, layout.height - top), layout.segment_width)
        segments.append(Segment(offset, byte_count, rect, plane))
    if layout.compression != UNCOMPRESSED:
        return segments
    for segment in segments:
        _check_uncompressed_size(segment, layout.row_bytes)
    return _regroup_rows(segments, layout.row_bytes)


def _check_uncompressed_size(segment: Segment, row_bytes: int) -> None:
    """Padding after the last row is valid. A surplus that divides evenly among the rows is not."""
    _, byte_count, rect, _ = segment
    has_longer_rows = rect.height > 1 and byte_count % rect.height == 0 and byte_count % row_bytes != 0
    if byte_count < rect.height * row_bytes or has_longer_rows:
        raise CorruptFileError(
            f"a strip or tile has {byte_count} bytes, and its {rect.width} x {rect.height} pixels"
            f" need {rect.height * row_bytes}"
        )


def _regroup_rows(segments: list[Segment], row_bytes: int) -> list[Segment]:
    """Join uncompressed segments that are adjacent in both file and image, then split them at _READ_BYTES."""
    runs = segments[:1]
    for segment in segments[1:]:
        offset, _, (top, left, height, width), plane = runs[-1]
        continuation = offset + height * row_bytes, top + height, left
        if (segment.offset, segment.rect.top, segment.rect.left) == continuation:
            runs[-1] = Segment(offset, 0, Rect(top, left, height + segment.rect.height, width), plane)
        else:
            runs.append(segment)
    max_rows = max(1, _READ_BYTES // row_bytes)
    parts = []
    for offset, _, (top, left, height, width), plane in runs:
        for row in range(0, height, max_rows):
            rect = Rect(top + row, left, min(max_rows, height - row), width)
            parts.append(Segment(offset + row * row_bytes, rect.height * row_bytes, rect, plane))
    return parts
