"""Functions for workers, most of which misbehave. Workers import this module, so it stays light."""

import os
import signal
import time

from nightrender.preparation import prepare_capture


def call_in_directory(directory, function, *arguments):
    os.chdir(directory)
    return function(*arguments)


def load_with_crash(paths, settings, spec=None, progress=None):
    """Load sources as a worker does, but kill the process for a path with "crash" in its name."""
    if any("crash" in path.name for path in paths):
        os.kill(os.getpid(), signal.SIGKILL)
    return prepare_capture(paths, settings, progress), None


def probe_with_crash(path, settings):
    load_with_crash([path], settings)


def write_pid_and_hang(path):
    path.write_text(str(os.getpid()))
    time.sleep(60)


def print_and_get_pid():
    os.write(1, b"noise")
    os.write(2, b"noise")
    return os.getpid()


def raise_unexpected_error():
    raise ZeroDivisionError("oops")


def count_steps(step_count, progress):
    for step in range(step_count):
        progress(step, step_count)
    return step_count
