"""Measure the time and memory of a command, with its child processes."""

import resource
import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

_SAMPLING_INTERVAL = 0.02
#: Listing the child processes is slow, so it is done once in this many samples.
_LISTING_PERIOD = 10


class Usage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    #: The peak of the summed resident memory.
    megabytes: float


def measure_usage(command):
    """Run `command` without its output, and exit if it fails."""
    start_time, start_cpu_time, peak_bytes = time.perf_counter(), _get_child_cpu_time(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    processes, sample_index = [process], 0
    while process.poll() is None:
        with suppress(psutil.Error):
            if sample_index % _LISTING_PERIOD == 0:
                processes = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
        sample_index += 1
        time.sleep(_SAMPLING_INTERVAL)
    if process.returncode:
        raise SystemExit(f"exit code {process.returncode}: {command}")
    return Usage(time.perf_counter() - start_time, _get_child_cpu_time() - start_cpu_time, peak_bytes / 1e6)


def _get_child_cpu_time():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
