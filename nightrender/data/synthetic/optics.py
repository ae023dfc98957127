"""From clean scenes to the light at the sensor: relighting, lens blur and the camera's primaries."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from nightrender.data.synthetic.sampler import BatchSampler
from nightrender.data.synthetic.scenes import SceneBank

BLUR_RADIUS = 4
#: Ranges of the off-diagonal entries (RG, RB, GR, GB, BR, BG) of published sRGB-to-camera matrices.
_CROSSTALK_RANGES = ((0.15, 0.42), (0.02, 0.13), (0.03, 0.2), (0.1, 0.3), (0.0, 0.09), (0.17, 0.45))


def apply_color_matrices(matrices: Tensor, images: Tensor) -> Tensor:
    """Apply (B, 3, 3) matrices to (B, 3, H, W) images."""
    return (matrices[..., None, None] * images[:, None]).sum(2)


def augment_scenes(linear_srgb: Tensor, sampler: BatchSampler, flat_fraction: float) -> Tensor:
    """Randomize the colors, contrast, lighting and exposure of (B, 3, size, size) crops.

    Args:
        linear_srgb: The crops, with display white at 1.
        sampler: A sampler for B examples.
        flat_fraction: The probability of removing a crop's contrast, as in a sky, where mottling shows.
    """
    size = linear_srgb.shape[-1]
    # A long run sees each scene hundreds of times. Permuted channels keep it from memorizing colors.
    permuted = sampler.select(0.5, linear_srgb.roll(1, 1), linear_srgb.flip(1))
    scene = sampler.select(0.1, permuted, linear_srgb)

    # Expand the highlights that a photo's tone curve compressed.
    peak = scene.amax(dim=1, keepdim=True).clamp(max=1)
    scene = scene * (1 + sampler.bernoulli(0.3) * sampler.log_uniform(0.5, 12) * peak**8)

    contrast = 1 - sampler.bernoulli(flat_fraction) * sampler.uniform(0.85, 1.1).clamp(max=1)
    scene = torch.lerp(scene.clamp(max=1).mean(dim=(2, 3), keepdim=True), scene, contrast)
    scene = _scale_saturation(scene, torch.exp(sampler.normal(0.15)))

    warmth = sampler.normal(0.45) * (1 - torch.arange(3, device=sampler.device).view(3, 1, 1))
    log_illuminant = (
        0.7 * sampler.sample_smooth_field(size)
        + 0.25 * sampler.sample_smooth_field(size, 3, knot_count=2)
        + warmth
        + sampler.normal(0.2, 3)
    )
    relighting_strength = sampler.bernoulli(0.4) * sampler.uniform(0.1, 0.9)
    stops = sampler.select(0.03, sampler.uniform(0, 2.5), sampler.normal(0.8) - 0.7)
    stops = sampler.select(0.06, sampler.uniform(-6, -2), stops)
    log_gain = relighting_strength * log_illuminant + math.log(2) * stops + sampler.normal(0.05, 3)
    return scene * torch.exp(log_gain) * sampler.bernoulli(0.99)


def add_light_sources(linear_srgb: Tensor, lights: SceneBank, sampler: BatchSampler) -> Tensor:
    """Add stars, lamps or signs to a fifth of (B, 3, H, W) crops. Some exceed the sRGB gamut."""
    subset = BatchSampler(max(sampler.batch_size // 5, 1), sampler.device)
    crops = lights.sample_crops(subset, linear_srgb.shape[-1])
    added = _scale_saturation(crops, subset.uniform(0.6, 1.3)) * subset.log_uniform(0.2, 20)
    attenuation = 1 - subset.bernoulli(0.6) * subset.uniform(0.5, 0.97)
    indices = torch.rand(sampler.batch_size, device=sampler.device).argsort()[: subset.batch_size]
    return linear_srgb.index_copy(0, indices, linear_srgb[indices] * attenuation + added)


def apply_lens_blur(images: Tensor, sampler: BatchSampler) -> Tensor:
    """Blur some of the (B, 3, H, W) images anisotropically, with axial and lateral chromatic aberration.

    Returns:
        (B, 3, H - 2 * BLUR_RADIUS, W - 2 * BLUR_RADIUS) images.
    """
    is_blurred = sampler.bernoulli(0.35)
    sigma = sampler.select(0.15, sampler.uniform(1, 2.5), sampler.uniform(0.35, 1)) * is_blurred + 0.05
    sigma = sigma * torch.exp(sampler.normal(0.08, 3))
    has_lateral_aberration = is_blurred * sampler.bernoulli(0.35)
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=sampler.device)

    def sample_kernels() -> Tensor:
        axis_sigma = (sigma * torch.exp(sampler.normal(0.15))).view(-1, 1, 1, 1)
        shift = (has_lateral_aberration * sampler.normal(0.35, 3)).view(-1, 1, 1, 1)
        return torch.softmax(-0.5 * ((offsets - shift) / axis_sigma) ** 2, dim=-1)

    planes = images.flatten(0, 1)[None]
    for kernels in (sample_kernels(), sample_kernels().transpose(2, 3)):
        planes = F.conv2d(planes, kernels, groups=len(kernels))
    return planes[0].unflatten(0, (-1, 3))


def sample_camera_matrices(sampler: BatchSampler) -> tuple[Tensor, Tensor]:
    """Return (B, 3, 3) matrices from linear sRGB to white-balanced camera RGB, and their inverses."""
    crosstalk = 1 - sampler.bernoulli(0.1) * sampler.uniform(0, 1)
    rg, rb, gr, gb, br, bg = (
        (sampler.uniform(*limits) * crosstalk).flatten() for limits in _CROSSTALK_RANGES
    )
    entries = ((1 - rg - rb, rg, rb), (gr, 1 - gr - gb, gb), (br, bg, 1 - br - bg))
    rows = [torch.stack(row, dim=1) for row in entries]
    # torch.linalg.inv synchronizes with the host, which a CUDA graph cannot capture.
    adjugate = torch.stack([torch.linalg.cross(rows[i - 2], rows[i - 1]) for i in range(3)], dim=2)
    determinant = (rows[0] * adjugate[..., 0]).sum(1).view(-1, 1, 1)
    return torch.stack(rows, dim=1), adjugate / determinant


def _scale_saturation(linear_srgb: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(linear_srgb.mean(dim=1, keepdim=True), linear_srgb, factor)
