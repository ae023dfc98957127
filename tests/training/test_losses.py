from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import color

from nightrender.errors import UsageError, WeightsError
from nightrender.metrics.blur import blur_separable
from nightrender.models import HVI
from nightrender.training import losses
from nightrender.training.fdm import ViTFeatureExtractor
from nightrender.training.losses import MAX_ALPHA, LossWeights, PHVILoss

WEIGHTS = LossWeights(fdm=0)


def make_random_images(count, seed=0):
    return torch.rand(count, 2, 3, 24, 21, generator=torch.Generator().manual_seed(seed))


def compute_reference_terms(first, second):
    """Return the weighted L1, SSIM and edge losses of one (3, H, W) sample, from their definitions."""
    first, second = first.double().numpy(), second.double().numpy()

    def apply_window(x):
        return ndimage.gaussian_filter(x, 1.5, radius=5, mode="constant", axes=(1, 2))

    def apply_blur(x):
        taps = np.array([0.05, 0.25, 0.4, 0.25, 0.05])
        return ndimage.convolve(x, np.outer(taps, taps)[None], mode="nearest")

    def compute_laplacian(x):
        sparse = np.zeros_like(x)
        sparse[:, ::2, ::2] = 4 * apply_blur(x)[:, ::2, ::2]
        return x - apply_blur(sparse)

    a, b = apply_window(first), apply_window(second)
    ssim = (2 * a * b + 1e-4) * (2 * (apply_window(first * second) - a * b) + 9e-4)
    ssim /= (a**2 + b**2 + 1e-4) * (apply_window(first**2) - a**2 + apply_window(second**2) - b**2 + 9e-4)
    edge = ((compute_laplacian(first) - compute_laplacian(second)) ** 2).mean()
    return np.abs(first - second).mean() + 0.5 * (1 - ssim.mean()) + 50 * edge


def test_total_matches_published_equations():
    srgb, target, hvi, target_hvi = make_random_images(4)
    srgb[0] *= 0.5
    target[1] *= 0.7
    expected = 0
    for i in range(2):
        ratio = float(srgb[i].mean() / target[i].mean())
        base = compute_reference_terms(srgb[i], target[i]) + compute_reference_terms(hvi[i], target_hvi[i])
        lab = [color.rgb2lab(x[i].permute(1, 2, 0).double().numpy()) for x in (srgb, target)]
        expected += max(ratio, 1 / ratio) * base + 0.01 * color.deltaE_ciede2000(*lab).mean()
    total, terms = PHVILoss(WEIGHTS)(srgb, target, hvi, target_hvi)
    assert total.item() == pytest.approx(expected / 2, rel=1e-5)
    assert len(terms) == 7


def test_default_loss_needs_only_two_images():
    srgb, target = make_random_images(2)
    to_hvi = HVI().from_rgb
    expected, _ = PHVILoss(WEIGHTS)(srgb, target, to_hvi(srgb), to_hvi(target))
    assert PHVILoss()(srgb, target)[0] == expected
    with_fdm, terms = PHVILoss(features=lambda image: image.flatten(1))(srgb, target)
    assert with_fdm.item() == pytest.approx((expected + 10 * terms["fdm"]).item())


def test_grid_term_measures_only_two_pixel_patterns():
    target = make_random_images(1)[0]
    checkerboard = (torch.arange(24)[:, None] + torch.arange(21)) % 2 * 0.2
    assert losses.compute_grid_loss(target + checkerboard, target).tolist() == pytest.approx([0.1, 0.1])
    assert losses.compute_grid_loss(target + 0.3, target).max() < 1e-6


def test_zero_weight_terms_are_omitted():
    weights = LossWeights(ssim=0, edge=0, hvi=0, delta_e=0, fdm=0, alpha=False, rms=2)
    srgb = torch.zeros(2, 3, 8, 8)
    total, terms = PHVILoss(weights)(srgb, srgb + 0.25, srgb, srgb)
    assert set(terms) == {"l1_rgb", "rms"}
    assert total.item() == pytest.approx(0.75)


@pytest.mark.parametrize("level", [-0.05, 0, 1e-9, 0.04045, 0.5, 1, 1.05])
def test_gradients_are_finite_on_grays_and_equal_colors(level):
    colorful = make_random_images(1)[0]
    gray = torch.full_like(colorful, level)
    for first, second in [(gray, colorful), (colorful, gray), (gray, gray), (colorful, colorful)]:
        srgb = first.clone().requires_grad_()
        total, _ = PHVILoss(replace(WEIGHTS, rms=1))(srgb, second, srgb, second)
        total.backward()
        assert total.isfinite()
        assert srgb.grad.abs().max() < 10


def test_alpha_is_bounded_on_black():
    black, white = torch.zeros(1, 3, 4, 4), torch.ones(1, 3, 4, 4)
    assert losses.compute_alpha(black, white) == losses.compute_alpha(white, black) == MAX_ALPHA
    assert losses.compute_alpha(black, black) == 1


def test_target_hvi_is_detached():
    srgb, target, hvi, target_hvi = (x.clone().requires_grad_() for x in make_random_images(4))
    PHVILoss(WEIGHTS)(srgb, target, hvi, target_hvi)[0].backward()
    assert target_hvi.grad is None
    assert hvi.grad.any()


def test_gradients_match_finite_differences():
    first, second = make_random_images(2)[..., :6, :7].double()
    assert torch.autograd.gradcheck(lambda x: blur_separable(x, (0.2, 0.6, 0.2)), first.requires_grad_())
    assert torch.autograd.gradcheck(lambda x: losses.compute_delta_e_loss(x, second), first)


def test_loss_compiles_to_one_graph():
    loss = PHVILoss(WEIGHTS)
    inputs = [x.clone().requires_grad_() for x in make_random_images(4)]
    assert torch.compile(loss, fullgraph=True, backend="eager")(*inputs)[0] == loss(*inputs)[0]


def test_fdm_pairs_values_by_rank():
    features, target = torch.randn(2, 3, 50, generator=torch.Generator().manual_seed(0))
    matched = target.sort().values.gather(1, features.argsort().argsort())
    assert torch.allclose(losses.compute_fdm_loss(features, target), (features - matched).square().mean(1))
    assert not losses.compute_fdm_loss(features, features.flip(1)).any()


def test_fdm_weight_requires_feature_extractor():
    with pytest.raises(UsageError, match="FDM"):
        PHVILoss(LossWeights(fdm=10))


def test_pretrained_fdm_gradient_reaches_only_the_image(tmp_path):
    try:
        token = ViTFeatureExtractor("facebook/dinov2-small")
    except (UsageError, WeightsError) as error:
        pytest.skip(str(error))
    outputs = []
    token.transformer.encoder.layer[-1].register_forward_hook(lambda _, __, out: outputs.append(out))
    srgb, target = make_random_images(2)[:, :1]
    srgb = srgb.clone().requires_grad_()
    only_fdm = LossWeights(l1=0, ssim=0, edge=0, delta_e=0, fdm=1)
    total, _ = PHVILoss(only_fdm, token)(srgb, target, srgb, target)
    total.backward()
    assert total.item() == pytest.approx(losses.compute_fdm_loss(*(out[:, 0] for out in outputs)).item())
    assert outputs[0][:, 0].shape == (1, 384)
    assert srgb.grad.isfinite().all() and srgb.grad.any()
    assert all(parameter.grad is None for parameter in token.parameters())
    with pytest.raises(WeightsError, match="--fdm-model"):
        ViTFeatureExtractor(str(tmp_path))


def test_fdm_loads_plain_vit_from_directory(tmp_path):
    """The default, DINO ViT-S/8, is of this class, and is saved without a pooler."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.ViTModel(transformers.ViTConfig(image_size=384, **sizes), add_pooling_layer=False)
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_mean": [0.5, 0.4, 0.3], "image_std": [1, 2, 4]}'
    )
    token = ViTFeatureExtractor(str(tmp_path))(torch.ones(1, 3, 40, 40))
    normalized = torch.tensor([0.5, 0.3, 0.175]).view(1, 3, 1, 1).expand(1, 3, 224, 224)
    expected = model.eval()(normalized, interpolate_pos_encoding=True).last_hidden_state[:, 0]
    torch.testing.assert_close(model.layernorm(token), expected, atol=1e-4, rtol=0)
