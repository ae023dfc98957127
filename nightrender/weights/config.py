"""Architectures of pHVI-ISPNet, and how they are stored."""

from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import pairwise
from typing import Any, Literal

#: The trunk halves its input three times, so input sizes are multiples of this.
SIZE_MULTIPLE = 8
#: The largest value that linear-output models take and return: five stops above display white.
MAX_LINEAR_VALUE = 32.0

_MAX_WIDTH = 1024
_MAX_LAYER_COUNT = 16
_MAX_GATE_EXPANSION = 8


class InputKind(StrEnum):
    """What a network's input planes encode. `models.input_encoding` builds all but the last."""

    BAYER = "bayer"
    #: X-Trans and Quad Bayer.
    MOSAIC = "mosaic"
    #: Linear RGB and monochrome.
    RGB = "rgb"
    #: Plain packed RGGB, for sRGB-output models.
    PACKED = "packed"

    @property
    def channel_count(self) -> int:
        return {"bayer": 8, "mosaic": 28, "rgb": 24, "packed": 4}[self]


@dataclass(frozen=True)
class NetworkConfig:
    """The architecture of a network. The defaults are the publication's model for the NTIRE challenge."""

    #: "linear": denoised linear camera RGB, for a look to tone-map. "srgb": the final image.
    output: Literal["linear", "srgb"] = "srgb"
    #: Output pixels per packed input pixel, along one side.
    scale: Literal[1, 2] = 1
    #: The width of RGGB-to-Features; 0 omits it, as in plain HVI-CIDNet.
    stem_width: int = 32
    #: Cheaper layers: leaky ReLU for the stem's LayerNorm and GELU and for PReLU, 1×1 kernels from the
    #: stem's last convolution to the branches' first, and separable heads.
    lightweight: bool = False
    #: The width of the extra input layers for X-Trans and Quad Bayer; 0 omits them.
    cfa_adapter_width: int = 0
    #: Pass the stem's features to both branches, in addition to the HVI image.
    feed_features: bool = False
    #: Haar wavelet steps between levels; otherwise CIDNet's bilinear resizing.
    wavelets: bool = True
    #: Each branch's width at full, half, quarter and eighth size.
    widths: tuple[int, int, int, int] = (36, 36, 72, 144)
    #: Attention heads at half, quarter and eighth size; 0 omits that level's attention.
    heads: tuple[int, int, int] = (2, 4, 8)
    #: Residual 3×3 convolutions in each stage of those levels.
    convolutions: tuple[int, int, int] = (0, 0, 0)
    #: Residual 3×3 convolutions at full size, before the heads.
    output_convolutions: int = 0
    #: Data-consistency refinement of Bayer input: see `models.refiner`.
    refiner: bool = False
    #: A residual connection around the HV branch's gate. CIDNet has one in the I branch only.
    hv_residual: bool = False
    #: The gate's hidden width divided by its input width.
    gate_expansion: float = 2.66
    #: Residual 3×3 convolutions after the stem's block.
    stem_convolutions: int = 0
    #: Each residual convolution is a block of two: x + conv(leaky_relu(conv(x))).
    residual_blocks: bool = False
    #: The stem's block of two convolutions.
    stem_block: bool = True
    #: An input layer for X-Trans and Quad Bayer whose filters are gated by the CFA pattern.
    cfa_gating: bool = False
    #: The width of `models.detail_head`. With 0 there is none, and the trunk predicts every output pixel.
    detail_width: int = 0
    #: The residual 3×3 convolutions of that head.
    detail_convolutions: int = 0

    @property
    def phase_count(self) -> int:
        """The number of colors that the trunk predicts for each packed pixel."""
        return 1 if self.detail_width else self.scale**2

    @property
    def input_kinds(self) -> tuple[InputKind, ...]:
        if self.output == "srgb":
            return (InputKind.PACKED,)
        return InputKind.BAYER, InputKind.MOSAIC, InputKind.RGB


_FAST = NetworkConfig(
    "linear",
    scale=2,
    lightweight=True,
    cfa_adapter_width=128,
    feed_features=True,
    widths=(16, 32, 32, 64),
    heads=(0, 2, 4),
    convolutions=(1, 1, 1),
    hv_residual=True,
    gate_expansion=1,
)
#: `fast` at CIDNet's widths, with all attention stages and more work at full size. The gate expansion rounds
#: CIDNet's gates of 95, 191 and 383 channels up to multiples of the vector width.
_PAPER = replace(
    _FAST,
    stem_width=48,
    widths=NetworkConfig.widths,
    heads=NetworkConfig.heads,
    output_convolutions=1,
    gate_expansion=2.67,
)
#: The architectures of the shipped weights.
ARCHITECTURES = {"fast": _FAST, "paper": _PAPER}

#: The key under which files store each field. Changing a key needs a step in `weights.migrations`.
_STORED_KEYS = {
    "output": "output",
    "scale": "scale",
    "stem_width": "stem_width",
    "lightweight": "lightweight",
    "cfa_adapter_width": "cfa_adapter_width",
    "feed_features": "feed_features",
    "wavelets": "wavelets",
    "widths": "widths",
    "heads": "heads",
    "convolutions": "convolutions",
    "output_convolutions": "output_convolutions",
    "refiner": "refiner",
    "hv_residual": "hv_residual",
    "gate_expansion": "gate_expansion",
    "stem_convolutions": "stem_convolutions",
    "residual_blocks": "residual_blocks",
    "stem_block": "stem_block",
    "cfa_gating": "cfa_gating",
    "detail_width": "detail_width",
    "detail_convolutions": "detail_convolutions",
}


def make_paired_config(config: NetworkConfig, scale: Literal[1, 2]) -> NetworkConfig:
    """Return the sRGB-output variant of `config`, for training on RAW and sRGB pairs.

    A detail head compares linear values, so here the stem's block has to demosaic.
    """
    config = replace(config, cfa_adapter_width=0, cfa_gating=False, refiner=False, stem_block=True)
    return replace(config, output="srgb", scale=scale, detail_width=0, detail_convolutions=0)


def serialize_config(config: NetworkConfig) -> dict[str, Any]:
    """Return the JSON object that files store for `config`."""
    values = {key: getattr(config, field) for field, key in _STORED_KEYS.items()}
    return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}


def parse_config(stored: dict[str, Any]) -> NetworkConfig:
    """Parse the result of `serialize_config`. A missing key takes its default.

    Raises:
        ValueError: If a key is unknown, or a value has the wrong type or exceeds the size limits.
    """
    if unknown := stored.keys() - _STORED_KEYS.values():
        raise ValueError(f"the config has the unknown key {min(unknown)!r}")
    values = {field: stored[key] for field, key in _STORED_KEYS.items() if key in stored}
    fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}
    config = NetworkConfig(**fields)
    _validate_config(config)
    return config


def count_min_parameters(config: NetworkConfig) -> int:
    """Return a lower bound on the parameter count, to check a file's claim before allocating its network."""
    stem_count = config.stem_convolutions + bool(config.stem_block)
    layer_counts = (stem_count, config.detail_convolutions, config.output_convolutions, *config.convolutions)
    widths = (config.stem_width, config.detail_width, *config.widths)
    convolutions = sum(9 * count * width**2 for count, width in zip(layer_counts, widths, strict=True))
    attention = sum(
        16 * width**2 for width, heads in zip(config.widths[1:], config.heads, strict=True) if heads
    )
    return convolutions + attention + sum(8 * outer * inner for outer, inner in pairwise(config.widths))


def _validate_config(config: NetworkConfig) -> None:
    if config.output not in ("linear", "srgb"):
        raise ValueError(f"output must be linear or srgb, not {config.output!r}")
    if tuple(map(len, (config.widths, config.heads, config.convolutions))) != (4, 3, 3):
        raise ValueError("widths, heads and convolutions must have 4, 3 and 3 entries")
    if not 0 < config.gate_expansion <= _MAX_GATE_EXPANSION:
        raise ValueError(f"gate_expansion must be at most {_MAX_GATE_EXPANSION}, not {config.gate_expansion}")
    is_demosaicking = (config.output, config.scale) == ("linear", 2) and config.stem_width
    if config.detail_width and (config.refiner or not is_demosaicking):
        raise ValueError("detail_width needs a stem, linear output at scale 2, and no refiner")
    limits = {
        "scale": (1, 2),
        "stem_width": (0, _MAX_WIDTH),
        "cfa_adapter_width": (0, _MAX_WIDTH),
        "widths": (1, _MAX_WIDTH),
        "heads": (0, _MAX_WIDTH),
        "convolutions": (0, _MAX_LAYER_COUNT),
        "output_convolutions": (0, _MAX_LAYER_COUNT),
        "stem_convolutions": (0, _MAX_LAYER_COUNT),
        "detail_width": (0, _MAX_WIDTH),
        "detail_convolutions": (0, _MAX_LAYER_COUNT),
    }
    for name, (low, high) in limits.items():
        value = getattr(config, name)
        entries = value if isinstance(value, tuple) else (value,)
        if not all(isinstance(entry, int) and low <= entry <= high for entry in entries):
            raise ValueError(f"{name} must hold integers from {low} to {high}, not {value}")
