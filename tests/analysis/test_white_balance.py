import numpy as np
import pytest
import rawpy

from nightrender import Settings, color
from nightrender.analysis.metering import meter_frame
from nightrender.decoding import read_frame
from tests.preprocessing.frames import SENSORS, XYZ_TO_CAMERA, add_noise, make_frame, sample_scene

#: CIE chromaticities of illuminants A, D65 and F2, and of a high-pressure sodium lamp (HP1).
TUNGSTEN, DAYLIGHT, FLUORESCENT, SODIUM = (0.4476, 0.4074), (0.3127, 0.3290), (0.3721, 0.3751), (0.533, 0.415)


def choose_white_balance(frame, wb):
    return meter_frame(frame, Settings(look="neutral", wb=wb)).white_balance


def compute_neutral(xy):
    camera_rgb = XYZ_TO_CAMERA @ color.xy_to_xyz(xy)
    return camera_rgb / camera_rgb[1]


def make_street_scene(xy):
    """Return the camera RGB of patches of many muted colors under the illuminant `xy`."""
    rng = np.random.default_rng(0)
    surfaces = rng.uniform(0.02, 0.2, (24, 32, 1)) * rng.lognormal(0, 0.12, (24, 32, 3))
    return (surfaces * compute_neutral(xy)).repeat(12, 0).repeat(12, 1)


def estimate_gains(scene, sensor="bayer"):
    signal = add_noise(sample_scene(scene, sensor), 1e-3, 4e-6, np.random.default_rng(1))
    return choose_white_balance(make_frame(signal, sensor), "auto")


def compute_blue_over_red(xy, gains):
    red, _, blue = compute_neutral(xy) * gains
    return blue / red


def test_camera_and_kelvin_settings_give_expected_gains():
    frame = make_frame(np.zeros((4, 4)))
    np.testing.assert_array_equal(choose_white_balance(frame, "camera"), frame.white_balance)
    np.testing.assert_allclose(choose_white_balance(frame, 2856), 1 / compute_neutral(TUNGSTEN), rtol=0.01)
    for kelvin in (1500, 25000):
        gains = choose_white_balance(frame, kelvin)
        assert gains[1] == 1 and gains.min() > 0.08 and gains.max() <= 12


def test_daylight_gains_match_libraw(shared):
    path = shared / "raws/canon-30d-iso640.CR2"
    with rawpy.imread(str(path)) as raw:
        expected = np.array(raw.daylight_whitebalance[:3])
    np.testing.assert_allclose(
        choose_white_balance(read_frame(path), "daylight"), expected / expected[1], rtol=0.01
    )


@pytest.mark.parametrize("sensor", ["bayer", "x-trans", "linear"])
@pytest.mark.parametrize("light", [DAYLIGHT, FLUORESCENT])
def test_auto_finds_a_white_light(sensor, light):
    np.testing.assert_allclose(
        estimate_gains(make_street_scene(light), sensor), 1 / compute_neutral(light), rtol=0.06
    )


@pytest.mark.parametrize("light", [TUNGSTEN, SODIUM])
def test_warm_light_loses_most_of_its_cast_but_stays_warm(light):
    uncorrected = compute_blue_over_red(light, 1 / compute_neutral(DAYLIGHT))
    assert uncorrected**0.4 < compute_blue_over_red(light, estimate_gains(make_street_scene(light))) < 0.9


@pytest.mark.parametrize("linear_srgb", [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (90, 90, 90)])
def test_auto_ignores_large_sign_and_saturated_lamp(linear_srgb):
    scene = make_street_scene(FLUORESCENT)
    scene[:120] = scene[:120, :, 1:2] * 3 * np.maximum(XYZ_TO_CAMERA @ color.SRGB_TO_XYZ @ linear_srgb, 0)
    np.testing.assert_allclose(estimate_gains(scene), 1 / compute_neutral(FLUORESCENT), rtol=0.08)


def test_dim_sky_limits_correction_of_sodium_light():
    scene = make_street_scene(SODIUM)
    without_sky = estimate_gains(scene)
    scene[:120] = 0.004 * compute_neutral(DAYLIGHT)
    assert (
        1.5
        < compute_blue_over_red(DAYLIGHT, estimate_gains(scene))
        < 0.65 * compute_blue_over_red(DAYLIGHT, without_sky)
    )


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize(("size", "level"), [(200, 0), (200, 2), (1, 0)])
@pytest.mark.parametrize("floor", [0, 512])
def test_auto_keeps_as_shot_gains_for_black_or_saturated_frame(sensor, size, level, floor):
    signal = np.random.default_rng(0).normal(level, 0.005 * (size > 1), (size, size, 3))
    frame = make_frame(sample_scene(signal, sensor), sensor, floor=floor)
    np.testing.assert_allclose(choose_white_balance(frame, "auto"), frame.white_balance, rtol=0.01)
