from dataclasses import replace

import cv2
import numpy as np
import pytest

from nightrender.decoding import frame_from_mosaic
from nightrender.errors import UsageError
from nightrender.preprocessing.ntire_alignment import (
    SENSOR_SIZE,
    compute_plane_coordinates,
    compute_upright_coordinates,
)
from nightrender.preprocessing.packing import PackedFrameView
from nightrender.preprocessing.paired import build_paired_input
from nightrender.rendering.geometry import apply_orientation

BOUNDS = (658, 2963, 0, 2654)


def make_small_frame(mosaic, pattern="RGGB"):
    return frame_from_mosaic(mosaic.astype(np.uint16), pattern, black=256, white=4095)


@pytest.mark.parametrize(
    ("u", "v", "expected"),
    [
        (0, 0, (2527.003, 1145.187)),
        (1999, 0, (547.816, 1145.345)),
        (0, 1999, (2527.083, 3125.887)),
        (1999, 1999, (547.631, 3125.517)),
        (1000, 1000, (1536.756, 2135.913)),
    ],
)
def test_mapping_matches_baseline_values(u, v, expected):
    x, y = compute_upright_coordinates(BOUNDS)
    assert (x[v, u], y[v, u]) == pytest.approx(expected, abs=2e-3)


def test_aligned_planes_match_baseline_opencv_calls():
    rows, columns = np.indices((3072, 4096), np.float32, sparse=True)
    smooth = 0.5 + 0.25 * np.sin(rows / 60) + 0.25 * np.sin(columns / 50)
    mosaic = (smooth * 3839 + 256.5).astype(np.uint16).repeat(2, 0).repeat(2, 1)
    frame = replace(make_small_frame(mosaic), orientation=6, challenge_bounds=(672, 2977, 0, 2654))
    matrix = np.array(
        [
            [4.6784997, 5.3825771e-4, -260.50076],
            [9.1054139e-4, 4.6764960, -343.87198],
            [5.3933155e-7, 2.7009705e-7, 1],
        ]
    )
    chain = cv2.resize(cv2.rotate(smooth, cv2.ROTATE_90_CLOCKWISE), (768, 1024))
    chain = cv2.resize(cv2.flip(cv2.warpPerspective(chain, matrix, (3072, 4096)), 1), (2654, 3538))
    planes = build_paired_input(frame, 1)
    assert planes.shape == (4, 2000, 2000)
    expected = chain[672:2977][200:2200, 327:2327]
    error = np.abs(planes - expected).mean()
    assert error < 3e-4
    assert error < np.abs(planes[:, 1:] - expected[:-1]).mean() / 10  # so within a tenth of a pixel


@pytest.mark.parametrize("orientation", range(1, 9))
def test_positions_follow_the_orientation(orientation):
    shape = SENSOR_SIZE if orientation >= 5 else SENSOR_SIZE[::-1]
    frame = replace(
        make_small_frame(np.zeros((16, 16))),
        samples=np.broadcast_to(np.uint16(0), shape),
        orientation=orientation,
        challenge_bounds=BOUNDS,
    )
    rows, columns = np.indices((shape[0] // 2, shape[1] // 2), np.int16, sparse=True)
    x, y = (round(float(axis[300, 70])) for axis in compute_upright_coordinates(BOUNDS))
    for ramp, position in zip((columns, rows), compute_plane_coordinates(frame), strict=True):
        ramp = np.broadcast_to(ramp, (shape[0] // 2, shape[1] // 2))
        assert apply_orientation(ramp, orientation)[y, x] == pytest.approx(position[300, 70], abs=0.5)


@pytest.mark.parametrize("pattern", ["RGGB", "BGGR", "GRBG", "GBRG"])
@pytest.mark.parametrize("shape", [(32, 48), (33, 47), (1030, 18)])
def test_every_bayer_order_is_packed_as_rggb(pattern, shape):
    colors = np.array(["RGB".index(letter) for letter in pattern]).reshape(2, 2)
    colors = colors[np.arange(shape[0]) % 2][:, np.arange(shape[1]) % 2]
    mosaic = 1000 * colors + np.random.default_rng(0).integers(0, 900, shape)
    frame = replace(make_small_frame(mosaic, pattern), white_balance=np.ones(3))
    planes = np.rint(build_paired_input(frame, 2) * 3839 + 256).astype(np.uint16)
    assert [np.unique(plane // 1000).tolist() for plane in planes] == [[0], [1], [1], [2]]
    unpacked = planes.reshape(2, 2, *planes.shape[1:]).transpose(2, 0, 3, 1).reshape(2 * planes.shape[1], -1)
    assert np.array_equal(unpacked[PackedFrameView(frame).sample_rect.slices], mosaic)


def test_only_scale_2_applies_white_balance_and_exposure():
    frame = make_small_frame(np.full((16, 16), 4095))
    frame = replace(frame, white_balance=np.array([2, 1, 1.5]), baseline_exposure=1)
    assert build_paired_input(frame, 1)[:, 0, 0].tolist() == [1, 1, 1, 1]
    assert build_paired_input(frame, 2)[:, 0, 0].tolist() == [4, 2, 2, 3]


def test_other_sensors_are_refused_by_name():
    with pytest.raises(UsageError, match="monochrome"):
        build_paired_input(replace(make_small_frame(np.zeros((16, 16))), pattern=None), 2)
