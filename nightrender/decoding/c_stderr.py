"""Suppression of what C libraries print to their standard error stream."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_lock = threading.Lock()
_saved_streams: list[int | None] = []


@contextmanager
def suppress_c_stderr() -> Iterator[None]:
    """Point C's `stderr` at the null device. Any number of threads may be inside at once.

    File descriptor 2 stays as it is, so Python's own messages and progress bars are not lost meanwhile.
    This does nothing where the C library's stream cannot be reassigned, as on Windows and with musl.
    """
    with _lock:
        stream, null = _load_streams()
        _saved_streams.append(stream.value)
        stream.value = null
    try:
        yield
    finally:
        with _lock:
            stream.value = _saved_streams.pop()


@cache
def _load_streams() -> tuple[ctypes.c_void_p, int | None]:
    """Return C's `stderr` variable, or an unused pointer where it cannot be reassigned, and a null stream."""
    libc = None if sys.platform == "win32" else ctypes.CDLL(None)
    if libc is None or not (sys.platform == "darwin" or hasattr(libc, "gnu_get_libc_version")):
        return ctypes.c_void_p(), None
    stream = ctypes.c_void_p.in_dll(libc, "__stderrp" if sys.platform == "darwin" else "stderr")
    libc.fopen.restype = ctypes.c_void_p
    return stream, libc.fopen(os.devnull.encode(), b"w") or stream.value
