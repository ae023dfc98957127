"""The command in a process of its own: signals, standard streams, locale, imports and torchrun."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nightrender.inference.factory import has_onnx_runtime
from tests.batch.helpers import COMMAND, make_environment, read_files, read_pixels, write_timed_capture
from tests.captures import write_capture

#: Sends SIGINT during the import of a module, and raises another error for it, as extension modules do.
INTERRUPTED_IMPORT_SCRIPT = """
import signal, sys
from nightrender.cli import main

class Finder:
    def find_spec(self, name, *_):
        if name == "{module}":
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                pass
            raise ImportError("initialization failed")

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
main()
"""


def run_process(command, environment=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(
        command, env=make_environment(**environment or {}), text=True, timeout=300, **options
    )


def restore_sigint_handler():
    """A shell's background jobs inherit an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_killed_and_interrupted_batch_resumes_to_complete_images(run_command):
    file_count = 12
    for seed in range(file_count):
        write_capture(Path(f"card/{seed}.dng"), seed, size=(256, 384))
    Path("card/bad.dng").write_bytes(b"II*\0")
    output_directory, line = Path("card/rendered"), "render card --report report.json"
    for signal_number, exit_code in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        target_count = len(list(output_directory.glob("*.jpg"))) + 1
        with subprocess.Popen(
            [*COMMAND, *line.split()],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=make_environment(),
            preexec_fn=restore_sigint_handler,
        ) as process:
            while len(list(output_directory.glob("*.jpg"))) < target_count and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(signal_number)
            messages = process.communicate()[0]
        assert process.returncode == exit_code
    assert "run it again to resume" in messages and "Traceback" not in messages
    done_count = len(read_files(output_directory))
    assert len(json.loads(Path("report.json").read_text())["files"]) == done_count
    assert run_command(line).exit_code == 1
    counts = json.loads(Path("report.json").read_text())["counts"]
    assert counts == {"rendered": file_count - done_count, "skipped": done_count, "failed": 1}
    assert [read_pixels(path).shape for path in output_directory.iterdir()] == [(256, 384, 3)] * file_count


@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_interrupt_during_import_prints_one_line(module):
    result = run_process(
        [sys.executable, "-c", INTERRUPTED_IMPORT_SCRIPT.format(module=module), "render", "a.dng"]
    )
    assert (result.returncode, result.stdout, result.stderr) == (130, "", "interrupted\n")


def test_batch_finishes_with_broken_stderr_pipe_and_closed_stdout(card):
    for name in ("0.dng", "1.dng"):
        (card / name).touch()
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [*COMMAND, "render", "card", "--report", "report.json"]
    result = run_process(command, stdout=None, stderr=write_end, preexec_fn=lambda: os.close(1))
    os.close(write_end)
    assert result.returncode == 1
    assert json.loads(Path("report.json").read_text())["counts"] == {"rendered": 3, "skipped": 0, "failed": 2}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_stdout_is_one_error_line(card):
    with Path("/dev/full").open("w") as full_device:
        result = run_process([*COMMAND, "info", "card/a.dng"], stdout=full_device)
    assert result.returncode == 1
    assert result.stderr == "error: cannot write to standard output: No space left on device\n"


def test_ascii_locale_resumes_utf8_batch_without_heavy_imports(run_command):
    for seed, name in enumerate(["nuit d'été.dng", "夜.dng"]):
        write_capture(Path("card", name), seed)
    run_command("render card/夜.dng")
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "render", "card", "--device", "cpu"]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = run_process([*command, "--gallery", "--report", "report.json"], locale)
    assert result.stdout.startswith("1 rendered, 1 skipped, 0 failed")
    expected_imports = {"typer"} if has_onnx_runtime() else {"typer", "torch"}
    assert {"typer", "torch", "pydantic"}.intersection(result.stderr.split()) == expected_imports
    outputs = [file["output"] for file in json.loads(Path("report.json").read_text())["files"]]
    assert outputs == ["card/rendered/nuit d'été.jpg", "card/rendered/夜.jpg"]
    assert "夜.jpg" in Path("card/rendered/gallery.html").read_text(encoding="utf-8")
    assert run_command("render card").stdout.startswith("0 rendered, 2 skipped")


def test_torchrun_ranks_share_merges_and_continue_after_bad_file():
    for seed, seconds in enumerate([0, 100, 101, 200, 300]):
        write_timed_capture(f"card/{seed}.dng", seed, seconds)
    Path("card/0b.dng").touch()
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    line = f"{torchrun} -m nightrender render card -o out --merge --gallery --report report.json"
    result = run_process([sys.executable, *line.split()])
    assert result.returncode == 1
    assert result.stdout.count("4 rendered, 0 skipped, 1 failed") == 1, result.stderr
    files = json.loads(Path("report.json").read_text())["files"]
    stems = [[Path(source).stem for source in file["sources"]] for file in files]
    assert stems == [["0"], ["0b"], ["1", "2"], ["3"], ["4"]]
    assert Path("out/gallery.html").read_text().count("<figure>") == 4
    assert len(read_files("out/gallery_files")) == 8


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_do_not_import_numpy(option):
    imports = run_process(
        [sys.executable, "-X", "importtime", *COMMAND[1:], option], check=True
    ).stderr.split()
    assert "typer" in imports and "numpy" not in imports


@pytest.mark.parametrize(
    ("words", "expected"), [("re", "render"), ("render --keep-g", "--keep-gps"), ("render --format t", "tif")]
)
def test_shell_completes_commands_options_and_values(words, expected):
    environment = {
        "_NIGHTRENDER_COMPLETE": "complete_bash",
        "COMP_WORDS": f"nightrender {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    assert run_process(COMMAND, environment).stdout.split() == [expected]
