import numpy as np
import pytest
import torch
from skimage import color, data, metrics

from nightrender.errors import UsageError
from nightrender.metrics import compute_delta_e, compute_psnr, compute_ssim
from nightrender.metrics.delta_e import compute_ciede2000
from nightrender.metrics.functional import MAX_PSNR
from nightrender.metrics.scores import Scores, average_scores, compute_scores

PHOTO = data.astronaut()[:267, 100:301]
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("image", "reference"),
    [
        (np.clip(PHOTO + RNG.normal(0, 12, PHOTO.shape), 0, 255), PHOTO),
        (PHOTO[..., ::-1], PHOTO),
        (PHOTO // 20, PHOTO // 16),
        (PHOTO[..., [1, 1, 1]], PHOTO),
        (np.zeros_like(PHOTO), PHOTO),
        (np.full_like(PHOTO, 254), np.full_like(PHOTO, 255)),
        (RNG.integers(0, 256, (33, 40, 3)), RNG.integers(0, 256, (33, 40, 3))),
    ],
    ids=["noisy", "swapped", "dark", "gray", "black", "flat", "random"],
)
def test_scores_match_scikit_image(image, reference):
    image, reference = image.astype(np.uint8), reference.astype(np.uint8)
    actual = compute_scores(image, reference)
    ssim = metrics.structural_similarity(
        image, reference, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    delta_e = color.deltaE_ciede2000(color.rgb2lab(image), color.rgb2lab(reference)).mean()
    assert actual.psnr == pytest.approx(metrics.peak_signal_noise_ratio(reference, image), abs=1e-3)
    assert actual.ssim == pytest.approx(ssim, abs=5e-4)
    assert actual.delta_e == pytest.approx(delta_e, abs=1e-3)
    assert actual.lpips is None


def test_ciede2000_matches_scikit_image_at_every_hue():
    lab = RNG.uniform((0, -100, -100), (100, 100, 100), (2, 100, 100, 3))
    actual = compute_ciede2000(*torch.from_numpy(lab).permute(0, 3, 1, 2))
    np.testing.assert_allclose(actual, color.deltaE_ciede2000(*lab), atol=1e-6)


def test_identical_images_have_finite_best_scores():
    assert compute_scores(PHOTO, PHOTO)[:3] == pytest.approx((MAX_PSNR, 1, 0), abs=1e-5)


def test_average_is_mean_of_per_image_scores():
    assert average_scores([Scores(20, 0.5, 4, None), Scores(40, 1, 2, None)]) == (30, 0.75, 3, None)


@pytest.mark.parametrize("compute_metric", [compute_psnr, compute_ssim, compute_delta_e])
def test_metric_scores_each_image_of_batch_and_has_gradient(compute_metric):
    images, references = torch.rand(2, 2, 3, 150, 20, generator=torch.Generator().manual_seed(0))
    scores = compute_metric(images.requires_grad_(), references)
    expected = torch.stack([compute_metric(*pair) for pair in zip(images, references, strict=True)])
    assert scores.tolist() == pytest.approx(expected.tolist(), rel=1e-4)
    scores.sum().backward()
    assert images.grad.isfinite().all() and images.grad.abs().sum() > 0


@pytest.mark.parametrize(
    ("shape", "reference_shape", "dtype"),
    [
        ((16, 16, 3), (16, 16, 3), torch.float32),
        ((2, 3, 16, 16), (3, 16, 16), torch.float32),
        ((3, 8, 16), (3, 8, 16), torch.float32),
        ((3, 16, 16), (3, 16, 16), torch.int32),
    ],
)
def test_invalid_tensor_raises_usage_error(shape, reference_shape, dtype):
    with pytest.raises(UsageError):
        compute_ssim(torch.zeros(shape, dtype=dtype), torch.zeros(reference_shape, dtype=dtype))
