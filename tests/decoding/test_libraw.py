"""The LibRaw reader. LibRaw also reads DNG, so small DNGs serve as its input."""

from types import SimpleNamespace

import numpy as np
import pytest
import rawpy

from nightrender.decoding import read_frame
from nightrender.decoding.color_profile import remove_baked_white_balance
from nightrender.decoding.levels import LevelOverrides
from nightrender.decoding.libraw import build_frame, is_already_balanced, read_with_libraw
from nightrender.decoding.maker_data import MakerData
from nightrender.errors import InputError
from nightrender.metadata.exif import Exif
from testkit.dng import X_TRANS, parse_pattern, sample_mosaic, write_dng
from tests.decoding.frames import make_highlight_scene, repeat_tile
from tests.decoding.test_color import DAYLIGHT
from tests.decoding.test_levels import add_masked_border


def read_libraw_frame(path):
    with path.open("rb") as file:
        return read_with_libraw(file, path.read_bytes(), Exif(), LevelOverrides())[0]


@pytest.fixture
def decode_with_libraw(tmp_path):
    return lambda samples, **options: read_libraw_frame(write_dng(tmp_path / "a.dng", samples, **options))


@pytest.mark.parametrize("pattern", ["RGGB", "BGGR", "GRBG", "GBRG"])
def test_black_levels_follow_cfa_sites(decode_with_libraw, samples, pattern):
    frame = decode_with_libraw(samples, pattern=pattern, black=[[60, 62], [64, 66]])
    assert frame.black.tolist() == [[60, 62], [64, 66]]
    assert np.array_equal(frame.pattern, parse_pattern(pattern))
    assert np.array_equal(frame.samples, samples)
    assert frame.samples.base is None  # not a view of LibRaw's memory, which is gone


@pytest.mark.parametrize("pattern", ["GRBG", X_TRANS])
@pytest.mark.parametrize("margins", [(2, 4), (3, 5), (6, 6)])
def test_pattern_is_anchored_at_visible_area(decode_with_libraw, pattern, margins):
    visible = sample_mosaic(np.full((48, 72, 3), (1000, 2000, 3000), np.uint16), pattern)
    sensor = np.pad(visible, [(margins[0], 0), (margins[1], 0)])
    frame = decode_with_libraw(sensor, pattern=pattern, tags={"ActiveArea": (*margins, *sensor.shape)})
    assert np.array_equal(
        frame.samples, 1000 * (1 + repeat_tile(frame.pattern, frame.height, frame.width).astype(int))
    )


def test_linear_and_monochrome(decode_with_libraw, samples):
    rgb = np.dstack([samples, samples // 2, samples + 7])
    assert np.array_equal(decode_with_libraw(rgb, black=64).samples, rgb)
    assert decode_with_libraw(samples, pattern=None).sensor == "monochrome"


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(decode_with_libraw, samples, orientation):
    assert decode_with_libraw(samples, orientation=orientation).orientation == orientation


@pytest.mark.parametrize("origin", [(4, 6), (7, 5)])
def test_crop_is_relative_to_visible_area(decode_with_libraw, samples, origin):
    tags = {"ActiveArea": (2, 2, 48, 72), "DefaultCropOrigin": origin, "DefaultCropSize": (50, 30)}
    assert decode_with_libraw(samples, tags=tags).crop == (origin[1], origin[0], 30, 50)


def test_listed_camera_uses_libraw_matrix(decode_with_libraw, samples):
    frame = decode_with_libraw(samples, xyz_to_camera=None, tags={"Make": "NIKON", "Model": "D500"})
    assert np.allclose(frame.xyz_to_camera, DAYLIGHT)


def test_unlisted_camera_uses_file_matrix_and_border_black(decode_with_libraw, decode_dng, rng):
    samples, tags = add_masked_border(rng, sample_mosaic(make_highlight_scene()))
    options = {"black": 3, "white": 16383, "xyz_to_camera": DAYLIGHT, "neutral": (0.5, 1, 0.6), "tags": tags}
    frame = decode_with_libraw(samples, **options)
    assert np.allclose(frame.camera_to_srgb, decode_dng(samples, **options).camera_to_srgb, atol=1e-3)
    assert frame.black.item() == pytest.approx(2074, abs=1)


def override_attributes(raw, **changes):
    """Return a mock of an open file, with attributes of a format that these tests cannot write."""
    names = (name for name in dir(raw) if not name.startswith(("_", "raw_colors")))
    return SimpleNamespace(**{name: getattr(raw, name) for name in names} | changes)


def test_baked_white_balance_of_small_raw_is_not_applied_twice(tmp_path, samples):
    path = write_dng(
        tmp_path / "a.dng", np.dstack([samples] * 3), xyz_to_camera=DAYLIGHT, neutral=(0.5, 1, 0.8)
    )
    plain = read_libraw_frame(path)
    with rawpy.imread(str(path)) as raw:
        assert is_already_balanced(override_attributes(raw, auto_whitebalance=[1.0] * 4))
    balanced = remove_baked_white_balance(plain)
    assert np.allclose([plain.white_balance, balanced.white_balance], [(2, 1, 1.25), (1, 1, 1)])
    assert np.allclose(balanced.camera_to_srgb, plain.camera_to_srgb)
    assert np.allclose(balanced.xyz_to_camera, np.diag([2, 1, 1.25]) @ plain.xyz_to_camera)


@pytest.mark.parametrize(("limits", "white"), [([15360] * 4, 15360), (None, 16383), ([4000] * 4, 16383)])
def test_valid_maker_limit_sets_white_level(tmp_path, samples, limits, white):
    with rawpy.imread(str(write_dng(tmp_path / "a.dng", samples, white=16383))) as raw:
        mock = override_attributes(raw, camera_white_level_per_channel=limits)
        assert build_frame(mock, MakerData(), LevelOverrides()).white == white


@pytest.mark.parametrize("name", ["canon-550d-dusk-chart", "nikon-d5000-underexposed", "picamera-dark-frame"])
def test_both_readers_agree_on_real_dngs(shared, name):
    path = shared / "raws" / f"{name}.dng"
    actual, reference = read_frame(path), read_libraw_frame(path)
    for field in ("samples", "pattern", "black", "white", "orientation", "notes"):
        assert np.array_equal(getattr(actual, field), getattr(reference, field))
    assert np.allclose(actual.white_balance, reference.white_balance, atol=1e-4)
    assert np.allclose(actual.camera_to_srgb, reference.camera_to_srgb, atol=1e-3)


def test_real_masked_border_corrects_black_level(shared):
    frame = read_frame(shared / "raws/canon-550d-dusk-chart.dng")  # it states 2056; Canon's offset is 2048
    assert frame.black.item() == pytest.approx(2048, abs=2)


def test_real_lossy_dng_agrees_with_libraw(shared):
    path = shared / "raws/lg-g4-lossy.dng"
    actual, reference = read_frame(path), read_libraw_frame(path)
    assert np.allclose(actual.samples / actual.white, reference.samples / reference.white, atol=1e-4)
    assert actual.noise is None  # the tag describes the sensor, and this copy is a ninth as wide


def test_real_gopro_file_is_named_in_error(shared):
    with pytest.raises(InputError, match="GoPro GPR"):
        read_frame(shared / "raws/gopro-hero7.gpr")
