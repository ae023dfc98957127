"""Full-length files with corrupt data are rejected, and valid files that resemble them are not."""

import io
import struct
import tracemalloc

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from nightrender.decoding import read_frame
from nightrender.decoding.jpeg_xl import parse_jpeg_xl_header
from nightrender.errors import InputError
from testkit.dng import overwrite_tags, write_dng
from tests.decoding.containers import build_raw_ifd, pack_dng, pack_rw2

LOSSLESS_JPEG, LOSSY_JPEG, JPEG_XL = 7, 34892, 52546


@pytest.fixture
def mosaic(rng):
    return rng.integers(300, 3000, (128, 192), dtype=np.uint16)


def encode_jpeg(samples, compression):
    if compression == LOSSY_JPEG:
        return imagecodecs.jpeg8_encode((samples >> 4).astype(np.uint8), level=90)
    return imagecodecs.jpeg8_encode(
        samples, lossless=True, bitspersample=12, colorspace="RGB" if samples.ndim == 3 else None
    )


def pack_stream(samples, stream, compression):
    return pack_dng(build_raw_ifd(samples, stream, 8 if compression == LOSSY_JPEG else 12, compression))


def assert_rejected_without_allocation(path, message):
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        read_frame(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6


@pytest.mark.parametrize("fill", [b"\0", b"\xff"])
@pytest.mark.parametrize(
    "options",
    [{"black": 256, "white": 4095}, {}, {"white": 4095, "bitspersample": 12}, {"rowsperstrip": 1}],
    ids=["black offset", "full range", "packed", "one row per strip"],
)
def test_blank_tail_of_uncompressed_dng_is_rejected(tmp_path, mosaic, options, fill):
    path = write_dng(tmp_path / "a.dng", mosaic, **options)
    data = path.read_bytes()
    path.write_bytes(data[: -len(data) * 2 // 5].ljust(len(data), fill))
    with pytest.raises(InputError, match="rows are blank"):
        read_frame(path)


@pytest.mark.parametrize("fill", [0, 65535])
def test_impossible_value_is_rejected_even_from_start_of_row(decode_dng, mosaic, fill):
    mosaic[80:] = fill
    with pytest.raises(InputError, match="last 48 of its 128 rows"):
        decode_dng(mosaic, black=256, white=4095)


def test_zero_rows_inside_frame_are_rejected(decode_dng, mosaic):
    mosaic[40:50] = 0
    with pytest.raises(InputError, match="10 rows from row 40"):
        decode_dng(mosaic, black=256, white=4095)


@pytest.mark.parametrize(("black", "value"), [(0, 0), (0, 4095), (256, 256), (256, 4095)])
@pytest.mark.parametrize("shape", ["whole", "lower half", "slope", "outside circle", "clipped noise"])
def test_black_or_saturated_region_is_accepted(decode_dng, mosaic, rng, shape, black, value):
    rows, columns = np.indices(mosaic.shape)
    regions = {
        "whole": rows >= 0,
        "lower half": rows >= 64,
        "slope": rows > 60 + columns / 30,
        "outside circle": np.hypot(rows - 50, columns - 96) > 45,
        "clipped noise": rows + rng.normal(0, 3, mosaic.shape) > 70,
    }
    mosaic[regions[shape]] = value
    assert np.array_equal(decode_dng(mosaic, black=black, white=4095).samples, mosaic)


def test_unused_margin_rows_are_accepted(decode_dng, mosaic):
    mosaic[:8] = mosaic[-8:] = 0
    assert np.array_equal(decode_dng(mosaic, black=256, white=4095).samples, mosaic)


def test_padding_after_native_image_is_accepted(write_file, rng):
    samples = rng.integers(300, 3000, (192, 256), dtype=np.uint16)
    assert np.array_equal(read_frame(write_file(pack_rw2(samples) + bytes(50_000))).samples, samples)


def test_blank_tail_of_real_compressed_file_is_rejected(shared, write_file):
    data = (shared / "raws/canon-30d-iso640.CR2").read_bytes()
    with pytest.raises(InputError, match="is damaged"):
        read_frame(write_file(data[: -len(data) // 50].ljust(len(data), b"\0")))


@pytest.mark.parametrize("compression", [LOSSLESS_JPEG, LOSSY_JPEG])
@pytest.mark.parametrize("plane_count", [1, 3])
@pytest.mark.parametrize("damage", ["random bytes", "zeros", "0xFF", "deleted", "inserted"])
def test_corrupt_jpeg_scan_is_rejected(write_file, mosaic, rng, damage, plane_count, compression):
    samples = mosaic if plane_count == 1 else np.dstack([mosaic, mosaic[::-1], mosaic[:, ::-1]])
    stream = encode_jpeg(samples, compression)
    start, length = len(stream) // 2, len(stream) // 8
    replacements = {
        "random bytes": rng.bytes(length),
        "zeros": bytes(length),
        "0xFF": b"\xff" * length,
        "deleted": b"",
        "inserted": stream[start : start + length] * 2,
    }
    corrupt_stream = stream[:start] + replacements[damage] + stream[start + length :]
    with pytest.raises(InputError, match="is damaged"):
        read_frame(write_file(pack_stream(samples, corrupt_stream, compression)))


@pytest.mark.parametrize("compression", [LOSSLESS_JPEG, LOSSY_JPEG])
def test_valid_jpeg_scan_is_accepted(write_file, rng, compression):
    """The mid-range value 2048 is also what libjpeg outputs for missing data."""
    for _ in range(40):
        shape = (*rng.integers(1, 100, 2), 3)[: rng.integers(2, 4)]
        samples = rng.integers(0, 4096, shape, dtype=np.uint16)
        samples[rng.integers(len(samples) + 1) :] = rng.choice([0, 2048, 4095])
        stream = encode_jpeg(samples, compression)
        expected = samples if compression == LOSSLESS_JPEG else imagecodecs.jpeg8_decode(stream)
        stream += rng.choice(np.array([b"", bytes(200), rng.bytes(200)], object))
        frame = read_frame(write_file(pack_stream(samples, stream, compression)), black=0)
        assert np.array_equal(frame.samples, expected)


@pytest.mark.parametrize(
    "ending", [b"", bytes(2000), bytes(2000) + b"\xff\xd9", b"\xdf" * 2000 + b"\xff\xd9"], ids=len
)
def test_padded_or_unterminated_lossless_scan_is_accepted(write_file, mosaic, ending):
    stream = encode_jpeg(mosaic, LOSSLESS_JPEG)[:-2] + ending
    assert np.array_equal(read_frame(write_file(pack_stream(mosaic, stream, LOSSLESS_JPEG))).samples, mosaic)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"rowsperstrip": 16}])
@pytest.mark.parametrize("width", [190, 194])
def test_width_that_contradicts_data_is_rejected(tmp_path, mosaic, width, options):
    path = write_dng(tmp_path / "a.dng", mosaic, **options)
    overwrite_tags(path, ImageWidth=width)
    with pytest.raises(InputError, match="is damaged"):
        read_frame(path)


@pytest.mark.parametrize(("compression", "marker"), [(LOSSLESS_JPEG, b"\xff\xc3"), (LOSSY_JPEG, b"\xff\xc0")])
def test_oversized_inner_jpeg_is_rejected_before_allocation(write_file, mosaic, compression, marker):
    stream = bytearray(encode_jpeg(mosaic, compression))
    struct.pack_into(">2H", stream, stream.index(marker) + 5, 60000, 60000)
    assert_rejected_without_allocation(
        write_file(pack_stream(mosaic, bytes(stream), compression)), "60000 x 60000"
    )


def test_jpeg_too_short_for_its_size_is_rejected_before_decoding(write_file, mosaic):
    stream = bytearray(encode_jpeg(mosaic, LOSSLESS_JPEG))
    struct.pack_into(">2H", stream, stream.index(b"\xff\xc3") + 5, 14000, 14000)
    path = write_file(pack_stream(np.broadcast_to(0, (14000, 14000)), bytes(stream), LOSSLESS_JPEG))
    with pytest.raises(InputError, match="cannot hold 14000 x 14000"):
        read_frame(path)


def test_oversized_inner_jpeg_xl_is_rejected_before_allocation(write_file, mosaic):
    size_header = 0 | 2 << 1 | 59999 << 3 | 1 << 21 | 1 << 24  # 18-bit height, square, default metadata
    stream = b"\xff\x0a" + size_header.to_bytes(64, "little")
    assert_rejected_without_allocation(write_file(pack_stream(mosaic, stream, JPEG_XL)), "60000 x 60000")


def test_oversized_deflate_stream_is_rejected_before_allocation(write_file, mosaic):
    stream = imagecodecs.zlib_encode(bytes(30_000_000), level=1)
    assert_rejected_without_allocation(
        write_file(pack_dng(build_raw_ifd(mosaic, stream, 16, 8))), "is damaged"
    )


def test_oversized_scaled_image_is_rejected(tmp_path):
    path = write_dng(tmp_path / "a.dng", np.ones((4, 20000), np.uint16), tags={"DefaultScale": (4, 1)})
    assert_rejected_without_allocation(path, "too large: 80000 x 4 pixels after scaling")


@pytest.mark.parametrize("use_container", [False, True])
@pytest.mark.parametrize(
    ("height", "width", "bit_depth"), [(16, 24, 10), (30, 45, 12), (7, 601, 14), (33, 33, 16)]
)
def test_jpeg_xl_header_matches_encoder_input(height, width, bit_depth, use_container):
    samples = np.zeros((height, width, 3), np.uint16)
    stream = imagecodecs.jpegxl_encode(
        samples, lossless=True, bitspersample=bit_depth, usecontainer=use_container, effort=1
    )
    assert parse_jpeg_xl_header(stream) == (height, width, bit_depth, 0)


def test_jpeg_with_restart_markers_is_checked(write_file, mosaic):
    Image.fromarray((mosaic >> 4).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", restart_marker_rows=1)
    stream = file.getvalue()
    frame = read_frame(write_file(pack_stream(mosaic, stream, LOSSY_JPEG)))
    assert np.array_equal(frame.samples, imagecodecs.jpeg8_decode(stream))
    with pytest.raises(InputError, match="scan ends before"):
        read_frame(write_file(pack_stream(mosaic, stream[: len(stream) // 2] + b"\xff\xd9", LOSSY_JPEG)))
