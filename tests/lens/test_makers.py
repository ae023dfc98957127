"""Each maker's model, its settings and crop modes, and corrupt data."""

import numpy as np
import pytest

from nightrender.frame import Rect
from tests.lens.files import (
    correct_frame,
    measure_overshoot,
    measure_source_radii,
    pack_fujifilm,
    pack_nikon,
    pack_olympus,
    pack_panasonic,
    pack_sony,
    pack_sony_sr2,
)

#: The half diagonals of 6000 × 4000 and 4000 × 3000 pixels.
RADIUS, FOUR_THIRDS_RADIUS = np.hypot(3000, 2000), 2500
FOUR_THIRDS = (3000, 4000)
FRACTIONS = np.linspace(0.05, 1, 20)
KNOTS = np.linspace(0, 1, 16)
SONY_TABLES = {
    "distortion": -0.08 * KNOTS**2 * 2**14,
    "red": [0.0005 * 2**21] * 16,
    "blue": [-0.001 * 2**21] * 16,
    "vignetting": KNOTS**2 * 2**13,
}
FUJIFILM_TABLES = {"percentages": -4 * np.arange(1, 10) / 8, "illumination": 100 - 40 * np.arange(1, 10) / 8}
FILES = {
    "sony": pack_sony(**SONY_TABLES),
    "panasonic": pack_panasonic(RADIUS, 0.1, 0.02, red_shift=2),
    "olympus": pack_olympus([-0.15, 0.07, -0.008, 1], [2e-4, 1e-3, -2e-3, 3e-4, -2e-3, 2e-3]),
    "fujifilm": pack_fujifilm(RADIUS, **FUJIFILM_TABLES, red=0.0005),
    "nikon": pack_nikon((0.018, -0.011, 0.059), zoom=0.066, red=0.0005),
}


def test_sony_tables_give_distortion_aberration_and_vignetting():
    frame = correct_frame(FILES["sony"])
    red, green, blue = measure_source_radii(frame, FRACTIONS * RADIUS)
    assert green == pytest.approx(RADIUS * FRACTIONS * (1 - 0.08 * FRACTIONS**2), abs=0.4)
    assert red == pytest.approx(green * 1.0005, abs=0.01)
    assert blue == pytest.approx(green * 0.999, abs=0.01)
    assert frame.shading[[32, 8], [32, 8], 1] == pytest.approx([1, 2**0.75**2], rel=0.002)
    assert frame.lens_source == "Sony metadata (distortion, chromatic aberration, vignetting)"
    assert not frame.notes


def test_sony_distortion_follows_camera_setting():
    frame = correct_frame(pack_sony(**SONY_TABLES, distortion_setting=0))
    assert (frame.warp.scales[1] == 1).all()
    assert frame.lens_source == "Sony metadata (chromatic aberration, vignetting)"


def test_sony_shading_compensation_is_not_repeated():
    assert correct_frame(pack_sony(**SONY_TABLES, shading_setting=257)).shading is None


def test_small_raw_gets_only_distortion():
    assert correct_frame(FILES["sony"], (2000, 3000, 3)).lens_source == "Sony metadata (distortion)"


@pytest.mark.parametrize("setting", [0, 2])
def test_older_sony_files_have_tables_in_sr2_ifd(setting):
    frame = correct_frame(pack_sony_sr2(SONY_TABLES["distortion"], setting))
    if setting:
        assert frame.warp.scales[0, -1] == pytest.approx(0.92, abs=1e-4)
    else:
        assert frame.warp is None


@pytest.mark.parametrize("make", ["Panasonic", "LEICA CAMERA AG"])
def test_panasonic_polynomial_is_inverted(make):
    frame = correct_frame(
        pack_panasonic(2400, 0.125, 0.03125, 1 / 128, red_shift=2.4, make=make), FOUR_THIRDS
    )
    red, green, blue = measure_source_radii(frame, FRACTIONS * FOUR_THIRDS_RADIUS) / 2400
    output = (green + 0.125 * green**3 + 0.03125 * green**5) / (1 + 1 / 128)
    assert output * 2400 == pytest.approx(FRACTIONS * FOUR_THIRDS_RADIUS, abs=0.05)
    assert red == pytest.approx(green * 0.999)
    assert blue == pytest.approx(green)


def test_panasonic_flag_disables_distortion():
    assert correct_frame(pack_panasonic(RADIUS, 0.1, flags=0x100)).warp is None


@pytest.mark.parametrize(
    "layout",
    [{}, {"signature": b"OM SYSTEM\0\0\0II\4\0", "make": "OM Digital Solutions"}],
    ids=["olympus", "om"],
)
def test_olympus_scale_applies_before_polynomial(layout):
    frame = correct_frame(
        pack_olympus([0.02, 0.005, 0.001, 0.97], [0, 1e-3, 0, 0, 0, 1e-3], **layout), FOUR_THIRDS
    )
    red, green, blue = measure_source_radii(frame, FRACTIONS * FOUR_THIRDS_RADIUS) / FOUR_THIRDS_RADIUS
    scaled = 0.97 * FRACTIONS
    assert green == pytest.approx(scaled + 0.02 * scaled**3 + 0.005 * scaled**5 + 0.001 * scaled**7, abs=1e-5)
    assert red - green == pytest.approx(1e-3 * green**3, abs=1e-6)
    assert blue - green == pytest.approx(1e-3 * green**5, abs=1e-6)


@pytest.mark.parametrize("radii", [np.linspace(0, 1, 11), np.sqrt(np.arange(1, 10) / 8)], ids=["11", "9"])
@pytest.mark.parametrize("percent", [-4, 3])
def test_fujifilm_tables_are_inverted_and_fill_frame(radii, percent):
    frame = correct_frame(pack_fujifilm(RADIUS, percent * radii**2, 100 - 40 * radii**2, red=0.0005))
    red, green, _ = measure_source_radii(frame, FRACTIONS * RADIUS) / RADIUS
    zooms = green / (1 + percent / 100 * green**2) / FRACTIONS
    assert np.ptp(zooms) < 1e-4
    assert measure_overshoot(frame) == pytest.approx(-0.5, abs=0.3)
    assert red == pytest.approx(green * 1.0005)
    assert frame.shading[8, 8, 1] == pytest.approx(1 / (1 - 0.4 * 0.75**2), rel=0.002)


@pytest.mark.parametrize("stated_radius", [RADIUS, RADIUS / 1.25])
def test_fujifilm_crop_mode_uses_inner_part_of_tables(stated_radius):
    frame = correct_frame(pack_fujifilm(stated_radius, **FUJIFILM_TABLES, crop_mode=2), (3200, 4800))
    assert frame.shading[8, 8, 1] == pytest.approx(1 / (1 - 0.4 * (0.75 / 1.25) ** 2), rel=0.002)


def test_nikon_polynomial_has_powers_2_3_4():
    red, green, _ = measure_source_radii(correct_frame(FILES["nikon"]), FRACTIONS * RADIUS) / RADIUS
    scales = (1 + 0.059 * FRACTIONS**2 - 0.011 * FRACTIONS**3 + 0.018 * FRACTIONS**4) / 1.066
    assert green == pytest.approx(FRACTIONS * scales, abs=1e-5)
    assert red == pytest.approx(green * 1.0005)


def test_nikon_dx_crop_uses_inner_part_of_polynomial():
    cropped = correct_frame(pack_nikon((0, 0, -0.09), crop_factor=1.5))
    assert cropped.warp.scales[0, -1] == pytest.approx(1 - 0.09 / 1.5**2, abs=1e-3)


def test_nikon_distortion_follows_camera_setting():
    assert correct_frame(pack_nikon((0, 0, -0.09), mode=2)).warp is None


@pytest.mark.parametrize("maker", FILES)
def test_aspect_ratio_crop_shows_part_of_whole_image(maker):
    height, width = FOUR_THIRDS if maker == "olympus" else (4000, 6000)
    radii = FRACTIONS * height / 2**0.5
    whole, square = (
        measure_source_radii(correct_frame(FILES[maker], (height, width), crop=crop), radii)
        for crop in (None, Rect(0, (width - height) // 2, height, height))
    )
    assert square == pytest.approx(whole, abs=0.1)


@pytest.mark.parametrize("maker", FILES)
def test_off_applies_nothing(maker):
    frame = correct_frame(FILES[maker], mode="off")
    assert (frame.warp, frame.shading, frame.lens_source) == (None, None, "")


def test_invisible_correction_needs_no_resampling():
    frame = correct_frame(pack_sony(red=[100] * 16, blue=[-100] * 16, vignetting=KNOTS * 50))
    assert (frame.warp, frame.shading, frame.lens_source) == (None, None, "")


def test_vignetting_gain_is_limited():
    gains = correct_frame(pack_sony(vignetting=KNOTS * 3.5 * 2**13)).shading[..., 1].diagonal()[32:]
    assert gains[:18] == pytest.approx(2 ** (3.5 * np.arange(18) / 32), rel=0.005)
    assert 4.9 < gains.max() <= 5


def test_implausible_table_is_skipped_with_note():
    distortion = SONY_TABLES["distortion"] + 400 * (np.arange(16) == 7)
    frame = correct_frame(pack_sony(**SONY_TABLES | {"distortion": distortion}))
    assert frame.lens_source == "Sony metadata (chromatic aberration, vignetting)"
    assert frame.notes == ("the distortion correction from Sony metadata is implausible and was not applied",)


def test_malformed_data_is_skipped_with_note():
    frame = correct_frame(pack_panasonic(17, 0.1))
    assert frame.warp is None
    assert "unit radius is 17 pixels" in frame.notes[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("maker", FILES)
def test_corrupt_data_gives_bounded_correction(maker):
    rng = np.random.default_rng(0)
    for _ in range(120):
        data = np.frombuffer(FILES[maker], np.uint8).copy()
        data[rng.integers(8, len(data), 4)] = rng.choice([0, 127, 255, *rng.integers(0, 256, 3)], 4)
        frame = correct_frame(data[: rng.choice([len(data)] * 9 + [rng.integers(len(data))])].tobytes())
        if frame.warp:
            assert 0.4 < frame.warp.scales.min() <= frame.warp.scales.max() < 1.6
            assert (np.diff(measure_source_radii(frame, FRACTIONS * RADIUS)) > 0).all()
            assert measure_overshoot(frame) < 1
        if frame.shading is not None:
            assert 0.8 < frame.shading.min() <= frame.shading.max() <= 5
