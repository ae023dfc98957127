import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from nightrender import Renderer, Settings, WeightsError
from nightrender.models import NetworkConfig, PHVIISPNet
from nightrender.models.loading import save_weights
from nightrender.weights.config import ARCHITECTURES, parse_config, serialize_config
from nightrender.weights.serialization import read_weights, write_weights
from testkit.dng import X_TRANS
from testkit.simulate import STRONG_NOISE, simulate_frame

#: Written by the code of the first release, with the images and fingerprints that it gave.
FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "weights"
RELEASED_FINGERPRINTS = {
    "v1": "4d16ea932b7f2542",
    "v2": "34cb4530e2f3b9f7",
    "v3": "620d45c9e1e363ba",
    "v3-paired": "9f3f9de742a6a5dd",
}


def make_frame(pattern="RGGB"):
    return simulate_frame(np.random.default_rng(0).uniform(0, 0.3, (32, 32, 3)), STRONG_NOISE, 1, pattern)


def rewrite_header(path, **changes):
    with safe_open(path, "numpy") as file:
        header = json.loads(file.metadata()["nightrender"]) | changes
    save_file(load_file(path), path, {"nightrender": json.dumps(header)})


@pytest.fixture
def weights_path(tmp_path):
    path = tmp_path / "model.safetensors"
    write_weights(replace(read_weights(FIXTURE_DIRECTORY / "v1.safetensors"), path=path))
    return path


@pytest.mark.parametrize("name", RELEASED_FINGERPRINTS)
def test_released_weights_keep_fingerprint_and_output(name, monkeypatch):
    # The release had no such step, and this test compares only what the weights compute.
    monkeypatch.setattr("nightrender.preprocessing.packing.limit_hot_pixels", lambda samples, *_: samples)
    renderer = Renderer(FIXTURE_DIRECTORY / f"{name}.safetensors", "cpu")
    assert renderer.pipeline.fingerprint == RELEASED_FINGERPRINTS[name]
    expected_images = np.load(FIXTURE_DIRECTORY / "expected_images.npz")
    settings = Settings() if name == "v3-paired" else Settings(look="neutral")
    cases = {"bayer": "RGGB", "x-trans": X_TRANS} if name == "v3" else {"bayer": "RGGB"}
    for sensor, pattern in cases.items():
        error = (
            renderer.render(make_frame(pattern), settings).astype(int) - expected_images[f"{name}/{sensor}"]
        )
        # The release enlarged the paired model's half-size output in sRGB, and not in linear light.
        assert np.abs(error).mean() < 1.5 if name == "v3-paired" else np.abs(error).max() <= 1


def test_saved_network_is_restored_exactly(tmp_path):
    network = PHVIISPNet(ARCHITECTURES["fast"])
    save_weights(network, tmp_path / "model.safetensors")
    loaded = PHVIISPNet.from_pretrained(tmp_path / "model.safetensors")
    assert loaded.config == network.config
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_every_config_field_is_stored():
    assert len(serialize_config(NetworkConfig())) == len(fields(NetworkConfig))
    for config in ARCHITECTURES.values():
        assert parse_config(json.loads(json.dumps(serialize_config(config)))) == config


@pytest.mark.parametrize(
    "corrupt", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-64] + bytes(64)]
)
def test_corrupt_file_is_named(weights_path, corrupt):
    weights_path.write_bytes(corrupt(weights_path.read_bytes()))
    with pytest.raises(WeightsError, match=r"model\.safetensors: damaged"):
        read_weights(weights_path)


def test_newer_format_asks_for_upgrade(weights_path):
    rewrite_header(weights_path, version=99)
    with pytest.raises(WeightsError, match=r"version 99 .* upgrade"):
        read_weights(weights_path)


@pytest.mark.parametrize(
    "config", [{"widths": [60000] * 4}, {"convolutions": [10**6] * 3}, {"gate_expansion": 1e6}, {"depth": 1}]
)
def test_oversized_or_unknown_config_is_refused_by_key(weights_path, config):
    rewrite_header(weights_path, config=config)
    with pytest.raises(WeightsError, match=next(iter(config))):
        read_weights(weights_path)


def test_config_larger_than_file_is_refused_before_allocation(weights_path):
    rewrite_header(weights_path, config={"widths": [1024] * 4, "convolutions": [16] * 3})
    with pytest.raises(WeightsError, match="the config needs over"):
        read_weights(weights_path)


@pytest.mark.parametrize("shape", [None, (3,)], ids=["missing", "misshapen"])
def test_tensor_that_does_not_match_config_is_named(weights_path, shape):
    weights = read_weights(weights_path)
    del weights.tensors["stem.to_rgb.bias"]
    if shape:
        weights.tensors["stem.to_rgb.bias"] = np.zeros(shape, np.float32)
    write_weights(weights)
    with pytest.raises(WeightsError, match=r"stem\.to_rgb\.bias"):
        Renderer(weights_path, "cpu")


def test_unknown_name_lists_shipped_weights():
    with pytest.raises(WeightsError, match="fast or paper"):
        read_weights("fastest")
