from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from nightrender import Renderer
from nightrender.inference import factory
from nightrender.models import PHVIISPNet
from nightrender.models.attention import AttentionContext
from nightrender.models.input_encoding import (
    compute_detail_residuals,
    compute_local_color,
    encode_bayer_input,
    encode_camera_rgb,
    encode_mosaic_input,
    encode_rgb_input,
)
from nightrender.models.loading import save_weights
from nightrender.weights.config import InputKind, NetworkConfig, parse_config, serialize_config
from testkit.dng import X_TRANS, parse_pattern
from testkit.networks import TINY_CONFIG, make_random_inputs
from testkit.simulate import STRONG_NOISE, compute_psnr, simulate_frame

CONFIG = replace(TINY_CONFIG, cfa_gating=True, detail_width=4, detail_convolutions=1)
COLOR = torch.tensor([0.3, 0.1, 0.02]).view(1, 3, 1, 1)
SIZE = 48


def encode_image(kind, camera_rgb):
    """Return the input planes for a noiseless (1, 3, SIZE, SIZE) image at unit gain."""
    gain, shot, read = (torch.full((1, 1, 1, 1), value) for value in (1.0, 1e-4, 1e-6))
    if kind == InputKind.RGB:
        return encode_rgb_input(camera_rgb, gain, shot, read)
    tile = torch.tensor(parse_pattern(X_TRANS if kind == InputKind.MOSAIC else "RGGB"))
    measured = (tile.repeat(SIZE // len(tile), SIZE // len(tile)) == torch.arange(3).view(3, 1, 1)).float()
    mosaic = (camera_rgb * measured).sum(dim=1, keepdim=True)
    if kind == InputKind.MOSAIC:
        return encode_mosaic_input(mosaic, measured[None], gain, shot, read)
    return encode_bayer_input(F.pixel_unshuffle(mosaic, 2), gain, shot, read)


@pytest.mark.parametrize("kind", CONFIG.input_kinds)
def test_local_color_of_uniform_image_is_its_color(kind):
    color = compute_local_color(kind, encode_image(kind, COLOR.expand(1, 3, SIZE, SIZE)))[..., 2:-2, 2:-2]
    torch.testing.assert_close(color, encode_camera_rgb(COLOR).expand_as(color))


@pytest.mark.parametrize("kind", CONFIG.input_kinds)
def test_residual_is_nonzero_only_at_unsaturated_samples_that_differ(kind):
    image = COLOR.repeat(1, 1, SIZE, SIZE)
    image[..., 10, 20] *= 1.5
    image[..., 30, 30] = 1
    predicted = encode_camera_rgb(COLOR).expand(1, 3, SIZE // 2, SIZE // 2)
    residuals = compute_detail_residuals(kind, encode_image(kind, image), predicted)
    assert (residuals[0].abs().amax(dim=0) > 1e-3).nonzero().tolist() == [[5, 10]]
    assert residuals.max() > 0.5


def test_mixed_batch_equals_each_kind_alone():
    torch.manual_seed(0)
    network, inputs = PHVIISPNet(CONFIG), make_random_inputs(CONFIG)
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    separate = [network.predict({kind: planes}, AttentionContext()).hvi for kind, planes in inputs.items()]
    torch.testing.assert_close(network.predict(inputs, AttentionContext()).hvi, torch.cat(separate))


@pytest.mark.parametrize("config", [replace(CONFIG, refiner=True), NetworkConfig(detail_width=8)])
def test_config_that_cannot_use_detail_head_is_refused(config):
    with pytest.raises(ValueError, match="detail_width needs"):
        parse_config(serialize_config(config))


@pytest.mark.parametrize("pattern", ["GRBG", X_TRANS, None], ids=["bayer", "x-trans", "linear"])
def test_render_on_onnx_runtime_matches_torch(photo, tmp_path, monkeypatch, pattern):
    torch.manual_seed(0)
    network, path = PHVIISPNet(CONFIG), tmp_path / "model.safetensors"
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    save_weights(network, path)
    frame = simulate_frame(photo[200:263, 250:340], STRONG_NOISE, stops=1, pattern=pattern)
    image = Renderer(path, "cpu").render(frame, depth=32)
    monkeypatch.setattr(factory, "find_spec", lambda name: None)
    assert compute_psnr(image * 255, Renderer(path, "cpu").render(frame, depth=32) * 255) > 70
