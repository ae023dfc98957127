"""The path of each output. The same inputs get the same paths, in any order and on any rerun."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from nightrender.batch.discovery import InputFile
from nightrender.encoding.formats import FORMAT_NAMES, infer_format
from nightrender.errors import UsageError
from nightrender.filesystem import fold_name, restore_utf8
from nightrender.metadata.provenance import read_provenance
from nightrender.settings import FilePath

_MERGE_MARKER = "-merged"
#: Matches a suffix that reads as a file type, but not the end of "2026.11.05" or "night.v2".
_FILE_TYPE_SUFFIX = re.compile(r"\.(?!v?[0-9]+$)[a-z0-9]{2,5}", re.IGNORECASE)


def is_file_destination(destination: FilePath) -> bool:
    """Return whether -o names one output file rather than a directory.

    Raises:
        UsageError: If it reads as a file name, but its suffix is not an output format.
    """
    name, path = os.fspath(destination), Path(destination)
    if name.endswith(("/", os.sep)) or path.is_dir():
        return False
    if infer_format(path) is None and _FILE_TYPE_SUFFIX.fullmatch(path.suffix):
        raise UsageError(
            f"{name}: {path.suffix} is not an output format; use {FORMAT_NAMES},"
            " or end a directory's name with /"
        )
    return infer_format(path) is not None


def assign_output_paths(
    groups: Sequence[Sequence[InputFile]], output_directory: Path | None, suffix: str
) -> list[Path]:
    """Name each group's output after its first file: a.dng gives a.jpg, or a-merged.jpg with others.

    Outputs that would share a path get longer ones, such as a.dng.jpg and a.CR2.jpg.
    """
    candidates = [_list_candidates(group, output_directory, suffix) for group in groups]
    paths = _resolve_collisions(candidates)
    assigned_keys = set(map(get_path_key, paths))
    long_path_counts = Counter(get_path_key(long_path) for _, long_path, *_ in candidates)
    for index, (short_path, long_path, *_) in enumerate(candidates):
        if long_path_counts[get_path_key(long_path)] == 1:
            path = _reuse_existing_path(groups[index][0].path, paths[index], short_path, long_path)
            if get_path_key(path) not in assigned_keys:
                paths[index] = path
    return paths


def get_path_key(path: Path) -> str:
    """Return a key that is equal for paths that a card, or most Macs and PCs, would not tell apart."""
    return fold_name(os.path.abspath(path))  # noqa: PTH100


def _list_candidates(group: Sequence[InputFile], output_directory: Path | None, suffix: str) -> list[Path]:
    """Return paths of increasing length. The last, with a hash of the input's whole path, is unique."""
    file = group[0]
    root_name = Path(os.path.realpath(file.root)).name
    path_hash = zlib.crc32(os.fsencode(Path(os.path.realpath(file.path.parent), file.path.name)))
    name, marker = file.path.name, _MERGE_MARKER if len(group) > 1 else ""
    stems = (file.path.stem, name, f"{name}.{root_name}", f"{name}.{path_hash:08x}")
    parent = file.get_output_parent(output_directory)
    return [parent / f"{stem}{marker}.{suffix}" for stem in stems]


def _resolve_collisions(candidates: list[list[Path]]) -> list[Path]:
    """Advance every input whose path is shared to its next candidate, until none is shared."""
    while True:
        counts = Counter(get_path_key(paths[0]) for paths in candidates)
        advanced = [
            paths[1:] if counts[get_path_key(paths[0])] > 1 and len(paths) > 1 else paths
            for paths in candidates
        ]
        if advanced == candidates:
            return [paths[0] for paths in candidates]
        candidates = advanced


def _reuse_existing_path(source: Path, assigned_path: Path, short_path: Path, long_path: Path) -> Path:
    """Keep an earlier run's paths, though an input with the same stem has been added or removed since."""
    paths = dict.fromkeys((assigned_path, short_path, long_path))
    source_names = {path: record.source for path in paths if (record := read_provenance(path))}
    for path, source_name in source_names.items():
        if source_name == restore_utf8(source.name):
            return path
    if assigned_path == short_path and short_path in source_names:
        has_same_stem = fold_name(Path(source_names[short_path]).stem) == fold_name(source.stem)
        return long_path if has_same_stem else short_path
    return assigned_path
