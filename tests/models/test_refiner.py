from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from nightrender.models import PHVIISPNet
from nightrender.models.input_encoding import compute_bayer_residuals, encode_bayer_input, encode_camera_rgb
from testkit.networks import TINY_CONFIG, add_refiner, make_random_inputs, predict_rgb

GAIN = torch.tensor([4.0, 2, 2, 3]).view(4, 1, 1)


def compute_residuals(samples, camera_rgb, shot=0.0):
    planes = encode_bayer_input(samples, GAIN, torch.tensor(shot), torch.tensor(0.0))
    return compute_bayer_residuals(planes, F.pixel_unshuffle(encode_camera_rgb(camera_rgb), 2))[0]


def sample_rggb(camera_rgb):
    sites = [(0, 0, 0), (1, 0, 1), (1, 1, 0), (2, 1, 1)]
    return torch.stack([camera_rgb[:, channel, y::2, x::2] for channel, y, x in sites], dim=1) / GAIN


def test_residual_is_zero_for_true_image_and_saturated_sample():
    torch.manual_seed(0)
    camera_rgb = torch.rand(1, 3, 32, 32)
    samples = sample_rggb(camera_rgb)
    samples[0, 1, 5, 5] = 1
    assert compute_residuals(samples, camera_rgb).abs().max() < 1e-3
    assert compute_residuals(samples, camera_rgb * 0.8).median() > 3


def test_residual_of_noise_has_unit_std():
    torch.manual_seed(0)
    camera_rgb = torch.full((1, 3, 128, 128), 0.3)
    samples = torch.poisson(sample_rggb(camera_rgb) / 3e-3) * 3e-3
    assert compute_residuals(samples, camera_rgb, 3e-3).std() == pytest.approx(0.9, abs=0.1)


def test_new_refiner_is_identity_and_all_its_parameters_learn():
    torch.manual_seed(0)
    trunk, inputs = PHVIISPNet(replace(TINY_CONFIG, output_convolutions=1)), make_random_inputs(TINY_CONFIG)
    network = add_refiner(trunk)
    torch.testing.assert_close(predict_rgb(network, inputs), predict_rgb(trunk, inputs))
    optimizer = torch.optim.SGD(network.refiner.parameters(), 0.1)
    for _ in range(2):
        predict_rgb(network, inputs).square().mean().backward()
        optimizer.step()
    assert [name for name, value in network.refiner.named_parameters() if not value.grad.any()] == []
    is_changed = (predict_rgb(network, inputs) != predict_rgb(trunk, inputs)).flatten(1).any(1)
    assert is_changed.tolist() == [True] * 2 + [False] * 4  # only the Bayer samples
