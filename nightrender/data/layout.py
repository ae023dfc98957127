"""Detecting a dataset's layout from its contents, and matching each RAW file with its target image.

One rule covers the NTIRE data's raw/ and sony/ as well as a camera's RAW + JPEG: a RAW file's target is the
image with the same stem beside it or, failing that, the only one with that stem elsewhere in the dataset.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nightrender.data.images import IMAGE_SUFFIXES
from nightrender.decoding import is_raw_name
from nightrender.decoding.ntire import read_ntire_metadata
from nightrender.errors import InputError
from nightrender.filesystem import fold_name, walk_directory

#: A file of this name marks a dataset as generated, so that no report presents it as real.
SYNTHETIC_MARKER = "SYNTHETIC"
NTIRE_RAW_DIRECTORY, NTIRE_TARGET_DIRECTORY = "raw", "sony"
_MAX_LISTED_ERRORS = 10
_FINGERPRINT_BLOCK_COUNT, _FINGERPRINT_BLOCK_BYTES = 16, 1 << 14


@dataclass(frozen=True)
class Pair:
    #: The RAW file's path without its suffix, relative to the common directory of all RAW files.
    name: str
    raw: Path
    target: Path
    #: The `huawei_bounds` of an NTIRE 2025 scene, whose target has a pixel grid of its own.
    bounds: tuple[int, int, int, int] | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the RAW file's size and of evenly spaced blocks. It is stored in weights files."""
        size = self.raw.stat().st_size
        digest = hashlib.sha256(str(size).encode())
        with self.raw.open("rb") as file:
            for offset in range(0, size, max(size // _FINGERPRINT_BLOCK_COUNT, _FINGERPRINT_BLOCK_BYTES)):
                file.seek(offset)
                digest.update(file.read(_FINGERPRINT_BLOCK_BYTES))
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class PairSet:
    directory: Path
    pairs: tuple[Pair, ...]

    @property
    def is_ntire(self) -> bool:
        return any(pair.bounds for pair in self.pairs)

    @property
    def is_synthetic(self) -> bool:
        return (self.directory / SYNTHETIC_MARKER).is_file()


def find_pairs(directory: Path, exclude: Iterable[Path | None] = ()) -> PairSet | None:
    """Return the pairs under `directory`, or None if it holds images and no RAW files.

    Args:
        exclude: Subdirectories to skip.

    Raises:
        InputError: If there are no files, or a file has no unique counterpart. It names every such file.
    """
    files = _list_visible_files(directory, exclude)
    raw_paths = [path for path in files if is_raw_name(path) or _is_in_ntire_raw_directory(path)]
    image_paths = sorted({path for path in files if path.suffix.lower() in IMAGE_SUFFIXES} - set(raw_paths))
    if not raw_paths:
        if not image_paths:
            raise InputError(directory, "holds no RAW files and no images; unpack any archives into it first")
        return None
    pairs, errors = _match_pairs(raw_paths, image_paths)
    pair_set = PairSet(directory, tuple(pairs))
    if pair_set.is_ntire:
        cause = "has no huawei_bounds, unlike other files here"
        errors += [InputError(pair.raw, cause) for pair in pairs if not pair.bounds]
    paired_directories = {path.parent for pair in pairs for path in (pair.raw, pair.target)}
    raw_stems = {fold_name(path.stem) for path in raw_paths}
    for path in image_paths:
        if path.parent in paired_directories and fold_name(path.stem) not in raw_stems:
            errors.append(InputError(path, "has no RAW file of the same name"))
    raise_input_errors(directory, errors)
    return pair_set


def find_unpaired_images(directory: Path, exclude: Iterable[Path | None] = ()) -> PairSet:
    """Return the images under `directory`, each as a pair whose source and target are the same file."""
    files = _list_visible_files(directory, exclude)
    paths = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    return PairSet(directory, tuple(Pair(_get_pair_name(path, directory), path, path) for path in paths))


def raise_input_errors(directory: Path, errors: Sequence[InputError]) -> None:
    """Raise one InputError that summarizes `errors`, unless there are none."""
    if len(errors) == 1:
        raise errors[0]
    if errors:
        lines = [f"{os.path.relpath(error.path, directory)}: {error.cause}" for error in errors]
        if len(lines) > _MAX_LISTED_ERRORS:
            lines[_MAX_LISTED_ERRORS:] = ["..."]
        raise InputError(directory, f"{len(errors)} files cannot be used | {' | '.join(lines)}")


def _list_visible_files(directory: Path, exclude: Iterable[Path | None]) -> list[Path]:
    paths = walk_directory(directory, exclude=filter(None, exclude))
    return [path for path in paths if not path.name.startswith(".")]


def _get_pair_name(path: Path, root: Path | str) -> str:
    return path.relative_to(root).with_suffix("").as_posix()


def _is_in_ntire_raw_directory(path: Path) -> bool:
    """Return whether `path` is an NTIRE mosaic by its location. Without its JSON it looks like any PNG."""
    if path.suffix.lower() != ".png" or path.parent.name.lower() != NTIRE_RAW_DIRECTORY:
        return False
    return any((parent / NTIRE_TARGET_DIRECTORY).is_dir() for parent in path.parents[1:3])


def _match_pairs(
    raw_paths: Sequence[Path], image_paths: Sequence[Path]
) -> tuple[list[Pair], list[InputError]]:
    root = os.path.commonpath([path.parent for path in raw_paths])
    images_by_stem = defaultdict(list)
    for path in image_paths:
        images_by_stem[fold_name(path.stem)].append(path)
    pairs_by_target: dict[Path, Pair] = {}
    errors = []
    for raw in raw_paths:
        try:
            bounds = read_ntire_metadata(raw).bounds if raw.suffix.lower() == ".png" else None
            target = _find_target_image(raw, images_by_stem[fold_name(raw.stem)])
            if target in pairs_by_target:
                raise InputError(raw, f"shares its target image with {pairs_by_target[target].raw}; keep one")
            pairs_by_target[target] = Pair(_get_pair_name(raw, root), raw, target, bounds)
        except InputError as error:
            errors.append(error)
    return list(pairs_by_target.values()), errors


def _find_target_image(raw: Path, candidates: list[Path]) -> Path:
    """Return the nearest of the `candidates`, which all have the stem of `raw`."""
    if not os.access(raw, os.R_OK):
        raise InputError(raw, "cannot be read: no permission" if raw.exists() else "is a broken link")
    is_png = raw.suffix.lower() == ".png"
    matches = (
        [path for path in candidates if path.parent == raw.parent]
        or [path for path in candidates if is_png and path.parent.name == NTIRE_TARGET_DIRECTORY]
        or [path for path in candidates if path.parent.name == raw.parent.name]
        or [path for path in candidates if path.parent.parent == raw.parent.parent]
        or candidates
    )
    if not matches:
        raise InputError(raw, "has no image of the same name")
    if len(matches) > 1:
        raise InputError(raw, f"could belong to {matches[0]} or {matches[1]}; keep one")
    return matches[0]
