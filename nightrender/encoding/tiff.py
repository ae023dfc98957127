"""Uncompressed TIFF, and the parts of it that DNG shares. tifffile is not used: it writes no EXIF IFD."""

import mmap
from typing import BinaryIO

import numpy as np
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from nightrender.encoding.container import ByteRange, ContainerError, WriteOptions, get_file_size
from nightrender.errors import UsageError
from nightrender.frame import AnyArray
from nightrender.metadata.exif import Directory
from nightrender.metadata.exif_writer import build_exif_ifd
from nightrender.metadata.icc import build_icc_profile
from nightrender.metadata.ifd import BYTE, LONG, SHORT, read_first_ifd
from nightrender.metadata.ifd_writer import IfdTree, make_binary_field, make_numeric_field, pack_tiff

_UNCOMPRESSED = 1
_PHOTOMETRIC_RGB = 2
_INTERLEAVED = 1
_STRIP_ROWS = 64
#: Offsets have 32 bits, and the directories need some of the space.
_MAX_IMAGE_BYTES = 2**32 - 2**20


def write_tiff(file: BinaryIO, image: AnyArray, options: WriteOptions) -> None:
    """Write (H, W, 3) uint8 or uint16, strip by strip, so that a cropped view is not copied whole."""
    if image.nbytes > _MAX_IMAGE_BYTES:
        raise UsageError(f"tif holds at most 4 GiB, not {image.nbytes} bytes; use png")
    strips = [image[top : top + _STRIP_ROWS] for top in range(0, len(image), _STRIP_ROWS)]
    byte_counts = [strip.nbytes for strip in strips]

    def pack_header(data_offset: int) -> bytes:
        fields = build_image_fields(image, _PHOTOMETRIC_RGB, _UNCOMPRESSED) | {
            Tag.RowsPerStrip: make_numeric_field(LONG, _STRIP_ROWS),
            Tag.StripOffsets: make_numeric_field(LONG, compute_offsets(data_offset, byte_counts)),
            Tag.StripByteCounts: make_numeric_field(LONG, byte_counts),
            Tag.InterColorProfile: make_binary_field(build_icc_profile(options.color_space)),
        }
        return pack_tiff(build_root_ifd(fields, options))

    file.write(pack_header(len(pack_header(0))))
    file.writelines(np.ascontiguousarray(strip, image.dtype.newbyteorder("<")).data for strip in strips)


def build_image_fields(image: AnyArray, photometric: int, compression: int) -> Directory:
    """Return the fields that describe the size and the samples of an (H, W, 3) image."""
    height, width, channel_count = image.shape
    return {
        Tag.ImageWidth: make_numeric_field(LONG, width),
        Tag.ImageLength: make_numeric_field(LONG, height),
        Tag.BitsPerSample: make_numeric_field(SHORT, [8 * image.itemsize] * channel_count),
        Tag.Compression: make_numeric_field(SHORT, compression),
        Tag.PhotometricInterpretation: make_numeric_field(SHORT, photometric),
        Tag.SamplesPerPixel: make_numeric_field(SHORT, channel_count),
        Tag.PlanarConfiguration: make_numeric_field(SHORT, _INTERLEAVED),
    }


def build_root_ifd(fields: Directory, options: WriteOptions) -> IfdTree:
    """Return the first directory: `fields`, with the EXIF and the XMP."""
    exif = build_exif_ifd(options.exif)
    return IfdTree(
        exif.fields | fields | {Tag.XMLPacket: make_binary_field(options.xmp, BYTE)}, exif.children
    )


def compute_offsets(first_offset: int, byte_counts: list[int]) -> AnyArray:
    """Return the offsets of consecutive strips or tiles."""
    return np.cumsum([first_offset, *byte_counts[:-1]])


def locate_image_data(file: BinaryIO) -> list[ByteRange]:
    """Return the strips or tiles of the first directory and of its SubIFDs."""
    from nightrender.decoding.tiff_layout import read_byte_ranges

    if get_file_size(file) == 0:  # which cannot be mapped
        raise ContainerError("the file is empty")
    file.flush()
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        root = read_first_ifd(data)
        if root is None:
            raise ContainerError("there is no TIFF header")
        # In a file without a checksum the EXIF IFD comes last, so a blank tail destroys it.
        if any(Tag.ExifVersion not in exif_ifd for exif_ifd in root.read_children(IFD.Exif)):
            raise ContainerError("the EXIF IFD is blank or truncated")
        ranges_by_ifd = [read_byte_ranges(ifd) for ifd in (root, *root.read_children(Tag.SubIFDs))]
    if not all(ranges_by_ifd):
        raise ContainerError("an IFD has no valid strip or tile table")
    return [ByteRange(*byte_range) for ranges in ranges_by_ifd for byte_range in ranges]
