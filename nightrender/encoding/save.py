"""Saving one image in any format."""

import os
from dataclasses import replace
from typing import Literal

import numpy as np

from nightrender.encoding.checksum import add_checksum_placeholder, store_checksum
from nightrender.encoding.container import WriteOptions
from nightrender.encoding.formats import get_format_for_path
from nightrender.encoding.output import Output
from nightrender.errors import UsageError
from nightrender.filesystem import atomic_write
from nightrender.frame import AnyArray, HdrImage, LinearPicture
from nightrender.metadata.exif import Exif
from nightrender.metadata.exif_writer import add_output_tags
from nightrender.metadata.provenance import Provenance
from nightrender.settings import ImageKind

_RENDER_METHODS = {"sdr": "render", "hdr": "render_hdr", "linear": "render_linear"}


def save_picture(
    picture: AnyArray | HdrImage | LinearPicture,
    path: str | os.PathLike[str],
    output: Output = Output(),  # noqa: B008
    *,
    exif: Exif = Exif(),  # noqa: B008
    record: Provenance | None = None,
    overwrite: bool = False,
) -> None:
    """Write an image atomically, in the format that the suffix of `path` names.

    Args:
        picture: An upright (H, W, 3) uint8 or uint16 array; an HdrImage, for a gain-map JPEG; or a
            LinearPicture, for a DNG. Its dtype sets the depth. The pixels must be in `output.color_space`
            already: they are tagged, not converted.
        exif: The capture's EXIF. Location and serial numbers are removed unless `output` keeps them.
        record: The provenance to store in XMP.

    Raises:
        UsageError: If the format cannot hold `picture`, or an option of `output` cannot apply.
        OutputError: If the file cannot be written, or exists and `overwrite` is false.
    """
    kind, pixels = _classify_image(picture)
    output_format = get_format_for_path(path)
    if output_format.is_video:
        raise UsageError(f"{os.fspath(path)}: a video is made from a sequence of frames; pass --sequence")
    depth: Literal[8, 16] = 8 if pixels.dtype == np.uint8 else 16
    output = replace(output, depth=depth, hdr=output.hdr or kind == "hdr").for_file(path)
    if kind != output.image_spec.kind:
        raise UsageError(
            f"{os.fspath(path)}: this output is saved from the result of"
            f" {_RENDER_METHODS[output.image_spec.kind]}, not of {_RENDER_METHODS[kind]}"
        )
    exif = exif.remove_private_tags(keep_gps=output.keep_gps, keep_serial=output.keep_serial)
    exif = add_output_tags(exif, output.color_space if output_format.has_color_space else None)
    xmp = (record or Provenance("", "", {})).to_xmp()
    if not output_format.has_own_checksums:
        xmp = add_checksum_placeholder(xmp)
    options = WriteOptions(exif, xmp, output.color_space, output.quality or WriteOptions.quality)
    with atomic_write(path, overwrite=overwrite) as file:
        output_format.writers[kind](file, picture, options)
        if not output_format.has_own_checksums:
            store_checksum(file, output_format.locate_image_data(file), xmp)


def _classify_image(image: AnyArray | HdrImage | LinearPicture) -> tuple[ImageKind, AnyArray]:
    """Return the kind of `image` and its pixels. Raise UsageError if their shape or dtype is unsupported."""
    kind: ImageKind
    pixels: AnyArray
    match image:
        case LinearPicture():
            kind, pixels = "linear", image.camera_rgb
        case HdrImage():
            kind, pixels = "hdr", image.sdr
        case _:
            kind, pixels = "sdr", image
    if pixels.shape[2:] != (3,) or pixels.size == 0 or pixels.dtype not in (np.uint8, np.uint16):
        raise UsageError(f"an image must be (H, W, 3) uint8 or uint16, not {pixels.shape} {pixels.dtype}")
    return kind, pixels
