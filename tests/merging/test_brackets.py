from dataclasses import replace

import cv2
import numpy as np
import pytest

from nightrender.preparation import prepare_capture
from nightrender.settings import Settings
from testkit.bursts import add_lamp, simulate_burst
from testkit.dng import X_TRANS
from testkit.simulate import MILD_NOISE, NEUTRAL, NO_NOISE, STRONG_NOISE, simulate_frame
from tests.merging.sequences import compute_error, compute_gain_db, get_exposed_signal, merge_views


@pytest.fixture(scope="module")
def bracket(scene):
    """Three hand-held views, the truth, and the lamp's region."""
    truth, lamp = add_lamp(scene / 2)
    return simulate_burst(truth, 3, seed=2, blur=0, has_subject=False).views, truth, lamp


@pytest.mark.parametrize(
    ("pattern", "clip_at_black"), [("RGGB", False), ("RGGB", True), (X_TRANS, True), (None, False)]
)
def test_bracket_recovers_lamp_and_shadows(tmp_path, bracket, pattern, clip_at_black):
    views, truth, lamp = bracket
    options = {"pattern": pattern, "clip_at_black": clip_at_black}
    single, capture = merge_views(tmp_path, views, stops=0, offsets=(0, -2, 2), **options)
    merged = capture.frame
    assert "merged 3 of 3 frames (bracket), reference frame0.dng" in merged.notes
    assert merged.baseline_exposure == pytest.approx(2, abs=0.05)
    assert (merged.exposure_time, merged.exposure_value) == (single.exposure_time, single.exposure_value)
    assert compute_gain_db(single, merged, truth, lamp, pattern) > 7
    assert compute_gain_db(single, merged, truth, truth.max(2) < 0.1, pattern) > 4
    # A ring would show as a bias at the distance from the lamp where one frame takes over from another.
    distance = cv2.distanceTransform((~lamp).astype(np.uint8), cv2.DIST_L2, 3) // 3
    error, signal = compute_error(merged, truth, pattern), get_exposed_signal(merged)
    for ring in range(9):
        errors = error[distance == ring]
        standard_error = errors.std() / errors.size**0.5
        assert abs(errors.mean()) < 0.04 * signal[distance == ring].mean() + 3 * standard_error


@pytest.mark.parametrize("stated_exposure_values", [(None, None, None), (5, 5, 5), (8, 4, 5)])
def test_samples_overrule_missing_or_wrong_exposure_metadata(bracket, stated_exposure_values):
    _, truth, _ = bracket
    frames = [
        replace(simulate_frame(truth, MILD_NOISE, stops), baseline_exposure=0, exposure_value=exposure_value)
        for stops, exposure_value in zip((-2, 2, 0), stated_exposure_values, strict=True)
    ]
    capture = prepare_capture(frames, Settings())
    assert capture.reference_index == 2
    assert capture.frame.baseline_exposure == pytest.approx(2, abs=0.03)
    assert np.abs(compute_error(capture.frame, truth)).mean() < 0.005


def test_wide_bracket_keeps_shadow_precision(tmp_path, scene):
    truth = scene * np.geomspace(0.02, 40, scene.shape[1], dtype=np.float32)[:, None]
    single, capture = merge_views(tmp_path, [truth] * 5, MILD_NOISE, 0, offsets=(0, -6, -3, 3, 6))
    assert not capture.excluded
    assert capture.frame.baseline_exposure == pytest.approx(6, abs=0.05)
    clean = get_exposed_signal(simulate_frame(truth, NO_NOISE, -5))
    before, after = (
        np.median(np.abs(get_exposed_signal(frame) - clean)[:, :30]) for frame in (single, capture.frame)
    )
    assert after < 0.17 * before  # at best 1 / sqrt(1 + 8 + 64) = 0.12


def test_moving_lamp_stays_in_place_and_neutral(tmp_path, scene):
    truth, lamp = add_lamp(scene / 2)
    truth[lamp] = 3.5
    moved = scene / 2 + np.roll(truth - scene / 2, 70, axis=1)
    _, capture = merge_views(tmp_path, [truth, moved], STRONG_NOISE, 0, offsets=(0, -2), pattern=None)
    balanced = get_exposed_signal(capture.frame) / NEUTRAL
    np.testing.assert_allclose(balanced[lamp].mean(0), 1, atol=0.05)
    assert balanced[np.roll(lamp, 70, axis=1)].mean() < 0.3
