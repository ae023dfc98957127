"""The overwrite policy: which existing files are never replaced, and which are the requested output."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from nightrender.decoding.capture import list_source_files
from nightrender.decoding.detection import RAW_SUFFIXES, is_camera_raw, is_raw_name
from nightrender.encoding.completeness import is_complete
from nightrender.encoding.formats import infer_format
from nightrender.errors import OutputError
from nightrender.filesystem import (
    EXISTS,
    check_writable,
    fold_name,
    get_file_id,
    refuse_special_file,
    translate_output_errors,
)
from nightrender.metadata.provenance import Provenance, read_provenance

#: Pixel phones name one capture's files PXL_1.RAW-01.COVER.jpg and PXL_1.RAW-02.ORIGINAL.dng.
_PIXEL_STEM_SUFFIX = re.compile(r"(?:\.night)?\.raw-\d\d\..*")


class WriteGuard:
    """The check before every write, which `overwrite` does not bypass."""

    def __init__(self, read_paths: Iterable[str | os.PathLike[str]]) -> None:
        """Protect `read_paths`, which are all the files that the run reads, and their sidecars."""
        self._read_file_ids = {get_file_id(file) for path in read_paths for file in list_source_files(path)}
        self._capture_names: dict[Path, set[str]] = {}

    def check_replaceable(self, path: Path) -> None:
        """Raise OutputError if `path` is a special file, a file that the run reads, or a camera's file."""
        with translate_output_errors(path):
            refuse_special_file(path)
            if description := self._describe_original(path):
                raise OutputError(path, f"is {description}, and is never overwritten; write somewhere else")

    def _describe_original(self, path: Path) -> str | None:
        if get_file_id(path) in self._read_file_ids:
            return "an input"
        if not path.is_file():
            return None
        if is_camera_raw(path):
            return "a RAW file"
        if read_provenance(path) is not None:
            return None
        if is_raw_name(path):  # damaged beyond recognition, but perhaps recoverable
            return "a RAW file"
        if _is_ntire_sidecar(path):
            return "a RAW file's metadata"
        if infer_format(path) == "jpg" and get_capture_name(path) in self._list_capture_names(path.parent):
            return "a camera's JPEG"
        return None

    def _list_capture_names(self, directory: Path) -> set[str]:
        if directory not in self._capture_names:
            raw_files = (path for path in directory.iterdir() if path.suffix.lower() in RAW_SUFFIXES)
            self._capture_names[directory] = set(map(get_capture_name, raw_files))
        return self._capture_names[directory]


@dataclass(frozen=True)
class Destination:
    """The path of one image or video, under the overwrite policy."""

    path: Path
    guard: WriteGuard
    overwrite: bool

    def has_existing_output(self) -> bool:
        """Return whether an earlier output is there and stays, so that `verify_provenance` must follow.

        Raises:
            OutputError: If any other file is there that must not be replaced, or the path is not writable.
        """
        self.guard.check_replaceable(self.path)
        if self.overwrite or not os.path.lexists(self.path):
            check_writable(self.path)
            return False
        self._read_existing_provenance()
        return True

    def verify_provenance(self, record: Provenance) -> Provenance:
        """Return the existing output's record.

        Raises:
            OutputError: Unless the output is complete and is the one that `record` describes.
        """
        remedy = "pass --overwrite to replace it"
        existing_record = self._read_existing_provenance()
        if difference := record.describe_difference(existing_record):
            raise OutputError(self.path, f"already exists, made {difference}; {remedy}")
        with translate_output_errors(self.path):
            if not is_complete(self.path):
                raise OutputError(self.path, f"already exists, but is truncated, damaged or edited; {remedy}")
        return existing_record

    def write_output(self, record: Provenance, write: Callable[[], None]) -> bool:
        """Call `write`, which writes the path atomically.

        Returns:
            False if another run has written the output that `record` describes in the meantime.
        """
        self.guard.check_replaceable(self.path)
        try:
            write()
        except OutputError as error:
            if error.cause != EXISTS:
                raise
            self.verify_provenance(record)
            return False
        return True

    def _read_existing_provenance(self) -> Provenance:
        record = read_provenance(self.path)
        if record is None:
            raise OutputError(self.path, EXISTS)
        return record


def get_capture_name(path: Path) -> str:
    """Return the folded stem that one capture's files share: "a" for a.CR2, a.JPG, a.CR2.xmp and ._a.CR2."""
    stem = Path(fold_name(path.name).removeprefix("._")).stem
    if path.suffix.lower() not in RAW_SUFFIXES and Path(stem).suffix in {*RAW_SUFFIXES, ".jpg"}:
        stem = Path(stem).stem
    return _PIXEL_STEM_SUFFIX.sub("", stem)


def _is_ntire_sidecar(path: Path) -> bool:
    mosaics = (path.with_suffix(suffix) for suffix in (".png", ".PNG"))
    return path.suffix.lower() == ".json" and any(map(is_camera_raw, mosaics))
