"""The controls that determine a rendered image."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Literal, get_args

from nightrender.errors import UsageError

Look = Literal["night", "neutral"]
NamedWhiteBalance = Literal["camera", "auto", "daylight"]
LensMode = Literal["auto", "off"]
AlignMode = Literal["auto", "scene", "stars"]
ImageKind = Literal["sdr", "hdr", "linear"]
Depth = Literal[8, 16, 32]
ColorSpace = Literal["srgb", "p3"]
FilePath = str | os.PathLike[str]
FILE_PATH_TYPES = (str, os.PathLike)

PREVIEW_SIZE = 1600
KELVIN_RANGE = (1500, 25000)
#: The settings that only a look applies. Linear DNG output has no look.
LOOK_SETTINGS = ("look", "shadows", "contrast", "saturation", "blacks", "highlights", "sharpen")

_CHOICES = {"look": get_args(Look), "lens": get_args(LensMode), "align": get_args(AlignMode)}
_RANGES = {
    "exposure": (-10, 10),
    "denoise": (0, 2),
    "shadows": (-1, 1),
    "contrast": (-1, 1),
    "saturation": (-1, 1),
    "blacks": (-1, 1),
    "highlights": (-1, 1),
    "tint": (-1, 1),
    "sharpen": (0, 2),
    "size": (1, 65500),
    "black": (-1e9, 1e9),
    "white": (0, 1e9),
}


@dataclass(frozen=True)
class Settings:
    """How to render. Each field has the command-line option of the same name.

    Raises:
        UsageError: If a value has the wrong type or is out of range.
    """

    look: Look = "night"
    #: Stops, added to the exposure that the look chooses.
    exposure: float = 0.0
    #: A name, or the illuminant's color temperature in kelvin.
    wb: NamedWhiteBalance | float = "camera"
    #: 1 removes the noise; less leaves grain; more smooths harder.
    denoise: float = 1.0
    #: These three range from -1 to 1, and 0 leaves the look unchanged.
    shadows: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    #: The long edge in pixels. An image is never enlarged.
    size: int | None = None
    #: Render from binned samples, to about PREVIEW_SIZE pixels.
    preview: bool = False
    #: RAW files taken with the lens capped, or directories of them. Their master dark is subtracted.
    dark_frame: FilePath | Sequence[FilePath] | None = None
    #: Sensor levels, in the file's own units, that replace the file's.
    black: float | None = None
    white: float | None = None
    #: From 0 to 2. None is the look's default: 1 for night, 0 for neutral.
    sharpen: float | None = None
    #: These three range from -1 to 1, and 0 leaves the look unchanged. A positive tint is magenta.
    blacks: float = 0.0
    highlights: float = 0.0
    tint: float = 0.0
    #: (x, y, width, height) in pixels of the upright, full-size image. It is toned as the whole frame is.
    crop: tuple[int, int, int, int] | None = None
    lens: LensMode = "auto"
    #: RAW files of an evenly lit surface, or directories of them, to correct vignetting and dust.
    flat_frame: FilePath | Sequence[FilePath] | None = None
    #: How the frames of a merge are aligned.
    align: AlignMode = "auto"
    #: The frame whose geometry and EXIF a merge takes. None chooses the sharpest.
    reference: FilePath | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} must be {' or '.join(choices)}, not {getattr(self, name)!r}")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None or getattr(Settings, name) is not None:
                _check_range(name, value, low, high)
        if self.size is not None:
            if self.size % 1:
                raise UsageError(f"size must be a whole number of pixels, not {self.size}")
            object.__setattr__(self, "size", int(self.size))
        if self.preview not in (False, True):
            raise UsageError(f"preview must be true or false, not {self.preview!r}")
        _check_white_balance(self.wb)
        if self.black is not None and self.white is not None and self.white <= self.black:
            raise UsageError(f"white ({self.white:g}) must be above black ({self.black:g})")
        if self.crop is not None:
            object.__setattr__(self, "crop", _parse_crop(self.crop))
        for name in ("dark_frame", "flat_frame"):
            value = getattr(self, name)
            if not isinstance(value, FILE_PATH_TYPES):
                object.__setattr__(self, name, _to_paths(name, value) or None)
        if not (self.reference is None or isinstance(self.reference, FILE_PATH_TYPES)):
            raise UsageError(f"reference must be a path, not {self.reference!r}")

    @property
    def dark_frame_paths(self) -> tuple[FilePath, ...]:
        return _to_paths("dark_frame", self.dark_frame)

    @property
    def flat_frame_paths(self) -> tuple[FilePath, ...]:
        return _to_paths("flat_frame", self.flat_frame)

    def list_changed_fields(self) -> list[str]:
        """Return the names of the fields that differ from their defaults."""
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]


@dataclass(frozen=True)
class ImageSpec:
    """The kind of image that a render returns.

    Raises:
        UsageError: If `depth` or `color_space` is not supported.
    """

    #: "sdr" is an array, "hdr" an HdrImage, and "linear" a LinearPicture.
    kind: ImageKind = "sdr"
    #: Bits per channel of an "sdr" image: uint8, uint16, or float32 in [0, 1].
    depth: Depth = 8
    color_space: ColorSpace = "srgb"

    def __post_init__(self) -> None:
        if self.depth not in get_args(Depth):
            raise UsageError(f"depth must be 8, 16 or 32, not {self.depth!r}")
        if self.color_space not in get_args(ColorSpace):
            raise UsageError(f"color_space must be srgb or p3, not {self.color_space!r}")


def make_linear_settings(settings: Settings) -> Settings:
    """Return the settings for metering linear output, which has no look: the white balance applies as set."""
    return replace(settings, look="neutral")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _check_range(name: str, value: Any, low: float, high: float) -> None:
    if not _is_number(value):
        raise UsageError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    if not low <= value <= high:
        raise UsageError(f"{name} must be from {low:g} to {high:g}, not {value}")


def _check_white_balance(value: Any) -> None:
    low, high = KELVIN_RANGE
    is_named = isinstance(value, str) and value in get_args(NamedWhiteBalance)
    if not (is_named or (_is_number(value) and low <= value <= high)):
        raise UsageError(f"wb must be camera, auto, daylight or {low} to {high} kelvin, not {value!r}")


def _parse_crop(value: Any) -> tuple[int, ...]:
    is_integral = isinstance(value, Sequence) and all(_is_number(item) and item % 1 == 0 for item in value)
    if not is_integral or len(value) != 4 or min(value[:2]) < 0 or min(value[2:]) < 1:
        raise UsageError(
            f"crop must be four whole numbers X,Y,W,H, with X and Y from 0 and W and H from 1, not {value!r}"
        )
    return tuple(map(int, value))


def _to_paths(name: str, value: Any) -> tuple[FilePath, ...]:
    if value is None:
        return ()
    paths = (
        (value,) if isinstance(value, FILE_PATH_TYPES) or not isinstance(value, Sequence) else tuple(value)
    )
    if not all(isinstance(path, FILE_PATH_TYPES) for path in paths):
        raise UsageError(f"{name} must be a path or a list of paths, not {value!r}")
    return paths
