"""The options that determine an output file, apart from its pixels."""

import os
from dataclasses import dataclass, replace
from numbers import Real
from typing import Literal, get_args

from nightrender.encoding.formats import (
    FORMAT_NAMES,
    FORMATS,
    OutputFormat,
    get_format_for_path,
    infer_format,
)
from nightrender.errors import UsageError
from nightrender.settings import ColorSpace, ImageSpec

DEFAULT_FORMAT = "jpg"
DEFAULT_FPS = 24
_MIN_FPS, _MAX_FPS = 0.1, 120


@dataclass(frozen=True)
class Output:
    """How to save. Each field has the command-line option of the same name.

    Raises:
        UsageError: If a value is out of range, or cannot apply to `format`.
    """

    #: jpg, png, tif, avif, dng or mp4. None takes it from the file's suffix; in a directory it is jpg.
    format: str | None = None
    #: Bits per channel. None is 16 for tif and dng, and 8 otherwise.
    depth: Literal[8, 16] | None = None
    #: From 1 to 100, for jpg (default 92), avif (75) and mp4 (70). The other formats are lossless.
    quality: int | None = None
    keep_gps: bool = False
    keep_serial: bool = False
    #: Add a gain map to a jpg, for HDR displays.
    hdr: bool = False
    #: "srgb", or "p3" for Display P3. A dng holds camera RGB instead.
    color_space: ColorSpace = "srgb"
    #: Frames per second of an mp4. None is 24.
    fps: float | None = None

    def __post_init__(self) -> None:
        self._check_values()
        if self.format is not None:
            name = infer_format(f"image.{self.format}")
            if name is None:
                raise UsageError(f"format must be {FORMAT_NAMES}, not {self.format!r}")
            object.__setattr__(self, "format", name)
            self._check_applicability(FORMATS[name])

    @property
    def is_video(self) -> bool:
        return self._output_format.is_video

    @property
    def image_spec(self) -> ImageSpec:
        """The kind of image that this output is saved from."""
        kind = "hdr" if self.hdr else self._output_format.image_kinds[0]
        return ImageSpec(kind, self.depth or self._output_format.depths[0], self.color_space)

    def for_file(self, path: str | os.PathLike[str]) -> Output:
        """Return these options for the format that the suffix of `path` names, with its defaults filled in.

        Raises:
            UsageError: If the suffix is unknown or contradicts `format`, or an option cannot apply.
        """
        output_format = get_format_for_path(path)
        if self.format not in (None, output_format.name):
            raise UsageError(f"{os.fspath(path)}: this name does not fit the format {self.format}")
        return replace(
            self,
            format=output_format.name,
            depth=self.depth or output_format.depths[0],
            quality=int(self.quality) if self.quality else output_format.default_quality,
            fps=float(self.fps or DEFAULT_FPS) if output_format.is_video else self.fps,
        )

    @property
    def _output_format(self) -> OutputFormat:
        return FORMATS[self.format or DEFAULT_FORMAT]

    def _check_values(self) -> None:
        if self.depth not in (None, 8, 16):
            raise UsageError(f"depth must be 8 or 16, not {self.depth!r}")
        if self.quality is not None and self.quality not in range(1, 101):
            raise UsageError(f"quality must be a whole number from 1 to 100, not {self.quality!r}")
        if self.color_space not in get_args(ColorSpace):
            raise UsageError(f"color_space must be srgb or p3, not {self.color_space!r}")
        if self.fps is not None and not (isinstance(self.fps, Real) and _MIN_FPS <= self.fps <= _MAX_FPS):
            raise UsageError(f"fps must be a number from {_MIN_FPS} to {_MAX_FPS}, not {self.fps!r}")
        for name in ("keep_gps", "keep_serial", "hdr"):
            if getattr(self, name) not in (False, True):
                raise UsageError(f"{name} must be true or false, not {getattr(self, name)!r}")

    def _check_applicability(self, output_format: OutputFormat) -> None:
        name = output_format.name
        if self.depth is not None and self.depth not in output_format.depths:
            remedy = "; png and tif hold 16 bits" if self.depth == 16 else ""
            raise UsageError(f"depth must be {output_format.depths[0]} for {name}, not {self.depth}{remedy}")
        # For each option: whether it is set, whether the format supports it, and the reason if it does not.
        options = {
            "--quality": (self.quality is not None, output_format.default_quality is not None, "is lossless"),
            "--hdr": (self.hdr, "hdr" in output_format.image_kinds, "has no gain map; use jpg"),
            "--color-space": (self.color_space != "srgb", output_format.has_color_space, "holds camera RGB"),
            "--fps": (self.fps is not None, output_format.is_video, "is not a video; use mp4"),
            "--keep-gps": (self.keep_gps, not output_format.is_video, "has no EXIF"),
            "--keep-serial": (self.keep_serial, not output_format.is_video, "has no EXIF"),
        }
        for option, (is_set, is_supported, reason) in options.items():
            if is_set and not is_supported:
                raise UsageError(f"{option} cannot apply to {name}, which {reason}")
