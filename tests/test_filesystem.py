import errno
import os
import subprocess
import sys

import pytest

from nightrender.errors import InputError, OutputError
from nightrender.filesystem import (
    atomic_write,
    check_writable,
    clear_partial_files,
    fold_name,
    walk_directory,
)


def make_failing_function(error_number):
    def raise_os_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    return raise_os_error


@pytest.fixture(params=["hard links", "no hard links"])
def directory(request, tmp_path, monkeypatch):
    if request.param != "hard links":
        monkeypatch.setattr(os, "link", make_failing_function(errno.EPERM))
    return tmp_path


def test_file_appears_only_when_complete(directory):
    path = directory / "new" / "a.bin"
    with atomic_write(path) as file:
        file.write(b"data")
        assert not path.exists()
    assert path.read_bytes() == b"data"
    assert list(path.parent.iterdir()) == [path]


def test_concurrently_created_file_is_kept(directory):
    path = directory / "a.bin"
    with pytest.raises(OutputError, match="already exists"), atomic_write(path) as file:
        file.write(b"second")
        path.write_bytes(b"first")
    assert path.read_bytes() == b"first"
    assert list(directory.iterdir()) == [path]


@pytest.mark.parametrize(
    ("error_number", "message"),
    [(errno.ENOSPC, "disk is full"), (errno.EACCES, "no permission"), (errno.EIO, "cannot be")],
)
def test_failed_write_names_cause_and_keeps_old_file(tmp_path, monkeypatch, error_number, message):
    path = tmp_path / "a.bin"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", make_failing_function(error_number))
    with pytest.raises(OutputError, match=f"a.bin: .*{message}"), atomic_write(path, overwrite=True) as file:
        file.write(b"new")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_special_file_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OutputError, match="not a file"), atomic_write(tmp_path / "pipe", overwrite=True):
        pass
    assert (tmp_path / "pipe").is_fifo()


def test_partial_file_is_cleared_only_after_its_writer_died(tmp_path):
    script = (
        "import sys, os\nfrom nightrender.filesystem import *\nwith atomic_write(sys.argv[1]): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "dead.bin"], check=True)
    (stale,) = tmp_path.iterdir()
    (tmp_path / "mine.part").touch()
    with atomic_write(tmp_path / "live.bin") as file:
        clear_partial_files(tmp_path)
        file.write(b"data")
    assert not stale.exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["live.bin", "mine.part"]


def test_writability_check_creates_nothing(tmp_path):
    check_writable(tmp_path / "new" / "deeper" / "a.bin")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(OutputError, match="is a file, not a directory"):
        check_writable(tmp_path / "file" / "deeper" / "a.bin")


def test_walk_is_in_natural_order_and_skips_hidden_excluded_and_visited_directories(tmp_path):
    expected = [".hidden", "a2", "A10", "b9/x", "b10/x"]
    for name in [*expected, ".cache/x", "@eaDir/x", "excluded/x"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b9" / "loop").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to("b10")
    assert walk_directory(tmp_path, exclude=[tmp_path / "excluded"]) == [tmp_path / name for name in expected]
    assert walk_directory(tmp_path, recursive=False) == [tmp_path / name for name in expected[:3]]
    with pytest.raises(InputError, match="missing: cannot be read"):
        walk_directory(tmp_path / "missing")


def test_names_fold_across_case_composition_and_ascii_locale():
    ascii_locale_name = "É.DNG".encode().decode("ascii", "surrogateescape")
    assert {fold_name(name) for name in ("É.DNG", "e\u0301.dng", ascii_locale_name)} == {"é.dng"}
