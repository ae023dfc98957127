import shutil

import pytest

from nightrender.data.layout import find_pairs
from nightrender.data.split import split_by_fraction, split_by_list
from nightrender.errors import InputError
from tests.data.pairs import write_ntire_layout, write_pairs


def get_names(pairs):
    return [pair.name for pair in pairs]


def create_files(directory, *paths):
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(path)
    return directory


@pytest.mark.parametrize(("raw", "sony"), [("raw", "sony"), ("raw/raw", "sony/sony")])
def test_ntire_layout_is_detected_as_unpacked(tmp_path, raw, sony):
    write_ntire_layout(tmp_path, raw=raw, sony=sony)
    create_files(
        tmp_path, "raw.zip", "__MACOSX/raw/60.png", f"{raw}/._60.png", f"{sony}/Thumbs.db", "mine/60.png"
    )
    pair_set = find_pairs(tmp_path)
    assert pair_set.is_ntire and not pair_set.is_synthetic
    assert get_names(pair_set.pairs) == ["60", "310", "900"]
    assert pair_set.pairs[0].target == tmp_path / sony / "60.JPG"


def test_one_error_lists_every_invalid_ntire_file(tmp_path):
    write_ntire_layout(tmp_path, ["1", "2", "3", "4", "5"])
    (tmp_path / "sony/1.JPG").unlink()
    (tmp_path / "raw/2.json").unlink()
    (tmp_path / "raw/3.json").write_text("{")
    (tmp_path / "raw/4.png").unlink()
    with pytest.raises(InputError) as caught:
        find_pairs(tmp_path)
    for part in ("4 files", "1.png: has no image", "2.json", "3.json is not valid", "4.JPG: has no RAW"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["A.NEF", "a.jpg", "a.xmp", "b.1.cr2", "b.1.TIF"], {"A": "a.jpg", "b.1": "b.1.TIF"}),
        (["x/a.dng", "x/a.png", "y/a.dng", "y/a.png"], {"x/a": "x/a.png", "y/a": "y/a.png"}),
        (["RAW/a.dng", "JPEG/a.jpg", "cover.png"], {"a": "JPEG/a.jpg"}),
        (["e\u0301.dng", "\u00e9.png"], {"e\u0301": "\u00e9.png"}),
    ],
)
def test_raw_files_are_matched_with_targets(tmp_path, files, expected):
    pair_set = find_pairs(create_files(tmp_path, *files))
    assert not pair_set.is_ntire
    assert {pair.name: pair.target.relative_to(tmp_path).as_posix() for pair in pair_set.pairs} == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.dng", "a.jpg", "a.png"], "could belong to"),
        (["a.dng", "a.cr2", "a.png"], "shares its target"),
        (["a.dng"], "a.dng: has no image"),
        (["raw.zip"], "unpack"),
    ],
)
def test_ambiguous_layout_raises_input_error(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        find_pairs(create_files(tmp_path, *files))


def test_directory_without_raw_files_has_no_pairs(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    assert find_pairs(create_files(tmp_path, "CREDITS.tsv", "photo/a.jpg", "hdr/b.tif")) is None


def test_fingerprint_depends_on_content_only(tmp_path):
    write_pairs(tmp_path, 2)
    for suffix in (".dng", ".png"):
        shutil.copy(tmp_path / f"0{suffix}", tmp_path / f"copy{suffix}")
    first, second, copy = (pair.fingerprint for pair in find_pairs(tmp_path).pairs)
    assert first == copy != second


def test_split_depends_on_names_only(tmp_path):
    pairs = find_pairs(
        create_files(tmp_path, *(f"{i}.{suffix}" for i in range(30) for suffix in ("dng", "png")))
    ).pairs
    split = split_by_fraction(pairs, 0.1)
    assert get_names(split.held_out) == ["8", "9", "29"]
    assert set(split.training) == set(pairs) - set(split.held_out)
    assert set(split_by_fraction(pairs[::-1], 0.1).held_out) == set(split.held_out)
    assert [len(split_by_fraction(pairs[:count], 0.1).held_out) for count in (1, 2)] == [0, 1]
    assert not split_by_fraction(pairs, 0).held_out


def test_split_file_accepts_bom_crlf_and_backslashes(tmp_path):
    pairs = find_pairs(write_ntire_layout(tmp_path)).pairs
    listing = tmp_path / "test.txt"
    listing.write_bytes(b"\xef\xbb\xbf60\r\n\r\n sony\\900.JPG \r\n")
    assert get_names(split_by_list(pairs, listing).held_out) == ["60", "900"]
    listing.write_text("61")
    with pytest.raises(InputError, match="names 61"):
        split_by_list(pairs, listing)


def test_recycle_bins_are_not_searched(tmp_path):
    pair_set = find_pairs(create_files(tmp_path, "a.dng", "a.jpg", "$RECYCLE.BIN/b.dng"))
    assert get_names(pair_set.pairs) == ["a"]


def test_missing_directory_reports_system_cause(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        find_pairs(tmp_path / "missing")
