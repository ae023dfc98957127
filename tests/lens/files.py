"""The metadata of each maker's format around given lens data, written from the tag numbers."""

import struct

import numpy as np

from nightrender.decoding.lens import resolve_lens_correction
from nightrender.frame import Frame
from nightrender.metadata.exif import parse_exif
from nightrender.rendering.coordinates import Geometry

ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SSHORT, FLOAT = 2, 3, 4, 5, 7, 8, 11
DTYPES = {ASCII: "u1", SHORT: "<u2", LONG: "<u4", UNDEFINED: "u1", SSHORT: "<i2", FLOAT: "<f4"}
MAKE, MODEL, EXIF_IFD, MAKER_NOTE = 271, 272, 0x8769, 0x927C
F_NUMBER, FOCAL_LENGTH, FOCAL_LENGTH_35MM, LENS_MODEL = 0x829D, 0x920A, 0xA405, 0xA434
#: The start of the keystream for the key that Sony's cameras use; it decodes their files.
SR2_KEYSTREAM = bytes.fromhex(
    "54c2c4d649c478bc34ae2f8e25d80504c0d9d6b0d838fb71e8eff27dfbc1fcea"
    "506c499a47f20f37710777cf7867e7ba42d67caa7f2bd11a67a216ca0e986d40"
)


def pack_ifd(tags, offset):
    """Return an IFD to be stored at `offset`. A value is text, bytes, (type, numbers) or a nested dict."""
    entries, values = b"", b""
    values_offset = offset + 6 + 12 * len(tags)
    for tag, value in sorted(tags.items()):
        position = values_offset + len(values)
        if isinstance(value, dict):
            entries += struct.pack("<HHII", tag, LONG, 1, position)
            values += pack_ifd(value, position)
            continue
        if isinstance(value, str):
            field_type, count, data = ASCII, len(value) + 1, value.encode() + b"\0"
        elif isinstance(value, bytes):
            field_type, count, data = UNDEFINED, len(value), value
        elif value[0] == RATIONAL:
            field_type, count, data = RATIONAL, 1, struct.pack("<2I", round(value[1] * 100), 100)
        else:
            field_type, count = value[0], np.size(value[1])
            data = np.asarray(value[1]).astype(DTYPES[field_type]).tobytes()
        is_inline = len(data) <= 4
        entries += struct.pack(
            "<HHI4s", tag, field_type, count, data if is_inline else struct.pack("<I", position)
        )
        values += b"" if is_inline else data
    return struct.pack("<H", len(tags)) + entries + bytes(4) + values


def pack_tiff(tags, magic=b"II*\0"):
    return magic + struct.pack("<I", 8) + pack_ifd(tags, 8)


def build_sony_tags(distortion=(), red=(), blue=(), vignetting=(), distortion_setting=1, shading_setting=256):
    def build_table(values):
        return SSHORT, np.rint([len(values), *values, 0])

    return {
        0x7031: (SHORT, shading_setting),
        0x7032: build_table(vignetting),
        0x7035: build_table([*red, *blue]),
        0x7036: (SHORT, distortion_setting),
        0x7037: build_table(distortion),
    }


def pack_sony(**tables):
    return pack_tiff({MAKE: "SONY", 330: build_sony_tags(**tables)})


def pack_sony_sr2(distortion, setting):
    """Return a file whose table is only in the scrambled SR2 IFD, and whose setting is in the maker note."""
    offset, key = 512, b"\x11\x22\x33\x44"
    plain = pack_ifd({0x7982: build_sony_tags(distortion)[0x7037]}, offset).ljust(64, b"\0")
    scrambled = bytes(a ^ b for a, b in zip(plain, SR2_KEYSTREAM, strict=True))
    private = {0x7200: (LONG, offset), 0x7201: (LONG, len(plain)), 0x7221: key}
    maker_note = pack_ifd({0x2013: (LONG, setting)}, 0)
    return (
        pack_tiff({MAKE: "SONY", 0xC634: private, EXIF_IFD: {MAKER_NOTE: maker_note}}).ljust(offset)
        + scrambled
    )


def pack_panasonic(unit_radius, a, b=0, scale=0, flags=1, red_shift=0, make="Panasonic"):
    """`red_shift` is the inward shift in pixels at `unit_radius`; it is proportional to the radius."""
    distortion, aberration = np.zeros(16), np.zeros(32)
    distortion[[8, 4, 5, 7, 12]] = a * 32768, b * 32768, scale * 32768, flags, unit_radius
    aberration[[17, 16, 4, 11]] = np.linspace(0.25, 1, 4) * unit_radius
    aberration[[12, 23, 8, 26]] = np.linspace(250, 1000, 4) * red_shift
    blocks = (np.rint(words).astype("<i2").tobytes() for words in (distortion, aberration))
    return pack_tiff({MAKE: make, **dict(zip((0x119, 0x11B), blocks, strict=True))}, b"IIU\0")


def pack_olympus(distortion, aberration=(0,) * 6, signature=b"OLYMPUS\0II\3\0", make="OLYMPUS CORPORATION"):
    processing = {0x150A: (FLOAT, distortion), 0x150C: (FLOAT, aberration)}
    maker_note = signature + pack_ifd({0x2040: processing}, len(signature))
    return pack_tiff({MAKE: make, EXIF_IFD: {MAKER_NOTE: maker_note}}, b"IIRO")


def pack_fujifilm(unit_radius, percentages, illumination, red=0, blue=0, crop_mode=0):
    """The tables have 11 even knots, or 9 that are even in the squared radius."""
    count = len(percentages)
    radii = np.linspace(0, 1, 11) if count == 11 else np.sqrt(np.arange(1, 10) / 8)
    step, outer = unit_radius / count, radii[radii > 0]
    aberration = [step, *outer, *[red] * len(outer), *[blue] * len(outer), *[step] * (count == 9)]
    tables = {
        0xF00B: (FLOAT, [step, *radii, *percentages]),
        0xF00F: (FLOAT, aberration),
        0xF010: (FLOAT, [step, *radii, *illumination]),
    }
    maker_note = b"FUJIFILM\x0c\0\0\0" + pack_ifd({0x104D: (SHORT, crop_mode)}, 12)
    exif = b"Exif\0\0" + pack_tiff({MAKE: "FUJIFILM", EXIF_IFD: {MAKER_NOTE: maker_note}})
    header = b"FUJIFILMCCD-RAW".ljust(100, b"\0") + struct.pack(">I", 104 + len(exif))
    return header + exif + pack_tiff({0xF000: tables})


def pack_nikon(terms, zoom=0, mode=3, red=0, crop_factor=1):
    """`terms` are those in r⁴, r³ and r²."""

    def pack_block(values):
        block = bytearray(b"0100" + bytes([mode]) + bytes(83))
        for offset, value in values.items():
            struct.pack_into("<2i", block, offset, round(value * 2**20), 2**20)
        return bytes(block)

    distortion = pack_block({8: 21.6, 64: zoom, **dict(zip((20, 28, 36), terms, strict=True))})
    info = b"Nikon\0\x02\0\0\0" + pack_tiff({5: distortion, 7: pack_block({44: red})})
    exif = {FOCAL_LENGTH: (RATIONAL, 70), FOCAL_LENGTH_35MM: (SHORT, 70 * crop_factor)}
    return pack_tiff({MAKE: "NIKON CORPORATION", 330: {0xC7D5: info}, EXIF_IFD: exif})


def pack_exif(make, model, lens, focal_length, f_number=4, exif=None, main=None):
    fields = {LENS_MODEL: lens, FOCAL_LENGTH: (RATIONAL, focal_length), F_NUMBER: (RATIONAL, f_number)}
    return pack_tiff({MAKE: make, MODEL: model, EXIF_IFD: fields | (exif or {}), **(main or {})})


def correct_frame(data, shape=(4000, 6000), mode="auto", **fields):
    """Return a blank frame with the lens correction in `data`. A `shape` of three axes makes it linear."""
    pattern = np.array([[0, 1], [1, 2]], np.uint8) if len(shape) == 2 else None
    samples = np.broadcast_to(np.uint16(0), shape)
    frame = Frame(samples, pattern, np.zeros((1, 1)), 1, np.ones(3), np.eye(3), np.eye(3), **fields)
    return resolve_lens_correction(frame, data, parse_exif(data), mode)


def measure_source_radii(frame, output_radii):
    """Return the (planes, N) radii in pixels that are read for `output_radii`, along the crop's diagonal."""
    crop = frame.crop_rect
    fractions = 0.5 + np.asarray(output_radii) / np.hypot(crop.height, crop.width)
    located = Geometry.from_frame(frame).locate_on_sensor(fractions * crop.height, fractions * crop.width)
    x, y = np.moveaxis(located.diagonal(axis1=2, axis2=3), 1, 0)
    return np.hypot(x - crop.left - crop.width / 2, y - crop.top - crop.height / 2)


def measure_overshoot(frame):
    """Return how many pixels outside the samples green is read."""
    rows, columns = (np.linspace(0.5, length - 0.5, 101) for length in frame.crop_rect[2:])
    located = Geometry.from_frame(frame).locate_on_sensor(rows, columns)
    x, y = located[len(located) // 2]
    return max(-x.min(), -y.min(), x.max() - frame.width, y.max() - frame.height)
