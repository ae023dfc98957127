"""From the files and directories that were named to the RAW files to render."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from nightrender.batch.report import Outcome
from nightrender.decoding.detection import is_camera_raw, is_raw_name
from nightrender.encoding.destination import get_capture_name
from nightrender.encoding.formats import infer_format
from nightrender.errors import InputError
from nightrender.filesystem import fold_name, get_file_id, walk_directory
from nightrender.metadata.provenance import Provenance, read_provenance
from nightrender.render_parameters import hash_files

DEFAULT_DIRECTORY_NAME = "rendered"


@dataclass(frozen=True)
class InputFile:
    path: Path
    #: The directory that was named, or the parent of a file that was.
    root: Path
    #: Whether the file itself was named.
    is_named: bool

    def get_output_root(self, output_directory: Path | None) -> Path:
        """Return `output_directory`, or the default for this file if it is None."""
        return self.root / DEFAULT_DIRECTORY_NAME if output_directory is None else output_directory

    def get_output_parent(self, output_directory: Path | None) -> Path:
        """Return the directory of this file's output, which mirrors its subdirectory under `root`."""
        return self.get_output_root(output_directory) / self.path.parent.relative_to(self.root)


@dataclass
class Inputs:
    files: list[InputFile] = field(default_factory=list)
    #: An outcome for each named path that gives no file to render, and for each unreadable directory.
    outcomes: list[Outcome] = field(default_factory=list)

    def add_skipped(self, path: Path, reason: str) -> None:
        self.outcomes.append(Outcome(str(path), None, "skipped", reason=reason))

    def add_error(self, error: InputError) -> None:
        self.outcomes.append(Outcome(error.path, None, "failed", str(error)))


def find_inputs(
    paths: Sequence[Path],
    output_directory: Path | None,
    *,
    recursive: bool,
    calibration_files: Iterable[Path] = (),
) -> Inputs:
    """Find each RAW file once, a directory's in natural order. A named file is tried whatever its suffix."""
    inputs = Inputs()
    paths = list(dict.fromkeys(paths))
    directories = {path for path in paths if path.is_dir()}
    captures = {
        (path.parent, get_capture_name(path))
        for path in paths
        if path not in directories and is_raw_name(path)
    }
    # After an earlier run, a shell's `card/*` names its output directory too.
    output_roots = {output_directory or parent / DEFAULT_DIRECTORY_NAME for parent, _ in captures}
    output_root_ids = set(map(get_file_id, output_roots))
    candidates = []
    for path in paths:
        if path in directories:
            raw_paths = _list_raw_files(path, recursive, inputs, get_file_id(path) in output_root_ids)
            candidates += [InputFile(raw_path, path, is_named=False) for raw_path in raw_paths]
        elif (path.parent, get_capture_name(path)) in captures and _is_companion(path):
            inputs.add_skipped(path, "is a companion JPEG or sidecar of a RAW input")
        else:
            candidates.append(InputFile(path, path.parent, is_named=True))

    files = _remove_duplicates(candidates)
    reasons = _find_earlier_outputs(files, output_directory)
    calibration_ids = set(map(get_file_id, calibration_files))
    for file in files:
        if calibration_ids and get_file_id(file.path) in calibration_ids:
            reasons[file] = "is a calibration frame"
        if file not in reasons:
            inputs.files.append(file)
        elif file.is_named:
            inputs.add_skipped(file.path, reasons[file])
    excluded_roots = {file.root: None for file in reasons if not file.is_named}
    used_roots = {file.root for file in inputs.files}
    for root in excluded_roots:
        if root not in used_roots:
            inputs.add_skipped(root, "holds only calibration frames or outputs of other inputs")
    return inputs


def _list_raw_files(directory: Path, recursive: bool, inputs: Inputs, is_output_root: bool) -> list[Path]:
    """If there are none, this adds the directory's outcome to `inputs`."""
    outcome_count = len(inputs.outcomes)
    files = list(
        filter(_is_raw_file, walk_directory(directory, recursive=recursive, on_error=inputs.add_error))
    )
    if files or len(inputs.outcomes) > outcome_count:
        return files
    if not recursive and any(map(is_raw_name, walk_directory(directory, on_error=lambda error: None))):
        inputs.add_error(InputError(directory, "holds no RAW files; its subdirectories do: pass --recursive"))
    elif is_output_root:
        inputs.add_skipped(directory, "is the output directory")
    else:
        inputs.add_error(InputError(directory, "holds no RAW files"))
    return []


def _is_raw_file(path: Path) -> bool:
    """Some cameras give their RAW files the suffix .tif, so those are recognized by content."""
    with suppress(OSError):
        return is_raw_name(path) or (infer_format(path) == "tif" and is_camera_raw(path))
    return False


def _is_companion(path: Path) -> bool:
    """Return whether a file that shares a RAW file's stem exists and is not itself a RAW file."""
    with suppress(OSError):
        return os.path.lexists(path) and not is_raw_name(path) and not is_camera_raw(path)
    return False


def _remove_duplicates(files: Iterable[InputFile]) -> list[InputFile]:
    resolve_directory = cache(os.path.realpath)
    unique: dict[tuple[str, str], InputFile] = {}
    for file in files:
        key = resolve_directory(file.path.parent), file.path.name
        first = unique.setdefault(key, file)
        unique[key] = InputFile(first.path, first.root, first.is_named or file.is_named)
    return list(unique.values())


def _find_earlier_outputs(files: Sequence[InputFile], output_directory: Path | None) -> dict[InputFile, str]:
    """Find the files that were rendered from other inputs, and return a skip reason for each."""
    records = {file: read_provenance(file.path) for file in files if infer_format(file.path)}
    originals_by_name = defaultdict(list)
    for file in files:
        if records.get(file) is None:
            originals_by_name[fold_name(file.path.name)].append(file)

    @cache
    def list_output_parents(name: str) -> set[Path]:
        return {file.get_output_parent(output_directory).absolute() for file in originals_by_name[name]}

    @cache
    def list_digests(name: str, merged_names: tuple[str, ...]) -> set[str]:
        digests = set()
        for original in originals_by_name[name]:
            with suppress(InputError):
                digests.add(hash_files(find_siblings(original, merged_names) or [original.path]))
        return digests

    def find_siblings(file: InputFile, names: Iterable[str]) -> list[Path]:
        namesakes = (other.path for name in names for other in originals_by_name[fold_name(name)])
        return [path for path in namesakes if path.parent == file.path.parent]

    def is_derived(file: InputFile, record: Provenance) -> bool:
        name = fold_name(record.source)
        if infer_format(file.path) != "dng":  # it could not be rendered in any case
            return bool(originals_by_name[name])
        # A recursive walk also enters the output directory. There, the location saves hashing every input.
        is_nested = file.path.parent != file.root
        if is_nested and file.path.parent.absolute() in list_output_parents(name):
            return True
        return record.digest in list_digests(name, record.merged_sources)

    return {
        file: "was rendered from another input"
        for file, record in records.items()
        if record and is_derived(file, record) and not is_camera_raw(file.path)
    }
