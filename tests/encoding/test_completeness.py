import shutil

import numpy as np
import pytest
from PIL.ExifTags import Base as Tag

from nightrender import Output
from nightrender.encoding.completeness import is_complete
from nightrender.metadata.exif import Exif, Field
from nightrender.metadata.provenance import read_provenance
from tests.captures import require_program, run_exiftool
from tests.conftest import ROOT
from tests.encoding.images import IMAGE_FORMATS, RECORD, save_photo

NAMES = [*(f"a.{suffix}" for suffix in IMAGE_FORMATS), "a.mp4", "hdr.jpg", "grid.avif"]


def save_variant(request, directory, name):
    if name == "grid.avif":
        request.getfixturevalue("force_avif_grid")
    return save_photo(directory / name, Output(hdr=name == "hdr.jpg"), record=RECORD)


def list_damaged_tails(data):
    """Return copies of `data` whose last third is missing, 0x00 or 0xFF, and one that lacks a byte."""
    tail_length = len(data) // 3
    head = data[:-tail_length]
    return [head, head + bytes(tail_length), head + b"\xff" * tail_length, data[:-1]]


@pytest.mark.parametrize("name", NAMES)
def test_damaged_tail_or_single_bit_is_detected(request, tmp_path, name):
    path = save_variant(request, tmp_path, name)
    assert is_complete(path)
    data = path.read_bytes()
    bit_flips = [data[:-at] + bytes([data[-at] ^ 1]) + data[1 - at :] for at in (20, 500, 2000)]
    for damaged in list_damaged_tails(data) + bit_flips:
        path.write_bytes(damaged)
        assert not is_complete(path)


@pytest.mark.parametrize("name", NAMES)
def test_corrupt_header_never_raises(request, tmp_path, name):
    path = save_variant(request, tmp_path, name)
    original = np.fromfile(path, np.uint8)
    rng = np.random.default_rng(0)
    for _ in range(100):
        data = original.copy()
        data[rng.integers(rng.choice([60, 600, 2000]), size=4)] = rng.choice(
            [0, 1, 255, rng.integers(256)], 4
        )
        data.tofile(path)
        assert is_complete(path) in (True, False)
    path.write_bytes(b"")
    assert not is_complete(path)


@require_program("exiftool")
def test_metadata_edit_keeps_record_and_checksum(request, tmp_path):
    paths = [save_variant(request, tmp_path, name) for name in NAMES]
    run_exiftool("-overwrite_original", "-XMP:Subject=night", "-XMP:Rating=5", "-Artist=Another name", *paths)
    for path in paths:
        assert read_provenance(path) == RECORD, path
        assert is_complete(path), path
        data = bytearray(path.read_bytes())
        data[-500] ^= 1
        path.write_bytes(data)
        assert not is_complete(path), path


@pytest.mark.parametrize("suffix", IMAGE_FORMATS)
def test_exif_text_is_not_mistaken_for_checksum(tmp_path, suffix):
    text = 'nightrender:ImageDataCRC32="00000000"'
    exif = Exif(dict.fromkeys([Tag.Artist, Tag.Copyright], Field.from_text(text)))
    path = save_photo(tmp_path / f"a.{suffix}", exif=exif, record=RECORD)
    assert is_complete(path)
    assert path.read_bytes().count(text.encode()) == 2


@pytest.mark.parametrize("suffix", IMAGE_FORMATS)
def test_file_without_checksum_is_checked_for_damaged_tail(tmp_path, suffix):
    """The fixtures were written by the last release that stored no checksum."""
    path = tmp_path / f"a.{suffix}"
    shutil.copy(ROOT / "tests/fixtures/encoding" / f"without-checksum.{suffix}", path)
    assert is_complete(path)
    truncated, blank, *_ = list_damaged_tails(path.read_bytes())
    for damaged in (truncated, blank):
        path.write_bytes(damaged)
        assert not is_complete(path)
