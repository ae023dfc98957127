import struct

import numpy as np
import pytest
import rawpy
from skimage.color import rgb2xyz

from nightrender import color
from nightrender.decoding import read_frame
from testkit.dng import RATIONAL, SHORT, SRATIONAL, UNDEFINED, sample_mosaic, write_dng
from tests.decoding.containers import build_raw_ifd, pack_dng
from tests.decoding.frames import simulate_exposure

# Adobe's matrices for the Nikon D500.
TUNGSTEN = np.array([[9376, -4139, -394], [-4687, 12495, 2443], [-732, 1386, 6863]]) / 1e4
DAYLIGHT = np.array([[8813, -3210, -1036], [-4703, 12868, 2021], [-1054, 1940, 6129]]) / 1e4
TWO_ILLUMINANTS = {
    "ColorMatrix1": TUNGSTEN,
    "CalibrationIlluminant1": 17,
    "ColorMatrix2": DAYLIGHT,
    "CalibrationIlluminant2": 21,
}
A_XY, D65_XY = (0.44757, 0.40745), (0.31271, 0.32902)
# Published by Bruce Lindbloom.
SRGB_TO_XYZ_D50 = np.array(
    [[0.4360747, 0.3850649, 0.1430804], [0.2225045, 0.7168786, 0.0606169], [0.0139322, 0.0971045, 0.7141733]]
)
BRADFORD_A_TO_D65 = np.array(
    [
        [0.8446965, -0.1179225, 0.3948108],
        [-0.1366303, 1.1041226, 0.1291718],
        [0.0798489, -0.1348999, 3.1924009],
    ]
)


def compute_neutral(matrix, xy):
    rgb = matrix @ color.xy_to_xyz(xy)
    return rgb / rgb[1]


def test_srgb_agrees_with_scikit_image(rng):
    srgb = rng.random((50, 1, 3))
    assert np.allclose(color.srgb_to_linear(srgb) @ color.SRGB_TO_XYZ.T, rgb2xyz(srgb), atol=2e-4)
    assert np.allclose(color.linear_to_srgb(color.srgb_to_linear(srgb)), srgb)


def test_standard_illuminant_temperatures():
    assert np.allclose(color.kelvin_to_xy(2856), A_XY, atol=5e-4)
    assert color.xy_to_kelvin(A_XY) == pytest.approx(2856, rel=0.005)
    assert color.xy_to_kelvin(D65_XY) == pytest.approx(6504, rel=0.005)
    for kelvin in (1500, 4000, 25000):
        assert color.xy_to_kelvin(color.kelvin_to_xy(kelvin)) == pytest.approx(kelvin, rel=0.005)


def test_single_matrix_agrees_with_libraw(tmp_path, samples):
    path = write_dng(tmp_path / "a.dng", samples, xyz_to_camera=DAYLIGHT, neutral=(0.7, 1, 0.4))
    frame = read_frame(path)
    with rawpy.imread(str(path)) as raw:
        assert np.allclose(frame.camera_to_srgb, raw.color_matrix[:, :3], atol=1e-3)
        assert np.allclose(frame.white_balance, raw.camera_whitebalance[:3])


@pytest.mark.parametrize(
    ("xy", "fraction"), [(A_XY, 1), (D65_XY, 0), (color.kelvin_to_xy(3962), 0.5), ((0.52, 0.41), 1)]
)
def test_two_matrices_are_interpolated_by_illuminant(decode_dng, samples, xy, fraction):
    matrix = fraction * TUNGSTEN + (1 - fraction) * DAYLIGHT
    neutral = compute_neutral(matrix, xy)
    by_neutral = decode_dng(samples, neutral=neutral, tags=TWO_ILLUMINANTS)
    by_xy = decode_dng(samples, neutral=None, tags=TWO_ILLUMINANTS | {"AsShotWhiteXY": xy})
    for frame in (by_neutral, by_xy):
        assert np.allclose(frame.xyz_to_camera, matrix, atol=1e-3)
        assert np.allclose(frame.white_balance, 1 / neutral, rtol=2e-3)
        assert np.allclose(frame.camera_to_srgb.sum(axis=1), 1)
        assert frame.notes == ()


def test_tungsten_is_adapted_to_d65(decode_dng, samples):
    frame = decode_dng(samples, neutral=compute_neutral(TUNGSTEN, A_XY), tags=TWO_ILLUMINANTS)
    found = frame.camera_to_srgb @ np.diag(frame.white_balance) @ TUNGSTEN
    expected = color.XYZ_TO_SRGB @ BRADFORD_A_TO_D65
    assert np.allclose(found / found[1, 1], expected / expected[1, 1], atol=5e-3)


def test_forward_matrix_takes_precedence(decode_dng, samples):
    mixing = np.array([[1.6, -0.5, -0.1], [-0.2, 1.5, -0.3], [0.0, -0.6, 1.6]])
    tags = {"ForwardMatrix1": SRGB_TO_XYZ_D50 @ mixing}
    frame = decode_dng(samples, xyz_to_camera=DAYLIGHT, neutral=(0.5, 1, 0.7), tags=tags)
    assert np.allclose(frame.camera_to_srgb, mixing, atol=1e-3)


@pytest.mark.parametrize(("signature", "red"), [("maker", 1.1 * 2), ("another", 2)])
def test_camera_calibration_requires_matching_signature(decode_dng, samples, signature, red):
    tags = {
        "AnalogBalance": (2, 1, 1),
        "CameraCalibration1": np.diag([1.1, 1, 1]),
        "CameraCalibrationSignature": "maker",
        "ProfileCalibrationSignature": signature,
    }
    frame = decode_dng(samples, xyz_to_camera=DAYLIGHT, tags=tags)
    assert np.allclose(frame.xyz_to_camera, np.diag([red, 1, 1]) @ DAYLIGHT)


@pytest.mark.parametrize("neutral", [None, (0, 0, 0), (1, 0, 1)])
def test_missing_white_balance_is_flagged_and_falls_back_to_daylight(decode_dng, samples, neutral):
    frame = decode_dng(samples, xyz_to_camera=DAYLIGHT, neutral=neutral)
    assert np.allclose(frame.white_balance, 1 / compute_neutral(DAYLIGHT, D65_XY), rtol=1e-3)
    assert (frame.has_white_balance, frame.notes) == (False, ())


@pytest.mark.parametrize("matrix", [None, np.zeros(9), np.ones(9), -DAYLIGHT])
def test_missing_matrix_preserves_gray_and_adds_note(decode_dng, samples, matrix):
    frame = decode_dng(samples, xyz_to_camera=matrix, neutral=(0.5, 1, 0.6))
    assert np.allclose(frame.camera_to_srgb @ (frame.white_balance * (0.5, 1, 0.6)), 1)
    assert np.diag(frame.camera_to_srgb).min() >= 1
    assert "no color matrix" in frame.notes[0]


def test_missing_balance_and_matrix_fall_back_to_gray_world(decode_dng, rng):
    scene = rng.uniform(0.05, 0.3, (96, 96, 1)) * (0.45, 1, 0.7)
    frame = decode_dng(
        simulate_exposure(sample_mosaic(scene), rng), black=256, white=4095, xyz_to_camera=None, neutral=None
    )
    assert np.allclose(frame.white_balance * (0.45, 1, 0.7), 1, atol=0.04)
    assert len(frame.notes) == 1


def test_illuminant_data_gives_same_matrix_as_named_illuminant(write_file, samples):
    def read_matrix(illuminant_tags):
        tags = {50721: (SRATIONAL, DAYLIGHT), 50722: (SRATIONAL, TUNGSTEN)}
        tags |= {50728: (RATIONAL, compute_neutral((DAYLIGHT + TUNGSTEN) / 2, color.kelvin_to_xy(4000)))}
        return read_frame(
            write_file(pack_dng(build_raw_ifd(samples) | tags | illuminant_tags))
        ).camera_to_srgb

    def pack_chromaticity(x, y):
        return UNDEFINED, struct.pack("<H4I", 0, round(x * 1e5), 100_000, round(y * 1e5), 100_000)

    other = {50778: (SHORT, 255), 50779: (SHORT, 255)}
    expected = read_matrix({50778: (SHORT, 21), 50779: (SHORT, 17)})
    illuminant_data = {52533: pack_chromaticity(*D65_XY), 52534: pack_chromaticity(*A_XY)}
    assert np.allclose(read_matrix(other | illuminant_data), expected, atol=2e-3)
    assert not np.allclose(read_matrix(other), expected, atol=0.02)
