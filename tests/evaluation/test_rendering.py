import json
import shutil

import imageio.v3 as iio
import numpy as np
import pytest

from nightrender.data.layout import find_pairs
from nightrender.data.pairs import read_pair, resample_to_target_grid
from nightrender.models.loading import save_weights
from nightrender.models.phvi_ispnet import PHVIISPNet
from nightrender.preprocessing.paired import build_paired_input
from nightrender.rendering.coordinates import apply_orientation
from nightrender.weights.config import NetworkConfig
from testkit.ntire import write_ntire_pair
from tests.data.pairs import write_pairs
from tests.evaluation.command import run_command


def run_bench(*arguments):
    result = run_command("bench", *arguments, "--lpips", "none", "--json")
    assert result.code == 0, result.errors
    return json.loads(result.output)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A dataset, weights trained on it, and untrained weights."""
    directory = tmp_path_factory.mktemp("trained")
    data = write_pairs(directory / "data", 8)
    common = ["--crop", "32", "--batch", "4", "--precision", "fp32"]
    assert (
        run_command("train", data, "-o", directory / "run", "--steps", "40", "--lr", "0.01", *common).code
        == 0
    )
    assert (
        run_command("train", data, "-o", directory / "untrained", "--steps", "1", "--lr", "0", *common).code
        == 0
    )
    return data, directory / "run/model.safetensors", directory / "untrained/model.safetensors"


def test_training_raises_held_out_psnr(trained):
    data, model, untrained = trained
    report = run_bench(data, "--model", model)
    assert [image["name"] for image in report["images"]] == (
        model.parent / "held-out.txt"
    ).read_text().split()
    assert report["mean"]["psnr"] > run_bench(data, "--model", untrained)["mean"]["psnr"] + 8


def test_renamed_training_pairs_are_excluded(trained, tmp_path):
    data, model, _ = trained
    for path in data.iterdir():
        shutil.copy(path, tmp_path / f"new{path.name}")
    report = run_bench(tmp_path, "--model", model)
    assert len(report["images"]) == 1 and "Left out: 7" in report["notes"][0]
    report = run_bench(tmp_path, "--model", model, "--include-trained")
    assert len(report["images"]) == 8 and "trained on 7" in report["notes"][0]


def test_bench_and_render_produce_identical_images(trained, tmp_path):
    data, model, _ = trained
    assert run_command("render", data / "0.dng", "-o", tmp_path / "0.png", "--model", model).code == 0
    (tmp_path / "list.txt").write_text("0")
    split_options = ["--split", tmp_path / "list.txt"]
    direct = run_bench(data, "--model", model, "--include-trained", *split_options)
    assert direct["mean"] == run_bench(data, "--predictions", tmp_path, *split_options)["mean"]


def test_srgb_output_model_rejects_exposure(trained):
    data, model, _ = trained
    result = run_command("bench", data, "--model", model, "--exposure", "1", "--lpips", "none")
    assert result.code == 2 and "exposure" in result.errors


def test_bench_without_data_is_marked_synthetic():
    report = run_bench()
    assert report["synthetic"] and "synthetic" in report["notes"][0]
    assert len(report["images"]) == 6
    assert report["mean"]["psnr"] > 24


def test_ntire_layout_trains_and_scores(tmp_path):
    data, run = tmp_path / "data", tmp_path / "run"
    write_ntire_pair(data, 900, scene_size=200)
    tiny = NetworkConfig("linear", 2, stem_width=4, lightweight=True, widths=(2, 2, 2, 2), heads=(0, 0, 1))
    save_weights(PHVIISPNet(tiny), tmp_path / "tiny.safetensors")
    train_options = ["--steps", "1", "--crop", "32", "--from", tmp_path / "tiny.safetensors"]
    assert run_command("train", data, "-o", run, *train_options).code == 0
    result = run_command("bench", data, "--model", run / "model.safetensors", "--lpips", "none")
    assert result.code == 1 and "--include-trained" in result.errors
    report = run_bench(data, "--model", run / "model.safetensors", "--include-trained")
    assert "These weights were trained on this data." in report["notes"]
    assert report["synthetic"] and len(report["quoted_from_the_paper"]) == 12

    # A render of the aligned sensor must align with the network's input planes.
    pair = find_pairs(data).pairs[0]
    frame, target = read_pair(pair)
    planes = build_paired_input(frame, 1).mean(0)
    aligned = resample_to_target_grid(apply_orientation(frame.samples, frame.orientation), pair.bounds)
    assert np.abs(aligned - (planes * 3839 + 256)).max() < 2
    assert np.corrcoef(planes.clip(0).ravel() ** 0.45, target[..., 1].ravel())[0, 1] > 0.8
    assert iio.improps(pair.raw).shape == (6144, 8192)
