import errno
from urllib.error import URLError

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from nightrender.errors import WeightsError
from nightrender.metrics import compute_lpips, lpips
from nightrender.metrics.lpips import LPIPS


@pytest.fixture(scope="module")
def vgg():
    try:
        return LPIPS("vgg")
    except WeightsError as error:
        pytest.skip(str(error))


def make_wave_image(height, width):
    c, y, x = torch.meshgrid(*(torch.arange(size) for size in (3, height, width)), indexing="ij")
    return 0.5 + 0.5 * torch.sin(0.1 * (c + 1) * x + 0.07 * y)


def test_vgg_matches_lpips_package(vgg):
    image = make_wave_image(64, 64)
    assert vgg(image, image**2) == pytest.approx(0.066235, abs=2e-6)
    assert vgg(image, image.flip(2)) == pytest.approx(0.557470, abs=2e-6)
    assert vgg(image, image) == 0


def test_compute_lpips_scores_each_image_of_batch(vgg, monkeypatch):
    monkeypatch.setattr("nightrender.metrics.functional._load_lpips", lambda *_: vgg)
    image = make_wave_image(64, 64)
    scores = compute_lpips(torch.stack([image, image]), torch.stack([image**2, image]), "vgg")
    assert scores.tolist() == pytest.approx([0.066235, 0], abs=2e-6)


def test_tiled_vgg_score_equals_untiled_score(vgg, monkeypatch):
    first, second = torch.rand(2, 3, 33, 389, generator=torch.Generator().manual_seed(0))
    untiled_score = vgg(first, second)
    monkeypatch.setattr(vgg, "tile_size", 128)
    assert vgg(first, second) == pytest.approx(untiled_score, abs=1e-6)


@pytest.mark.parametrize("tile_size", [128, 1024])
def test_alexnet_matches_reference_architecture(monkeypatch, tile_size):
    """The real weights need a download from PyTorch's site, so both sides get the same random ones."""
    torch.manual_seed(0)
    features = nn.Sequential(
        *(nn.Conv2d(3, 64, 11, 4, 2), nn.ReLU(), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(64, 192, 5, padding=2), nn.ReLU(), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(192, 384, 3, padding=1), nn.ReLU(), nn.Conv2d(384, 256, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(256, 256, 3, padding=1), nn.ReLU()),
    ).requires_grad_(False)
    state = features.state_dict(prefix="features.")
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", lambda *_, **__: state)
    images = torch.rand(2, 3, 261, 391)
    shift, scale = torch.tensor([[-0.030, -0.088, -0.188], [0.458, 0.448, 0.450]])[..., None, None]
    channel_weights = load_file(lpips.__file__.replace(".py", ".safetensors"))
    expected = 0
    for level, end in enumerate((2, 5, 8, 10, 12)):
        first, second = nn.functional.normalize(features[:end]((2 * images - 1 - shift) / scale))
        expected += ((first - second) ** 2).mean((1, 2)) @ channel_weights[f"alex.{level}"]
    assert LPIPS("alex", tile_size=tile_size)(*images) == pytest.approx(float(expected), rel=1e-5)


def test_alexnet_download_error_reports_cause_and_remedy(monkeypatch):
    def raise_url_error(*_, **__):
        raise URLError("offline")

    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", raise_url_error)
    with pytest.raises(WeightsError, match=r"URLError: .*offline.*--lpips vgg"):
        LPIPS("alex")


def test_vgg_download_error_reports_root_cause(monkeypatch):
    def raise_wrapped_error(*_, **__):
        raise RuntimeError("check your connection") from OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_wrapped_error)
    with pytest.raises(WeightsError, match="No space left on device"):
        LPIPS("vgg")
