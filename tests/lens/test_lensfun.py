"""Matching lenses in the Lensfun database, and not correcting twice."""

import sys

import numpy as np
import pytest

from nightrender.decoding.lens import lensfun
from nightrender.decoding.lens.tabulation import apply_profile
from tests.lens.files import (
    FOCAL_LENGTH_35MM,
    LONG,
    SHORT,
    build_sony_tags,
    correct_frame,
    measure_overshoot,
    measure_source_radii,
    pack_exif,
    pack_nikon,
)

lensfunpy = pytest.importorskip("lensfunpy")

RADIUS = np.hypot(3000, 2000)
RADII = np.linspace(0.2, 1, 9) * RADIUS
ZOOM_LENS = ("Canon", "Canon EOS 5D Mark III", "EF16-35mm f/4L IS USM", 16)
NIKKOR = ("NIKON CORPORATION", "NIKON Z 6", "NIKKOR Z 24-70mm f/4 S", 70)
BATIS = ("SONY", "ILCE-7M2", "E 25mm F2", 25, 22)
DNG_VERSION, XMP = 50706, 700


def build_modifier(make, model, lens_name, focal_length, f_number=4, size=(6000, 4000)):
    database = lensfun._load_database()
    camera = database.find_cameras(make, model)[0]
    modifier = lensfunpy.Modifier(database.find_lenses(camera, None, lens_name)[0], camera.crop_factor, *size)
    modifier.initialize(focal_length, f_number, scale=1.0, pixel_format=np.float32)
    return modifier


def measure_relative_scales(frame):
    planes = measure_source_radii(frame, RADII)
    scales = planes[len(planes) // 2] / RADII
    return scales / scales[3]


def test_tables_match_lensfun_at_full_size():
    frame, modifier = correct_frame(pack_exif(*ZOOM_LENS)), build_modifier(*ZOOM_LENS)
    center = np.array([2999.5, 1999.5])
    points = [center + np.array([3000, 2000]) * radius / RADIUS for radius in RADII]
    sources = np.array([modifier.apply_subpixel_geometry_distortion(*point, 1, 1)[0, 0] for point in points])
    assert measure_source_radii(frame, RADII) == pytest.approx(np.hypot(*(sources - center).T), abs=0.5)
    assert frame.lens_source.startswith("Lensfun, Canon EF 16-35mm f/4L IS USM (distortion, chromatic")


@pytest.mark.parametrize(
    ("model", "lens", "focal_length", "expected"),
    [
        ("Canon EOS 80D", "EF-S18-55mm f/3.5-5.6 IS", 18, "Canon EF-S 18-55mm f/3.5-5.6 IS"),
        ("Canon EOS 80D", "EF-S18-55mm f/3.5-5.6 IS STM", 18, "Canon EF-S 18-55mm f/3.5-5.6 IS STM"),
        ("Canon EOS 80D", "EF50mm f/1.8 II", 50, "Canon EF 50mm f/1.8 MkII"),
        ("Canon EOS R6", "RF24-240mm F4-6.3 IS USM", 24, "Canon RF 24-240mm F4-6.3 IS USM"),
        ("Canon PowerShot G7 X", "", 8.8, "Canon G7 X & compatibles"),
        ("Canon EOS 80D", "50mm", 50, None),
        ("Canon EOS 80D", "24-70mm f/2.8", 50, None),
        ("Canon EOS 80D", "", 50, None),
        ("Canon EOS 80D", "EF50mm f/1.8 II", 100, None),
        ("Unknown", "EF50mm f/1.8 II", 50, None),
    ],
)
def test_only_unambiguous_lens_matches(model, lens, focal_length, expected):
    frame = correct_frame(pack_exif("Canon", model, lens, focal_length))
    assert frame.lens_source.partition(" (")[0] == (f"Lensfun, {expected}" if expected else "")
    assert measure_overshoot(frame) < 1
    assert not frame.notes


def test_database_profiles_pass_validation():
    frame, lenses = correct_frame(b""), lensfun._load_database().lenses[::25]
    for lens in (lens for lens in lenses if lens.type == lensfunpy.LensType.RECTILINEAR):
        profile = lensfun._sample_lens(lens, frame, lens.crop_factor, lens.min_focal, 4)
        assert not apply_profile(frame, profile).notes


def test_crop_mode_uses_inner_part_of_profile():
    whole = correct_frame(pack_exif(*NIKKOR))
    cropped = correct_frame(pack_exif(*NIKKOR, exif={FOCAL_LENGTH_35MM: (SHORT, 140)}), (2000, 3000))
    assert cropped.shading[0, 0] == pytest.approx(whole.shading[16, 16], rel=0.005)


def test_vignetting_is_skipped_where_camera_may_have_corrected_it():
    assert correct_frame(pack_exif(*NIKKOR)).shading is not None
    assert correct_frame(pack_exif(*BATIS)).lens_source.endswith("(distortion)")


def test_corrected_files_are_left_alone():
    dng = {DNG_VERSION: (LONG, 0x401)}
    marked = dng | {XMP: b'aux:DistortionCorrectionAlreadyApplied="True"'}
    assert correct_frame(pack_exif(*ZOOM_LENS, main=dng)).lens_source
    assert not correct_frame(pack_exif(*ZOOM_LENS, main=marked)).lens_source
    assert not correct_frame(pack_exif(*ZOOM_LENS, main=dng), opcodes=("WarpRectilinear",)).lens_source
    assert not correct_frame(pack_exif(*ZOOM_LENS, main=dng), (4000, 6000, 3)).lens_source
    assert not correct_frame(pack_exif(*ZOOM_LENS), (2000, 3000, 3)).lens_source


def test_distortion_that_camera_switched_off_is_not_taken_from_lensfun():
    tags = build_sony_tags(distortion=np.arange(16) * -20, distortion_setting=0)
    assert correct_frame(pack_exif(*BATIS, main=tags)).warp is None


def test_missing_package_gives_no_correction(monkeypatch):
    monkeypatch.setitem(sys.modules, "lensfunpy", None)
    monkeypatch.setattr(lensfun, "_load_database", lensfun._load_database.__wrapped__)
    frame = correct_frame(pack_exif(*ZOOM_LENS))
    assert (frame.warp, frame.shading, frame.notes) == (None, None, ())


def test_nikon_model_agrees_with_lensfun():
    """The coefficients are those that a camera records for this lens at 70 mm."""
    stated = measure_relative_scales(correct_frame(pack_nikon((0.01821, -0.01132, 0.05939))))
    assert stated == pytest.approx(measure_relative_scales(correct_frame(pack_exif(*NIKKOR))), abs=0.01)
    assert np.ptp(stated) > 0.05


def test_sony_vignetting_model_agrees_with_lensfun():
    """The table is the one that a camera records for this lens at f/22."""
    table = [0, 64, 256, 560, 976, 1504, 2128, 2816, 3584, 4400, 5264, 6128, 7008, 7872, 8704, 9536]
    shading = correct_frame(pack_exif(*BATIS, main=build_sony_tags(vignetting=table))).shading
    expected = np.ones((129, 193, 3), np.float32)
    build_modifier(*BATIS, size=(193, 129)).apply_color_modification(expected)
    assert shading == pytest.approx(expected[::2, ::3], rel=0.1)
