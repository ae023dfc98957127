"""Writers for the smallest native RAW files that LibRaw accepts, independent of the code under test."""

import struct

import numpy as np

from testkit.dng import ASCII, BYTE, LONG, RATIONAL, SHORT, UNDEFINED, X_TRANS, parse_pattern

MAKE, MODEL, SUB_IFDS, EXIF_IFD, MAKER_NOTE = 271, 272, 330, 34665, 37500
EXPOSURE_TIME, F_NUMBER, ISO = 33434, 33437, 34855
DEFAULT_CROP_ORIGIN, DEFAULT_CROP_SIZE = 50719, 50720
#: 1/20 s at f/2.8 and ISO 1600.
EXPOSURE = {EXPOSURE_TIME: (RATIONAL, 0.05), F_NUMBER: (RATIONAL, 2.8), ISO: (SHORT, 1600)}


def pack_field(field_type, value):
    """Return (field type, value count, little-endian bytes)."""
    if isinstance(value, str | bytes):
        data = value.encode() + b"\0" if field_type == ASCII else value
        return field_type, len(data), data
    numbers = np.ravel(value)
    if field_type in (BYTE, SHORT, LONG):
        return (
            field_type,
            numbers.size,
            numbers.astype({BYTE: "u1", SHORT: "<u2", LONG: "<u4"}[field_type]).tobytes(),
        )
    fractions = np.c_[np.rint(numbers * 10000), np.full(numbers.size, 10000)]
    return field_type, numbers.size, fractions.astype("<i4").tobytes()


def pack_tiff(tags, signature=b"II*\0"):
    """Return a little-endian TIFF.

    Each value in `tags` is (field type, value), a dict for an IFD to point to, or bytes to point to.
    """
    output = bytearray(signature + bytes(20))

    def append_data(data):
        output.extend(bytes(-len(output) % 4) + data)
        return len(output) - len(data)

    def append_ifd(tags):
        entries = struct.pack("<H", len(tags))
        for tag, value in sorted(tags.items()):
            if isinstance(value, dict) and tag == MAKER_NOTE:  # a bare IFD, as Canon and Sony write it
                offset = append_ifd(value)
                entries += struct.pack("<HHII", tag, UNDEFINED, len(output) - offset, offset)
                continue
            if isinstance(value, dict | bytes):
                value = LONG, append_ifd(value) if isinstance(value, dict) else append_data(value)
            field_type, count, data = pack_field(*value)
            stored = data if len(data) <= 4 else struct.pack("<I", append_data(data))
            entries += struct.pack("<HHI4s", tag, field_type, count, stored)
        return append_data(entries + bytes(4))

    output[4:8] = struct.pack("<I", append_ifd(tags))
    return bytes(output)


def build_raw_ifd(samples, data=None, bit_depth=16, compression=1):
    """Return the tags of an RGGB or linear image in one strip, which holds `data` if that is given."""
    data = samples.astype("<u2").tobytes() if data is None else data
    height, width, plane_count = np.atleast_3d(samples).shape
    return {
        254: (LONG, 0),
        256: (LONG, width),
        257: (LONG, height),
        258: (SHORT, [bit_depth] * plane_count),
        259: (SHORT, compression),
        262: (SHORT, 34892 if plane_count == 3 else 32803),
        273: data,
        277: (SHORT, plane_count),
        278: (LONG, height),
        279: (LONG, len(data)),
        33421: (SHORT, (2, 2)),
        33422: (BYTE, (0, 1, 1, 2)),
    }


def pack_dng(raw_ifd):
    return pack_tiff(raw_ifd | {50706: (BYTE, (1, 7, 0, 0))})


def pack_native_tiff(make, model, raw_ifd, exif=EXPOSURE, first_ifd=None):
    """Return a file in the layout of ARW, NEF and 3FR: the raw IFD is nested in IFD 0."""
    tags = {254: (LONG, 1), MAKE: (ASCII, make), MODEL: (ASCII, model), SUB_IFDS: raw_ifd, EXIF_IFD: exif}
    return pack_tiff(tags | (first_ifd or {}))


def pack_arw(samples, model, tags=None, maker_note=None, **options):
    levels = {0x7310: (SHORT, [512] * 4), 0x7313: (SHORT, (2048, 1024, 1024, 1638))}
    raw_ifd = build_raw_ifd(samples, bit_depth=14, **options) | levels | (tags or {})
    return pack_native_tiff(
        "SONY", model, raw_ifd, EXPOSURE | ({MAKER_NOTE: maker_note} if maker_note else {})
    )


def pack_nef(samples, maker_tags=None, exif=EXPOSURE, first_ifd=None):
    white_balance = {0x000C: (RATIONAL, (2, 1.6, 1, 1))}
    maker_note = b"Nikon\0\x02\x10\0\0" + pack_tiff(white_balance | (maker_tags or {}))
    exif = exif | {MAKER_NOTE: (UNDEFINED, maker_note)}
    return pack_native_tiff(
        "NIKON CORPORATION", "NIKON D700", build_raw_ifd(samples, bit_depth=14), exif, first_ifd
    )


def pack_raf(samples, crop, records=None):
    """Return an X-Trans RAF. `crop` is (top, left, height, width), and `records` maps tags to pairs."""
    height, width = samples.shape
    pairs = {0x100: (height, width), 0x110: crop[:2], 0x111: crop[2:], 0x121: (height, width)} | (
        records or {}
    )
    payloads = {tag: struct.pack(">2h", *pair) for tag, pair in pairs.items()}
    payloads |= {0x130: bytes([12] * 4), 0x131: parse_pattern(X_TRANS).ravel()[::-1].tobytes()}
    header = struct.pack(">I", len(payloads))
    header += b"".join(struct.pack(">2H", tag, len(payload)) + payload for tag, payload in payloads.items())
    exif = b"Exif\0\0" + pack_tiff({MAKE: (ASCII, "FUJIFILM"), MODEL: (ASCII, "X-T3"), EXIF_IFD: EXPOSURE})
    jpeg = b"\xff\xd8\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + b"\xff\xd9"
    data = samples.astype("<u2").tobytes()
    size_tags = {0xF001: (LONG, width), 0xF002: (LONG, height), 0xF003: (LONG, 14), 0xF008: (LONG, len(data))}
    level_tags = {0xF00A: (LONG, [1024] * 36), 0xF00E: (LONG, (320, 640, 512))}
    body = pack_tiff({0xF000: size_tags | level_tags | {0xF007: data}})
    signature = b"FUJIFILMCCD-RAW 0201FF159502" + b"X-T3".ljust(32, b"\0") + b"0100" + bytes(20)
    offsets = np.cumsum([148, len(jpeg), len(header)])
    index = np.c_[offsets, (len(jpeg), len(header), len(body))].astype(">u4").tobytes()
    return (signature + index).ljust(148, b"\0") + jpeg + header + body


def pack_rw2(samples):
    """Return a 12-bit RGGB RW2, whose last 12 rows are outside the crop."""
    height, width = samples.shape
    values = {
        2: width,
        3: height,
        4: 0,
        5: 0,
        6: height - 12,
        7: width,
        9: 1,
        10: 12,
        36: 512,
        37: 256,
        38: 410,
    }
    tags = {tag: (SHORT, value) for tag, value in values.items()}
    tags |= {1: (UNDEFINED, b"0310"), MAKE: (ASCII, "Panasonic"), MODEL: (ASCII, "DMC-GH4")}
    return pack_tiff(tags | {273: (samples << 4).astype("<u2").tobytes()}, b"IIU\0")
