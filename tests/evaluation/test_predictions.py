import json
import shutil
from urllib.error import URLError

import imageio.v3 as iio
import numpy as np
import pytest
import torch

from tests.data.pairs import write_ntire_layout, write_pairs
from tests.evaluation.command import run_command


@pytest.fixture
def data(tmp_path):
    return write_pairs(tmp_path / "data", 2)


@pytest.fixture
def predictions(data):
    """Inside the data's directory, under other suffixes, and off by 1 and by 10 levels."""
    directory = data / "theirs"
    directory.mkdir()
    for name, error in (("0", 1), ("1", 10)):
        iio.imwrite(directory / f"{name}.TIF", iio.imread(data / f"{name}.png") + error, extension=".tif")
    return directory


def test_predictions_directory_is_scored(data, predictions):
    result = run_command("bench", data, "--predictions", predictions, "--lpips", "none", "--json")
    report = json.loads(result.output)
    expected = [20 * np.log10(255), 20 * np.log10(25.5)]
    assert [image["name"] for image in report["images"]] == ["0", "1"]
    assert [image["psnr"] for image in report["images"]] == pytest.approx(expected, abs=1e-3)
    assert list(report["mean"]) == ["psnr", "ssim", "delta_e", "lpips"]
    assert report["mean"]["psnr"] == pytest.approx(np.mean(expected), abs=1e-3)
    assert "quoted_from_the_paper" not in report


def test_references_need_no_raw_files(data, predictions):
    for raw in data.glob("*.dng"):
        raw.unlink()
    result = run_command("bench", data, "--predictions", predictions, "--lpips", "none")
    assert "mean of 2   38.13" in result.output


def test_other_metrics_are_reported_without_lpips_backbone(data, predictions, monkeypatch):
    def raise_url_error(*_, **__):
        raise URLError("offline")

    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", raise_url_error)
    table = run_command("bench", data, "--predictions", predictions)
    assert table.code == 0
    for part in ("38.13", "LPIPS (unavailable)", "--lpips vgg"):
        assert part in table.output
    report = json.loads(run_command("bench", data, "--predictions", predictions, "--json").output)
    assert report["mean"]["lpips"] is report["lpips_backbone"] is None


def test_report_names_lpips_backbone(data, predictions):
    report = json.loads(
        run_command("bench", data, "--predictions", predictions, "--lpips", "vgg", "--json").output
    )
    if report["lpips_backbone"] is None:
        pytest.skip(report["notes"][0])
    assert report["lpips_backbone"] == "vgg"
    assert 0 < report["images"][0]["lpips"] < report["mean"]["lpips"] < report["images"][1]["lpips"]


def test_error_names_missing_or_mismatched_prediction(data, predictions, tmp_path):
    command = ["bench", data, "--predictions", predictions, "--lpips", "none"]
    (predictions / "1.TIF").unlink()
    missing = run_command(*command)
    assert (missing.code, missing.output) == (1, "") and "1: has no prediction" in missing.errors
    (tmp_path / "list.txt").write_text("0\n")
    assert "mean of 1" in run_command(*command, "--split", tmp_path / "list.txt").output
    iio.imwrite(predictions / "1.png", np.zeros((40, 40, 3), np.uint8))
    assert "1.png: gives an image of 40 × 40, but 1.png is 80 × 64" in run_command(*command).errors


def test_control_characters_in_names_are_escaped(data, predictions):
    for path in data.rglob("0.*"):
        path.rename(path.with_stem("\x1b[2J"))
    output = run_command("bench", data, "--predictions", predictions, "--lpips", "none").output
    assert "\\x1b[2J" in output and "\x1b" not in output


def test_ntire_table_includes_measured_and_quoted_rows(tmp_path):
    data = write_ntire_layout(tmp_path / "data")
    shutil.copytree(data / "sony", tmp_path / "mine")
    output = run_command("bench", data, "--predictions", tmp_path / "mine", "--lpips", "none").output
    rows = [line.split() for line in output.splitlines() if "(quoted)" in line or "(measured" in line]
    assert len(rows) == 13 and rows[-1][0] == ">"
    assert ["pHVI-ISPNet", "(quoted)", "23.63", "0.785", "5.42", "0.388"] in rows
    assert "not identified" in output
