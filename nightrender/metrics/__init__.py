"""Full-reference image quality metrics, shared by `bench` and the training losses."""

from nightrender.metrics.functional import compute_delta_e, compute_lpips, compute_psnr, compute_ssim

__all__ = ["compute_delta_e", "compute_lpips", "compute_psnr", "compute_ssim"]
