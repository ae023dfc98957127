"""What the writers and the container parsers of all formats share."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from nightrender.metadata.exif import Exif
from nightrender.settings import ColorSpace

_READ_CHUNK_BYTES = 1 << 20
_MAX_ENCODER_THREADS = 16


@dataclass(frozen=True)
class WriteOptions:
    """Everything that a writer needs besides the pixels."""

    exif: Exif
    xmp: bytes
    color_space: ColorSpace = "srgb"
    #: From 1 to 100. Lossless formats ignore it.
    quality: int = 100


class ByteRange(NamedTuple):
    offset: int
    length: int

    @property
    def end(self) -> int:
        return self.offset + self.length


class ContainerError(Exception):
    """Internal: a file is truncated, or its structure is invalid."""


def get_file_size(file: BinaryIO) -> int:
    return file.seek(0, os.SEEK_END)


def read_exactly(file: BinaryIO, offset: int, length: int) -> bytes:
    """Return `length` bytes from `offset`, or raise ContainerError if the file ends before them."""
    file_size = get_file_size(file)
    if min(offset, length) < 0 or offset + length > file_size:
        raise ContainerError(f"{length} bytes at offset {offset} are outside the file of {file_size} bytes")
    file.seek(offset)
    return file.read(length)


def read_chunks(file: BinaryIO, ranges: Iterable[ByteRange]) -> Iterator[bytes]:
    """Yield the content of `ranges` in pieces of bounded size."""
    for byte_range in ranges:
        for offset in range(byte_range.offset, byte_range.end, _READ_CHUNK_BYTES):
            yield read_exactly(file, offset, min(_READ_CHUNK_BYTES, byte_range.end - offset))


def encode_in_parallel[Part](encode: Callable[[Part], bytes], parts: Iterable[Part]) -> Iterator[bytes]:
    """Yield `encode(part)` in order, computed on all cores with a bounded number of pending results."""
    thread_count = min(os.process_cpu_count() or 1, _MAX_ENCODER_THREADS)
    with ThreadPoolExecutor(thread_count, thread_name_prefix="nightrender-encode") as executor:
        yield from executor.map(encode, parts, buffersize=4 * thread_count)
