import numpy as np
import pytest

from testkit.bursts import measure_star_width, simulate_burst, simulate_star_sequence
from testkit.dng import X_TRANS
from testkit.simulate import MILD_NOISE
from tests.merging.sequences import compute_error, compute_gain_db, get_exposed_signal, merge_views


@pytest.fixture(scope="module")
def sequence(photo):
    return simulate_star_sequence(photo[124:, 100:500] / 2, 6, seed=3, step=4, sigma=1.1)


@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS])
def test_sky_and_ground_align_separately_and_trails_go(tmp_path, sequence, pattern):
    single, capture = merge_views(tmp_path, sequence.views, MILD_NOISE, 2, reference_index=3, pattern=pattern)
    assert "merged 6 of 6 frames (stars), reference frame3.dng" in capture.frame.notes
    regions = sequence.regions
    sky = regions["sky"] & ~regions["aircraft"]
    for region, min_gain in ((sky, 5), (regions["ground"], 6.5), (regions["skyline"], 4)):
        assert compute_gain_db(single, capture.frame, sequence.truth, region, pattern) > min_gain
    error = compute_error(capture.frame, sequence.truth, pattern)
    assert compute_error(single, sequence.truth, pattern)[regions["aircraft"]].mean() > 0.1
    for name in ("aircraft", "satellite", "skyline"):
        assert abs(error[regions[name]].mean()) < 0.001


def test_stars_keep_their_width(tmp_path, sequence):
    single, capture = merge_views(tmp_path, sequence.views, MILD_NOISE, 2, reference_index=3, pattern=None)
    centers = sequence.regions["star centers"]
    before, after = (
        measure_star_width(get_exposed_signal(frame)[..., 1], centers) for frame in (single, capture.frame)
    )
    assert after == pytest.approx(before, rel=0.05)


def test_align_scene_keeps_the_trail_of_the_reference(tmp_path, sequence):
    _, capture = merge_views(tmp_path, sequence.views, MILD_NOISE, 2, reference_index=3, align="scene")
    assert compute_error(capture.frame, sequence.truth)[sequence.regions["aircraft"]].mean() > 0.1


def test_hand_held_view_of_lights_is_not_a_star_sequence(tmp_path, sequence):
    views = simulate_burst(sequence.truth, 4, seed=1, has_subject=False).views
    _, capture = merge_views(tmp_path, views, MILD_NOISE, 2)
    assert "merged 4 of 4 frames (burst), reference frame0.dng" in capture.frame.notes


def test_frame_without_stars_is_left_out(tmp_path, sequence):
    views = [*sequence.views[:5], np.full_like(sequence.truth, 0.05)]
    _, capture = merge_views(tmp_path, views, MILD_NOISE, 2, reference_index=0)
    assert list(capture.excluded) == [5]
    assert "stars do not match" in capture.excluded[5]


def test_align_stars_without_stars_says_so(tmp_path, scene):
    single, capture = merge_views(tmp_path, [scene] * 3, align="stars")
    assert any("too few moving stars" in note for note in capture.frame.notes)
    assert compute_gain_db(single, capture.frame, scene) > 4
