"""What is read without decoding: capture settings, recognition by content, and the file's hash."""

import io
import json
import math
from datetime import UTC, datetime

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from PIL.ExifTags import Base as Tag

from nightrender import Renderer, Settings
from nightrender.decoding import is_camera_raw, read_frame
from nightrender.decoding.capture import CaptureInfo, hash_source_file, read_capture, read_capture_info
from nightrender.errors import InputError
from testkit.dng import ASCII, BYTE, LONG, RATIONAL, SHORT, write_dng
from tests.decoding.containers import (
    EXIF_IFD,
    EXPOSURE,
    ISO,
    build_raw_ifd,
    pack_arw,
    pack_dng,
    pack_nef,
    pack_raf,
    pack_rw2,
)
from tests.decoding.test_ntire import METADATA_2025


def test_capture_info_is_read_from_header_of_undecodable_file(write_file, samples):
    exif = EXPOSURE | {
        Tag.DateTimeOriginal: (ASCII, "2026:01:02 03:04:05"),
        Tag.SubsecTimeOriginal: (ASCII, "06"),
        Tag.FocalLength: (RATIONAL, 35),
    }
    tags = {Tag.Make: (ASCII, "Maker"), Tag.Model: (ASCII, "One"), EXIF_IFD: exif}
    path = write_file(pack_dng(build_raw_ifd(samples, b"corrupt") | tags))
    capture_time = datetime(2026, 1, 2, 3, 4, 5, 60_000, UTC).timestamp()
    assert read_capture_info(path) == CaptureInfo("Maker One", (48, 72), capture_time, 0.05, 1600, 2.8, 35)


def test_capture_info_without_metadata_is_empty(write_file, tmp_path):
    assert read_capture_info(write_file(b"")) == read_capture_info(write_file(b"II*\0")) == CaptureInfo()
    with pytest.raises(InputError, match="no such file"):
        read_capture_info(tmp_path / "missing.dng")


@pytest.mark.parametrize("tag", [Tag.RecommendedExposureIndex, Tag.StandardOutputSensitivity, Tag.ISOSpeed])
def test_iso_above_16_bits_is_read(write_file, samples, tag):
    exif = EXPOSURE | {ISO: (SHORT, 65535), tag: (LONG, 409600)}
    frame = read_frame(write_file(pack_dng(build_raw_ifd(samples) | {EXIF_IFD: exif})))
    assert frame.iso == 409600
    assert frame.exposure_value == pytest.approx(math.log2(2.8**2 * 20 / 4096))


def test_real_crw_has_camera_and_exposure(shared):
    exif = read_capture(shared / "raws/canon-g2-chart.crw", Settings()).exif
    assert (exif.get_text(Tag.Make), exif.camera, exif.iso, exif.f_number) == (
        "Canon",
        "Canon PowerShot G2",
        50,
        4,
    )


@pytest.mark.parametrize("suffix", [".json", ".JSON"])
def test_hash_covers_sidecar(write_file, samples, suffix):
    path = write_file(imagecodecs.png_encode(samples), "1.png")
    digests = set()
    for white_level in (4095, 4000):
        path.with_suffix(suffix).write_text(json.dumps(METADATA_2025 | {"white_level": white_level}))
        digests.add(hash_source_file(path))
    assert len(digests) == 2
    assert is_camera_raw(path)


def test_raw_is_recognized_under_any_suffix(write_file, samples):
    dng = pack_dng(build_raw_ifd(samples))
    files = [dng, pack_arw(samples, "ILCE-7M5", compression=32766), pack_nef(samples), pack_rw2(samples)]
    files += [pack_raf(samples, (0, 0, 48, 72)), b"\0\0\0\x18ftypcrx ", b"FOVb"]
    assert all(is_camera_raw(write_file(data, "a.tif")) for data in files)


def test_other_files_are_not_raw(write_file, tmp_path):
    for image_format in ("JPEG", "PNG", "TIFF", "WEBP"):
        Image.new("RGB", (64, 64)).save(data := io.BytesIO(), image_format)
        assert not is_camera_raw(write_file(data.getvalue(), "a.dng"))
    edited = tmp_path / "edited.tif"
    tifffile.imwrite(
        edited, np.zeros((64, 64, 3), np.uint16), extratags=[(Tag.Make, ASCII, 0, "NIKON", True)]
    )
    paths = [edited, write_file(b"", "empty"), write_file(b"{}", "a.json"), tmp_path, tmp_path / "missing"]
    assert not any(map(is_camera_raw, paths))


def test_rendered_dng_is_told_apart_from_raw_with_its_metadata(tmp_path, write_file, samples):
    rendered = tmp_path / "rendered.dng"
    Renderer(device="cpu").render_file(write_dng(tmp_path / "a.dng", samples, white=4095), rendered)
    with tifffile.TiffFile(rendered) as tiff:
        tags = tiff.pages.first.tags
        metadata = {Tag.XMLPacket: (BYTE, tags["XMP"].value), Tag.Software: (ASCII, tags["Software"].value)}
    assert not is_camera_raw(rendered)
    for raw_ifd in (build_raw_ifd(samples), build_raw_ifd(np.dstack([samples] * 3), bit_depth=12)):
        assert is_camera_raw(write_file(pack_dng(raw_ifd | metadata)))
