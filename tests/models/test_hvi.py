import colorsys

import numpy as np
import pytest
import torch

from nightrender.models.hvi import HVI

#: From the published HVI-CIDNet code, at k = 0.2.
PUBLISHED = [
    ((1, 0, 0), (1, 0, 1)),
    ((0, 1, 0), (-0.5, 0.866025, 1)),
    ((0.5, 0.25, 0.125), (0.657573, 0.239337, 0.5)),
    ((0.1, 0.2, 0.4), (-0.516605, -0.433483, 0.4)),
    ((0.02, 0.01, 0.015), (0.216729, -0.125128, 0.02)),
]
DEGENERATE_COLORS = [
    (0, 0, 0),
    (0.5, 0.5, 0.5),
    (1, 1, 1),
    (1, 0, 0),
    (0, 1, 1),
    (1e-6, 0, 0),
    (-1, -2, -3),
    (3, 0.5, -1),
]


def make_image(colors):
    return torch.tensor(colors, dtype=torch.float32).T.reshape(1, 3, 1, -1)


@pytest.mark.parametrize(("rgb", "hvi"), PUBLISHED)
def test_published_values(rgb, hvi):
    torch.testing.assert_close(HVI().from_rgb(make_image([rgb])), make_image([hvi]), atol=3e-6, rtol=0)


def test_hue_and_saturation_are_those_of_hsv():
    colors = np.random.default_rng(0).uniform(0.01, 1, (500, 3))
    hue, saturation, value = np.array([colorsys.rgb_to_hsv(*color) for color in colors]).T
    chroma = saturation * np.sin(np.pi * value / 2) ** 0.2
    expected = np.stack([chroma * np.cos(2 * np.pi * hue), chroma * np.sin(2 * np.pi * hue), value], axis=1)
    torch.testing.assert_close(HVI().from_rgb(make_image(colors)), make_image(expected), atol=1e-5, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_round_trip(dtype):
    rgb = torch.rand(1, 3, 200, 200, generator=torch.Generator().manual_seed(0)).to(dtype)
    transform = HVI()
    torch.testing.assert_close(transform.to_rgb(transform.from_rgb(rgb)), rgb.float(), atol=2e-5, rtol=0)


def test_red_just_below_the_axis_is_red():
    hvi = make_image([(1, -5e-8, 1), (1, -1e-30, 1), (1, 0, 1)])
    torch.testing.assert_close(HVI().to_rgb(hvi), make_image([(1, 0, 0)] * 3), atol=1e-5, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("direction", ["from_rgb", "to_rgb"])
def test_degenerate_colors_stay_finite(dtype, direction):
    transform, values = HVI(), make_image(DEGENERATE_COLORS).to(dtype).requires_grad_()
    result = getattr(transform, direction)(values)
    result.sum().backward()
    assert all(tensor.isfinite().all() for tensor in (result, values.grad, transform.k_logit.grad))


def test_inverse_passes_gradients_to_k_and_negative_intensity():
    transform, hvi = HVI(), make_image([(0.2, 0.1, 0.3), (0, 0, -0.5)]).requires_grad_()
    transform.to_rgb(hvi).sum().backward()
    assert transform.k_logit.grad.abs() > 0
    assert hvi.grad[0, 2, 0, 1] > 0
