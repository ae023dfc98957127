"""Decoding of a DNG's strips or tiles into one array of stored values."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

import imagecodecs
import numpy as np

from nightrender.decoding.checks import CONVERT_REMEDY, CorruptFileError
from nightrender.decoding.jpeg import decode_jpeg, parse_jpeg_header
from nightrender.decoding.jpeg_xl import parse_jpeg_xl_header
from nightrender.decoding.tiff_layout import (
    DEFLATE,
    FLOATING_POINT,
    JPEG_XL,
    LOSSLESS_JPEG,
    LOSSY_JPEG,
    SIGNED,
    UNCOMPRESSED,
    UNSIGNED,
    Segment,
    TiffLayout,
    list_segments,
)
from nightrender.errors import DecodeError
from nightrender.frame import AnyArray
from nightrender.metadata.ifd import Ifd

_GOPRO_VC5, _LEGACY_DEFLATE = 9, 32946
_COMPRESSION_NAMES = {
    UNCOMPRESSED: "uncompressed",
    LOSSLESS_JPEG: "lossless JPEG",
    DEFLATE: "deflate",
    _LEGACY_DEFLATE: "deflate",
    LOSSY_JPEG: "lossy JPEG",
    JPEG_XL: "JPEG XL",
}
#: By value of the Predictor tag, the distance in pixels across which it takes differences.
_INTEGER_PREDICTORS = {2: 1, 34892: 2, 34893: 4}
_FLOAT_PREDICTORS = {3: 1, 34894: 2, 34895: 4}
_DTYPE_KINDS = {UNSIGNED: "u", SIGNED: "i", FLOATING_POINT: "f"}
_MAX_THREAD_COUNT = 8
_MAX_FLOAT_MAGNITUDE = 1e12
_MAX_UINT16 = 65535


def describe_encoding(layout: TiffLayout) -> str:
    name = _COMPRESSION_NAMES[layout.compression]
    return f"{name}, floating point" if layout.sample_format == FLOATING_POINT else name


def read_stored_samples(file: BinaryIO, ifd: Ifd, layout: TiffLayout, max_code: float) -> AnyArray:
    """Decode an IFD's image, with no tag applied to its values.

    Args:
        file: The open file that `ifd` was parsed from.
        ifd: The image's IFD.
        layout: Its layout.
        max_code: The largest stored value that the DNG's tags expect. A JPEG XL stream with too few bits for
            it is scaled to 16 bits, as Adobe's DNG SDK does with every stream.

    Returns:
        (H, W) or (H, W, 3): uint16 for unsigned samples of up to 16 bits, else finite float32.

    Raises:
        DecodeError: If the data is corrupt, or its compression or predictor is not supported.
    """
    _check_compression(layout)
    segments = list_segments(ifd, layout)
    is_uint16 = layout.sample_format == UNSIGNED and layout.bit_depth <= 16
    samples = np.empty(
        (layout.height, layout.width, layout.plane_count), np.uint16 if is_uint16 else np.float32
    )
    file_lock = threading.Lock()
    core_count = min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)
    thread_count = 1 if layout.compression == UNCOMPRESSED else min(core_count, len(segments))

    def decode_segment(segment: Segment) -> None:
        with file_lock:
            file.seek(segment.offset)
            stream = file.read(segment.byte_count)
        planes = slice(segment.first_plane, segment.first_plane + layout.segment_plane_count)
        target = samples[(*segment.rect.slices, planes)]
        try:
            with np.errstate(all="ignore"):
                block = _decode_stream(stream, layout, max_code, core_count // thread_count)
                block = _crop_block(block, target.shape, layout)
                target[...] = block if is_uint16 else _replace_non_finite(block)
        except (ValueError, RuntimeError) as error:  # imagecodecs' errors derive from RuntimeError
            position = f"row {segment.rect.top}, column {segment.rect.left}"
            raise CorruptFileError(
                f"its image data ({describe_encoding(layout)}) does not decode at {position}: {error}"
            ) from error

    with ThreadPoolExecutor(thread_count) as executor:
        list((executor.map if thread_count > 1 else map)(decode_segment, segments))
    return samples[..., 0] if layout.plane_count == 1 else samples[..., :3]


def _check_compression(layout: TiffLayout) -> None:
    if layout.compression == _GOPRO_VC5:
        raise DecodeError(
            f"is a GoPro GPR file, whose VC-5 compression is not supported;"
            f" {CONVERT_REMEDY} or GoPro's gpr_tools"
        )
    if layout.compression not in _COMPRESSION_NAMES:
        raise DecodeError(f"uses compression {layout.compression}, which is not supported; {CONVERT_REMEDY}")
    if layout.predictor not in (0, 1, *_INTEGER_PREDICTORS, *_FLOAT_PREDICTORS):
        raise DecodeError(f"uses predictor {layout.predictor}, which is not supported; {CONVERT_REMEDY}")


def _decode_stream(stream: bytes, layout: TiffLayout, max_code: float, thread_count: int) -> AnyArray:
    """Decode one segment. A size that the stream itself states is validated first."""
    if layout.compression in (LOSSLESS_JPEG, LOSSY_JPEG):
        jpeg_header = parse_jpeg_header(stream)
        _check_stream_size(jpeg_header.height, jpeg_header.width, jpeg_header.component_count, layout)
        return decode_jpeg(stream, jpeg_header)
    if layout.compression == JPEG_XL:
        header = parse_jpeg_xl_header(stream)
        channel_count = max(layout.segment_plane_count, 1 + header.extra_channel_count)
        _check_stream_size(header.height, header.width, channel_count, layout)
        block = imagecodecs.jpegxl_decode(stream, numthreads=thread_count)
        stream_max = 1 if block.dtype.kind == "f" else 2**header.bit_depth - 1
        if layout.sample_format == UNSIGNED and stream_max < min(max_code, _MAX_UINT16):
            return np.rint(block * np.float32(_MAX_UINT16 / stream_max)).clip(0, _MAX_UINT16)
        return block
    if layout.compression != UNCOMPRESSED:
        stream = bytes(imagecodecs.deflate_decode(stream, out=layout.segment_height * layout.row_bytes))
    return _unpack_samples(stream, layout)


def _check_stream_size(height: int, width: int, channel_count: int, layout: TiffLayout) -> None:
    """A stream may arrange a segment's samples in any shape, and pad its rows to a whole JPEG block."""
    max_sample_count = (layout.segment_height + 16) * layout.segment_width * layout.segment_plane_count
    if height * width * channel_count > max_sample_count:
        raise ValueError(
            f"the stream claims {width} x {height} x {channel_count} samples, and its strip or tile has"
            f" {layout.segment_width} x {layout.segment_height} x {layout.segment_plane_count}"
        )


def _crop_block(block: AnyArray, shape: tuple[int, ...], layout: TiffLayout) -> AnyArray:
    """Arrange a decoded segment as (rows, columns, planes), and drop what lies outside `shape`."""
    height, width, plane_count = shape
    is_unpadded = block.shape[:2] == (height, width) and block.size == height * width * plane_count
    stored_width = width if is_unpadded else layout.segment_width  # some writers do not pad edge tiles
    row_count, remainder = divmod(block.size, stored_width * plane_count)
    if remainder or row_count < height:
        raise ValueError(f"it has {block.size} samples; expected {stored_width} x {height} x {plane_count}")
    return block.reshape(row_count, stored_width, plane_count)[:height, :width]


def _unpack_samples(data: bytes, layout: TiffLayout) -> AnyArray:
    """Convert whole rows of uncompressed bytes into (rows, samples in a row) numbers."""
    rows = np.frombuffer(data, np.uint8).reshape(-1, layout.row_bytes)
    row_length = layout.segment_width * layout.segment_plane_count
    byte_order, byte_depth = layout.byte_order, layout.bit_depth // 8
    if layout.predictor in _FLOAT_PREDICTORS:  # each row holds one run per byte, most significant first
        rows = _accumulate_rows(rows, _FLOAT_PREDICTORS[layout.predictor] * layout.segment_plane_count)
        rows = np.ascontiguousarray(rows.reshape(len(rows), byte_depth, row_length).transpose(0, 2, 1))
        byte_order = ">"
    if layout.sample_format == FLOATING_POINT and layout.bit_depth == 24:
        values = imagecodecs.float24_decode(rows.tobytes(), byteorder=">" if byte_order == ">" else "<")
    elif layout.bit_depth in (8, 16, 32, 64):
        values = rows.reshape(-1).view(f"{byte_order}{_DTYPE_KINDS[layout.sample_format]}{byte_depth}")
    else:
        dtype = np.min_scalar_type(2**layout.bit_depth - 1)
        values = imagecodecs.packints_decode(data, dtype, layout.bit_depth, runlen=row_length)
    values = values.reshape(-1, row_length)
    if layout.predictor in _INTEGER_PREDICTORS:
        return _accumulate_rows(values, _INTEGER_PREDICTORS[layout.predictor] * layout.segment_plane_count)
    return values


def _accumulate_rows(differences: AnyArray, distance: int) -> AnyArray:
    """Undo horizontal differencing between values `distance` apart, with wraparound."""
    values = np.empty(differences.shape, differences.dtype.newbyteorder("="))
    for phase in range(distance):
        np.cumsum(differences[:, phase::distance], axis=1, dtype=values.dtype, out=values[:, phase::distance])
    return values


def _replace_non_finite(block: AnyArray) -> AnyArray:
    block = block.astype(np.float32, copy=False)
    if (np.abs([block.min(), block.max()]) < _MAX_FLOAT_MAGNITUDE).all():
        return block
    return np.nan_to_num(block).clip(-_MAX_FLOAT_MAGNITUDE, _MAX_FLOAT_MAGNITUDE)
