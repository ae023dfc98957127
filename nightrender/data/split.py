"""Splitting pairs into a training set and a held-out set."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from nightrender.data.images import read_input_file
from nightrender.data.layout import Pair, PairSet
from nightrender.errors import InputError, UsageError
from nightrender.filesystem import fold_name


class Split(NamedTuple):
    training: list[Pair]
    held_out: list[Pair]


def split_by_fraction(pairs: Sequence[Pair], fraction: float) -> Split:
    """Hold out a `fraction` of the pairs, chosen by their names alone, so on any machine and with any seed.

    A positive fraction holds out at least one pair, unless that would leave none for training.
    """
    if not 0 <= fraction < 1:
        raise UsageError(f"--hold-out must be from 0 to under 1, not {fraction:g}")
    min_count = 1 if fraction > 0 else 0
    count = min(max(round(fraction * len(pairs)), min_count), len(pairs) - 1)
    return _partition_pairs(pairs, set(sorted(pairs, key=_hash_pair_name)[:count]))


def split_by_list(pairs: Sequence[Pair], path: Path) -> Split:
    """Hold out the pairs that a text file names, one per line, with or without directory and suffix.

    Raises:
        InputError: If the file is unreadable, is not UTF-8, or names an unknown pair.
    """
    try:
        lines = read_input_file(path).decode("utf-8-sig").splitlines()
    except UnicodeError as error:
        raise InputError(path, "is not UTF-8 text; save it as UTF-8") from error
    pairs_by_name = {fold_name(pair.name): pair for pair in pairs}
    held_out = set()
    for line in filter(None, map(str.strip, lines)):
        name = PurePosixPath(fold_name(line).replace("\\", "/"))
        candidates = [str(name), str(name.parent / name.stem), name.name, name.stem]
        matches = [pairs_by_name[candidate] for candidate in candidates if candidate in pairs_by_name]
        if not matches:
            raise InputError(path, f"names {line}, which is not among the pairs")
        held_out.add(matches[0])
    return _partition_pairs(pairs, held_out)


def build_split_record(pair_set: PairSet, split: Split, base_metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the "split" entry of a weights file's metadata. Its keys are a stored format.

    Args:
        base_metadata: The metadata of the weights that are being fine-tuned, or an empty mapping.
    """
    fingerprints = get_trained_fingerprints(base_metadata) | {pair.fingerprint for pair in split.training}
    return {
        "challenge": pair_set.is_ntire,
        "synthetic": pair_set.is_synthetic,
        "training": [pair.name for pair in split.training],
        "held_out": [pair.name for pair in split.held_out],
        "seen": sorted(fingerprints),
    }


def get_trained_fingerprints(metadata: Mapping[str, Any]) -> set[str]:
    """Return the fingerprint of every RAW file that the weights with this metadata were trained on."""
    return set(metadata.get("split", {}).get("seen", ()))


def _hash_pair_name(pair: Pair) -> bytes:
    return hashlib.sha256(fold_name(pair.name).encode(errors="backslashreplace")).digest()


def _partition_pairs(pairs: Sequence[Pair], held_out: set[Pair]) -> Split:
    return Split(
        [pair for pair in pairs if pair not in held_out], [pair for pair in pairs if pair in held_out]
    )
