import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import rawpy
import tifffile

from nightrender.decoding import read_frame
from nightrender.rendering.geometry import compute_output_size
from testkit.dng import (
    LONG,
    QUAD_BAYER,
    SHORT,
    UNDEFINED,
    X_TRANS,
    overwrite_tags,
    parse_pattern,
    sample_mosaic,
    write_dng,
)
from tests.decoding.containers import build_raw_ifd, pack_dng
from tests.decoding.frames import normalize_frame


@pytest.mark.parametrize(
    ("pattern", "sensor"),
    [
        *((order, "bayer") for order in ("RGGB", "BGGR", "GRBG", "GBRG")),
        (X_TRANS, "x-trans"),
        (QUAD_BAYER, "quad-bayer"),
    ],
)
def test_supported_cfa_patterns_are_read(decode_dng, samples, pattern, sensor):
    frame = decode_dng(samples, pattern=pattern)
    assert frame.sensor == sensor
    assert np.array_equal(frame.pattern, parse_pattern(pattern))
    assert np.array_equal(frame.samples, samples)
    assert frame.notes == ()


def test_cfa_pattern_is_reduced_to_its_period(decode_dng, samples):
    assert decode_dng(samples, pattern="GRGR BGBG GRGR BGBG").pattern.tolist() == [[1, 0], [2, 1]]


def test_monochrome_needs_no_color_tags(decode_dng, samples):
    frame = decode_dng(samples, pattern=None)
    assert (frame.sensor, frame.notes) == ("monochrome", ())
    assert np.array_equal(frame.samples, samples)


ENCODINGS = {
    "big-endian": {"byteorder": ">"},
    "BigTIFF": {"bigtiff": True},
    "strips": {"rowsperstrip": 5},
    "tiles": {"tile": (32, 32)},
    "packed": {"bitspersample": 12},
    "deflate": {"compression": "zlib"},
    "deflate with predictor": {"compression": "zlib", "predictor": True, "tile": (16, 32)},
    "JPEG XL": {"compression": 52546, "compressionargs": {"lossless": True}, "tile": (32, 32)},
}


@pytest.mark.parametrize("planes", [1, 3])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_lossless_encodings_are_exact(decode_dng, samples, encoding, planes):
    stored = samples if planes == 1 else np.dstack([samples, samples // 2, samples + 7])
    frame = decode_dng(stored, **ENCODINGS[encoding])
    assert frame.samples.dtype == np.uint16
    assert np.array_equal(frame.samples, stored)


@pytest.mark.parametrize("predictor", [1, 6, 7])
@pytest.mark.parametrize("components", [1, 2, 3, 4])
def test_lossless_jpeg_agrees_with_libraw(tmp_path, samples, components, predictor):
    """Converters store a mosaic as one, two or four components side by side, and linear data as three."""
    stored = np.dstack([samples, samples // 2, samples + 7]) if components == 3 else samples
    space = {1: "GRAYSCALE", 2: "UNKNOWN", 3: "RGB", 4: "CMYK"}[components]
    data = imagecodecs.jpeg8_encode(
        stored.reshape(len(stored), -1, components),
        lossless=True,
        predictor=predictor,
        bitspersample=12,
        colorspace=space,
        outcolorspace=space,
    )
    path = write_dng(tmp_path / "a.dng", stored)
    offset = path.stat().st_size
    path.write_bytes(path.read_bytes() + data)
    overwrite_tags(path, Compression=7, StripOffsets=offset, StripByteCounts=len(data))
    with rawpy.imread(str(path)) as raw:
        assert np.array_equal(np.atleast_3d(raw.raw_image)[..., :3], np.atleast_3d(stored))
    assert np.array_equal(read_frame(path).samples, stored)


def test_planar_configuration_is_decoded(decode_dng, samples):
    rgb = np.dstack([samples, samples // 2, samples + 7])
    assert np.array_equal(decode_dng(rgb, planarconfig="separate").samples, rgb)


@pytest.mark.parametrize("shape", [(48, 72), (47, 71)])
def test_interleaved_jpeg_xl_mosaic(decode_dng, samples, shape):
    samples = samples[: shape[0], : shape[1]]
    quadrants = np.block([[samples[r::2, c::2] for c in (0, 1)] for r in (0, 1)])
    tags = {"RowInterleaveFactor": 2, "ColumnInterleaveFactor": 2}
    assert np.array_equal(decode_dng(quadrants, tags=tags, **ENCODINGS["JPEG XL"]).samples, samples)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_floating_point_keeps_noise_below_black(decode_dng, rng, dtype):
    values = rng.normal(0.01, 0.02, (48, 72)).astype(dtype)
    frame = decode_dng(values, black=None, white=None, compression="zlib", predictor=3)
    assert np.array_equal(normalize_frame(frame), values)


def test_floating_point_headroom_preserves_exposure(decode_dng, rng):
    values = rng.uniform(0, 0.5, (48, 72)).astype(np.float32)
    values[3, 3:6] = 8, np.nan, -np.inf
    frame = decode_dng(values, black=None, white=None)
    assert np.isfinite(frame.samples).all()
    assert normalize_frame(frame).max() < 0.985
    assert np.allclose(normalize_frame(frame)[4:] * 2**frame.baseline_exposure, values[4:])


def test_raw_ifd_is_found_among_previews(tmp_path, samples):
    """As converters lay a file out: the capture's tags on a thumbnail, the RAW data in a nested directory."""
    version, orientation = (50706, 1, 4, (1, 4, 0, 0), False), (274, 3, 1, 6, False)
    mosaic = [(33421, 3, 2, (2, 2), False), (33422, 1, 4, (2, 1, 1, 0), False)]
    with tifffile.TiffWriter(tmp_path / "a.dng") as tiff:
        thumbnail = np.zeros((8, 8, 3), np.uint8)
        tiff.write(thumbnail, subfiletype=1, subifds=2, extratags=[version, orientation], metadata=None)
        tiff.write(thumbnail, subfiletype=1, photometric=34892, metadata=None)
        tiff.write(samples, subfiletype=0, photometric=32803, extratags=mosaic, metadata=None)
    frame = read_frame(tmp_path / "a.dng")
    assert np.array_equal(frame.samples, samples)
    assert (frame.orientation, frame.pattern[0, 0], frame.white) == (6, 2, 65535)


def test_linearization_table(decode_dng, samples):
    table = (np.arange(2048) ** 2 // 100).astype(np.uint16)
    frame = decode_dng(samples, tags={"LinearizationTable": table})
    assert np.array_equal(frame.samples, table[np.minimum(samples, 2047)])


def test_fractional_patterned_black_starts_at_the_active_area(decode_dng, samples):
    black = 63.25 + np.arange(16).reshape(4, 4) / 4
    frame = decode_dng(samples, pattern="GRBG", black=black, tags={"ActiveArea": (3, 5, 46, 70)})
    assert np.array_equal(frame.black, black)
    assert np.array_equal(frame.samples, samples[3:46, 5:70])
    assert frame.pattern.tolist() == [[1, 0], [2, 1]]


def test_black_deltas_are_subtracted(decode_dng, rng):
    samples = rng.integers(100, 3000, (1100, 24), dtype=np.uint16)
    row_deltas, column_deltas = rng.integers(-8, 40, 1100) / 4, rng.integers(-8, 8, 24) / 4
    frame = decode_dng(
        samples, black=64, tags={"BlackLevelDeltaV": row_deltas, "BlackLevelDeltaH": column_deltas}
    )
    assert np.allclose(
        frame.samples - frame.black, samples - 64.0 - row_deltas[:, None] - column_deltas, atol=1e-3
    )


def test_each_linear_plane_has_its_own_levels(decode_dng, samples):
    rgb, black, white = np.dstack([samples] * 3), np.array([200, 64, 10]), np.array([3100, 4095, 8000])
    assert np.allclose(
        normalize_frame(decode_dng(rgb, black=black, white=white)), (rgb - black) / (white - black), atol=2e-5
    )


def test_white_defaults_to_the_bit_depth(decode_dng, samples):
    assert decode_dng(samples, white=None, bitspersample=12).white == 4095


@pytest.mark.parametrize(
    ("tags", "crop"),
    [
        ({"DefaultCropOrigin": (7, 5), "DefaultCropSize": (31, 21)}, (5, 7, 21, 31)),
        ({"DefaultCropOrigin": (8, 8), "DefaultCropSize": (64, 40)}, (8, 8, 40, 64)),
        ({"DefaultCropOrigin": (8, 8), "DefaultCropSize": (640, 400)}, (8, 8, 40, 64)),
        ({"DefaultCropOrigin": (800, 8), "DefaultCropSize": (64, 40)}, None),
        ({"DefaultCropSize": (0, 0)}, None),
        (
            {"DefaultCropOrigin": (2, 2), "DefaultCropSize": (20, 10), "ActiveArea": (4, 4, 48, 72)},
            (2, 2, 10, 20),
        ),
        ({"DefaultUserCrop": (0, 1 / 6, 1, 5 / 6)}, (0, 12, 48, 48)),
    ],
)
def test_default_crop_is_read(decode_dng, samples, tags, crop):
    assert decode_dng(samples, tags=tags).crop == crop


def test_default_scale_sets_output_size(decode_dng, samples):
    assert compute_output_size(decode_dng(samples, tags={"DefaultScale": (1.5, 1)})) == (48, 108)
    assert compute_output_size(decode_dng(samples, orientation=6, tags={"DefaultScale": (1, 2)})) == (72, 96)


def test_baseline_exposure_noise_and_camera_are_read(decode_dng, samples):
    noise = [(1e-3, 1e-5), (2e-3, 2e-5), (3e-3, 3e-5)]
    tags = {"Make": "NIKON CORPORATION", "Model": "NIKON Z 6", "BaselineExposureOffset": -0.25}
    frame = decode_dng(samples, baseline_exposure=1.5, noise=noise, tags=tags)
    assert (frame.baseline_exposure, frame.camera) == (1.25, "NIKON Z 6")
    assert np.allclose(np.c_[frame.noise.shot, frame.noise.read], noise)


@pytest.mark.parametrize(
    "tags",
    [
        {"NoiseProfile": (0, 0)},
        {"NoiseProfile": (np.nan, 1e-5)},
        {"NoiseProfile": (-1e-3, 1e-5)},
        {"NoiseProfile": (4.2, 11)},
        {"NoiseProfile": (1e-3,)},
        {"NoiseProfile": (1e-3, 1e-5), "OriginalDefaultFinalSize": (720, 480)},
        {"NoiseProfile": (1e-3, 1e-5), "NoiseReductionApplied": 0.5},
    ],
)
def test_inapplicable_noise_profile_is_dropped(decode_dng, samples, tags):
    assert decode_dng(samples, tags=tags).noise is None


@pytest.mark.parametrize(
    ("white", "table", "is_scaled"),
    [
        (65535, None, True),
        (1023, None, False),
        (65535, np.arange(1024) * 64, False),
        (65535, np.arange(65536), True),
    ],
)
def test_10_bit_jpeg_xl_is_scaled_only_if_tags_expect_more_bits(decode_dng, samples, white, table, is_scaled):
    codes = np.dstack([samples // 4] * 3)
    options = {
        "compression": 52546,
        "bitspersample": 10,
        "compressionargs": {"lossless": True, "bitspersample": 10},
    }
    frame = decode_dng(codes, white=white, tags={"LinearizationTable": table}, **options)
    expected = np.rint(codes * (65535 / 1023)).astype(int) if is_scaled else codes
    assert np.allclose(frame.samples, expected if table is None else table[expected], rtol=0, atol=1)


@pytest.mark.parametrize("bit_depth", [24, 32])
@pytest.mark.parametrize(("predictor", "distance"), [(3, 1), (34894, 2), (34895, 4)])
def test_floating_point_predictors_are_exact(write_file, samples, bit_depth, predictor, distance):
    values = (samples / 4096).astype(np.float32)
    words = values.view(np.uint32)
    if bit_depth == 24:  # 7 exponent bits with a bias of 63, and 16 fraction bits
        words = ((words >> 23) - 64 << 16 | words >> 7 & 0xFFFF) << 8
    byte_planes = words.astype(">u4").view(np.uint8).reshape(48, 72, 4)[..., : bit_depth // 8]
    rows = byte_planes.transpose(0, 2, 1).reshape(48, -1)
    data = zlib.compress(np.hstack([rows[:, :distance], rows[:, distance:] - rows[:, :-distance]]).tobytes())
    raw_ifd = build_raw_ifd(values, data, bit_depth, 8) | {317: (SHORT, predictor), 339: (SHORT, 3)}
    assert np.array_equal(read_frame(write_file(pack_dng(raw_ifd))).samples, values)


@pytest.mark.parametrize(("first_tags", "expected"), [({274: (SHORT, 6)}, 6), ({}, 3)])
def test_orientation_in_ifd_0_takes_precedence(write_file, samples, first_tags, expected):
    data = pack_dng({254: (LONG, 1), 330: build_raw_ifd(samples) | {274: (SHORT, 3)}} | first_tags)
    assert read_frame(write_file(data)).orientation == expected


@pytest.mark.parametrize("sensor", ["bayer", "linear"])
@pytest.mark.parametrize(("signal", "stops"), [(0.1, 2), (0.4, -1)])
def test_profile_gain_table_map_sets_profile_gain(decode_dng, sensor, signal, stops):
    """The table's input is the mean of R, G and B after white balance and one stop of baseline exposure."""
    tables = np.tile(np.where(np.arange(16) < 8, 4, 0.5), (2, 3, 1))
    header = struct.pack("<2I4dI5f", 2, 3, 1, 0.5, 0, 0, 16, 1 / 3, 1 / 3, 1 / 3, 0, 0)
    rgb = np.full((48, 72, 3), np.multiply((0.5, 1, 0.25), signal * 65535), np.uint16)
    options = {"neutral": (0.5, 1, 0.25), "baseline_exposure": 1}
    samples = rgb if sensor == "linear" else sample_mosaic(rgb)
    frame = decode_dng(
        samples, tags={"ProfileGainTableMap": header + tables.astype("<f4").tobytes()}, **options
    )
    assert (frame.baseline_exposure, frame.profile_gain_stops) == (1, stops)
    assert decode_dng(samples, tags={"ProfileGainTableMap": header}, **options).profile_gain_stops == 0


def test_profile_gain_table_map_2_with_integer_gains(write_file, samples):
    header = struct.pack("<2I4dI5fI3f", 1, 1, 1, 1, 0, 0, 2, 0, 1, 0, 0, 0, 0, 1, 1, 6)
    data = pack_dng(build_raw_ifd(samples) | {52544: (UNDEFINED, header + bytes([51, 51]))})
    assert read_frame(write_file(data)).profile_gain_stops == pytest.approx(1)
