import io
import resource
from contextlib import contextmanager

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag
from skimage import data

from nightrender import Output, OutputError, UsageError, save_picture
from nightrender.metadata.exif import Exif, Field
from nightrender.metadata.ifd import SRATIONAL
from nightrender.metadata.provenance import read_provenance
from nightrender.settings import ImageSpec
from tests.captures import CAPTURE_TAGS, LOCATION, SERIAL, read_tags, require_program, run_exiftool
from tests.encoding.images import (
    IMAGE_FORMATS,
    PHOTO,
    RECORD,
    make_hdr_image,
    make_linear_chart,
    save_in_all_image_formats,
    save_photo,
)

PROFILED_FORMATS = ["jpg", "png", "tif", "avif"]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "A.TIFF"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_lossless_formats_round_trip_any_array_view(tmp_path, name, dtype):
    array = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(150, 40, 3), dtype=dtype)
    for image in (
        array,
        array[3:-2, 5:-4],
        array[::-1, ::-1],
        array.swapaxes(0, 1),
        array[:1, :1],
        array[:3, :4],
    ):
        save_picture(image, tmp_path / name, overwrite=True)
        actual = cv2.imread(tmp_path / name, cv2.IMREAD_UNCHANGED)[..., ::-1]
        np.testing.assert_array_equal(actual, image, strict=True)


@pytest.mark.parametrize("suffix", ["jpg", "avif"])
def test_error_decreases_with_quality(tmp_path, suffix):
    errors = []
    for quality in (20, None, 100):
        path = save_photo(tmp_path / f"{quality}.{suffix}", Output(quality=quality))
        errors.append(np.abs(np.asarray(Image.open(path), float) - PHOTO).mean())
    assert errors[0] > errors[1] > errors[2]
    assert errors[1] < 3


@pytest.mark.parametrize("shape", [(1, 1), (64, 8), (65, 9), (701, 37), (130, 65500)])
def test_parallel_jpeg_decodes_like_serial_444_jpeg(tmp_path, shape):
    image = cv2.resize(PHOTO, shape[::-1])
    save_picture(image, tmp_path / "parallel.jpeg")
    Image.fromarray(image).save(tmp_path / "serial.jpg", quality=92, subsampling="4:4:4")
    assert Image.open(tmp_path / "parallel.jpeg").tobytes() == Image.open(tmp_path / "serial.jpg").tobytes()


def test_png_size_is_close_to_zlib_default(tmp_path):
    save_picture(data.astronaut(), tmp_path / "a.png")
    Image.fromarray(data.astronaut()).save(tmp_path / "default.png")
    assert (tmp_path / "a.png").stat().st_size < 1.15 * (tmp_path / "default.png").stat().st_size


@pytest.mark.parametrize("shape", [(128, 192), (101, 131), (5, 70)])
def test_avif_grid_decodes_with_size_profile_and_record(tmp_path, force_avif_grid, shape):
    expected = PHOTO[: shape[0], : shape[1]]
    save_picture(expected, tmp_path / "a.avif", Output(quality=95), record=RECORD)
    assert b"grid" in (tmp_path / "a.avif").read_bytes()
    image = Image.open(tmp_path / "a.avif")
    assert np.abs(np.asarray(image, float) - expected).mean() < 2
    assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(image.info["icc_profile"]))
    assert image.getexif()[Tag.Software].startswith("nightrender")
    assert read_provenance(tmp_path / "a.avif") == RECORD


@pytest.mark.parametrize("suffix", PROFILED_FORMATS)
@pytest.mark.parametrize(
    ("color_space", "red_xy", "exif_code"), [("srgb", (0.64, 0.33), 1), ("p3", (0.68, 0.32), 0xFFFF)]
)
def test_profile_and_exif_state_color_space(tmp_path, suffix, color_space, red_xy, exif_code):
    image = Image.open(save_photo(tmp_path / f"a.{suffix}", Output(color_space=color_space)))
    profile = ImageCms.getOpenProfile(io.BytesIO(image.info["icc_profile"])).profile
    assert profile.chromaticity[0][:2] == pytest.approx(red_xy, abs=1e-3)
    assert profile.creation_date.year == 2000
    assert image.getexif().get_ifd(IFD.Exif)[Tag.ColorSpace] == exif_code


def test_output_bytes_are_reproducible(tmp_path):
    first, second = (save_in_all_image_formats(tmp_path / name) for name in ("first", "second"))
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]


@require_program("exiftool")
def test_capture_tags_are_kept_and_private_tags_removed(tmp_path, exif):
    paths = save_in_all_image_formats(tmp_path, exif=exif)
    for path, tags in zip(paths, read_tags(*paths), strict=True):
        assert {name: tags.get(name) for name in CAPTURE_TAGS} == CAPTURE_TAGS, path
        assert tags.get("Orientation", "Horizontal (normal)") == "Horizontal (normal)"
        assert "Warning" not in tags
        assert not [name for name in tags if "GPS" in name or "Serial" in name]
        assert LOCATION.encode() not in path.read_bytes()
        assert SERIAL.encode() not in path.read_bytes()


@require_program("exiftool")
@pytest.mark.parametrize("output", [Output(keep_gps=True), Output(keep_serial=True)])
def test_location_and_serial_numbers_are_kept_independently(tmp_path, exif, output):
    for tags in read_tags(*save_in_all_image_formats(tmp_path, output, exif=exif)):
        assert tags.get("GPSPosition") == ("47.5622 N, 13.6493 E" if output.keep_gps else None)
        assert tags.get("SerialNumber") == (SERIAL if output.keep_serial else None)


@require_program("exiftool")
def test_jpeg_passes_exiftool_validation(tmp_path, exif):
    unsigned = Field.from_rational(2.5)
    wrong_types = {Tag.ShutterSpeedValue: unsigned, Tag.ApertureValue: unsigned._replace(kind=SRATIONAL)}
    paths = [
        save_photo(tmp_path / "no-exif.jpg"),
        save_photo(tmp_path / "all-tags.jpg", Output(keep_gps=True, keep_serial=True), exif=exif),
        save_photo(tmp_path / "p3.jpg", Output(color_space="p3"), exif=exif, record=RECORD),
        save_photo(tmp_path / "wrong-types.jpg", exif=Exif({}, wrong_types)),
    ]
    assert run_exiftool("-validate", "-warning", "-a", "-q", "-s3", *paths).split() == ["OK"] * len(paths)


@contextmanager
def limit_file_size(byte_count):
    """Make writes past `byte_count` fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("suffix", [*IMAGE_FORMATS, "mp4"])
def test_failed_write_raises_output_error_and_leaves_no_file(tmp_path, suffix):
    size = save_photo(tmp_path / f"a.{suffix}").stat().st_size
    for byte_count in (1000, size // 2, size - 1):
        with pytest.raises(OutputError, match="File too large"), limit_file_size(byte_count):
            save_photo(tmp_path / "out" / f"a.{suffix}")
        assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("options", "name", "message"),
    [
        ({"format": "bmp"}, "a.jpg", "format must be"),
        ({"format": "png"}, "a.jpg", "does not fit"),
        ({}, "a", "must end in"),
        ({"depth": 16}, "a.jpg", "depth must be 8 for jpg"),
        ({"depth": 12}, "a.png", "depth must be"),
        ({"quality": 0}, "a.jpg", "quality must be"),
        ({"color_space": "adobe"}, "a.jpg", "color_space must be"),
        ({"fps": float("nan")}, "a.mp4", "fps must be"),
        ({"hdr": "no"}, "a.jpg", "hdr must be"),
        *(({"quality": 90}, f"a.{suffix}", "--quality cannot apply") for suffix in ("png", "tif", "dng")),
        *(({"hdr": True}, f"a.{suffix}", "--hdr cannot apply") for suffix in ("png", "avif", "dng", "mp4")),
        ({"color_space": "p3"}, "a.dng", "--color-space cannot apply"),
        ({"fps": 30}, "a.jpg", "--fps cannot apply"),
        ({"keep_gps": True}, "a.mp4", "--keep-gps cannot apply"),
    ],
)
def test_invalid_option_is_rejected_by_name(options, name, message):
    with pytest.raises(UsageError, match=message):
        Output(**options).for_file(name)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (Output(), ImageSpec("sdr", 8, "srgb")),
        (Output("TIFF", color_space="p3"), ImageSpec("sdr", 16, "p3")),
        (Output(hdr=True), ImageSpec("hdr", 8, "srgb")),
        (Output("dng"), ImageSpec("linear", 16, "srgb")),
        (Output("mp4"), ImageSpec("sdr", 8, "srgb")),
    ],
)
def test_image_spec_follows_format(output, expected):
    assert output.image_spec == expected


@pytest.mark.parametrize(
    ("image", "name", "output"),
    [
        (PHOTO.astype(np.uint16), "a.dng", Output()),
        (PHOTO.astype(np.uint16), "a.jpg", Output()),
        (PHOTO / 255, "a.png", Output()),
        (PHOTO[:0], "a.png", Output()),
        (PHOTO, "a.jpg", Output(hdr=True)),
        (PHOTO, "a.mp4", Output()),
        (np.zeros((1, 65501, 3), np.uint8), "a.jpg", Output()),
        (make_linear_chart(), "a.tif", Output()),
        (make_hdr_image(), "a.png", Output()),
    ],
)
def test_unsupported_image_raises_usage_error(tmp_path, image, name, output):
    with pytest.raises(UsageError):
        save_picture(image, tmp_path / name, output)
    assert not list(tmp_path.iterdir())
