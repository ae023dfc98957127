import pickle
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from nightrender.errors import InputError, UsageError
from nightrender.merging import stack
from nightrender.preparation import prepare_capture
from nightrender.settings import Settings
from testkit.bursts import write_sequence
from testkit.simulate import STRONG_NOISE, save_frame, simulate_frame


def draw_random_blocks(mean):
    return np.random.default_rng(0).random((29, 38, 3)).repeat(7, 0).repeat(7, 1) * 2 * mean


@pytest.fixture
def paths(tmp_path, scene):
    return write_sequence(tmp_path, [scene] * 3, STRONG_NOISE, 1)


def test_damaged_unrelated_and_repeated_frames_are_left_out(tmp_path, paths, scene):
    expected = prepare_capture(paths, Settings(reference=paths[1])).frame
    damaged = tmp_path / "damaged.dng"
    damaged.write_bytes(paths[0].read_bytes()[:5000])
    unrelated = save_frame(
        simulate_frame(scene[::-1, ::-1] * 1.5, STRONG_NOISE, 1), tmp_path / "unrelated.dng"
    )
    repeated = shutil.copy(paths[0], tmp_path / "repeated.dng")
    capture = prepare_capture([damaged, unrelated, *paths, repeated], Settings(reference=paths[1]))
    assert (capture.name, capture.reference_index, list(capture.excluded)) == ("frame1.dng", 3, [0, 1, 5])
    left_out = [note.split(":")[0] for note in capture.frame.notes if note.startswith("left out")]
    assert left_out == ["left out damaged.dng", "left out unrelated.dng", "left out repeated.dng"]
    assert np.isclose(capture.frame.samples, expected.samples, atol=1e-3).mean() > 0.999
    assert pickle.loads(pickle.dumps(capture)).excluded == capture.excluded


def test_sharp_unrelated_frame_is_not_the_reference(paths, scene):
    unrelated = replace(
        simulate_frame(draw_random_blocks(scene.mean()), STRONG_NOISE, 1), camera="Test Camera"
    )
    assert list(prepare_capture([paths[0], unrelated, *paths[1:]], Settings()).excluded) == [1]


def test_reference_is_returned_unchanged_if_nothing_matches(scene):
    frames = [simulate_frame(view, STRONG_NOISE, 1) for view in (scene, draw_random_blocks(scene.mean()))]
    capture = prepare_capture(frames, Settings())
    assert list(capture.excluded) == [1 - capture.reference_index]
    assert capture.frame.variance_map is None
    assert np.array_equal(capture.frame.samples, frames[capture.reference_index].samples)


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (100, {}, "266 x 100"),
        (203, {"pattern": "GRBG"}, "GRBG"),
        (203, {"tags": {"Model": "Other"}}, "Test Other"),
    ],
)
def test_frame_of_another_size_or_camera_is_an_error(tmp_path, paths, scene, rows, options, cause):
    other = save_frame(simulate_frame(scene[:rows]), tmp_path / "other.dng", **options)
    with pytest.raises(InputError, match=f"other.dng: is .*{cause}.*, but frame0.dng is 266 x 203 RGGB"):
        prepare_capture([*paths, other], Settings())


def test_invalid_reference_is_an_error(tmp_path, paths):
    missing = tmp_path / "missing.dng"
    with pytest.raises(UsageError, match="not one of the 3 frames"):
        prepare_capture(paths, Settings(reference=missing))
    with pytest.raises(InputError, match=r"missing\.dng"):
        prepare_capture([*paths, missing], Settings(reference=missing))
    with pytest.raises(InputError, match=r"missing\.dng"):
        prepare_capture([missing, missing], Settings())


def test_progress_rises_to_the_frame_count(paths):
    calls = []
    prepare_capture(paths, Settings(), lambda *arguments: calls.append(arguments))
    assert len(calls) >= 6
    assert calls == sorted(calls)
    assert calls[-1] == (3, 3)


def test_frames_beyond_the_spool_are_decoded_again(paths, monkeypatch):
    expected = prepare_capture(paths, Settings()).frame.samples
    monkeypatch.setattr(stack, "MAX_SPOOL_SIZE", 150_000)
    assert np.array_equal(prepare_capture(paths, Settings()).frame.samples, expected)


def test_memory_does_not_grow_with_frame_count(tmp_path, scene):
    paths = write_sequence(tmp_path, [scene] * 20, STRONG_NOISE, 1)
    prepare_capture(paths[:2], Settings())
    retained = []

    def record_memory(completed, frame_count):
        retained.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        prepare_capture(paths, Settings(align="scene"), record_memory)
    finally:
        tracemalloc.stop()
    # The minimum over several frames excludes what a worker thread holds for a moment.
    frame_bytes = 2 * scene[..., 0].size
    for first, last in ((retained[:5], retained[15:20]), (retained[20:25], retained[-6:-1])):
        assert min(last) - min(first) < 8 * frame_bytes
