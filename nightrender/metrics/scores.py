"""The scores that `bench` reports: the four metrics on 8-bit sRGB, without matching the brightness first."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from nightrender.metrics.functional import MIN_MEAN_SQUARED_ERROR, compute_delta_e, compute_psnr, compute_ssim
from nightrender.metrics.lpips import LPIPS


class Scores(NamedTuple):
    psnr: float
    ssim: float
    delta_e: float
    lpips: float | None


def compute_scores(
    image: NDArray[np.uint8], reference: NDArray[np.uint8], lpips: LPIPS | None = None
) -> Scores:
    """Compare two (H, W, 3) images of one size."""
    first, second = (torch.from_numpy(np.moveaxis(srgb, 2, 0).copy()) for srgb in (image, reference))
    return Scores(
        compute_psnr(first, second).item(),
        compute_ssim(first, second).item(),
        compute_delta_e(first, second).item(),
        lpips(first / 255, second / 255) if lpips else None,
    )


def mse_to_psnr(mean_squared_error: float) -> float:
    """Return the PSNR in dB, for a peak of 1."""
    return -10 * math.log10(max(mean_squared_error, MIN_MEAN_SQUARED_ERROR))


def average_scores(scores: Sequence[Scores]) -> Scores:
    """Return the mean of the per-image scores, as the paper does."""
    psnr, ssim, delta_e, lpips = zip(*scores, strict=True)
    return Scores(fmean(psnr), fmean(ssim), fmean(delta_e), None if None in lpips else fmean(lpips))
