"""Lens profiles from the Lensfun database, if the optional package lensfunpy is installed."""

import re
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from PIL.ExifTags import IFD
from PIL.ExifTags import Base as Tag

from nightrender.decoding.lens.profile import (
    FULL_FRAME_RADIUS_MM,
    LensProfile,
    build_linear_curve,
    compute_half_diagonal,
)
from nightrender.decoding.maker_data import find_maker_note
from nightrender.frame import FloatArray, Frame
from nightrender.metadata.exif import Exif, iterate_tiff_blocks
from nightrender.metadata.ifd import ByteSource

#: A search writes its scores into the database, so searches must not overlap.
_DATABASE_LOCK = threading.Lock()
#: The sensor formats, as (width, height). A model is sampled at this many steps along the half diagonal.
_NATIVE_FORMATS, _STEP_COUNT = ((3, 2), (4, 3)), 32
#: Cameras whose name starts like this never apply shading compensation to their RAW samples.
_UNSHADED_CAMERAS = ("canon", "nikon", "pentax", "fujifilm")
#: Words that do not tell lenses apart, and words that mark a later design of the same specification.
_GENERIC_WORDS, _VERSION_WORDS = {"f", "mm"}, {"ii", "iii", "iv", "z", "stm", "vcm"}
_FOCAL_LENGTH_TOLERANCE = 1.05
#: Only bodies below this crop factor have crop modes, and each mode exceeds it.
_MAX_FULL_FRAME_CROP_FACTOR = 1.15
_CANON_LENS_MODEL_TAG = 0x0095
_MM_PER_INCH = 25.4


def find_lensfun_profile(frame: Frame, data: ByteSource, exif: Exif) -> LensProfile | None:
    """Return the profile of the one lens that matches the EXIF; None without such a lens or lensfunpy.

    A demosaicked file gets none, since it does not say what the camera corrected.
    """
    make, model, focal_length = exif.get_text(Tag.Make), exif.get_text(Tag.Model), exif.focal_length
    if not (make and model and focal_length) or frame.sensor == "linear":
        return None
    with _DATABASE_LOCK:
        database = _load_database()
        cameras = database.find_cameras(make, model) if database else []
        camera = next((camera for camera in cameras if len(cameras) == 1 or not camera.variant), None)
        lens = _find_lens(database, camera, _read_lens_name(data, exif), focal_length) if camera else None
        if camera is None or lens is None:
            return None
        is_unshaded = any(name.lower().startswith(_UNSHADED_CAMERAS) for name in (make, model))
        crop_factor = _select_crop_factor(camera.crop_factor, frame, data, exif)
        return _sample_lens(lens, frame, crop_factor, focal_length, exif.f_number if is_unshaded else None)


@cache
def _load_database() -> Any:
    """Load only the bundled database, so that a render does not depend on what else is installed."""
    try:
        import lensfunpy
    except ImportError:
        return None
    return lensfunpy.Database(load_common=False)


def _read_lens_name(data: ByteSource, exif: Exif) -> str:
    name = exif.get_text(Tag.LensModel)
    if not name and exif.get_text(Tag.Make).startswith("Canon") and (maker_note := find_maker_note(data)):
        return maker_note.read_text(_CANON_LENS_MODEL_TAG)
    return name


def _find_lens(database: Any, camera: Any, name: str, focal_length: float) -> Any:
    """Return the best calibration of the only rectilinear lens model that fits, or None."""
    is_fixed_lens = camera.mount[:1].islower()  # Lensfun's convention for the mounts of compact cameras
    words = _split_words(name)
    if not is_fixed_lens and not any(word.isalpha() for word in words):  # "50mm f/1.8" names no lens
        return None
    lenses = [
        lens
        for lens in database.find_lenses(camera, None, None if is_fixed_lens else name)
        if lens.min_focal / _FOCAL_LENGTH_TOLERANCE
        <= focal_length
        <= lens.max_focal * _FOCAL_LENGTH_TOLERANCE
    ]
    if is_fixed_lens:
        lenses = [lens for lens in lenses if "with" not in _split_words(lens.model)]  # a conversion lens
    else:
        extra_words = [_split_words(lens.model) - _split_words(lens.maker) - words for lens in lenses]
        exact = [lens for lens, extra in zip(lenses, extra_words, strict=True) if not extra]
        lenses = exact or [
            lens for lens, extra in zip(lenses, extra_words, strict=True) if not extra & _VERSION_WORDS
        ]
    is_unique = len({lens.model for lens in lenses}) == 1
    return lenses[0] if is_unique and lenses[0].type.name == "RECTILINEAR" else None


def _split_words(name: str) -> set[str]:
    """Return the words and numbers of a lens name, in lower case. "MkII" counts as "ii"."""
    return {word.removeprefix("mk") for word in re.findall(r"[a-z]+|[0-9.]+", name.lower())} - _GENERIC_WORDS


def _select_crop_factor(sensor_factor: float, frame: Frame, data: ByteSource, exif: Exif) -> float:
    """Return the crop factor of the image, which exceeds the sensor's in a full-frame body's crop modes."""
    if sensor_factor > _MAX_FULL_FRAME_CROP_FACTOR:
        return sensor_factor
    if (equivalent_length := exif.get_number(Tag.FocalLengthIn35mmFilm)) and exif.focal_length:
        factor = equivalent_length / exif.focal_length
    else:  # Canon states pixels per inch instead
        pixels_per_mm = _read_focal_plane_resolution(data) / _MM_PER_INCH
        factor = FULL_FRAME_RADIUS_MM * pixels_per_mm / compute_half_diagonal(frame, 3 / 2)
    return factor if _MAX_FULL_FRAME_CROP_FACTOR < factor / sensor_factor < 2.5 else sensor_factor


def _read_focal_plane_resolution(data: ByteSource) -> float:
    ifds = (ifd for _, block in iterate_tiff_blocks(data) for ifd in (block, *block.read_children(IFD.Exif)))
    return max((ifd.read_number(Tag.FocalPlaneXResolution) for ifd in ifds), default=0.0)


def _sample_lens(
    lens: Any, frame: Frame, crop_factor: float, focal_length: float, f_number: float | None
) -> LensProfile:
    """Evaluate Lensfun's models along the diagonal of a small image. Vignetting needs `f_number`."""
    import lensfunpy

    sensor_ratio = frame.width * frame.pixel_aspect / frame.height
    step_x, step_y = min(_NATIVE_FORMATS, key=lambda size: abs(size[0] / size[1] - sensor_ratio))
    width, height = 2 * _STEP_COUNT * step_x + 1, 2 * _STEP_COUNT * step_y + 1
    modifier = lensfunpy.Modifier(lens, crop_factor, width, height)
    modifier.initialize(focal_length, f_number or 8.0, scale=1.0, pixel_format=np.float32)
    radii = np.linspace(0, 1, _STEP_COUNT + 1)
    points = (1 + radii[:, None]) * (width // 2, height // 2)

    def measure_scales(locate: Callable[..., Any]) -> FloatArray | None:
        """Return source radius / output radius at `radii[1:]`; None if the lens lacks this calibration."""
        # One call per point: for whole rows, Lensfun's SSE code gives errors that depend on the column.
        sources = [locate(x, y, 1, 1) for x, y in points]
        if sources[0] is None:
            return None
        offsets = np.array(sources[1:], np.float64)[:, 0, 0] - sources[0][0, 0]
        return np.asarray(np.hypot(*offsets.T) / np.hypot(*(points[1:] - points[0]).T))

    distortion = aberration = vignetting = None
    if (scales := measure_scales(modifier.apply_geometry_distortion)) is not None:
        distortion = build_linear_curve(radii[1:], scales)
    if (scales := measure_scales(modifier.apply_subpixel_distortion)) is not None:
        aberration = (
            build_linear_curve(radii[1:], scales[0] - 1),
            build_linear_curve(radii[1:], scales[2] - 1),
        )
    gains = np.ones((height, width, 3), np.float32)
    if f_number and modifier.apply_color_modification(gains):
        columns, rows = np.rint(points).astype(int).T
        vignetting = build_linear_curve(radii, gains[rows, columns, 1])
    unit_radius = compute_half_diagonal(frame, step_x / step_y)
    return LensProfile(f"Lensfun, {lens.model}", unit_radius, distortion, aberration, vignetting)
