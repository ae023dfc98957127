"""The `render` command's options and output, run in this process."""

import errno
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from nightrender import UsageError
from nightrender.batch.ranks import select_rank_device
from nightrender.cli.progress import ProgressDisplay
from nightrender.cli.terminal import escape_control_characters
from nightrender.distributed import DistributedContext
from nightrender.inference.factory import TORCH_FALLBACK_NOTE, has_onnx_runtime
from nightrender.metadata.provenance import read_provenance
from tests.batch.helpers import read_files, write_capture_with_note, write_timed_capture
from tests.captures import add_tags, require_program, write_capture


def test_options_reach_16_bit_output_and_its_record(run_command):
    write_capture(Path("a.dng"))
    values = {"exposure": -0.5, "denoise": 0.5, "shadows": 0.1, "contrast": 0.2, "saturation": -0.3}
    values |= {
        "sharpen": 0,
        "blacks": 0.1,
        "highlights": -0.1,
        "tint": 0.3,
        "lens": "off",
        "color_space": "p3",
    }
    values |= {"size": 40, "black": 500, "white": 16000, "depth": 16}
    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in values.items())
    result = run_command(
        f"render a.dng -o b.png --wb 4000K --crop 4,2,60,45 --device cpu --tile 256 {options}"
    )
    expected_stderr = "" if has_onnx_runtime() else f"note: {TORCH_FALLBACK_NOTE}\n"
    assert (result.exit_code, result.stderr) == (0, expected_stderr)
    assert result.stdout.startswith("1 rendered") and result.stdout.endswith("on cpu: b.png\n")
    image = cv2.imread("b.png", cv2.IMREAD_UNCHANGED)
    assert image.shape == (30, 40, 3)
    assert len(np.unique(image)) > 1000
    expected = values | {"wb": 4000, "crop": [4, 2, 60, 45]}
    assert read_provenance("b.png").render_parameters.items() >= expected.items()


@pytest.mark.parametrize(
    ("line", "exit_code", "message"),
    [
        ("missing.dng -o b.png", 1, "missing.dng"),
        ("\x1b[2Jmissing\n.dng", 1, r"\x1b[2Jmissing\n.dng"),
        ("empty", 1, "holds no RAW files"),
        ("a.dng -o a.dng/b.png", 1, "is a file, not a directory"),
        pytest.param(f"a.dng -o {'x' * 300}", 1, "too long", id="long directory"),
        pytest.param(f"{'x' * 300}.png", 1, "too long", id="long input"),
        ("a.dng --model a.dng", 1, "weights"),
        ("a.dng --dark-frame missing.dng", 1, "missing.dng"),
        ("a.dng --dark-frame missing.dng --dark-frame a.dng", 1, "missing.dng"),
        ("a.dng --dark-frame other.dng", 1, "other.dng: the dark frame"),
        ("a.dng --flat-frame empty", 1, "empty"),
        ("a.dng --preset missing.toml", 1, "missing.toml"),
        ("a.dng --report a.dng/report.json", 1, "is a file, not a directory"),
        pytest.param(f"a.dng --report new/{'x' * 300}", 1, "too long", id="long report"),
        ("a.dng --report empty", 1, "is a directory"),
        ("a.dng --exposure nan", 2, "exposure"),
        ("a.dng --exposure 0,5", 2, "--exposure must be a number, not '0,5'"),
        ("a.dng --size 1.5", 2, "--size must be a whole number"),
        ("--overwrite", 2, "INPUT is missing"),
        ("a.dng --wb warm", 2, "wb must be"),
        ("a.dng --crop 1,2,3", 2, "crop must be"),
        ("a.dng --crop left", 2, "crop must be"),
        ("a.dng --depth 16", 2, "png and tif"),
        ("a.dng -o b.png --format jpg", 2, "b.png"),
        ("a.dng -o b.webm", 2, ".webm"),
        ("a.dng -o b.png --report empty/../B.png", 2, "--report"),
        ("a.dng -o out --report out", 2, "--report"),
        ("a.dng --gallery --report rendered/gallery.html", 2, "--report"),
        ("a.dng --report ", 2, "--report"),
        ("a.dng --preset ", 2, "--preset"),
        ("a.dng --dark-frame ", 2, "--dark-frame"),
        ("a.dng --exposure 1 --exposure 2", 2, "--exposure is given 2 times"),
        ("a.dng -o b.png --output c.png", 2, "--output is given 2 times"),
        ("a.dng --format dng --contrast 1 --shadows 1", 2, "--shadows and --contrast"),
        ("a.dng -o b.dng --saturation 1", 2, "--saturation"),
        ("a.dng --format dng --quality 90", 2, "--quality"),
        ("a.dng --format png --hdr", 2, "--hdr"),
        ("a.dng --align stars --reference a.dng", 2, "--align and --reference"),
        ("a.dng a.dng --merge -o b.jpg --reference other.dng", 2, "--reference"),
        ("a.dng --merge --sequence", 2, "--merge"),
        ("a.dng --sequence --fps 30", 2, "--fps"),
        ("a.dng -o b.mp4", 2, "--sequence"),
        ("a.dng --sequence --format mp4", 2, "-o"),
        ("a.dng --sequence -o b.mp4 --gallery", 2, "--gallery"),
    ],
)
def test_error_is_one_line_and_leaves_no_file(run_command, tmp_path, line, exit_code, message):
    write_timed_capture("a.dng", 0, 0)
    write_timed_capture("other.dng", 1, 0, camera="Other", exposure_time=30, level=0)
    Path("empty").mkdir()
    result = run_command(f"render {line}")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (exit_code, "", 1)
    assert result.stderr.startswith("error: ") and message in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.dng", "empty", "other.dng"]


@require_program("exiftool")
def test_summary_and_report_account_for_every_named_file(run_command):
    add_tags(write_capture(Path("a.dng")))
    for stem in "bc":
        write_capture_with_note(Path(f"{stem}.dng"))
    Path("d.dng").touch()
    Path("a.xmp").write_text("<x:xmpmeta/>")
    names = list(read_files("."))
    result = run_command(f"render {' '.join(names)}")
    assert result.exit_code == 1
    assert result.stdout.startswith("3 rendered, 1 skipped, 1 failed")
    assert "location was left out of 1 image; --keep-gps" in result.stdout
    error, note, skipped = result.stderr.splitlines()
    assert error.startswith("error: d.dng") and note.startswith("note: b.dng and 1 more: ")
    assert skipped.startswith("skipped: a.xmp: ")
    report = json.loads(run_command(f"render {' '.join(names)} --report -").stdout)
    assert report["counts"] == {"rendered": 0, "skipped": 4, "failed": 1}
    assert sorted(file["source"] for file in report["files"] if file["reason"] or file["error"]) == names


def test_summary_is_printed_though_report_cannot_be_written(run_command, card, monkeypatch):
    replace_file = Path.replace

    def fail_for_report(path, target):
        if target.suffix == ".json":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace_file(path, target)

    monkeypatch.setattr(Path, "replace", fail_for_report)
    result = run_command("render card --report report.json")
    assert result.exit_code == 1 and result.stdout.startswith("3 rendered")
    assert result.stderr.startswith("error: report.json: the disk is full")


def test_progress_bar_shows_device_time_left_and_merged_frames(run_batch, card, monkeypatch, capfd):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "100")
    display = ProgressDisplay(show_bar=True)
    run_batch(card, "out.jpg", merge=True, runner_options={"progress": display.update})
    assert "3/3 frames" in str(display._bar)
    display.close()
    shown = capfd.readouterr().err
    assert "Rendering on cpu" in shown and "left" in shown


def test_help_shows_flags_without_type_and_names_hidden_commands(run_command):
    main_help = run_command("--help").stdout
    assert "train" in main_help and "bench" in main_help
    for text in (main_help, run_command("render --help").stdout, run_command("info -h").stdout):
        assert "--help" in text and "bool" not in text


def test_each_rank_gets_its_own_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(device_count=lambda: 2)))
    for name, value in {"RANK": "7", "WORLD_SIZE": "8", "LOCAL_RANK": "3"}.items():
        monkeypatch.setenv(name, value)
    context = DistributedContext.from_environment()
    devices = [select_rank_device(requested, context) for requested in ("auto", "cuda", "cuda:0", "cpu")]
    assert devices == ["cuda:1", "cuda:1", "cuda:0", "cpu"]
    assert context.is_isolated and DistributedContext.from_torchrun() == DistributedContext()
    monkeypatch.setenv("RANK", "8")
    with pytest.raises(UsageError, match=r"RANK \(8\)"):
        DistributedContext.from_environment()


def test_control_characters_print_as_escapes():
    expected = "é 夜\u200d\\x07\\x9b\\u202e\\udcff\\r"
    assert escape_control_characters("é 夜\u200d\x07\x9b\u202e\udcff\r") == expected
