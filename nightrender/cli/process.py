"""Keeping a command alive when its standard streams fail, and recognizing Ctrl-C in any exception."""

import errno
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, NoReturn, TextIO

from nightrender.cli.terminal import print_stderr

_STDERR_DESCRIPTOR = 2


class _FaultTolerantStream:
    """Wraps a text stream. After the first write error, which it keeps, further text is discarded."""

    def __init__(self, stream: TextIO) -> None:
        self.write_error: OSError | None = None
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call_stream(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._call_stream(self._stream.flush)

    def _call_stream(self, call: Callable[[], object]) -> None:
        try:
            call()
        except OSError as error:
            self.write_error = self.write_error or error
            # The buffer still holds the text, and the interpreter flushes it again at exit.
            with suppress(OSError), open(os.devnull, "wb") as null:  # noqa: PTH123
                os.dup2(null.fileno(), self._stream.fileno())


@contextmanager
def protect_standard_streams() -> Iterator[None]:
    """Let the block finish though stdout or stderr is closed, full or unable to encode a file name.

    If stdout lost text for any cause but a reader that has left, this reports it and exits with 1.
    """
    # A closed descriptor would be reused for an output file, which a C library's warnings would then corrupt.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= _STDERR_DESCRIPTOR:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    stdout, stderr = (_FaultTolerantStream(stream or io.StringIO()) for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            yield
        except SystemExit as exit_request:
            stdout.flush()
            if stdout.write_error is None or stdout.write_error.errno == errno.EPIPE:
                raise
            print_stderr(f"error: cannot write to standard output: {stdout.write_error.strerror}")
            sys.exit(exit_request.code or 1)


@contextmanager
def restore_interrupt() -> Iterator[None]:
    """After Ctrl-C, raise KeyboardInterrupt in place of whatever exception ends the block.

    An extension module whose import is interrupted raises an ImportError.
    """
    is_interrupted = False

    def raise_interrupt(*_: object) -> NoReturn:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    previous_handler = signal.getsignal(signal.SIGINT)
    if previous_handler != signal.SIG_IGN:  # as for a shell's background job
        signal.signal(signal.SIGINT, raise_interrupt)
    try:
        yield
    except BaseException:
        if not is_interrupted:
            raise
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, previous_handler)
