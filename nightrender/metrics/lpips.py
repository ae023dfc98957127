"""LPIPS v0.1 (Zhang et al., 2018) on torchvision's ImageNet weights, without torchvision.

A large image is processed in overlapping tiles, which gives the whole image's score in bounded memory.
"""

import io
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from nightrender.errors import UsageError, WeightsError

Backbone = Literal["alex", "vgg"]

ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
VGG_REPOSITORY = "timm/vgg16.tv_in1k"
#: AlexNet's last pooling has no output for a smaller image.
MIN_IMAGE_SIZE = 32
#: The deepest receptive field extends 90 pixels. Tiles must start on multiples of the largest stride, 16.
_HALO = 96
#: The ImageNet statistics, for input in [-1, 1].
_INPUT_MEAN, _INPUT_STD = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)
_NORM_EPSILON = 1e-10


class _Stage(NamedTuple):
    """The layers up to one of the five features that LPIPS compares."""

    #: The window of the stride-2 max pooling that comes first, or 0 for none.
    pool_size: int
    #: The indices of the convolutions in torchvision's `features`.
    layer_indices: tuple[int, ...]
    #: The stride of the output, in input pixels.
    stride: int


class _TileSpan(NamedTuple):
    """One tile's extent along one axis."""

    #: In the image, with the halo.
    input_range: slice
    #: In the tile, without the halo.
    output_range: slice

    def scale_output_range(self, stride: int) -> slice:
        return slice(self.output_range.start // stride, self.output_range.stop // stride)


_STAGES = {
    "alex": (
        _Stage(0, (0,), 4),
        _Stage(3, (3,), 8),
        _Stage(3, (6,), 16),
        _Stage(0, (8,), 16),
        _Stage(0, (10,), 16),
    ),
    "vgg": (
        _Stage(0, (0, 2), 1),
        _Stage(2, (5, 7), 2),
        _Stage(2, (10, 12, 14), 4),
        _Stage(2, (17, 19, 21), 8),
        _Stage(2, (24, 26, 28), 16),
    ),
}


class LPIPS:
    """Call it on two (3, H, W) sRGB images in [0, 1]. Scores of different backbones are not comparable.

    Raises:
        UsageError: If `backbone` is unknown.
        WeightsError: If the backbone, which is downloaded on first use, cannot be loaded.
    """

    def __init__(self, backbone: Backbone, device: str = "cpu", tile_size: int = 1024) -> None:
        if backbone not in _STAGES:
            raise UsageError(f"backbone must be {' or '.join(_STAGES)}, not {backbone!r}")
        self.backbone, self.device, self.tile_size = backbone, device, tile_size
        parameters = _load_alexnet() if backbone == "alex" else _load_vgg()
        self._parameters = {name: tensor.to(device) for name, tensor in parameters.items()}
        self._channel_weights = load_file(Path(__file__).with_suffix(".safetensors"), device)

    @torch.inference_mode()
    def __call__(self, first: Tensor, second: Tensor) -> float:
        stages = _STAGES[self.backbone]
        sums, counts = torch.zeros(len(stages), dtype=torch.float64), torch.zeros(len(stages))
        for rows, columns in product(*(self._split_axis(length) for length in first.shape[1:])):
            tiles = (image[:, rows.input_range, columns.input_range] for image in (first, second))
            features = zip(stages, *map(self._extract_features, tiles), strict=True)
            for level, (stage, first_features, second_features) in enumerate(features):
                interior = (rows.scale_output_range(stage.stride), columns.scale_output_range(stage.stride))
                distances = self._compute_distances(level, first_features, second_features)[interior]
                sums[level] += distances.sum().item()
                counts[level] += distances.numel()
        return float((sums / counts).sum())

    def _split_axis(self, length: int) -> Iterator[_TileSpan]:
        for start in range(0, length, self.tile_size):
            halo = min(start, _HALO)
            yield _TileSpan(
                slice(start - halo, start + self.tile_size + _HALO), slice(halo, halo + self.tile_size)
            )

    def _extract_features(self, srgb: Tensor) -> Iterator[Tensor]:
        """Yield the (h, w, C) output of each stage."""
        srgb = srgb.to(self.device)
        mean, std = (srgb.new_tensor(values)[:, None, None] for values in (_INPUT_MEAN, _INPUT_STD))
        x = ((2 * srgb - 1 - mean) / std)[None].contiguous(memory_format=torch.channels_last)
        for stage in _STAGES[self.backbone]:
            if stage.pool_size:
                x = F.max_pool2d(x, stage.pool_size, 2)
            for index in stage.layer_indices:
                weight, bias = (self._parameters[f"features.{index}.{part}"] for part in ("weight", "bias"))
                is_alexnet_stem = self.backbone == "alex" and index == 0
                stride, padding = (4, 2) if is_alexnet_stem else (1, weight.shape[-1] // 2)
                x = F.conv2d(x, weight, bias, stride, padding).relu_()
            yield x[0].permute(1, 2, 0)

    def _compute_distances(self, level: int, first: Tensor, second: Tensor) -> Tensor:
        """Return the (h, w) weighted squared distances between two (h, w, C) maps, normalized per pixel."""
        first_norm, second_norm = (x.norm(dim=2, keepdim=True) + _NORM_EPSILON for x in (first, second))
        difference = (first / first_norm).addcdiv_(second, second_norm, value=-1)
        return difference.square_() @ self._channel_weights[f"{self.backbone}.{level}"]


def _load_alexnet() -> Mapping[str, Tensor]:
    try:
        with redirect_stdout(io.StringIO()):  # torch announces a download there, which would corrupt --json
            state = torch.hub.load_state_dict_from_url(
                ALEXNET_URL, map_location="cpu", progress=False, check_hash=True, weights_only=True
            )
    except Exception as error:  # a failed download and a damaged file raise many types
        cached_path = Path(torch.hub.get_dir(), "checkpoints", ALEXNET_URL.rpartition("/")[2])
        remedy = f"delete {cached_path}" if cached_path.exists() else f"download it to {cached_path}"
        cause = f"cannot be loaded ({describe_root_cause(error)}); {remedy}, or use --lpips vgg"
        raise WeightsError(ALEXNET_URL, cause) from error
    return {name: tensor for name, tensor in state.items() if name.startswith("features.")}


def _load_vgg() -> Mapping[str, Tensor]:
    if find_spec("huggingface_hub") is None:
        raise WeightsError(VGG_REPOSITORY, "needs pip install 'nightrender[bench]'")
    try:
        from huggingface_hub import hf_hub_download

        with safe_open(hf_hub_download(VGG_REPOSITORY, "model.safetensors"), "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names if name.startswith("features.")}
    except Exception as error:
        cause = f"cannot be loaded from huggingface.co ({describe_root_cause(error)}); --lpips none omits it"
        raise WeightsError(VGG_REPOSITORY, cause) from error


def describe_root_cause(error: BaseException) -> str:
    """Return the innermost cause on one line. Download clients wrap it in generic advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
