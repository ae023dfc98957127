import io
import struct

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD
from PIL.ExifTags import Base as Tag

from nightrender import Output, save_picture
from nightrender.metadata.exif import parse_exif, read_exif
from tests.captures import read_tags, require_program

MAIN_TAGS = {Tag.Make: "Maker", Tag.Model: "Model 7", Tag.Artist: "A. Person"}
PHOTO_TAGS = {Tag.ISOSpeedRatings: 6400, Tag.FNumber: 2.8, Tag.DateTimeOriginal: "2026:01:02 03:04:05"}
GPS_TAGS = {GPS.GPSLatitudeRef: "S", GPS.GPSLatitude: (33.0, 51.0, 36.0)}
IMAGE = np.zeros((8, 8, 3), np.uint8)


def pack_tiff_block(tags, endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif.update(tags)
    return exif.tobytes()[6:]


def make_tiff(endian="<"):
    return pack_tiff_block(MAIN_TAGS | {IFD.Exif: PHOTO_TAGS, IFD.GPSInfo: GPS_TAGS}, endian)


def pack_box(name, body):
    return struct.pack(">I4s", len(body) + 8, name) + body


def make_cr3():
    parts = (
        pack_box(name, pack_tiff_block(tags))
        for name, tags in {b"CMT1": MAIN_TAGS, b"CMT2": PHOTO_TAGS, b"CMT4": GPS_TAGS}.items()
    )
    canon = pack_box(b"uuid", bytes.fromhex("85c0b687820f11e08111f4ce462b6a48") + b"".join(parts))
    return pack_box(b"ftyp", b"crx \0\0\0\1crx isom") + pack_box(b"moov", canon)


def make_raf():
    jpeg = io.BytesIO()
    Image.fromarray(IMAGE).save(jpeg, "JPEG", exif=b"Exif\0\0" + make_tiff())
    header = b"FUJIFILMCCD-RAW 0201FF000000".ljust(60, b"\0") + b"0100".ljust(24, b"\0")
    return (header + struct.pack(">2I", 148, jpeg.tell())).ljust(148, b"\0") + jpeg.getvalue()


CONTAINERS = {
    "a.tif": make_tiff,
    "big-endian.tif": lambda: make_tiff(">"),
    "a.orf": lambda: b"IIRO" + make_tiff()[4:],
    "a.cr3": make_cr3,
    "a.raf": make_raf,
}


@require_program("exiftool")
def test_output_has_exif_of_each_container_type(tmp_path):
    for name, make_container in CONTAINERS.items():
        (tmp_path / name).write_bytes(make_container())
        save_picture(IMAGE, tmp_path / f"{name}.jpg", Output(keep_gps=True), exif=read_exif(tmp_path / name))
    expected = {
        "Model": "Model 7",
        "Artist": "A. Person",
        "ISO": 6400,
        "FNumber": 2.8,
        "GPSLatitude": "33.8600 S",
    }
    found = read_tags(*tmp_path.iterdir())
    assert len(found) == 2 * len(CONTAINERS)
    for tags in found:
        assert {name: tags.get(name) for name in expected} == expected, tags["SourceFile"]


@require_program("exiftool")
def test_output_has_exif_of_real_files(shared, tmp_path):
    names = [
        "canon-30d-iso640.CR2",
        "lg-g4-lossy.dng",
        "nikon-d500-near-black.dng",
        "sony-a7c-jxl-portrait.dng",
    ]
    raws = [shared / "raws" / name for name in names]
    for raw in raws:
        save_picture(IMAGE, tmp_path / f"{raw.stem}.jpg", exif=read_exif(raw))
    outputs = read_tags(*(tmp_path / f"{raw.stem}.jpg" for raw in raws))
    for before, after in zip(read_tags("-EXIF:all", *raws), outputs, strict=True):
        for name in ("Make", "Model", "ISO", "ExposureTime", "FNumber", "DateTimeOriginal", "LensModel"):
            assert after.get(name) == (before.get(name) or None), (name, after["SourceFile"])
        assert not [name for name in after if "GPS" in name or "Serial" in name]


@pytest.mark.parametrize("gps", [{GPS.GPSVersionID: b"\2\3\0\0"}, {GPS.GPSLatitude: (0.0, 0.0, 0.0)}])
def test_gps_without_fix_has_no_location(gps):
    assert parse_exif(make_tiff()).has_location
    assert not parse_exif(pack_tiff_block(MAIN_TAGS | {IFD.GPSInfo: gps})).has_location


def test_bytes_after_text_terminator_are_dropped():
    exif = parse_exif(pack_tiff_block({Tag.Artist: b"Ann\0 was at 47N 13E"}))
    assert exif.main[Tag.Artist].data == b"Ann\0"


@pytest.mark.parametrize("name", CONTAINERS)
def test_corrupt_exif_does_not_prevent_saving(name, tmp_path):
    rng = np.random.default_rng(1)
    original = np.frombuffer(CONTAINERS[name](), np.uint8)
    for attempt in range(300):
        data = original[: rng.integers(len(original) // 2, len(original) + 1)].copy()
        data[rng.integers(len(data), size=6)] = rng.choice([0, 1, 2, 3, 5, 255, rng.integers(256)], 6)
        exif = parse_exif(data.tobytes())
        assert exif.has_location in (True, False)
        assert sum(len(field.data) for field in (exif.main | exif.photo | exif.gps).values()) < 40_000
        if attempt % 10 == 0:
            path = tmp_path / f"{attempt}.{('jpg', 'tif', 'png')[attempt % 3]}"
            save_picture(IMAGE, path, exif=exif)
            assert path.stat().st_size > 0
