"""The gain-map JPEG, described both as Ultra HDR (XMP) and as ISO 21496-1.

The file is the plain JPEG with a second, grayscale JPEG appended. A Multi-Picture Format (MPF) segment
locates the two. libultrahdr's encoder is not used because it recompresses the base and drops its metadata.
"""

import struct
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from nightrender.encoding.container import WriteOptions
from nightrender.encoding.jpeg import (
    APP2,
    SEGMENT_HEADER,
    START_OF_IMAGE,
    encode_jpeg_body,
    pack_metadata_segments,
    pack_segment,
    pack_xmp_segment,
)
from nightrender.errors import UsageError
from nightrender.frame import HdrImage
from nightrender.metadata.ifd import LONG
from nightrender.metadata.ifd_writer import IfdTree, make_binary_field, make_numeric_field, pack_tiff
from nightrender.metadata.xmp_writer import add_xmp_properties

#: The identifier, then the minimum version and the writer's version, both 0.
_ISO_PREFIX = b"urn:iso:std:iso:ts:21496:-1\0" + bytes(4)
#: One channel, applied in the base image's color space.
_ISO_FLAGS = b"\x40"
_ISO_DENOMINATOR = 1_000_000
_XMP_VERSION = {"hdrgm:Version": "1.0"}
_CONTAINER_DIRECTORY = """
<Container:Directory><rdf:Seq>
<rdf:li rdf:parseType="Resource"><Container:Item Item:Semantic="Primary" Item:Mime="image/jpeg"/></rdf:li>
<rdf:li rdf:parseType="Resource">
<Container:Item Item:Semantic="GainMap" Item:Mime="image/jpeg" Item:Length="{length}"/>
</rdf:li>
</rdf:Seq></Container:Directory>
"""
_MPF_PREFIX = b"MPF\0"
_MPF_VERSION_TAG, _MPF_IMAGE_COUNT_TAG, _MPF_ENTRIES_TAG = 0xB000, 0xB001, 0xB002
_MPF_PRIMARY_IMAGE = 0x030000
#: The attributes, the size, the offset from the MPF segment's TIFF header, and two unused fields.
_MPF_ENTRY = struct.Struct("<3I4x")


def write_gain_map_jpeg(file: BinaryIO, image: HdrImage, options: WriteOptions) -> None:
    """Write `image.sdr` as `write_jpeg` does, followed by the gain map."""
    if image.gain_map.ndim != 2 or image.gain_map.dtype != np.uint8 or not image.headroom_stops > 0:
        raise UsageError(
            "an HdrImage needs an (H, W) uint8 gain_map and positive headroom_stops,"
            f" not {image.gain_map.shape} {image.gain_map.dtype} and {image.headroom_stops}"
        )
    gain_map = b"".join(
        [START_OF_IMAGE, _pack_gain_map_metadata(image), *encode_jpeg_body(image.gain_map, options.quality)]
    )
    xmp = add_xmp_properties(options.xmp, _XMP_VERSION, _CONTAINER_DIRECTORY.format(length=len(gain_map)))
    file.write(START_OF_IMAGE + pack_metadata_segments(image.sdr, replace(options, xmp=xmp)))
    file.write(pack_segment(APP2, _ISO_PREFIX))
    mpf_offset = file.tell()
    file.write(_pack_mpf_segment(0, 0, 0))  # a placeholder, until the base's size is known
    file.writelines(encode_jpeg_body(image.sdr, options.quality))
    base_size = file.tell()
    file.write(gain_map)
    file.seek(mpf_offset)
    tiff_header_offset = mpf_offset + SEGMENT_HEADER.size + len(_MPF_PREFIX)
    file.write(_pack_mpf_segment(base_size, len(gain_map), base_size - tiff_header_offset))


def _pack_gain_map_metadata(image: HdrImage) -> bytes:
    """Return the XMP segment and the ISO 21496-1 segment, which state the same parameters."""
    # In the order of the ISO structure. Capacities and gains are in stops.
    parameters = {
        "HDRCapacityMin": 0,
        "HDRCapacityMax": image.headroom_stops,
        "GainMapMin": 0,
        "GainMapMax": image.headroom_stops,
        "Gamma": 1,
        "OffsetSDR": image.offset,
        "OffsetHDR": image.offset,
    }
    properties = {f"hdrgm:{name}": f"{value:.6f}" for name, value in parameters.items()}
    xmp = add_xmp_properties(None, _XMP_VERSION | properties | {"hdrgm:BaseRenditionIsHDR": "False"})
    fractions = b"".join(
        struct.pack(">2I", round(value * _ISO_DENOMINATOR), _ISO_DENOMINATOR) for value in parameters.values()
    )
    return pack_xmp_segment(xmp) + pack_segment(APP2, _ISO_PREFIX + _ISO_FLAGS + fractions)


def _pack_mpf_segment(base_size: int, gain_map_size: int, gain_map_offset: int) -> bytes:
    entries = _MPF_ENTRY.pack(_MPF_PRIMARY_IMAGE, base_size, 0)
    entries += _MPF_ENTRY.pack(0, gain_map_size, gain_map_offset)
    fields = {
        _MPF_VERSION_TAG: make_binary_field(b"0100"),
        _MPF_IMAGE_COUNT_TAG: make_numeric_field(LONG, 2),
        _MPF_ENTRIES_TAG: make_binary_field(entries),
    }
    return pack_segment(APP2, _MPF_PREFIX + pack_tiff(IfdTree(fields)))
