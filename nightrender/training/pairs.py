"""The task that trains sRGB-output models: random crops of packed RAW planes and of their target images."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import nn

from nightrender.data.cache import CachedPair
from nightrender.distributed import DistributedContext
from nightrender.frame import Rect
from nightrender.models.phvi_ispnet import PHVIISPNet
from nightrender.training.tasks import Batch, LossInputs

_PREFETCH_STEPS = 4
_STANDARDIZATION_CROP_COUNT = 32
_MAX_VALIDATION_PAIRS = 32
#: In packed pixels.
_MAX_VALIDATION_SIZE = 384


class PairsTask:
    """An epoch takes one crop of each pair.

    The seed and the step alone decide the crops, so they do not change when a run is resumed or when
    several processes split its batches.
    """

    capturable = False

    def __init__(
        self,
        training: Sequence[CachedPair],
        held_out: Sequence[CachedPair],
        *,
        batch_size: int,
        crop_size: int,
        seed: int,
        device: torch.device,
    ) -> None:
        """`batch_size` is per process. `crop_size` is in target pixels, and shrinks to fit every pair."""
        self.training, self.held_out = training, held_out[:_MAX_VALIDATION_PAIRS]
        self.batch_size, self.seed, self.device = batch_size, seed, device
        smallest_side = min(min(pair.height, pair.width) for pair in training)
        self.packed_crop_size = min(crop_size // training[0].scale, smallest_side)
        self._context = DistributedContext.from_torchrun()
        self._readers = ThreadPoolExecutor(_PREFETCH_STEPS)
        self._prefetched: dict[int, Future[Batch]] = {}

    def load_batch(self, step: int) -> Batch:
        self._prefetched = {
            upcoming: self._prefetched.get(upcoming) or self._readers.submit(self._read_batch, upcoming)
            for upcoming in range(step, step + _PREFETCH_STEPS)
        }
        return self._move_to_device(self._prefetched[step].result())

    def iterate_validation_batches(self) -> Iterator[Batch]:
        """Yield the center crop of each held-out pair."""
        for pair in self.held_out:
            height, width = (min(side, _MAX_VALIDATION_SIZE) for side in (pair.height, pair.width))
            center = Rect((pair.height - height) // 2, (pair.width - width) // 2, height, width)
            yield self._move_to_device(_read_crops([(pair, center)]))

    def predict(self, network: PHVIISPNet, batch: Batch) -> LossInputs:
        planes, target_srgb = batch
        prediction = network(planes)
        return LossInputs(prediction.rgb, target_srgb, prediction.hvi, network.hvi.from_rgb(target_srgb))

    @torch.no_grad()
    def standardize_input_conv(self, conv: nn.Conv2d) -> None:
        """Rescale a new network's first convolution in place, as if the planes had mean 0 and variance 1.

        Night RAW is a few hundredths of white, which the biases of the default initialization would dominate.
        """
        crops = [self.select_crop(index) for index in range(_STANDARDIZATION_CROP_COUNT)]
        pixels = _read_crops(crops)[0].float().flatten(0, 2)
        std, mean = (values.view(-1, 1, 1) for values in torch.std_mean(pixels, dim=0))
        assert conv.bias is not None
        conv.weight /= std.clamp(min=1e-3)
        conv.bias -= (conv.weight * mean).sum(dim=(1, 2, 3))

    def select_crop(self, example_index: int) -> tuple[CachedPair, Rect]:
        """Return the pair and the region, in packed pixels, of the run's `example_index`-th example."""
        epoch, position = divmod(example_index, len(self.training))
        order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.training))
        pair, size = self.training[int(order[position])], self.packed_crop_size
        rng = np.random.default_rng([self.seed, 1, example_index])
        top, left = rng.integers((pair.height - size, pair.width - size), endpoint=True).tolist()
        return pair, Rect(top, left, size, size)

    def _read_batch(self, step: int) -> Batch:
        first = (step * self._context.world_size + self._context.rank) * self.batch_size
        return _read_crops([self.select_crop(index) for index in range(first, first + self.batch_size)])

    def _move_to_device(self, batch: Batch) -> Batch:
        planes, target = (part.to(self.device).permute(0, 3, 1, 2) for part in batch)
        return planes.float(), (target / 255).contiguous()


def _read_crops(crops: Sequence[tuple[CachedPair, Rect]]) -> Batch:
    parts = zip(*(pair.read_crop(region) for pair, region in crops), strict=True)
    return tuple(torch.from_numpy(np.stack(part)) for part in parts)
