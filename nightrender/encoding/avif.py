"""4:4:4 AVIF, through imageio's Pillow plugin.

An image above AV1's largest level is stored as a grid of cells that are encoded one after another. That
keeps it within what decoders must support, and bounds the encoder's memory of about 45 bytes per pixel.
"""

import io
import math
import struct
from dataclasses import replace
from itertools import product
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL.ExifTags import Base as Tag

from nightrender.encoding.boxes import VERSION_0, find_box, iterate_boxes, pack_box
from nightrender.encoding.container import ByteRange, ContainerError, WriteOptions, read_chunks, read_exactly
from nightrender.frame import AnyArray
from nightrender.metadata.exif_writer import EXIF_PREFIX, add_compressed_image_tags, pack_exif
from nightrender.metadata.icc import build_icc_profile

#: The limits of AV1 level 6.
MAX_SINGLE_IMAGE_PIXELS = 8192 * 4352
MAX_SINGLE_IMAGE_HEIGHT, MAX_SINGLE_IMAGE_WIDTH = 8704, 16384
MAX_CELL_SIZE = 4096
#: Also the smallest cell that the format allows.
_SUPERBLOCK_SIZE = 64
#: A third of the time of speed 8, for files that are 6% larger.
_ENCODER_SPEED = 9
_GRID_ID, _EXIF_ID, _XMP_ID, _FIRST_CELL_ID = 1, 2, 3, 4
_HIDDEN_ITEM = 1
_ESSENTIAL_PROPERTY = 0x80


class _Item(NamedTuple):
    item_type: bytes
    data: bytes
    content_type: bytes = b""


def write_avif(file: BinaryIO, image: AnyArray, options: WriteOptions) -> None:
    """Write (H, W, 3) uint8."""
    height, width = image.shape[:2]
    exif = add_compressed_image_tags(options.exif, height, width)
    # AVIF states its orientation in a box of its own, and is upright without one.
    exif = replace(exif, main={tag: field for tag, field in exif.main.items() if tag != Tag.Orientation})
    fits_edges = height <= MAX_SINGLE_IMAGE_HEIGHT and width <= MAX_SINGLE_IMAGE_WIDTH
    if fits_edges and height * width <= MAX_SINGLE_IMAGE_PIXELS:
        file.write(_encode_single_image(image, options, exif=EXIF_PREFIX + pack_exif(exif), xmp=options.xmp))
    else:
        _write_grid(file, image, options, pack_exif(exif))


def locate_image_data(file: BinaryIO) -> list[ByteRange]:
    """Return the extents of the AV1 items. The media box also holds the EXIF and XMP items."""
    meta = _find_meta_children(file)
    item_info = find_box(file, b"iinf", meta).payload
    # A version 0 box has 6 bytes before its entries, which start with 4 of version, an ID, 2 unused, a type.
    entries = iterate_boxes(file, ByteRange(item_info.offset + 6, item_info.length - 6))
    item_types = dict(
        struct.unpack(">4xH2x4s", read_exactly(file, box.payload.offset, 12)) for box in entries
    )
    extents = _read_item_extents(file, find_box(file, b"iloc", meta).payload)
    ranges = [extent for item_id, extent in extents if item_types.get(item_id) == b"av01"]
    # AV1 data ends with a set bit and the padding of that byte.
    if any(read_exactly(file, extent.end - 1, 1) == b"\0" for extent in ranges):
        raise ContainerError("an AV1 item has a blank tail")
    return ranges


def _encode_single_image(image: AnyArray, options: WriteOptions, **metadata: Any) -> bytes:
    import imageio.v3 as iio

    return iio.imwrite(
        "<bytes>",
        image,
        plugin="pillow",
        extension=".avif",
        quality=options.quality,
        speed=_ENCODER_SPEED,
        subsampling="4:4:4",
        icc_profile=build_icc_profile(options.color_space),
        **metadata,
    )


def _write_grid(file: BinaryIO, image: AnyArray, options: WriteOptions, exif: bytes) -> None:
    height, width = image.shape[:2]
    cell_height, cell_width = _compute_cell_size(height), _compute_cell_size(width)
    tops, lefts = range(0, height, cell_height), range(0, width, cell_width)
    # Version 0, 32-bit sizes, the last row's and column's index, and the size to crop the grid to.
    grid = struct.pack(">4B2I", 0, 1, len(tops) - 1, len(lefts) - 1, width, height)
    items = [
        _Item(b"grid", grid),
        _Item(b"Exif", bytes(4) + exif),
        _Item(b"mime", options.xmp, b"application/rdf+xml\0"),
    ]
    for top, left in product(tops, lefts):
        cell = image[top : top + cell_height, left : left + cell_width]
        padding = [(0, cell_height - cell.shape[0]), (0, cell_width - cell.shape[1]), (0, 0)]
        cell_file = io.BytesIO(_encode_single_image(np.pad(cell, padding, mode="edge"), options))
        items.append(_Item(b"av01", b"".join(read_chunks(cell_file, locate_image_data(cell_file)))))
    # Every cell has the same file type and properties, so those of the last one serve.
    file_type = pack_box(b"ftyp", read_exactly(cell_file, *find_box(cell_file, b"ftyp").payload))
    properties = _pack_grid_properties(cell_file, len(tops) * len(lefts), height, width)
    media = pack_box(b"mdat", *(item.data for item in items))
    media_header_size = len(media) - sum(len(item.data) for item in items)
    data_offset = len(file_type) + len(_pack_grid_meta(items, properties, 0)) + media_header_size
    file.writelines([file_type, _pack_grid_meta(items, properties, data_offset), media])


def _compute_cell_size(length: int) -> int:
    """Return the cell size that divides `length` into the fewest cells, with the least padding."""
    cell_count = math.ceil(length / MAX_CELL_SIZE)
    return math.ceil(length / cell_count / _SUPERBLOCK_SIZE) * _SUPERBLOCK_SIZE


def _pack_grid_properties(cell_file: BinaryIO, cell_count: int, height: int, width: int) -> bytes:
    """Return the iprp box: a cell's properties, which the grid shares except for size and codec."""
    item_properties = find_box(cell_file, b"iprp", _find_meta_children(cell_file)).payload
    container = find_box(cell_file, b"ipco", item_properties).payload
    box_types = dict(enumerate((box.box_type for box in iterate_boxes(cell_file, container)), start=1))
    cell_indices = [
        index | (_ESSENTIAL_PROPERTY if name == b"av1C" else 0) for index, name in box_types.items()
    ]
    shared_indices = [index for index, name in box_types.items() if name in (b"pixi", b"colr")]
    grid_size = pack_box(b"ispe", VERSION_0, struct.pack(">2I", width, height))
    associations = {_GRID_ID: [len(box_types) + 1, *shared_indices]}
    associations |= dict.fromkeys(range(_FIRST_CELL_ID, _FIRST_CELL_ID + cell_count), cell_indices)
    entries = [
        item_id.to_bytes(2) + bytes([len(indices), *indices]) for item_id, indices in associations.items()
    ]
    return pack_box(
        b"iprp",
        pack_box(b"ipco", read_exactly(cell_file, *container), grid_size),
        pack_box(b"ipma", VERSION_0, len(entries).to_bytes(4), *entries),
    )


def _pack_grid_meta(items: list[_Item], properties: bytes, data_offset: int) -> bytes:
    """Return the meta box for `items`, whose IDs count from 1 and whose data starts at `data_offset`."""
    locations, descriptions = [], []
    for item_id, item in enumerate(items, start=_GRID_ID):
        # The ID, "in this file", one extent, and its offset and length.
        locations.append(struct.pack(">3H2I", item_id, 0, 1, data_offset, len(item.data)))
        data_offset += len(item.data)
        # Version 2, flags, the ID, no protection, the type and an empty name.
        flags = _HIDDEN_ITEM if item_id >= _FIRST_CELL_ID else 0
        description = struct.pack(">B2xB2H4sx", 2, flags, item_id, 0, item.item_type)
        descriptions.append(pack_box(b"infe", description, item.content_type))
    cell_ids = range(_FIRST_CELL_ID, len(items) + 1)
    references = [
        pack_box(b"dimg", struct.pack(f">{len(cell_ids) + 2}H", _GRID_ID, len(cell_ids), *cell_ids)),
        *(pack_box(b"cdsc", struct.pack(">3H", item_id, 1, _GRID_ID)) for item_id in (_EXIF_ID, _XMP_ID)),
    ]
    item_count = len(items).to_bytes(2)
    return pack_box(
        b"meta",
        VERSION_0,
        pack_box(b"hdlr", VERSION_0, struct.pack(">4x4s13x", b"pict")),
        pack_box(b"pitm", VERSION_0, _GRID_ID.to_bytes(2)),
        pack_box(b"iloc", VERSION_0, b"\x44\x00", item_count, *locations),  # 4-byte offsets and lengths
        pack_box(b"iinf", VERSION_0, item_count, *descriptions),
        pack_box(b"iref", VERSION_0, *references),
        properties,
    )


def _find_meta_children(file: BinaryIO) -> ByteRange:
    meta = find_box(file, b"meta").payload
    return ByteRange(meta.offset + len(VERSION_0), meta.length - len(VERSION_0))


def _read_item_extents(file: BinaryIO, iloc: ByteRange) -> list[tuple[int, ByteRange]]:
    """Return the (item ID, extent) pairs of a version 0 iloc box."""
    payload = io.BytesIO(read_exactly(file, *iloc))

    def read_integer(size: int) -> int:
        return int.from_bytes(read_exactly(payload, payload.tell(), size))

    if version := read_integer(len(VERSION_0)):
        raise ContainerError(f"the iloc box has version and flags {version:#010x}, expected 0")
    offset_size, length_size = divmod(read_integer(1), 16)
    base_offset_size = read_integer(1) // 16
    extents = []
    for _ in range(read_integer(2)):
        item_id, _data_reference, base_offset = (
            read_integer(2),
            read_integer(2),
            read_integer(base_offset_size),
        )
        for _ in range(read_integer(2)):
            extents.append(
                (item_id, ByteRange(base_offset + read_integer(offset_size), read_integer(length_size)))
            )
    return extents
