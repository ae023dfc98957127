"""Recognition of RAW files, by name and by content, without decoding them."""

import os
import re
from pathlib import Path

from PIL.ExifTags import Base as Tag

from nightrender.decoding.ntire import PNG_GRAYSCALE, PNG_SIGNATURE, find_sidecar, parse_png_header
from nightrender.decoding.tiff_layout import read_byte_ranges
from nightrender.metadata.ifd import Ifd, map_file, read_image_ifds

_SUFFIXES = (
    "3fr ari arq arw cr2 cr3 crw cs1 dcr dcs dng erf fff gpr iiq k25 kdc mdc mef mos mrw nef nrw orf ori pef"
    " raf raw rw2 rwl sr2 srf srw sti x3f"
)
RAW_SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())

#: Values of PhotometricInterpretation.
_RGB, CFA, LINEAR_RAW = 2, 32803, 34892
SIGNATURE_BYTES = 64
_MAX_METADATA_BYTES = 1 << 17
X3F_SIGNATURE = b"FOVb"

#: Tags that the linear DNGs of phones and converters have, and ours do not.
_CAMERA_ONLY_TAGS = (Tag.LinearizationTable, Tag.NoiseProfile, Tag.DNGPrivateData, Tag.OpcodeList2)
_RAW_SIGNATURES = (
    rb"II\*\0....CR\x02",  # Canon CR2
    rb"....ftypcrx ",  # Canon CR3
    rb"II....HEAPCCDR",  # Canon CRW
    rb"FUJIFILM",
    rb"IIR[OS]|MMOR",  # Olympus
    rb"IIU\0",  # Panasonic
    rb"\0MRM",  # Minolta
    X3F_SIGNATURE,
    rb"ARRI\x12\x34",
    rb"(?:II\*\0|MM\0\*)....(?:IIII|MMMM)",  # Phase One
)
#: The signatures of files that get mistaken for RAW.
_OTHER_SIGNATURES = {
    rb"\xff\xd8\xff": "a JPEG image",
    rb"....ftyp(heic|heix|mif1|avif)": "a HEIF or AVIF image",
    rb"RIFF....WEBP": "a WebP image",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "a JPEG XL image",
    rb"....ftyp(qt|mp4|isom)": "a video",
    rb"PK\x03\x04": "a ZIP archive",
    rb"\0\x05\x16\x07": "a macOS metadata file",
    rb"(?i)\s*<(!doctype html|html)": "a web page",
    rb"version https://git-lfs": "a Git LFS pointer",
}


def is_raw_name(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` has a RAW suffix, or is a PNG with an NTIRE JSON sidecar."""
    path = Path(path)
    if path.name.startswith("._"):  # an AppleDouble file, which macOS writes beside each file on a card
        return False
    suffix = path.suffix.lower()
    return suffix in RAW_SUFFIXES or (suffix == ".png" and find_sidecar(path) is not None)


def is_camera_raw(path: str | os.PathLike[str]) -> bool:
    """Return whether a file's content is RAW data that nightrender did not write, whatever its suffix.

    Unsupported and truncated RAW files count, and so do a RAW file that carries a copy of our XMP record and
    an NTIRE mosaic with its sidecar. A missing path, or one that is not a regular file, gives False.

    Raises:
        OSError: If the file exists and cannot be read.
    """
    if not Path(path).is_file():
        return False
    with map_file(path) as data:
        header = data[:SIGNATURE_BYTES]
        if header.startswith(PNG_SIGNATURE):
            is_grayscale = parse_png_header(header).color_type == PNG_GRAYSCALE
            return is_grayscale and find_sidecar(Path(path)) is not None
        if any(re.match(signature, header, re.DOTALL) for signature in _RAW_SIGNATURES):
            return True
        if not header or identify_other_format(header):
            return False
        if ifds := read_image_ifds(data):
            raw_ifds = list(filter(is_raw_ifd, ifds))
            if raw_ifds or Tag.DNGVersion in ifds[0]:
                return not _is_rendered_dng(ifds[0], raw_ifds)
            if _is_rgb_tiff(ifds):
                return False
    from nightrender.decoding.libraw import is_known_to_libraw

    return is_known_to_libraw(Path(path))


def identify_other_format(header: bytes) -> str | None:
    """Return a description, such as "a JPEG image", if `header` starts a common format that is not RAW."""
    matches = (
        name for signature, name in _OTHER_SIGNATURES.items() if re.match(signature, header, re.DOTALL)
    )
    return next(matches, None)


def is_raw_ifd(ifd: Ifd) -> bool:
    """Return whether an IFD holds sensor data rather than a preview or a mask."""
    return ifd.read_integer(Tag.PhotometricInterpretation) in (CFA, LINEAR_RAW)


def _is_rgb_tiff(ifds: list[Ifd]) -> bool:
    """Return whether RGB images leave no room in a TIFF for RAW data, which a maker note could point to."""
    rgb_ifds = [ifd for ifd in ifds if ifd.read_integer(Tag.PhotometricInterpretation) == _RGB]
    rgb_bytes = sum(byte_count for ifd in rgb_ifds for _, byte_count in read_byte_ranges(ifd))
    return bool(rgb_ifds) and len(ifds[0].data) - rgb_bytes < max(rgb_bytes // 2, _MAX_METADATA_BYTES)


def _is_rendered_dng(first_ifd: Ifd, raw_ifds: list[Ifd]) -> bool:
    """Return whether a DNG is our output. Metadata can be copied onto a RAW, so the layout must match too."""
    return first_ifd.read_text(Tag.Software).startswith("nightrender ") and all(
        ifd.read_integer(Tag.PhotometricInterpretation) == LINEAR_RAW
        and ifd.read_integer(Tag.SamplesPerPixel) == 3
        and ifd.read_integer(Tag.BitsPerSample) == 16
        and ifd.read_integer(Tag.WhiteLevel) == 65535
        and not any(tag in ifd or tag in first_ifd for tag in _CAMERA_ONLY_TAGS)
        for ifd in raw_ifds
    )
