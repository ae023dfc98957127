import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from nightrender.models import PHVIISPNet
from nightrender.models.loading import save_weights
from nightrender.weights.config import make_paired_config
from nightrender.weights.serialization import read_weights
from testkit.networks import TINY_CONFIG
from tests.data.pairs import write_ntire_layout
from tests.evaluation.command import run_command

SHORT_RUN = ["--steps", "3", "--batch", "2", "--crop", "16", "--precision", "fp32", "--device", "cpu"]


@pytest.fixture(autouse=True)
def skip_graph_export(monkeypatch):
    """Export takes seconds. The subprocess test below includes it."""
    monkeypatch.setattr("nightrender.models.export.embed_graphs", lambda _: None)


def test_two_processes_match_one_and_write_graphs(pairs_directory, tmp_path):
    torch.manual_seed(0)
    save_weights(PHVIISPNet(make_paired_config(TINY_CONFIG, 2)), start := tmp_path / "start.safetensors")
    arguments = ["train", pairs_directory, "--from", start, *SHORT_RUN, "-o"]
    assert run_command(*arguments, tmp_path / "one").code == 0
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--rdzv-backend",
        "c10d",
    ]
    launcher += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    result = subprocess.run(
        [*launcher, "-m", "nightrender", *arguments, tmp_path / "two"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.stdout.splitlines() == [str(tmp_path / "two/model.safetensors")], result.stderr
    assert "infer-packed" in read_weights(tmp_path / "two/model.safetensors").graphs
    one, two, untrained = (
        np.concatenate([tensor.ravel() for _, tensor in sorted(read_weights(path).tensors.items())])
        for path in (tmp_path / "one/model.safetensors", tmp_path / "two/model.safetensors", start)
    )
    assert np.abs(two - one).mean() < np.abs(untrained - one).mean() / 20


def test_no_data_trains_linear_model_on_generated_scenes(tmp_path):
    assert run_command("train", "-o", tmp_path, *SHORT_RUN, "--recipe", "ntire", "--loss", "fdm=0").code == 0
    weights = read_weights(tmp_path / "model.safetensors")
    assert (weights.config.output, weights.metadata["data"]) == ("linear", "generated scenes")


def test_redirected_run_prints_progress_between_validations(tmp_path, monkeypatch):
    monkeypatch.setattr("nightrender.training.trainer._REPORT_INTERVAL_SECONDS", 0)
    result = run_command("train", "-o", tmp_path, *SHORT_RUN, "--optimiser", "adamw")
    assert re.search(r"^step 1 of 3: loss \d", result.errors, re.MULTILINE)
    assert re.search(r"^step 3 of 3: loss .*, validation .* dB", result.errors, re.MULTILINE)


def test_openmp_wait_policy_is_set_before_torch_is_imported():
    """Spinning OpenMP threads multiply a run's CPU time on a busy machine."""
    script = """
import os, sys
from nightrender.cli import main

def exit_at_torch_import(event, arguments):
    if event == "import" and arguments[0] == "torch":
        print(os.environ.get("OMP_WAIT_POLICY"), flush=True)
        os._exit(0)

sys.addaudithook(exit_at_torch_import)
main()
"""
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    command = [sys.executable, "-c", script, "train", "-o", "unused"]
    assert subprocess.run(command, env=environment, capture_output=True, text=True).stdout == "PASSIVE\n"


def test_invalid_data_is_named_before_training(tmp_path):
    data = write_ntire_layout(tmp_path / "data")
    (data / "sony/310.JPG").unlink()
    result = run_command("train", data, "-o", tmp_path / "run", "--recipe", "ntire")
    assert (result.code, result.errors.count("\n")) == (1, 1)
    assert "310.png: has no" in result.errors
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "options", [["--recipe", "best"], ["--crop", "33"], ["--loss", "vgg=1"], ["--lr", "inf"]]
)
def test_invalid_option_is_named(tmp_path, options):
    result = run_command("train", "-o", tmp_path / "run", *options)
    assert result.code == 2 and options[1] in result.errors
