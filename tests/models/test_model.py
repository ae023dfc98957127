import re

import pytest
import torch

from nightrender.errors import UsageError
from nightrender.models.attention import AttentionContext, CrossAttention
from nightrender.models.input_encoding import (
    convolve_mosaic_input,
    decode_camera_rgb,
    encode_camera_rgb,
    encode_mosaic_input,
    encode_rgb_input,
)
from nightrender.models.phvi_ispnet import PHVIISPNet
from nightrender.training.recipes import RECIPES
from nightrender.weights.config import ARCHITECTURES, MAX_LINEAR_VALUE, InputKind, NetworkConfig
from testkit.dng import QUAD_BAYER, X_TRANS, parse_pattern
from testkit.networks import TINY_CONFIG, make_random_inputs, predict_rgb

CIDNET = NetworkConfig(stem_width=0, wavelets=False)
CONFIGS = {**ARCHITECTURES, "challenge": NetworkConfig(), "cidnet": CIDNET}
CONFIGS |= {name: RECIPES[name].architecture for name in ("fast-gpu", "paper-gpu")}


def test_cidnet_ablation_has_published_parameter_count():
    assert sum(parameter.numel() for parameter in PHVIISPNet(CIDNET).parameters()) == 1_975_569


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_every_parameter_gets_a_gradient(config):
    torch.manual_seed(0)
    network = PHVIISPNet(config)
    for parameter in network.parameters():  # some output layers start at zero
        parameter.data += 1e-3 * torch.randn_like(parameter)
    predict_rgb(network, make_random_inputs(config)).square().sum().backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.any()] == []


@pytest.mark.parametrize("name", ["fast", "fast-gpu", "challenge", "cidnet"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_extreme_inputs_stay_finite_in_half_precision(name, dtype):
    torch.manual_seed(0)
    network = PHVIISPNet(CONFIGS[name])
    levels = torch.tensor([[0.0] * 4, [0.5] * 4, [1, 0, 0, 0], [-3] * 4, [9] * 4])
    planes = levels.view(5, 4, 1, 1).expand(5, 4, 8, 8)
    with torch.autocast("cpu", dtype):
        prediction = network(planes, shot=0, read=0)
    (prediction.rgb.mean() + prediction.hvi.mean()).backward()
    assert prediction.rgb.isfinite().all()
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)


@pytest.mark.parametrize("size", [(1, 1), (5, 19), (20, 36)])
def test_output_size_is_input_size_times_scale(size):
    assert PHVIISPNet(ARCHITECTURES["fast"])(torch.rand(1, 4, *size)).rgb.shape == (
        1,
        3,
        2 * size[0],
        2 * size[1],
    )


def test_attention_matches_cidnet_formula():
    torch.manual_seed(0)
    block, features, other = CrossAttention(12, 3), torch.randn(2, 12, 5, 7), torch.randn(2, 12, 5, 7)
    block.temperature.data.uniform_(0.5, 3)
    query, key, value = (
        x.reshape(2, 3, 4, 35) for x in (block.query(features), block.key(other), block.value(other))
    )
    cosines = torch.cosine_similarity(query[:, :, :, None], key[:, :, None], dim=-1)
    mixed = torch.softmax(cosines * block.temperature.view(3, 1, 1), dim=-1) @ value
    torch.testing.assert_close(
        block(features, other, AttentionContext()), block.out(mixed.reshape(features.shape))
    )


def test_fixed_attention_matches_pooled():
    network, planes, pooled = (
        PHVIISPNet(ARCHITECTURES["paper"]),
        torch.rand(3, 8, 16, 16),
        AttentionContext(group=3),
    )
    expected = network.predict({InputKind.BAYER: planes}, pooled).hvi[1:2]
    torch.testing.assert_close(
        network.predict({InputKind.BAYER: planes[1:2]}, AttentionContext(fixed=pooled.matrices)).hvi, expected
    )


def test_camera_encoding_round_trips_within_unit_range():
    camera_rgb = torch.cat([torch.zeros(1), torch.logspace(-4, 0, 50) * MAX_LINEAR_VALUE])
    encoded = encode_camera_rgb(camera_rgb)
    assert 0 < encoded.min() < encoded.max() <= 1 + 1e-6
    torch.testing.assert_close(decode_camera_rgb(encoded), camera_rgb, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("pattern", [X_TRANS, QUAD_BAYER])
def test_mosaic_input_fills_unmeasured_sites_with_detail(pattern):
    torch.manual_seed(0)
    tile = torch.tensor(parse_pattern(pattern))
    measured = (tile.repeat(48 // len(tile), 48 // len(tile)) == torch.arange(3).view(3, 1, 1)).float()[None]
    gray, parameters = torch.rand(1, 1, 48, 48) * 0.3 + 0.3, torch.ones(3, 1, 3, 1, 1)
    filled = encode_mosaic_input(gray, measured, *parameters)[:, :12]
    expected = encode_rgb_input(gray, *parameters)[:, :12]
    assert (filled - expected).std() < 0.25 * expected.std()


@pytest.mark.parametrize(("channel_count", "kernel_size", "stride"), [(24, 3, 1), (28, 4, 2)])
def test_folded_mosaic_convolution_equals_the_plain_one(channel_count, kernel_size, stride):
    torch.manual_seed(0)
    measured = (torch.randint(3, (2, 1, 48, 48)) == torch.arange(3).view(3, 1, 1)).float()
    planes = encode_mosaic_input(torch.rand(2, 1, 48, 48) * 1.1, measured, *torch.rand(3, 2, 3, 1, 1))
    conv = torch.nn.Conv2d(channel_count, 8, kernel_size, stride, padding=1)
    torch.testing.assert_close(convolve_mosaic_input(conv, planes), conv(planes[:, :channel_count]))


@pytest.mark.parametrize("shape", [(4, 8, 8), (1, 1, 8, 8), (1, 4, 0, 8)])
def test_wrong_input_shape_is_reported(shape):
    with pytest.raises(UsageError, match=re.escape(str(shape))):
        PHVIISPNet(TINY_CONFIG)(torch.zeros(shape))


def test_pretrained_network_denoises_packed_rggb_to_linear_camera_rgb():
    torch.manual_seed(0)
    packed_rggb = 0.05 + 0.01 * torch.randn(1, 4, 32, 32)
    with torch.no_grad():
        camera_rgb = PHVIISPNet.from_pretrained("fast")(packed_rggb, gain=2, shot=0, read=1e-4).rgb
    assert camera_rgb.mean() == pytest.approx(0.1, abs=0.003)
    assert camera_rgb[..., 8:-8, 8:-8].std() < 0.004
