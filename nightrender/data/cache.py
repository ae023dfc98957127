"""A disk cache of decoded and aligned pairs, from which a crop can be read without reading the rest."""

import hashlib
import os
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nightrender.data.images import read_input_file
from nightrender.data.layout import Pair, PairSet, raise_input_errors
from nightrender.data.pairs import build_training_arrays
from nightrender.decoding.ntire import find_sidecar
from nightrender.errors import InputError
from nightrender.filesystem import atomic_write, clear_partial_files
from nightrender.frame import AnyArray, Rect

#: Part of the cache key. Increment it when the stored arrays change, to invalidate old files.
_CACHE_VERSION = 1
#: Decoding a 50 MP mosaic takes about half a gigabyte.
_MAX_WORKERS = 8


class CachedPair(NamedTuple):
    path: Path
    #: The size of the packed planes. The target is `scale` times as large.
    height: int
    width: int
    scale: int

    def read_crop(self, rect: Rect) -> tuple[NDArray[np.float16], NDArray[np.uint8]]:
        """Return the (h, w, 4) planes in `rect`, and the matching (h * scale, w * scale, 3) target."""
        target_rect = Rect(*(value * self.scale for value in rect))
        try:
            with safe_open(self.path, "numpy") as file:
                return file.get_slice("planes")[rect.slices], file.get_slice("target")[target_rect.slices]
        except (OSError, SafetensorError) as error:
            cause = f"cannot be read from the cache ({error}); run the same command to resume"
            raise InputError(self.path, cause) from error


def prepare_cache(
    pair_set: PairSet, directory: Path, on_pair_done: Callable[[], object] = lambda: None
) -> dict[Pair, CachedPair]:
    """Validate every pair, and cache those that are new or have changed.

    Raises:
        InputError: If any pair is unusable. It names all of them.
    """

    def try_cache_pair(pair: Pair) -> CachedPair | InputError:
        try:
            return _cache_pair(pair, directory)
        except InputError as error:
            return error
        finally:
            on_pair_done()

    clear_partial_files(directory)
    # Processes that share the directory each use their own order, which divides the work among them.
    order = random.Random().sample(pair_set.pairs, len(pair_set.pairs))
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_WORKERS)) as pool:
        results = dict(zip(order, pool.map(try_cache_pair, order), strict=True))
    errors = [result for pair in pair_set.pairs if isinstance(result := results[pair], InputError)]
    raise_input_errors(pair_set.directory, errors)
    return {pair: result for pair, result in results.items() if isinstance(result, CachedPair)}


def _cache_pair(pair: Pair, directory: Path) -> CachedPair:
    path = directory / f"{_compute_cache_key(pair)}.safetensors"
    try:
        return _open_cached_pair(path)
    except OSError, SafetensorError:  # missing or truncated
        planes, target = build_training_arrays(pair)
    arrays: dict[str, AnyArray] = {
        "planes": np.moveaxis(planes, 0, 2).astype(np.float16, order="C"),
        "target": np.ascontiguousarray(target),
    }
    with atomic_write(path, overwrite=True) as file:
        file.write(save(arrays))
    return _open_cached_pair(path)


def _open_cached_pair(path: Path) -> CachedPair:
    with safe_open(path, "numpy") as file:
        height, width, _ = file.get_slice("planes").get_shape()
        return CachedPair(path, height, width, file.get_slice("target").get_shape()[0] // height)


def _compute_cache_key(pair: Pair) -> str:
    digest = hashlib.sha256(f"{_CACHE_VERSION} {pair.fingerprint}".encode())
    for path in filter(None, [pair.target, find_sidecar(pair.raw)]):
        digest.update(read_input_file(path))
    return digest.hexdigest()[:24]
