"""Reads clean scenes, stores them on the training device, and samples random crops."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nightrender.color import srgb_to_linear
from nightrender.data.images import read_pixels
from nightrender.data.synthetic.sampler import BatchSampler
from nightrender.frame import FloatArray

#: Radiance images have no natural exposure, so their geometric mean is scaled to this value.
_RADIANCE_KEY = 0.06
_MAX_RADIANCE = 1000
#: Crop centers are sampled by blocks of this size, in proportion to each block's detail.
_BLOCK_SIZE = 32
#: Limits on a block's detail: the RMS difference between neighboring pixels, on a square-root scale.
_DETAIL_RANGE = (0.004, 0.04)
#: Images with values above this are HDR. They are scarce and alone have real lamps, so they weigh more.
_HDR_THRESHOLD, _HDR_WEIGHT = 2, 4


def read_scene(path: Path) -> FloatArray:
    """Return (H, W, 3) linear sRGB with white near 1. Integer files are sRGB; float files are radiance.

    Raises:
        InputError: If the file is not a readable image.
    """
    pixels = read_pixels(path)
    if pixels.dtype.kind == "u":
        return srgb_to_linear(np.linspace(0, 1, np.iinfo(pixels.dtype).max + 1)).astype(np.float32)[pixels]
    radiance = np.nan_to_num(pixels.astype(np.float32)).clip(0)
    geometric_mean = np.exp(np.log(radiance[..., 1] + 1e-3 * radiance.mean() + 1e-12).mean())
    return (radiance * (_RADIANCE_KEY / geometric_mean)).clip(max=_MAX_RADIANCE)


def _compute_sampling_weights(image: Tensor) -> Tensor:
    """Return a weight for each block of an (H, W, 3) image. Flat blocks teach little, and weigh less."""
    gray = image.float().mean(dim=2).clamp(0, 1).sqrt()[None]
    squared_gradient = (gray - gray.roll(1, 1)).square() + (gray - gray.roll(1, 2)).square()
    block_counts = [math.ceil(side / _BLOCK_SIZE) for side in gray.shape[1:]]
    blocks = F.interpolate(squared_gradient[None], block_counts, mode="area")
    detail = F.avg_pool2d(F.pad(blocks, (1, 1, 1, 1), mode="replicate"), 3, stride=1)[0, 0].div(2).sqrt()
    image_weight = _HDR_WEIGHT if image.max() > _HDR_THRESHOLD else 1
    return detail.clamp(*_DETAIL_RANGE) / detail.numel() * image_weight


class SceneBank:
    """Stores (H, W, 3) images of any size in one flat fp16 tensor, so that cropping is four gathers."""

    def __init__(self, images: Iterable[FloatArray], device: torch.device) -> None:
        tensors = [torch.from_numpy(np.ascontiguousarray(image)).half() for image in images]
        self.planes = torch.cat([image.flatten(0, 1).T for image in tensors], dim=1).to(device)
        self.sizes = torch.tensor([image.shape[:2] for image in tensors], device=device)
        areas = self.sizes.prod(dim=1)
        self.offsets = areas.cumsum(0) - areas
        weights = [_compute_sampling_weights(image) for image in tensors]
        #: (N, 3): each block's image index, row and column.
        self.blocks = torch.cat(
            [F.pad(weight.nonzero(), (1, 0), value=index) for index, weight in enumerate(weights)]
        ).to(device)
        self.cumulative_weights = torch.cat([weight.flatten() for weight in weights]).cumsum(0).to(device)

    def sample_crops(self, sampler: BatchSampler, size: int) -> Tensor:
        """Return (B, 3, size, size) crops, flipped and rotated by right angles. Half are also resampled."""
        thresholds = sampler.uniform(0, 1).flatten() * self.cumulative_weights[-1]
        block_indices = torch.searchsorted(self.cumulative_weights, thresholds).clamp(
            max=len(self.blocks) - 1
        )
        image_indices, block_rows, block_columns = self.blocks[block_indices].unbind(1)
        heights, widths = (side.view(-1, 1, 1, 1) for side in self.sizes[image_indices].unbind(1))

        is_resampled = sampler.bernoulli(0.5)
        angle = (sampler.uniform(0, 4).floor() + is_resampled * sampler.normal(0.12)) * (math.pi / 2)
        zoom = 1 + is_resampled * sampler.uniform(-0.15, 0.9)
        cos, sin = angle.cos() * zoom, angle.sin() * zoom
        y = torch.arange(size, device=sampler.device).view(-1, 1) - size // 2
        x = y.T * (1 - 2 * sampler.bernoulli(0.5))

        def find_neighbors(offset: Tensor, block: Tensor, length: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """Return two indices along one axis, reflected at its ends, and the second one's weight."""
            center = ((block.view(-1, 1, 1, 1) + sampler.uniform(0, 1)) * _BLOCK_SIZE).floor()
            center = center.minimum(length - size // 4).clamp(min=size // 4)
            period = (2 * length - 2).clamp(min=1)
            position = (period / 2 - ((center + offset) % period - period / 2).abs()).minimum(length - 1)
            first = position.long()
            return first, (first + 1).minimum(length - 1), position - first

        top, bottom, bottom_weight = find_neighbors(cos * y + sin * x, block_rows, heights)
        left, right, right_weight = find_neighbors(cos * x - sin * y, block_columns, widths)

        def interpolate_row(rows: Tensor) -> Tensor:
            row_offsets = self.offsets[image_indices].view(-1, 1, 1, 1) + rows * widths
            left_values, right_values = (
                self.planes[:, (row_offsets + columns)[:, 0]].transpose(0, 1).float()
                for columns in (left, right)
            )
            return torch.lerp(left_values, right_values, right_weight)

        return torch.lerp(interpolate_row(top), interpolate_row(bottom), bottom_weight).contiguous()
