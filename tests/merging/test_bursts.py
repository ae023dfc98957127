from dataclasses import replace

import cv2
import numpy as np
import pytest

from nightrender.preparation import prepare_capture
from nightrender.settings import Settings
from testkit.bursts import apply_motion_blur, simulate_burst
from testkit.dng import QUAD_BAYER, X_TRANS
from testkit.simulate import MILD_NOISE, STRONG_NOISE, compute_psnr, linear_to_srgb8, simulate_frame
from tests.merging.sequences import (
    compute_error,
    compute_gain_db,
    expand_variance_map,
    get_exposed_signal,
    merge_views,
)


@pytest.fixture(scope="module")
def burst(scene):
    return simulate_burst(scene, 6, seed=5)


@pytest.mark.parametrize(
    ("pattern", "min_gain"), [("RGGB", 4.5), ("GBRG", 4.5), (X_TRANS, 4), (QUAD_BAYER, 3.3), (None, 4.5)]
)
def test_burst_lowers_noise_without_ghosts(tmp_path, burst, pattern, min_gain):
    single, capture = merge_views(tmp_path, burst.views, pattern=pattern)
    subject = burst.regions["subject"]
    assert not capture.excluded
    assert "merged 6 of 6 frames (burst), reference frame0.dng" in capture.frame.notes
    assert compute_gain_db(single, capture.frame, burst.truth, ~subject, pattern) > min_gain  # at most 7.8
    assert compute_gain_db(single, capture.frame, burst.truth, subject, pattern) > -0.1


def test_monochrome_frames_merge(burst):
    frames = [
        simulate_frame(view, STRONG_NOISE, 1, None, seed) for seed, view in enumerate(burst.views[:1] * 4)
    ]
    frames = [
        replace(frame, samples=frame.samples[..., 1].copy(), black=frame.black[..., 1]) for frame in frames
    ]
    merged = prepare_capture(frames, Settings()).frame
    assert merged.sensor == "monochrome"
    mean = np.mean([get_exposed_signal(frame) for frame in frames], axis=0)
    assert np.std(get_exposed_signal(merged) - mean) < 0.3 * np.std(get_exposed_signal(frames[0]) - mean)


def test_variance_map_predicts_the_remaining_noise(tmp_path, burst):
    single, capture = merge_views(tmp_path, burst.views, stops=3)
    assert capture.frame.variance_map.shape == (102, 133)
    variance = expand_variance_map(capture.frame)
    before, after = (compute_error(frame, burst.truth) ** 2 for frame in (single, capture.frame))
    for region in (variance < 0.2, variance > 0.5):
        assert region.mean() > 0.005
        assert after[region].mean() == pytest.approx((before * variance)[region].mean(), rel=0.25)


def test_rendered_merge_exceeds_reference_psnr(tmp_path, renderer, photo):
    burst = simulate_burst(photo[100:360, 60:400], 6, seed=5)
    single, capture = merge_views(tmp_path, burst.views, stops=3)
    expected = linear_to_srgb8(burst.truth)
    images = [renderer.render(frame, Settings(look="neutral")) for frame in (single, capture.frame)]
    before, after = (compute_psnr(image, expected) for image in images)
    assert after > before + 1


def test_subpixel_offsets_do_not_blur_a_clean_burst(tmp_path, scene):
    views = simulate_burst(scene, 6, seed=6, blur=0, has_subject=False).views
    single, capture = merge_views(tmp_path, views, MILD_NOISE, 0)
    assert compute_gain_db(single, capture.frame, scene) > 1


@pytest.mark.parametrize(("shift", "degrees"), [((41.3, -22.6), 0), ((5, 3), 3)])
def test_large_motion_is_aligned(tmp_path, photo, shift, degrees):
    matrix = cv2.getRotationMatrix2D((320, 300), degrees, 1) + np.array([[0, 0, shift[0]], [0, 0, shift[1]]])
    moved = cv2.warpAffine(
        photo, matrix, photo.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    views = [view[130:, 130:500].clip(0) for view in (photo, moved)]
    single, capture = merge_views(tmp_path, views)
    assert compute_gain_db(single, capture.frame, views[0], np.s_[50:-50, 50:-50]) > 2.2  # at most 3


def test_sharpest_frame_is_the_reference(scene):
    views = [apply_motion_blur(scene, 3, angle) for angle in (0, 1, 2, 3)] + [scene]
    frames = [simulate_frame(view, STRONG_NOISE, 1, seed=seed) for seed, view in enumerate(views)]
    assert prepare_capture(frames, Settings()).reference_index == 4


def test_flicker_does_not_change_brightness(tmp_path, scene):
    single, capture = merge_views(tmp_path, [scene * gain for gain in (1, 1.08, 1.06, 1.1)], MILD_NOISE)
    assert get_exposed_signal(capture.frame).mean() == pytest.approx(
        get_exposed_signal(single).mean(), rel=0.005
    )
    assert compute_gain_db(single, capture.frame, scene) > 5


@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS])
@pytest.mark.parametrize("shift", [0, 8])
def test_hot_pixels_are_removed(tmp_path, scene, pattern, shift):
    smooth = cv2.GaussianBlur(scene, (0, 0), 4) / 2
    views = simulate_burst(smooth, 4, shift=shift, parallax=0, has_subject=False).views
    single, capture = merge_views(tmp_path, views, MILD_NOISE, 0, pattern=pattern, hot_fraction=5e-4)
    before, after = (
        (compute_error(frame, smooth, pattern) > 0.06).sum() for frame in (single, capture.frame)
    )
    assert before > 15
    assert after < 0.12 * before


def test_fixed_points_of_light_are_not_hot_pixels(tmp_path):
    points = np.zeros((96, 128, 3), np.float32)
    points[8::13, 8::13] = 2
    scene = cv2.GaussianBlur(points, (0, 0), 0.7) + 0.02
    _, capture = merge_views(tmp_path, [scene] * 4, MILD_NOISE, 0)
    assert compute_error(capture.frame, scene)[8::13, 8::13].min() > -0.04


@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS, None], ids=str)
def test_noise_clipped_at_black_leaves_no_bias(tmp_path, pattern):
    scene = np.full((160, 192, 3), 0.003, np.float32)
    scene[:, 128:] = 0.1
    single, capture = merge_views(tmp_path, [scene] * 4, stops=0, pattern=pattern, clip_at_black=True)
    before, after = (
        compute_error(frame, scene, pattern)[:, :110].mean() for frame in (single, capture.frame)
    )
    assert before > 0.0018
    assert abs(after) < 0.0005


@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS, None], ids=str)
@pytest.mark.parametrize("size", [(1, 1), (5, 3), (2, 90), (33, 17)])
def test_tiny_frames_merge(pattern, size):
    frames = [simulate_frame(np.full((*size, 3), 0.3), pattern=pattern, seed=seed) for seed in range(3)]
    merged = prepare_capture(frames, Settings()).frame
    assert merged.samples.shape == frames[0].samples.shape
    assert get_exposed_signal(merged).mean() == pytest.approx(get_exposed_signal(frames[0]).mean(), abs=0.03)
