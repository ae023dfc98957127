"""The four metrics of the paper's Table 1, as functions on tensors.

Each takes two sRGB tensors of one shape, (3, H, W) or (B, 3, H, W), either floating-point in [0, 1] or uint8.
It returns one value for each image: shape () or (B,). All but LPIPS are differentiable.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from nightrender.errors import UsageError
from nightrender.metrics.delta_e import compute_ciede2000, srgb_to_lab
from nightrender.metrics.lpips import LPIPS, MIN_IMAGE_SIZE, Backbone
from nightrender.metrics.ssim import WINDOW_SIZE, compute_ssim_map

#: The PSNR of identical images, since neither a mean nor JSON can hold infinity.
MAX_PSNR = 100.0
MIN_MEAN_SQUARED_ERROR = 10 ** (-MAX_PSNR / 10)
_STRIP_ROWS = 128

_load_lpips = cache(LPIPS)


def compute_psnr(image: Tensor, reference: Tensor) -> Tensor:
    """Return the PSNR in dB, from one mean squared error over all channels. At most MAX_PSNR."""
    _check_images(image, reference, min_size=1)
    mean_squared_error = _average_map(lambda first, second: (first - second).square(), image, reference)
    return -10 * mean_squared_error.clamp(min=MIN_MEAN_SQUARED_ERROR).log10()


def compute_ssim(image: Tensor, reference: Tensor) -> Tensor:
    """Return the mean SSIM over the RGB channels, wherever the 11×11 Gaussian window fits."""
    _check_images(image, reference, min_size=WINDOW_SIZE)
    return _average_map(compute_ssim_map, image, reference, overlap=WINDOW_SIZE - 1)


def compute_delta_e(image: Tensor, reference: Tensor) -> Tensor:
    """Return the mean CIEDE2000 color difference."""
    _check_images(image, reference, min_size=1)
    return _average_map(
        lambda first, second: compute_ciede2000(srgb_to_lab(first), srgb_to_lab(second)), image, reference
    )


def compute_lpips(image: Tensor, reference: Tensor, backbone: Backbone = "alex") -> Tensor:
    """Return LPIPS v0.1. The backbone is downloaded on first use, and stays loaded.

    Raises:
        WeightsError: If the backbone cannot be loaded.
    """
    _check_images(image, reference, min_size=MIN_IMAGE_SIZE)
    lpips = _load_lpips(backbone, str(image.device))
    batches = (tensor.reshape(-1, *tensor.shape[-3:]) for tensor in (image, reference))
    scores = [lpips(_to_float(first), _to_float(second)) for first, second in zip(*batches, strict=True)]
    return torch.tensor(scores, device=image.device).reshape(image.shape[:-3])


def _check_images(image: Tensor, reference: Tensor, min_size: int) -> None:
    shape = tuple(image.shape)
    if shape != tuple(reference.shape) or len(shape) not in (3, 4) or shape[-3] != 3:
        raise UsageError(
            "image and reference must have one shape, (3, H, W) or (B, 3, H, W),"
            f" not {shape} and {tuple(reference.shape)}"
        )
    if min(shape[-2:]) < min_size:
        raise UsageError(f"H and W must be at least {min_size} for this metric, not {shape[-2:]}")
    for tensor in (image, reference):
        if not tensor.is_floating_point() and tensor.dtype != torch.uint8:
            raise UsageError(f"an image must be floating-point in [0, 1] or uint8, not {tensor.dtype}")


def _to_float(image: Tensor) -> Tensor:
    """Return float32 in [0, 1]. Half precision is too coarse for the variances of SSIM."""
    return image / 255 if image.dtype == torch.uint8 else image.float()


def _average_map(
    compute_map: Callable[[Tensor, Tensor], Tensor], image: Tensor, reference: Tensor, overlap: int = 0
) -> Tensor:
    """Return each image's mean of a per-pixel map, computed in row strips to bound the memory.

    Args:
        overlap: The number of rows by which the map is shorter than its input.
    """
    strip_sums, value_count = [], 0
    for top in range(0, image.shape[-2] - overlap, _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS + overlap)
        values = compute_map(_to_float(image[..., rows, :]), _to_float(reference[..., rows, :]))
        values = values.flatten(image.ndim - 3)
        strip_sums.append(values.sum(-1))
        value_count += values.shape[-1]
    return torch.stack(strip_sums).sum(0) / value_count
