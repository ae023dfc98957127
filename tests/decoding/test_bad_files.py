import ctypes
import io
import os
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from nightrender.decoding import is_raw_name, read_frame
from nightrender.decoding.c_stderr import suppress_c_stderr
from nightrender.errors import InputError
from testkit.dng import overwrite_tags, write_dng

LOSSLESS_JPEG = {"compression": "jpeg", "compressionargs": {"lossless": True}, "bitspersample": 12}


@pytest.fixture
def get_rejection_cause(capfd):
    """Return a function that gives the cause of a rejection, and checks that the error is one line."""

    def get_cause(path):
        with pytest.raises(InputError) as caught:
            read_frame(path)
        assert str(caught.value).startswith(f"{path}: ") and "\n" not in str(caught.value)
        assert capfd.readouterr() == ("", "")
        return caught.value.cause

    return get_cause


def encode_image(kind):
    Image.new("RGB", (64, 64)).save(data := io.BytesIO(), kind)
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", "is empty"),
        (encode_image("JPEG"), "is a JPEG image, not a RAW file"),
        (encode_image("PNG"), "is a PNG image, not a RAW file"),
        (encode_image("TIFF"), "is a TIFF image"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "HEIF"),
        (b"<!DOCTYPE html>", "web page"),
        (b"some notes\n" * 99, "not a RAW file"),
        (bytes(5000), "not a RAW file"),
        (b"II*\0", "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_format_is_named_in_error(tmp_path, get_rejection_cause, data, expected):
    (tmp_path / "a.dng").write_bytes(data)
    assert expected in get_rejection_cause(tmp_path / "a.dng")


def test_missing_or_special_file_is_rejected(tmp_path, get_rejection_cause):
    assert get_rejection_cause(tmp_path / "none.dng") == "no such file"
    assert "directory" in get_rejection_cause(tmp_path)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.dng")
        assert "not a regular file" in get_rejection_cause(tmp_path / "pipe.dng")


def test_permission_error_is_reported(tmp_path, samples, get_rejection_cause, monkeypatch):
    def deny(*_):  # file modes would not stop a test that runs as root
        raise PermissionError(13, "Permission denied")

    path = write_dng(tmp_path / "a.dng", samples)
    monkeypatch.setattr(Path, "open", deny)
    assert get_rejection_cause(path) == "cannot be read: permission denied"


@pytest.mark.parametrize("options", [{}, {"tile": (16, 16)}, {"compression": "zlib"}, LOSSLESS_JPEG])
def test_truncation_is_detected_at_any_length(tmp_path, samples, get_rejection_cause, options):
    path = write_dng(tmp_path / "a.dng", samples, **options)
    data = path.read_bytes()
    for length in (6, 20, 300, 450, 600, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:length])
        assert "copy it again" in get_rejection_cause(path)


@pytest.mark.parametrize("options", [{"black": 64}, {"compression": "zlib"}, LOSSLESS_JPEG])
def test_zero_filled_second_half_is_rejected(tmp_path, samples, get_rejection_cause, options):
    path = write_dng(tmp_path / "a.dng", samples, **options)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert "is damaged" in get_rejection_cause(path)


@pytest.mark.parametrize(("width", "height"), [(20000, 20000), (4_000_000_000, 4_000_000_000), (70000, 2)])
def test_oversized_header_is_rejected_before_allocation(
    tmp_path, samples, get_rejection_cause, width, height
):
    path = write_dng(tmp_path / "a.dng", samples, compression="zlib")
    overwrite_tags(path, ImageWidth=width, ImageLength=height)
    tracemalloc.start()
    assert "limit is 210 megapixels" in get_rejection_cause(path)
    assert tracemalloc.get_traced_memory()[1] < 20e6
    tracemalloc.stop()


def test_height_beyond_stored_data_is_rejected(tmp_path, samples, get_rejection_cause):
    path = write_dng(tmp_path / "a.dng", samples)
    overwrite_tags(path, ImageLength=96, RowsPerStrip=96)
    assert "is damaged" in get_rejection_cause(path)


def test_unsupported_format_error_names_remedy(tmp_path, samples, get_rejection_cause):
    gopro = write_dng(tmp_path / "a.gpr", samples)
    overwrite_tags(gopro, Compression=9)
    assert "GoPro GPR" in get_rejection_cause(gopro) and "convert it" in get_rejection_cause(gopro)

    nikon = tmp_path / "a.nef"
    samples[0, :2] = np.frombuffer(b"\xff\x10\xff\x50", "<u2")
    tifffile.imwrite(nikon, samples, extratags=[(271, 2, 0, "NIKON CORPORATION", True)])
    overwrite_tags(nikon, Compression=34713)
    assert "High Efficiency" in get_rejection_cause(nikon) and "lossless" in get_rejection_cause(nikon)

    assert "other than red, green and blue" in get_rejection_cause(
        write_dng(tmp_path / "b.dng", samples, pattern=[[3, 4], [5, 1]])
    )


@pytest.mark.parametrize("name", ["ночь 夜.DNG", "a.jpg", "no suffix", os.fsdecode(b"caf\xc3\xa9.dng")])
def test_format_is_detected_from_content(tmp_path, samples, name):
    assert np.array_equal(read_frame(write_dng(tmp_path / name, samples)).samples, samples)


def test_is_raw_name_checks_suffix():
    assert all(map(is_raw_name, ["a.dng", "DSC_1.NEF", "x/y.Cr3", "a.b.raf"]))
    assert not any(map(is_raw_name, ["._a.dng", "a.jpg", "a.dng.xmp", "dng", "a.png"]))


@pytest.mark.skipif(sys.platform != "linux", reason="reaches into glibc")
def test_c_stderr_is_suppressed_only_within_context(capfd):
    libc = ctypes.CDLL(None)

    def write_to_both_streams(_):
        with suppress_c_stderr():
            libc.fputs(b"C", ctypes.c_void_p.in_dll(libc, "stderr"))
            os.write(2, b"p")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_to_both_streams, range(200)))
    libc.fputs(b"after", ctypes.c_void_p.in_dll(libc, "stderr"))
    assert capfd.readouterr().err == "p" * 200 + "after"


@pytest.mark.parametrize(
    "name", ["canon-30d-iso640.CR2", "canon-g2-chart.crw", "kodak-dc120.kdc", "lg-g4-lossy.dng"]
)
@pytest.mark.parametrize("fraction", [0.001, 0.5, 0.8])
def test_truncated_real_file_is_rejected(shared, tmp_path, get_rejection_cause, name, fraction):
    data = (shared / "raws" / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * fraction)])
    assert any(word in get_rejection_cause(tmp_path / name) for word in ("truncated", "damaged"))
