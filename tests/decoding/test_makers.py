"""Metadata of the cameras' own formats that LibRaw does not report, or reports wrongly."""

import io
import math
import struct

import numpy as np
import pytest
from PIL import Image

from nightrender.decoding import read_frame
from nightrender.decoding.maker_data import read_maker_data
from nightrender.errors import InputError
from testkit.dng import ASCII, LONG, SHORT, UNDEFINED, X_TRANS, sample_mosaic
from tests.decoding.containers import (
    DEFAULT_CROP_ORIGIN,
    DEFAULT_CROP_SIZE,
    EXIF_IFD,
    EXPOSURE,
    ISO,
    MAKE,
    MAKER_NOTE,
    build_raw_ifd,
    pack_arw,
    pack_native_tiff,
    pack_nef,
    pack_raf,
    pack_rw2,
    pack_tiff,
)
from tests.decoding.frames import repeat_tile

FUJIFILM_CROP = (13, 6, 400, 600)


@pytest.fixture
def sensor(rng):
    return rng.integers(1100, 3000, (424, 624), dtype=np.uint16)


@pytest.fixture
def x_trans_sensor():
    """Each sample is 2000 times its color's index plus one."""
    return sample_mosaic(np.full((426, 618, 3), (2000, 4000, 6000), np.uint16), X_TRANS)


def test_fujifilm_crop_is_not_aligned_to_cfa(write_file, x_trans_sensor):
    positions = np.arange(426, dtype=np.uint16)[:, None]
    frame = read_frame(write_file(pack_raf(x_trans_sensor + positions, FUJIFILM_CROP)))
    assert np.array_equal(frame.samples[frame.crop_rect.slices], (x_trans_sensor + positions)[13:413, 6:606])
    assert np.array_equal(frame.samples // 2000 - 1, repeat_tile(frame.pattern, frame.height, frame.width))


@pytest.mark.parametrize(
    ("ratio", "size"), [((1, 1), (400, 400)), ((9, 16), (338, 600)), ((2, 3), (400, 600))]
)
def test_fujifilm_aspect_ratio_narrows_crop(write_file, x_trans_sensor, ratio, size):
    crop = read_frame(write_file(pack_raf(x_trans_sensor, FUJIFILM_CROP, {0x115: ratio}))).crop_rect
    assert crop == ((400 - size[0]) // 2, (600 - size[1]) // 2, *size)


@pytest.mark.parametrize(
    ("bias", "stops"), [((-272, 100), 2.72), ((-72, 100), 0.72), ((5, 0), 0), ((-999, 1), 0)]
)
def test_fujifilm_exposure_bias_sets_baseline_exposure(write_file, x_trans_sensor, bias, stops):
    frame = read_frame(write_file(pack_raf(x_trans_sensor, FUJIFILM_CROP, {0x9650: bias})))
    assert frame.baseline_exposure == pytest.approx(stops)


def test_sony_crop_without_origin_is_centered(write_file, sensor):
    data = pack_arw(sensor, "ILCE-6300", maker_note={0xB02B: (LONG, (338, 600)), 0xB041: (SHORT, 0)})
    assert read_frame(write_file(data)).crop == (43, 12, 338, 600)


@pytest.mark.parametrize("origin", [(12, 8), (0, 0)])
def test_sony_stated_crop_origin_is_kept(write_file, sensor, origin):
    tags = {DEFAULT_CROP_ORIGIN: (LONG, origin), DEFAULT_CROP_SIZE: (LONG, (600, 400))}
    assert read_frame(write_file(pack_arw(sensor, "ILCE-7M3", tags))).crop == (*origin[::-1], 400, 600)


def test_hasselblad_default_crop_is_applied(write_file, sensor):
    raw_ifd = build_raw_ifd(sensor) | {
        DEFAULT_CROP_ORIGIN: (LONG, (6, 4)),
        DEFAULT_CROP_SIZE: (LONG, (610, 416)),
    }
    frame = read_frame(write_file(pack_native_tiff("Hasselblad", "Hasselblad H4D", raw_ifd)))
    assert frame.crop == (4, 6, 416, 610)


@pytest.mark.parametrize(("size", "crop"), [((608, 412), (6, 6, 412, 608)), ((160, 120), None)])
def test_nikon_crop_matches_full_size_jpeg(write_file, sensor, size, crop):
    """LibRaw's visible area of a D700 lacks two columns on each side."""
    Image.new("RGB", size).save(jpeg := io.BytesIO(), "JPEG")
    data = pack_nef(sensor, first_ifd={513: jpeg.getvalue(), 514: (LONG, jpeg.tell())})
    assert read_frame(write_file(data)).crop == crop


def test_nikon_white_level_ignores_derived_limit(write_file, sensor):
    assert read_frame(write_file(pack_nef(sensor))).white == 16383


def test_nikon_iso_is_read_from_maker_note(write_file, sensor):
    exif = {tag: value for tag, value in EXPOSURE.items() if tag != ISO}
    frame = read_frame(write_file(pack_nef(sensor, {0x0002: (SHORT, (0, 6400))}, exif)))
    assert (frame.exposure_time, frame.f_number, frame.iso) == (0.05, 2.8, 6400)
    assert frame.exposure_value == pytest.approx(math.log2(2.8**2 * 20 / 64))


@pytest.mark.parametrize(
    ("mode", "gains"), [(0, (2, 1, 1.6)), (1, (1, 1, 1)), (2, (1, 1, 1)), (3, (2, 1, 1.6))]
)
def test_nikon_multiple_exposure_is_balanced_once(write_file, sensor, mode, gains):
    single = read_frame(write_file(pack_nef(sensor)))
    merged = read_frame(
        write_file(pack_nef(sensor, {0x00B0: (UNDEFINED, b"0100" + struct.pack("<3I", mode, 2, 0))}))
    )
    assert np.allclose(merged.white_balance, gains)
    assert np.allclose(*(np.diag(frame.white_balance) @ frame.xyz_to_camera for frame in (single, merged)))


def pack_canon_tags(maker_tags, container):
    if container == "CR2":
        return pack_tiff({MAKE: (ASCII, "Canon"), EXIF_IFD: {MAKER_NOTE: maker_tags}})
    return b"\0\0\0\x10ftypcrx CMT1" + pack_tiff({MAKE: (ASCII, "Canon")}) + b"CMT3" + pack_tiff(maker_tags)


@pytest.mark.parametrize("container", ["CR2", "CR3"])
@pytest.mark.parametrize("mode", [0, 1])
def test_canon_aspect_ratio_and_multiple_exposure_are_read(container, mode):
    tags = {0x009A: (LONG, (7, 6000, 3368, 0, 316)), 0x4021: (LONG, (16, mode, 0, 2))}
    maker_data = read_maker_data(pack_canon_tags(tags, container), "Canon")
    assert (maker_data.aspect_ratio, maker_data.is_multiple_exposure) == (6000 / 3368, mode == 1)


def test_olympus_aspect_frame_is_read():
    first_ifd = struct.pack("<HHHIII", 1, 0x2040, 13, 1, 30, 0)
    image_processing = struct.pack("<HHHIII4H", 1, 0x1113, SHORT, 4, 48, 0, 576, 0, 4031, 3455)
    maker_note = b"OLYMPUS\0II\x03\0" + first_ifd + image_processing
    data = pack_tiff({EXIF_IFD: {MAKER_NOTE: (UNDEFINED, maker_note)}}, b"IIRO")
    assert read_maker_data(data, "OLYMPUS CORPORATION").aspect_ratio == 1


def test_panasonic_dead_samples_are_repaired(write_file):
    expected = sample_mosaic(np.full((192, 256, 3), (600, 1200, 750), np.uint16))
    samples = expected.copy()
    samples[40, 40] = samples[80, 91:93] = samples[121:123, 143:145] = 0
    assert np.array_equal(read_frame(write_file(pack_rw2(samples))).samples, expected)


def test_panasonic_noise_clipped_at_zero_is_kept(write_file, rng):
    samples = rng.normal(15, 20, (192, 256)).clip(0).astype(np.uint16)
    assert np.array_equal(read_frame(write_file(pack_rw2(samples))).samples, samples)


def test_sony_arw6_error_names_cause_and_remedy(write_file, sensor, rng):
    with pytest.raises(InputError, match=r"compression \(32766\).*convert it"):
        read_frame(write_file(pack_arw(sensor, "ILCE-7M5", compression=32766, data=rng.bytes(100_000))))


def test_x3f_is_rejected_by_name(write_file):
    with pytest.raises(InputError, match="Sigma X3F"):
        read_frame(write_file(b"FOVb\0\0\4\0" + bytes(1000)))


@pytest.mark.filterwarnings("error")
def test_mutated_maker_data_never_raises(rng, x_trans_sensor):
    sensor = x_trans_sensor[:6, :6]
    files = {
        "FUJIFILM": pack_raf(sensor, FUJIFILM_CROP, {0x115: (1, 1), 0x9650: (-72, 100)}),
        "NIKON": pack_nef(
            sensor, {0x00B0: (UNDEFINED, bytes(16))}, first_ifd={513: b"\xff\xd8\xff\xc0" + bytes(9)}
        ),
        "SONY": pack_arw(sensor, "ILCE-7M3", {0x74C8: (LONG, (6, 4))}),
        "Canon": pack_canon_tags({0x009A: (LONG, (7, 6000, 3368, 0, 316))}, "CR2"),
    }
    for make, data in files.items():
        for _ in range(200):
            mutated = np.frombuffer(data, np.uint8).copy()
            mutated[rng.integers(len(data), size=4)] = rng.choice([0, 1, 2, 9, 12, 128, 255], 4)
            aspect_ratio = read_maker_data(mutated.tobytes(), make).aspect_ratio
            assert aspect_ratio is None or aspect_ratio > 0
