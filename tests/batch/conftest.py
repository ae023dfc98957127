import sys
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import pytest

from nightrender import Batch, Renderer
from nightrender.batch import worker_pool
from nightrender.batch.run import BatchRunner
from nightrender.cli import main, render
from tests.batch import decoders
from tests.captures import write_capture


class PersistentPool(worker_pool.WorkerPool):
    """Keeps its workers between batches, because starting one takes longer than most tests."""

    def call_function(self, *arguments, **options):
        return super().call_function(decoders.call_in_directory, Path.cwd(), *arguments, **options)

    def prestart_worker(self):
        pass

    def release_idle_workers(self):
        pass

    def stop_workers(self):
        pass


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="package")
def renderer():
    return Renderer(device="cpu")


@pytest.fixture(scope="package")
def workers():
    with PersistentPool() as pool:
        yield pool


@pytest.fixture
def card(tmp_path):
    """A directory with a.dng, b.dng and c.dng."""
    for seed, stem in enumerate("abc"):
        write_capture(tmp_path / "card" / f"{stem}.dng", seed)
    return tmp_path / "card"


@pytest.fixture
def run_batch(renderer, workers):
    """As Batch(...).run(renderer), with shared workers."""

    def run(*arguments, runner_options=None, **options):
        runner = BatchRunner(Batch(*arguments, **options), workers, **runner_options or {})
        runner.run_batch(lambda: renderer.pipeline)
        return runner.report

    return run


@pytest.fixture
def run_command(monkeypatch, capfd, renderer, workers):
    """Run a command line in this process, with shared workers and, by default, the shared renderer."""
    load_pipeline = render._load_pipeline

    def load_shared_pipeline(model, device, tile, context):
        is_default = (model, device, tile) == ("fast", "auto", None)
        return renderer.pipeline if is_default else load_pipeline(model, device, tile, context)

    monkeypatch.setattr(worker_pool, "WorkerPool", lambda: nullcontext(workers))
    monkeypatch.setattr(render, "_load_pipeline", load_shared_pipeline)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["nightrender", *line.split(" ")])
        with pytest.raises(SystemExit) as exit_request:
            main()
        return CommandResult(exit_request.value.code, *capfd.readouterr())

    return run
