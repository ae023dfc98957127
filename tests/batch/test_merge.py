import json
import random
from pathlib import Path

import pytest

from nightrender import Settings, UsageError
from nightrender.batch import loader
from nightrender.batch.grouping import group_captures
from nightrender.decoding.capture import CaptureInfo
from nightrender.distributed import DistributedContext
from nightrender.metadata.provenance import read_provenance
from testkit.simulate import MILD_NOISE, save_frame, simulate_frame
from tests.batch import decoders
from tests.batch.helpers import get_statuses, read_files, read_pixels, write_timed_capture
from tests.captures import write_capture


@pytest.fixture
def burst_card():
    """A burst of three across midnight, a lone frame, and a burst of two."""
    for index, seconds in enumerate([1, 1, 2, 60, 120, 121]):
        write_timed_capture(f"card/{index}.dng", index, seconds)


def list_source_names(report):
    return [[Path(source).name for source in outcome.sources] for outcome in report.files]


@pytest.mark.parametrize(
    ("times", "exposure_times", "expected_sizes"),
    [
        pytest.param([0, 0, 1, 1, 9, 9], [0.1] * 6, [4, 2], id="hand-held bursts"),
        pytest.param([0, 6.7, 13.4, 90], [6] * 4, [3, 1], id="tripod sequence"),
        pytest.param([0, 61, 122], [30] * 3, [3], id="long-exposure noise reduction"),
        pytest.param([0, 2, 3, 30], [2, 0.5, 8, 0.01], [3, 1], id="bracket timed at start"),
        pytest.param([2, 3, 11], [2, 0.5, 8], [3], id="bracket timed at end"),
        pytest.param([0, 5, 10], [0.01] * 3, [1, 1, 1], id="daylight time-lapse"),
        pytest.param([0, 1, 10], [None] * 3, [2, 1], id="no exposure time"),
        pytest.param([None] * 2, [0.1] * 2, [1, 1], id="no capture time"),
    ],
)
def test_groups_follow_capture_time_against_exposure_time(times, exposure_times, expected_sizes):
    infos = {
        Path(f"{index}.dng"): CaptureInfo(capture_time=time, exposure_time=exposure_time)
        for index, (time, exposure_time) in enumerate(zip(times, exposure_times, strict=True))
    }
    groups = group_captures(infos)
    assert [len(group) for group in groups] == expected_sizes
    shuffled = dict(random.Random(0).sample(list(infos.items()), len(infos)))
    assert sorted(group_captures(shuffled)) == sorted(groups)


@pytest.mark.parametrize(
    ("name", "difference"),
    [
        ("1.dng", {"camera": "B"}),
        ("1.dng", {"size": (2, 2)}),
        ("1.dng", {"focal_length": 50}),
        ("0.CR2", {}),
        ("other/1.dng", {}),
    ],
)
def test_different_captures_at_same_time_are_not_grouped(name, difference):
    values = {"camera": "A", "size": (1, 1), "focal_length": 24, "capture_time": 0}
    infos = {Path("0.dng"): CaptureInfo(**values), Path(name): CaptureInfo(**values | difference)}
    assert len(group_captures(infos)) == 2


def test_card_is_grouped_recorded_shown_and_resumed(run_batch, burst_card):
    steps = []
    options = {"merge": True, "gallery": True, "report": "report.json"}
    report = run_batch("card", "out", **options, runner_options={"progress": steps.append})
    assert list_source_names(report) == [["0.dng", "1.dng", "2.dng"], ["3.dng"], ["4.dng", "5.dng"]]
    assert [outcome.output for outcome in report.files] == [
        "out/0-merged.jpg",
        "out/3.jpg",
        "out/4-merged.jpg",
    ]
    assert json.loads(Path("report.json").read_text())["files"][2]["sources"] == ["card/4.dng", "card/5.dng"]
    assert read_provenance("out/4-merged.jpg").merged_sources == ("4.dng", "5.dng")
    assert Path("out/gallery.html").read_text().count("<figure>") == 3
    assert (steps[-1].merged_frames, steps[-1].total_frames) == (5, 5)
    assert get_statuses(run_batch("card", "out", **options)) == ["skipped"] * 3
    assert get_statuses(run_batch("card/3.dng", "out")) == ["skipped"]
    write_timed_capture("card/2.dng", 9, 2)
    changed, *others = run_batch("card", "out", **options).files
    assert "from other RAW files" in changed.error
    assert [outcome.status for outcome in others] == ["skipped"] * 2


def test_ranks_share_groups_and_reference_applies_to_its_group(run_batch, burst_card):
    options = {"settings": Settings(reference="card/5.dng", align="scene"), "merge": True}
    reports = [
        run_batch("card", "out", **options, runner_options={"context": DistributedContext(rank, 2)})
        for rank in range(2)
    ]
    assert [[len(names) for names in list_source_names(report)] for report in reports] == [[3, 2], [1]]
    recorded = [read_provenance(Path("out", name)).render_parameters for name in read_files("out")]
    assert [("reference" in parameters, parameters["align"]) for parameters in recorded] == [
        (False, "scene"),
        (False, "auto"),
        (True, "scene"),
    ]
    with pytest.raises(UsageError, match="--reference"):
        run_batch("card", settings=Settings(reference="card/3.dng"), merge=True)


def test_named_merge_uses_all_inputs_in_any_order(run_command, renderer, burst_card):
    Path("card/0.JPG").write_bytes(b"\xff\xd8\xff")
    result = run_command("render card --merge -o card/out.png --look neutral")
    assert (result.exit_code, "from 6 frames" in result.stdout) == (0, True)
    names = [f"card/{name}" for name in reversed(read_files("card"))]
    result = run_command(f"render {' '.join(names)} --merge -o card/out.png --look neutral")
    assert result.stdout.startswith("0 rendered, 3 skipped") and "skipped: card/0.JPG" in result.stderr
    single = renderer.render("card/0.dng", Settings(look="neutral"))
    assert 0 < abs(read_pixels("card/out.png").astype(int) - single).mean() < 3


def test_merge_leaves_out_damaged_frame_and_frame_that_crashes_decoder(run_batch, burst_card, monkeypatch):
    write_timed_capture("card/0 crash.dng", 7, 1)
    Path("card/1.dng").write_bytes(Path("card/1.dng").read_bytes()[:-2000])
    monkeypatch.setattr(loader, "_load_sources", decoders.load_with_crash)
    monkeypatch.setattr(loader, "_probe_source", decoders.probe_with_crash)
    (outcome,) = run_batch("card", "out.jpg", merge=True).files
    assert (outcome.status, outcome.left_out) == ("rendered", ("card/0 crash.dng", "card/1.dng"))
    assert all(f"left out {name}" in " ".join(outcome.notes) for name in ("0 crash.dng", "1.dng"))


def test_frame_of_other_scene_in_group_is_rendered_alone_also_on_resume(run_batch, photo):
    for index, (top, left) in enumerate([(200, 250), (200, 250), (296, 0)]):
        frame = simulate_frame(photo[top : top + 128, left : left + 192], MILD_NOISE, seed=index)
        Path("card").mkdir(exist_ok=True)
        save_frame(frame, Path(f"card/{index}.dng"), tags={"DateTimeOriginal": f"2026:11:05 23:41:0{index}"})
    options = {"settings": Settings(reference="card/0.dng"), "merge": True}
    merged, alone = run_batch("card", "out", **options).files
    assert (merged.output, merged.left_out) == ("out/0-merged.jpg", ("card/2.dng",))
    assert (alone.output, alone.status) == ("out/2.jpg", "rendered")
    Path("out/2.jpg").unlink()
    report = run_batch("card", "out", **options)
    assert (get_statuses(report), report.total) == (["skipped", "rendered"], 2)


def test_named_merge_fails_for_missing_frame_or_other_size(run_batch, burst_card):
    write_capture(Path("small.dng"), size=(32, 32))
    for name in ("missing.dng", "small.dng"):
        (outcome,) = run_batch(["card/0.dng", "card/1.dng", name], "out.jpg", merge=True).files
        assert name in outcome.error
    assert not Path("out.jpg").exists()


def test_frames_without_capture_time_render_alone_with_note(run_batch, card):
    report = run_batch(card, merge=True)
    assert get_statuses(report) == ["rendered"] * 3
    assert all("no capture time" in outcome.notes[-1] for outcome in report.files)
