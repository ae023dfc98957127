from dataclasses import replace

import numpy as np
import pytest

from nightrender import Settings
from nightrender.analysis.deflicker import smooth_meterings, split_scenes
from nightrender.analysis.metering import meter_frame
from nightrender.settings import ImageSpec
from testkit.simulate import compute_luminance, simulate_frame


@pytest.fixture(scope="module")
def scene(photo):
    return photo[::2, ::2] / 8


def meter_scenes(scenes, **changes):
    frames = (replace(simulate_frame(scene, seed=seed), **changes) for seed, scene in enumerate(scenes))
    return [meter_frame(frame, Settings()) for frame in frames]


@pytest.mark.parametrize(("flicker_stops", "tolerance"), [(0, 0.015), (0.3, 0.02)])
def test_background_is_steady_while_a_headlight_passes(renderer, scene, flicker_stops, tolerance):
    rows, columns = np.indices(scene.shape[:2])
    frames = []
    for index in range(12):
        beam = 4 * np.exp(-((rows - 190) ** 2 + (columns - 80 * (index - 4)) ** 2) / 30**2) * (3 < index < 9)
        exposure = 2 ** (flicker_stops * (index % 2))
        frames.append(simulate_frame((scene + beam[..., None]) * exposure, seed=index))
    meterings = [meter_frame(frame, Settings(wb="auto")) for frame in frames]

    def compute_variation(meterings, indices):
        settings = Settings(crop=(0, 0, 320, 90))
        images = (
            renderer.pipeline.render_frame(frames[index], settings, ImageSpec(), metering=meterings[index])
            for index in indices
        )
        levels = [compute_luminance(image).mean() for image in images]
        return np.abs(np.diff(levels)).max() / np.mean(levels)

    assert compute_variation(smooth_meterings(meterings), range(3, 10)) < tolerance
    assert compute_variation(meterings, (3, 5)) > 0.05


@pytest.mark.parametrize("cut", ["lens cap", "other scene", "other camera"])
def test_frames_are_not_smoothed_across_a_cut(scene, cut):
    first = meter_scenes([scene] * 3)
    if cut == "other camera":
        second = meter_scenes([scene] * 5, camera="Other", white_balance=np.array([1.2, 1, 3]))
    else:
        second = meter_scenes([scene * 0 if cut == "lens cap" else scene[::-1, ::-1] * 2] * 5)
    assert split_scenes(first + second) == [[0, 1, 2], [3, 4, 5, 6, 7]]
    for smoothed, metering in zip(smooth_meterings(first + second), first + second, strict=True):
        assert smoothed.stops == pytest.approx(metering.stops, abs=0.05)
        np.testing.assert_allclose(smoothed.white_balance, metering.white_balance, rtol=0.02)


def test_scene_resumes_after_an_interruption(scene):
    assert split_scenes(meter_scenes([scene, scene, scene * 0, scene])) == [[0, 1, 3], [2]]


def test_fading_light_and_exposure_steps_are_not_cuts(scene):
    assert len(split_scenes(meter_scenes(scene * 2.0**-stops for stops in (0, 0.5, 1, 2, 0, 1)))) == 1


def test_empty_sequence():
    assert smooth_meterings([]) == []
