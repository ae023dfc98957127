"""Worker processes, so that a file that crashes or hangs a decoder fails alone.

These are plain subprocesses. multiprocessing would run the caller's script again in each one, and its
pools break as a whole when one process dies.
"""

import faulthandler
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, Self, cast

from nightrender.errors import InputError, NightrenderError

#: Seconds that one file may take. The largest JPEG XL frames need about a tenth of this.
TIMEOUT = 300.0
_WORKER_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[1:];"
    " from nightrender.batch.worker_pool import serve_requests; serve_requests()"
)
#: Idle library threads must not spin beside the other workers, and file names must encode as in this process.
_WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_WAIT_POLICY": "PASSIVE",
    "PYTHONUTF8": str(sys.flags.utf8_mode),
}
#: Protocol 5 writes an array's own memory to the pipe, and reads it straight into the new array's.
_PICKLE_PROTOCOL = 5
_PIPE_BYTES = 1 << 20

Worker = subprocess.Popen[bytes]


class WorkerDiedError(InputError):
    """A worker crashed or timed out during a call."""


class BatchStoppedError(NightrenderError):
    def __init__(self) -> None:
        super().__init__("the batch was stopped")


class WorkerPool:
    """As many processes as there are concurrent calls, started on demand."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_stopped = False
        self._workers: list[Worker] = []
        self._idle_workers: list[Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_workers()
        for worker in list(self._workers):
            self._close_worker(worker)

    def prestart_worker(self) -> None:
        """Start a worker now, so that its imports overlap with the caller's."""
        with self._lock:
            self._idle_workers.append(self._start_worker())

    def call_function[Result](
        self,
        function: Callable[..., Result],
        *arguments: object,
        path: str | os.PathLike[str],
        file_count: int = 1,
        progress: Callable[..., None] | None = None,
    ) -> Result:
        """Return `function(*arguments)` from a worker.

        Args:
            path: The file that a crash, a timeout or an unexpected exception is attributed to.
            file_count: The factor on TIMEOUT.
            progress: If given, `function` gets a last argument that calls it and restarts the timeout.

        Raises:
            NightrenderError: For any failure.
        """
        timeout = TIMEOUT * file_count
        worker = self._acquire_worker()
        try:
            request = function, arguments, path, timeout, progress is not None
            message = _exchange_message(worker, request, path, timeout)
            while progress is not None and isinstance(message, _ProgressMessage):
                progress(*message.arguments)
                message = _exchange_message(worker, None, path, timeout)
        except BaseException:
            self._close_worker(worker)
            raise
        with self._lock:
            self._idle_workers.append(worker)
        if isinstance(message, NightrenderError):
            raise message
        return cast(Result, message)

    def release_idle_workers(self) -> None:
        """Free the memory of the workers that have no call. Later calls start new ones."""
        with self._lock:
            workers, self._idle_workers = self._idle_workers, []
        for worker in workers:
            worker.kill()

    def stop_workers(self) -> None:
        """Kill all workers. Calls in progress, and any later ones, fail."""
        with self._lock:
            self._is_stopped = True
            for worker in self._workers:
                worker.kill()

    def _acquire_worker(self) -> Worker:
        with self._lock:
            if self._is_stopped:
                raise BatchStoppedError
            while self._idle_workers:
                worker = self._idle_workers.pop()
                if worker.poll() is None:  # a worker that died while idle must not fail the next file
                    return worker
            return self._start_worker()

    def _start_worker(self) -> Worker:
        try:
            worker = subprocess.Popen(
                [sys.executable, "-c", _WORKER_SCRIPT, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # LibRaw and its codecs print warnings
                env=os.environ | _WORKER_ENVIRONMENT,
                start_new_session=True,  # only the parent handles Ctrl-C
            )
        except OSError as error:
            raise NightrenderError(f"cannot start a decoder process: {error}") from error
        self._workers.append(worker)
        if sys.platform == "linux":  # a larger pipe takes fewer context switches for each frame
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(cast(IO[bytes], worker.stdout), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return worker

    def _close_worker(self, worker: Worker) -> None:
        with self._lock, suppress(ValueError):
            self._workers.remove(worker)
        with suppress(OSError), worker:
            worker.kill()


class _ProgressMessage:
    def __init__(self, arguments: tuple[object, ...]) -> None:
        self.arguments = arguments


def wrap_exception(error: Exception, path: str | os.PathLike[str]) -> NightrenderError:
    """Return any error that one file caused as one that reads as a single line."""
    if isinstance(error, NightrenderError):
        return error
    if isinstance(error, MemoryError):
        return InputError(path, "there is not enough memory for this file")
    return InputError(path, f"failed unexpectedly ({type(error).__name__}: {error})")


def serve_requests() -> None:
    """Run a worker: answer requests until the parent's end of the pipe closes."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # keeps stray prints out of the replies
    import nightrender.preparation  # noqa: F401  (while the parent is busy with its own imports)

    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    while True:
        _send_message(replies, _answer_request(replies, *requests.get()))


def _exchange_message(worker: Worker, request: object, path: str | os.PathLike[str], timeout: float) -> Any:
    """Send `request` unless it is None, and return the worker's next message."""
    start_time = time.monotonic()
    try:
        if request is not None:
            _send_message(cast(IO[bytes], worker.stdin), request)
        return pickle.load(cast(IO[bytes], worker.stdout))
    except OSError, EOFError, pickle.UnpicklingError:
        if time.monotonic() - start_time >= timeout:
            cause = f"the decoder hung for {timeout:g} s; the file may be damaged"
        else:
            cause = "the decoder crashed; the file may be damaged, or memory ran out"
        raise WorkerDiedError(path, cause) from None


def _read_requests(requests: SimpleQueue[Any]) -> None:
    """Reading continues during a call, so that the worker exits as soon as its parent does."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _answer_request(
    replies: IO[bytes],
    function: Callable[..., object],
    arguments: tuple[object, ...],
    path: str | os.PathLike[str],
    timeout: float,
    has_progress: bool,
) -> object:
    def restart_timeout() -> None:
        faulthandler.dump_traceback_later(timeout, exit=True)  # works even while C code holds the GIL

    def send_progress(*progress_arguments: object) -> None:
        _send_message(replies, _ProgressMessage(progress_arguments))
        restart_timeout()

    restart_timeout()
    try:
        return function(*arguments, send_progress) if has_progress else function(*arguments)
    except Exception as error:
        return wrap_exception(error, path)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _send_message(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, _PICKLE_PROTOCOL)
    pipe.flush()
