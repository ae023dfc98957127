"""What the trainer needs from a source of examples, and the task on synthetic data."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from torch import Tensor

from nightrender.color import apply_srgb_curve
from nightrender.data.synthetic.dataset import SyntheticDataset
from nightrender.data.synthetic.optics import apply_color_matrices
from nightrender.models.attention import AttentionContext
from nightrender.models.hvi import clamp_straight_through
from nightrender.models.input_encoding import encode_camera_rgb
from nightrender.models.phvi_ispnet import PHVIISPNet

#: Crops that share their attention matrices. A render pools them over a frame, not over one crop.
_ATTENTION_GROUP_SIZE = 4
#: The slope, against log intensity, of the losses' tone curve above white. The night look shows that range,
#: so clipping it would leave the network free to put dots around every lamp.
_HIGHLIGHT_SLOPE = 0.15

Batch = tuple[Tensor, ...]


class LossInputs(NamedTuple):
    """The arguments of `PHVILoss`, each (B, 3, H, W)."""

    srgb: Tensor
    target_srgb: Tensor
    hvi: Tensor
    target_hvi: Tensor


class Task(Protocol):
    """A dataset, and how the network is applied to its batches."""

    #: Whether `load_batch` uses only the device and torch's generator, so that a CUDA graph can capture it.
    capturable: bool

    def load_batch(self, step: int) -> Batch:
        """Return the examples of `step`, on the device. The trainer seeds torch's generators first."""

    def iterate_validation_batches(self) -> Iterable[Batch]:
        """Return the held-out examples, which are the same on every call."""

    def predict(self, network: PHVIISPNet, batch: Batch) -> LossInputs:
        """Run the network. The trainer calls this under autocast."""


class SyntheticTask(SyntheticDataset):
    """Trains a linear-output model. The RGB losses are taken after a color matrix and a tone curve."""

    capturable = True

    def predict(self, network: PHVIISPNet, batch: Batch) -> LossInputs:
        *inputs, target, camera_to_srgb = batch
        context = AttentionContext(math.gcd(_ATTENTION_GROUP_SIZE, len(target)))
        camera_rgb, hvi = network.predict(dict(zip(self.kind_counts, inputs, strict=True)), context)
        return LossInputs(
            srgb=_convert_to_srgb(camera_rgb, camera_to_srgb),
            target_srgb=_convert_to_srgb(target, camera_to_srgb),
            hvi=hvi,
            target_hvi=network.hvi.from_rgb(encode_camera_rgb(target)),
        )


def _convert_to_srgb(camera_rgb: Tensor, camera_to_srgb: Tensor) -> Tensor:
    linear_srgb = clamp_straight_through(apply_color_matrices(camera_to_srgb, camera_rgb), 0, math.inf)
    return apply_srgb_curve(linear_srgb.clamp(max=1)) + _HIGHLIGHT_SLOPE * linear_srgb.clamp(min=1).log()
