"""Directory walks, file identity, and atomic writes."""

import errno
import os
import platform
import re
import sys
import time
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from nightrender.errors import InputError, OutputError

#: The cause of the OutputError for a file that only `overwrite` replaces.
EXISTS = "already exists; pass --overwrite to replace it"

#: (device, inode), or the resolved path where the file system has no inode numbers.
FileId = tuple[int, int] | str

#: Recycle bins and thumbnail caches.
_SYSTEM_DIRECTORIES = {
    "$RECYCLE.BIN",
    "System Volume Information",
    "@eaDir",
    "#recycle",
    "__MACOSX",
    "lost+found",
}
_HOST_ID = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_PARTIAL_NAME = ".nightrender-{host}-{token}.part"
#: Locks may not reach across machines, so another machine's partial file is kept for this many seconds.
_REMOTE_PARTIAL_LIFETIME = 3600
_CAUSES_BY_ERRNO = {
    errno.ENOSPC: "the disk is full; free some space or write elsewhere",
    errno.EDQUOT: "the disk quota is used up; free some space or write elsewhere",
    errno.EACCES: "no permission to write there; choose another directory",
    errno.EPERM: "no permission to write there; choose another directory",
    errno.EROFS: "the disk is read-only; choose another directory with -o",
    errno.EEXIST: "a part of the path is a file, not a directory",
    errno.ENOTDIR: "a part of the path is a file, not a directory",
}


def walk_directory(
    directory: Path,
    *,
    recursive: bool = True,
    exclude: Iterable[Path] = (),
    on_error: Callable[[InputError], None] | None = None,
) -> list[Path]:
    """List the files in `directory` in natural order, hidden ones included.

    Hidden directories and recycle bins are not entered. Links are followed, and no directory is read twice.

    Args:
        directory: The root, with which every returned path starts.
        recursive: Whether to enter subdirectories.
        exclude: Subdirectories not to enter.
        on_error: Receives the error for each unreadable directory. Without it, the first is raised.
    """
    visited = {os.path.realpath(path) for path in exclude}

    def visit(parent: Path) -> Iterator[Path]:
        visited.add(os.path.realpath(parent))
        try:
            with os.scandir(parent) as scan:
                entries = sorted(scan, key=lambda entry: (entry.is_symlink(), entry.name))
        except OSError as cause:
            error = InputError(parent, f"cannot be read: {cause.strerror or cause}")
            if on_error is None:
                raise error from cause
            on_error(error)
            return
        for entry in entries:
            path = parent / entry.name
            is_hidden = entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES
            if not path.is_dir():
                yield path
            elif recursive and not is_hidden and os.path.realpath(path) not in visited:
                yield from visit(path)

    return sorted(visit(directory), key=get_natural_sort_key)


def get_natural_sort_key(path: Path) -> tuple[list[list[str | int]], Path]:
    """Return a key under which frame9 sorts before frame10, in any letter case and locale."""
    key = []
    for part in path.parts:
        tokens = re.split(r"([0-9]+)", fold_name(part))
        key.append([int(token) if index % 2 else token for index, token in enumerate(tokens)])
    return key, path


def restore_utf8(text: str) -> str:
    """Decode the UTF-8 bytes that an ASCII locale left in `text` as surrogate escapes."""
    with suppress(UnicodeEncodeError):  # Windows allows any unpaired surrogate in a name
        return text.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return text


def fold_name(name: str) -> str:
    """Return the form in which names are equal on file systems that ignore case and Unicode composition."""
    return unicodedata.normalize("NFC", restore_utf8(name)).casefold()


def get_file_id(path: str | os.PathLike[str]) -> FileId:
    """Return a value that is equal for every name and link of one file. The file need not exist."""
    with suppress(OSError):
        status = Path(path).stat()
        if status.st_ino:
            return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the name `path` once the block has ended without an error.

    Missing directories are created.

    Raises:
        OutputError: For any OSError, the block's included. Without `overwrite`, also if `path` exists by the
            end of the block; that file is kept.
    """
    path = Path(path)
    with translate_output_errors(path):
        refuse_special_file(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_partial_file(path.parent) as (partial_path, file):
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # Windows cannot rename an open file
                file.close()
            _publish_file(partial_path, path, overwrite)


@contextmanager
def translate_output_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Raise an OSError from the block as an OutputError about `path`."""
    try:
        yield
    except OSError as error:
        cause = _CAUSES_BY_ERRNO.get(error.errno or 0, f"cannot be written: {error.strerror or error}")
        raise OutputError(path, cause) from error


def refuse_special_file(path: Path) -> None:
    """Raise OutputError if `path` exists and is not a regular file."""
    if path.exists() and not path.is_file():
        raise OutputError(path, "is a directory or a device, not a file")


def check_writable(path: Path) -> None:
    """Raise OutputError if `path` could not be created. This leaves no file or directory behind."""
    with translate_output_errors(path):
        directory = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
        for name in path.absolute().relative_to(directory).parts:
            with suppress(FileNotFoundError):
                (directory / name).lstat()  # fails for a name that is too long
        with open_partial_file(directory):
            pass


@contextmanager
def open_partial_file(directory: Path) -> Iterator[tuple[Path, BinaryIO]]:
    """Yield the path and handle of a new hidden file, locked during the block and removed after it."""
    while True:
        path = directory / _PARTIAL_NAME.format(host=_HOST_ID, token=os.urandom(8).hex())
        file = path.open("x+b")
        try:
            with file:
                with suppress(OSError):  # where locks don't work, clear_partial_files gets none either
                    _lock_file(file, blocking=True)
                if path.exists():  # another process may have removed it just before the lock
                    yield path, file
                    return
        finally:
            path.unlink(missing_ok=True)


def list_partial_files(directory: str | os.PathLike[str]) -> list[Path]:
    """Return the files of `open_partial_file` in `directory`; none if it cannot be read."""
    with suppress(OSError):
        return list(Path(directory).glob(_PARTIAL_NAME.format(host="*", token="*")))
    return []


def clear_partial_files(directory: str | os.PathLike[str]) -> None:
    """Remove the partial files of killed processes. A live process holds a lock, and its file stays."""
    for path in list_partial_files(directory):
        with suppress(OSError):
            if _HOST_ID not in path.name and time.time() - path.stat().st_mtime < _REMOTE_PARTIAL_LIFETIME:
                continue
            if sys.platform == "win32":  # Windows cannot remove an open file
                path.unlink()
            else:
                with path.open("r+b") as file:
                    _lock_file(file, blocking=False)
                    path.unlink()


def _lock_file(file: BinaryIO, *, blocking: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))


def _publish_file(partial_path: Path, path: Path, overwrite: bool) -> None:
    if not overwrite:
        try:
            return os.link(partial_path, path)  # unlike a rename, this fails if `path` exists
        except OSError:
            if os.path.lexists(path):  # otherwise the file system has no hard links, as on a camera's card
                raise OutputError(path, EXISTS) from None
    partial_path.replace(path)
