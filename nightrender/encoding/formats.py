"""The table of output formats. A format's module imports its encoder only when it is used."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

from nightrender.encoding import avif, dng, gain_map, jpeg, mp4, png, tiff
from nightrender.encoding.container import ByteRange, WriteOptions
from nightrender.errors import UsageError
from nightrender.settings import ImageKind

type ImageWriter = Callable[[BinaryIO, Any, WriteOptions], None]


@dataclass(frozen=True)
class OutputFormat:
    #: Lower case, without the dot. The first is the format's name.
    suffixes: tuple[str, ...]
    #: Bits per channel, the default first.
    depths: tuple[Literal[8, 16], ...]
    #: The writer for each kind of image that the format holds. A video has none: see `video.open_video`.
    writers: dict[ImageKind, ImageWriter]
    #: Validates the container and returns where its image data is. It raises ContainerError.
    locate_image_data: Callable[[BinaryIO], list[ByteRange]]
    #: None for a lossless format.
    default_quality: int | None = None
    #: Whether `locate_image_data` verifies checksums of the format's own, so that none is stored in XMP.
    has_own_checksums: bool = False

    @property
    def name(self) -> str:
        return self.suffixes[0]

    @property
    def is_video(self) -> bool:
        return not self.writers

    @property
    def image_kinds(self) -> tuple[ImageKind, ...]:
        """The kinds of image that the format takes, the default first."""
        return tuple(self.writers) or ("sdr",)

    @property
    def has_color_space(self) -> bool:
        """Whether the file is tagged with a display color space, by an ICC profile or a video's tags."""
        return "sdr" in self.image_kinds


FORMATS = {
    output_format.name: output_format
    for output_format in (
        OutputFormat(
            suffixes=("jpg", "jpeg"),
            depths=(8,),
            writers={"sdr": jpeg.write_jpeg, "hdr": gain_map.write_gain_map_jpeg},
            locate_image_data=jpeg.locate_image_data,
            default_quality=92,
        ),
        OutputFormat(
            suffixes=("png",),
            depths=(8, 16),
            writers={"sdr": png.write_png},
            locate_image_data=png.locate_image_data,
            has_own_checksums=True,
        ),
        OutputFormat(
            suffixes=("tif", "tiff"),
            depths=(16, 8),
            writers={"sdr": tiff.write_tiff},
            locate_image_data=tiff.locate_image_data,
        ),
        OutputFormat(
            suffixes=("avif",),
            depths=(8,),
            writers={"sdr": avif.write_avif},
            locate_image_data=avif.locate_image_data,
            default_quality=75,
        ),
        OutputFormat(
            suffixes=("dng",),
            depths=(16,),
            writers={"linear": dng.write_dng},
            locate_image_data=tiff.locate_image_data,
        ),
        OutputFormat(
            suffixes=("mp4",),
            depths=(8,),
            writers={},
            locate_image_data=mp4.locate_image_data,
            default_quality=70,
        ),
    )
}
#: For messages: "jpg, png, ... or mp4".
FORMAT_NAMES = " or ".join(", ".join(FORMATS).rsplit(", ", 1))
_NAMES_BY_SUFFIX = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}


def infer_format(path: str | os.PathLike[str]) -> str | None:
    """Return the name of the format that the suffix of `path` stands for, in any letter case."""
    return _NAMES_BY_SUFFIX.get(Path(path).suffix[1:].lower())


def get_format_for_path(path: str | os.PathLike[str]) -> OutputFormat:
    """Return the format that the suffix of `path` stands for, or raise UsageError."""
    name = infer_format(path)
    if name is None:
        raise UsageError(f"{os.fspath(path)}: an output file's name must end in {FORMAT_NAMES}")
    return FORMATS[name]
