import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from nightrender import InputError
from nightrender.batch import worker_pool
from tests.batch import decoders
from tests.batch.helpers import make_environment


def test_worker_survives_errors_and_is_replaced_after_timeout(tmp_path, monkeypatch, capfd):
    path = tmp_path / "a.dng"
    with worker_pool.WorkerPool() as pool:
        first_pid = pool.call_function(decoders.print_and_get_pid, path=path)
        with pytest.raises(InputError, match=r"a\.dng: .*ZeroDivisionError: oops"):
            pool.call_function(decoders.raise_unexpected_error, path=path)
        assert pool.call_function(decoders.print_and_get_pid, path=path) == first_pid
        with monkeypatch.context() as patch, pytest.raises(InputError, match=r"a\.dng: the decoder hung"):
            patch.setattr(worker_pool, "TIMEOUT", 0.2)
            pool.call_function(decoders.write_pid_and_hang, path, path=path)
        second_pid = pool.call_function(decoders.print_and_get_pid, path=path)
    assert second_pid != first_pid
    assert capfd.readouterr() == ("", "")
    with pytest.raises(ProcessLookupError):
        os.kill(second_pid, 0)


def test_worker_forwards_progress_in_order(workers):
    calls = []
    result = workers.call_function(
        decoders.count_steps, 3, path="a.dng", progress=lambda *step: calls.append(step)
    )
    assert (result, calls) == (3, [(0, 3), (1, 3), (2, 3)])


@pytest.mark.skipif(sys.platform != "linux", reason="watches a process that is not its child")
def test_busy_worker_exits_with_parent_script_that_has_no_main_guard(tmp_path):
    pid_file = tmp_path / "pid"
    (tmp_path / "script.py").write_text(
        "import pathlib, sys; from tests.batch import decoders\n"
        "from nightrender.batch.worker_pool import WorkerPool\n"
        "WorkerPool().call_function(decoders.write_pid_and_hang, pathlib.Path(sys.argv[1]), path='a.dng')"
    )
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py", pid_file], env=make_environment()
    ) as parent:
        while not (pid_file.exists() and pid_file.read_text()):
            assert parent.poll() is None
            time.sleep(0.02)
        worker = psutil.Process(int(pid_file.read_text()))
        parent.kill()
    deadline = time.monotonic() + 30
    with suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:  # an orphan may never be reaped
            assert time.monotonic() < deadline
            time.sleep(0.02)
