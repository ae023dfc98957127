"""Linear DNG: a JPEG preview with the color tags, and under it the camera RGB in lossless JPEG tiles.

Lossless JPEG with predictor 1 is the only compression of integer samples that LibRaw, darktable and
RawTherapee all read. No opcode, gain table or maker note is written: their effects are in the pixels.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import product
from typing import BinaryIO

import numpy as np
from PIL.ExifTags import Base as Tag

from nightrender import color
from nightrender.encoding.container import WriteOptions, encode_in_parallel
from nightrender.encoding.jpeg import START_OF_IMAGE, encode_jpeg_body
from nightrender.encoding.thumbnail import render_thumbnail
from nightrender.encoding.tiff import build_image_fields, build_root_ifd, compute_offsets
from nightrender.frame import AnyArray, LinearPicture
from nightrender.metadata.exif import Directory, Exif, Field
from nightrender.metadata.ifd import BYTE, LONG, RATIONAL, SHORT, SRATIONAL
from nightrender.metadata.ifd_writer import IfdTree, make_numeric_field, pack_tiff
from nightrender.metadata.xmp_writer import add_xmp_properties

_COMPRESSION_JPEG = 7
_PHOTOMETRIC_Y_CB_CR, _PHOTOMETRIC_LINEAR_RAW = 6, 34892
_SUBFILE_MAIN, _SUBFILE_PREVIEW = 0, 1
_ILLUMINANT_D65 = 21
_PREVIEW_COLOR_SPACE_SRGB = 2
_WHITE_LEVEL = 65535
_MAX_TILE_SIZE = 256
#: TIFF requires tile sizes to be a multiple of this.
_TILE_ALIGNMENT = 16
_PREVIEW_SIZE = 1024
_PREVIEW_QUALITY = 85
#: With compressed highlights this resembles a camera's tone curve. RawTherapee fits its own to the preview.
_PREVIEW_LIFT_STOPS = 1
#: RawTherapee takes no smaller file for a RAW file.
_MIN_FILE_SIZE = 100_000


def write_dng(file: BinaryIO, image: LinearPicture, options: WriteOptions) -> None:
    options = _declare_lens_corrections(image, options)
    height, width = image.camera_rgb.shape[:2]
    preview = _render_preview(image)
    preview_jpeg = b"".join([START_OF_IMAGE, *encode_jpeg_body(preview, _PREVIEW_QUALITY)])
    tile_size = _compute_tile_size(image.camera_rgb)
    tiles = [
        image.camera_rgb[top : top + tile_size, left : left + tile_size]
        for top, left in product(range(0, height, tile_size), range(0, width, tile_size))
    ]
    camera_fields = _build_name_fields(image.camera) | options.exif.main | _build_color_fields(image)

    def pack_header(data_offset: int, tile_byte_counts: list[int]) -> bytes:
        preview_fields = _build_preview_fields(preview, data_offset, len(preview_jpeg))
        raw_fields = _build_raw_fields(image.camera_rgb, data_offset + len(preview_jpeg), tile_byte_counts)
        root = build_root_ifd(camera_fields | preview_fields, options)
        return pack_tiff(replace(root, children=root.children | {Tag.SubIFDs: IfdTree(raw_fields)}))

    data_offset = len(pack_header(0, [0] * len(tiles)))
    if image.camera_rgb.nbytes >= _MIN_FILE_SIZE:  # compression must not take the file below the limit
        data_offset = max(data_offset, _MIN_FILE_SIZE - len(preview_jpeg))
    file.seek(data_offset)
    file.write(preview_jpeg)
    encoded_tiles = encode_in_parallel(partial(_encode_tile, tile_size=tile_size), tiles)
    tile_byte_counts = [file.write(tile) for tile in encoded_tiles]
    file.seek(0)
    file.write(pack_header(data_offset, tile_byte_counts))


def _declare_lens_corrections(image: LinearPicture, options: WriteOptions) -> WriteOptions:
    """Return `options` with metadata that keeps editors from repeating the corrections in the pixels."""
    flags = {
        "aux:DistortionCorrectionAlreadyApplied": image.is_distortion_corrected,
        "aux:LateralChromaticAberrationCorrectionAlreadyApplied": image.is_distortion_corrected,
        "aux:VignetteCorrectionAlreadyApplied": image.is_vignetting_corrected,
    }
    properties = {name: "True" for name, is_applied in flags.items() if is_applied}
    if not properties:
        return options
    # RawTherapee ignores those flags. By default it applies Lensfun if the EXIF states a focal length.
    exif = options.exif
    if exif.focal_length:
        properties["exif:FocalLength"] = f"{round(exif.focal_length * 100)}/100"
    photo = {tag: field for tag, field in exif.photo.items() if tag != Tag.FocalLength}
    return replace(
        options, exif=Exif(exif.main, photo, exif.gps), xmp=add_xmp_properties(options.xmp, properties)
    )


def _compute_tile_size(camera_rgb: AnyArray) -> int:
    """Return a size that gives at least two tiles: LibRaw misreads a single tile wider than the image."""
    half_edge = max(camera_rgb.shape[:2]) / 2
    return min(math.ceil(half_edge / _TILE_ALIGNMENT) * _TILE_ALIGNMENT, _MAX_TILE_SIZE)


def _encode_tile(tile: AnyArray, tile_size: int) -> bytes:
    from imagecodecs import jpeg8_encode

    padding = [(0, tile_size - length) for length in tile.shape[:2]]
    padded = np.ascontiguousarray(np.pad(tile, [*padding, (0, 0)]))
    return bytes(jpeg8_encode(padded, lossless=True, predictor=1, bitspersample=16))


def _render_preview(image: LinearPicture) -> AnyArray:
    """Return (h, w, 3) uint8 sRGB at half the size or less, so that the raw image is always the largest."""
    import cv2

    height, width = image.camera_rgb.shape[:2]
    scale = min(_PREVIEW_SIZE / max(height, width), 0.5)
    size = (math.ceil(width * scale), math.ceil(height * scale))
    samples = cv2.resize(image.camera_rgb, size, interpolation=cv2.INTER_AREA)
    camera_rgb = samples.astype(np.float32) / _WHITE_LEVEL
    stops = image.baseline_exposure if image.metered_exposure is None else image.metered_exposure
    gains = image.white_balance * 2 ** (stops + _PREVIEW_LIFT_STOPS)
    return render_thumbnail(camera_rgb, gains, image.camera_to_srgb, compress_highlights=True)


def _build_preview_fields(preview: AnyArray, offset: int, byte_count: int) -> Directory:
    return build_image_fields(preview, _PHOTOMETRIC_Y_CB_CR, _COMPRESSION_JPEG) | {
        Tag.NewSubfileType: make_numeric_field(LONG, _SUBFILE_PREVIEW),
        Tag.RowsPerStrip: make_numeric_field(LONG, len(preview)),
        Tag.StripOffsets: make_numeric_field(LONG, offset),
        Tag.StripByteCounts: make_numeric_field(LONG, byte_count),
        Tag.YCbCrSubSampling: make_numeric_field(SHORT, (1, 1)),
        Tag.ReferenceBlackWhite: make_numeric_field(RATIONAL, (0, 255, 128, 255, 128, 255)),
        Tag.PreviewColorSpace: make_numeric_field(LONG, _PREVIEW_COLOR_SPACE_SRGB),
    }


def _build_raw_fields(camera_rgb: AnyArray, offset: int, tile_byte_counts: list[int]) -> Directory:
    return build_image_fields(camera_rgb, _PHOTOMETRIC_LINEAR_RAW, _COMPRESSION_JPEG) | {
        Tag.NewSubfileType: make_numeric_field(LONG, _SUBFILE_MAIN),
        Tag.TileWidth: make_numeric_field(LONG, _compute_tile_size(camera_rgb)),
        Tag.TileLength: make_numeric_field(LONG, _compute_tile_size(camera_rgb)),
        Tag.TileOffsets: make_numeric_field(LONG, compute_offsets(offset, tile_byte_counts)),
        Tag.TileByteCounts: make_numeric_field(LONG, tile_byte_counts),
        Tag.BlackLevel: make_numeric_field(SHORT, [0] * 3),
        Tag.WhiteLevel: make_numeric_field(SHORT, [_WHITE_LEVEL] * 3),
    }


def _build_name_fields(camera: str) -> Directory:
    """Return the camera's names, for a capture whose EXIF has none. Editors refuse a DNG without a Make."""
    name = camera.strip() or "nightrender"
    make, _, model = name.partition(" ")
    return {
        Tag.Make: Field.from_text(make),
        Tag.Model: Field.from_text(model or name),
        Tag.UniqueCameraModel: Field.from_text(name),
    }


def _build_color_fields(image: LinearPicture) -> Directory:
    """Return the color tags. Both matrices are equivalent to `camera_to_srgb`: readers use either one."""
    daylight_response = np.abs(image.xyz_to_camera @ color.D65_XYZ)
    camera_to_xyz = color.SRGB_TO_XYZ @ image.camera_to_srgb
    color_matrix = np.diag(daylight_response / daylight_response.max()) @ np.linalg.inv(camera_to_xyz)
    forward_matrix = color.compute_bradford_matrix(color.D65_XYZ, color.D50_XYZ) @ camera_to_xyz
    return {
        Tag.DNGVersion: make_numeric_field(BYTE, (1, 4, 0, 0)),
        Tag.DNGBackwardVersion: make_numeric_field(BYTE, (1, 2, 0, 0)),
        Tag.CalibrationIlluminant1: make_numeric_field(SHORT, _ILLUMINANT_D65),
        Tag.ColorMatrix1: make_numeric_field(SRATIONAL, color_matrix),
        Tag.ForwardMatrix1: make_numeric_field(SRATIONAL, forward_matrix),
        Tag.AsShotNeutral: make_numeric_field(RATIONAL, 1 / image.white_balance),
        Tag.BaselineExposure: make_numeric_field(SRATIONAL, image.baseline_exposure),
    }
