"""The camera's crop for a file that LibRaw decodes."""

import rawpy

from nightrender.decoding.maker_data import MakerData
from nightrender.frame import Rect

#: A crop that keeps less than this fraction of an edge is invalid.
_MIN_CROP_FRACTION = 0.2
#: A JPEG gives the crop only if it lacks at most this many pixels of each edge of the visible area.
_MAX_JPEG_TRIM = 64
#: The X-Trans period, to which LibRaw aligns its margins.
_MAX_ALIGNMENT = 6
#: Aspect ratios that differ by less than this fraction are the same format.
_ASPECT_TOLERANCE = 0.02


def compute_visible_area(sizes: rawpy.ImageSizes, maker_data: MakerData) -> Rect:
    """Return LibRaw's visible area, plus what its CFA alignment cut from the maker's crop."""
    sensor = Rect(0, 0, sizes.raw_height, sizes.raw_width)
    visible = Rect(sizes.top_margin, sizes.left_margin, sizes.height, sizes.width).intersect(sensor)
    if maker_data.crop is None:
        return visible
    crop = maker_data.crop.intersect(visible.expand(_MAX_ALIGNMENT)).intersect(sensor)
    if crop != maker_data.crop:
        return visible
    top, left = min(visible.top, crop.top), min(visible.left, crop.left)
    return Rect(top, left, max(visible.bottom, crop.bottom) - top, max(visible.right, crop.right) - left)


def compute_crop(sizes: rawpy.ImageSizes, visible: Rect, maker_data: MakerData) -> Rect | None:
    """Return the crop relative to `visible`, the part of the sensor that is kept; None for all of it."""
    is_maker_crop_valid = maker_data.crop and maker_data.crop.intersect(visible) == maker_data.crop
    candidates = (
        maker_data.crop if is_maker_crop_valid else None,
        _get_libraw_crop(sizes, visible, maker_data),
        _get_jpeg_crop(visible, maker_data),
    )
    clipped = (candidate.intersect(visible) for candidate in candidates if candidate)
    crop = next((rect for rect in clipped if _is_large_enough(rect, visible)), visible)
    ratio = maker_data.aspect_ratio
    if ratio and abs(crop.width / crop.height / ratio - 1) > _ASPECT_TOLERANCE:
        height, width = (
            min(crop.height, round(crop.width / ratio)),
            min(crop.width, round(crop.height * ratio)),
        )
        narrowed = _center_rect(crop, height, width)
        crop = narrowed if _is_large_enough(narrowed, visible) else crop
    return None if crop == visible else crop.relative_to(visible)


def _get_libraw_crop(sizes: rawpy.ImageSizes, visible: Rect, maker_data: MakerData) -> Rect:
    """LibRaw moves an odd origin inwards by one, which shows as an odd size; that is undone."""
    extra_row, extra_column = sizes.crop_height % 2, sizes.crop_width % 2
    height, width = sizes.crop_height + extra_row, sizes.crop_width + extra_column
    if maker_data.is_crop_centered and sizes.crop_top_margin == sizes.crop_left_margin == 0:
        return _center_rect(visible, height, width)
    top, left = sizes.crop_top_margin - extra_row, sizes.crop_left_margin - extra_column
    return Rect(max(top, visible.top), max(left, visible.left), height, width)


def _get_jpeg_crop(visible: Rect, maker_data: MakerData) -> Rect | None:
    height, width = maker_data.jpeg_size or (0, 0)
    is_full_size = (
        0 <= visible.height - height <= _MAX_JPEG_TRIM and 0 <= visible.width - width <= _MAX_JPEG_TRIM
    )
    return _center_rect(visible, height, width) if is_full_size else None


def _center_rect(outer: Rect, height: int, width: int) -> Rect:
    return Rect(
        outer.top + (outer.height - height) // 2, outer.left + (outer.width - width) // 2, height, width
    )


def _is_large_enough(crop: Rect, visible: Rect) -> bool:
    return min(crop.height / visible.height, crop.width / visible.width) > _MIN_CROP_FRACTION
