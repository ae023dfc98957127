import errno
import inspect
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from nightrender import Batch, Output, OutputError, Settings
from nightrender.batch import loader
from nightrender.batch.scheduler import Scheduler, choose_concurrency
from tests.batch import decoders
from tests.batch.helpers import get_statuses, read_files, write_capture_with_note, write_ntire_capture
from tests.captures import write_capture


def test_batch_continues_after_decode_error_and_decoder_crash(renderer, card, monkeypatch, capfd):
    write_capture(card / "a crash.dng")
    (card / "b empty.NEF").touch()
    (card / "b link.dng").symlink_to("nowhere")
    monkeypatch.setattr(loader, "_load_sources", decoders.load_with_crash)
    steps = []
    report = Batch([card, card / "missing.dng"]).run(renderer, progress=steps.append)
    errors = {Path(outcome.source).name: outcome.error for outcome in report.files if outcome.error}
    assert list(errors) == ["a crash.dng", "b empty.NEF", "b link.dng", "missing.dng"]
    assert all(name in error for name, error in errors.items())
    assert "crashed" in errors["a crash.dng"]
    assert list(read_files(card / "rendered")) == ["a.jpg", "b.jpg", "c.jpg"]
    assert sorted(outcome.source for step in steps for outcome in step.finished) == sorted(
        outcome.source for outcome in report.files
    )
    assert (steps[-1].done, steps[-1].total, steps[-1].device) == (7, 7, "cpu")
    assert capfd.readouterr() == ("", "")
    assert "progress" in inspect.signature(Batch.run).parameters


def test_rerun_skips_matching_outputs_and_replaces_no_others(run_batch, card):
    output_directory = card / "rendered"
    run_batch(card)
    moved = shutil.copytree(card, card.parent / "moved")
    report = run_batch(moved, settings=Settings(exposure=0), output=Output("jpeg", 8, 92))
    assert [(outcome.status, outcome.reason) for outcome in report.files] == [
        ("skipped", "the output is up to date")
    ] * 3
    write_capture(card / "b.dng", seed=9)
    (output_directory / "c.jpg").write_bytes(b"mine")
    original_files = read_files(output_directory)
    same, changed, foreign = run_batch(card).files
    assert same.status == "skipped"
    assert "from another RAW file" in changed.error
    assert "already exists; pass --overwrite" in foreign.error
    report = run_batch(card, None, Settings(exposure=1), Output(keep_gps=True))
    assert "other settings (exposure, keep_gps)" in report.files[0].error
    assert read_files(output_directory) == original_files
    assert get_statuses(run_batch(card, overwrite=True)) == ["rendered"] * 3
    assert [name for name, data in read_files(output_directory).items() if data == original_files[name]] == [
        "a.jpg"
    ]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "avif", "dng"])
def test_damaged_output_is_not_skipped_and_can_be_overwritten(run_batch, tmp_path, suffix):
    source, path = write_capture(tmp_path / "a.dng", size=(128, 192)), tmp_path / f"out.{suffix}"
    render = partial(
        run_batch, source, path, output=Output(quality=100 if suffix in ("jpg", "avif") else None)
    )
    assert get_statuses(render()) + get_statuses(render()) == ["rendered", "skipped"]
    content = path.read_bytes()
    tail_length = len(content) // 3
    for damaged in (content[:-tail_length], content[:-tail_length] + bytes(tail_length)):
        path.write_bytes(damaged)
        assert "is truncated, damaged or edited" in render().files[0].error
    assert get_statuses(render(overwrite=True)) == ["rendered"]
    assert path.read_bytes() == content


@pytest.mark.parametrize("sidecar_suffix", [".json", ".JSON"])
def test_rerun_notices_edited_sidecar(run_batch, tmp_path, sidecar_suffix):
    sidecar = write_ntire_capture(tmp_path / "60.png", sidecar_suffix)
    assert get_statuses(run_batch("60.png")) + get_statuses(run_batch("60.png")) == ["rendered", "skipped"]
    sidecar.write_text(sidecar.read_text().replace("0.5", "0.4"))
    assert "from another RAW file" in run_batch("60.png").files[0].error


def test_rerun_notices_changed_calibration_directory(run_batch, tmp_path):
    write_capture(tmp_path / "a.dng")
    write_capture(tmp_path / "darks" / "1.dng", 1, level=0)
    render = partial(run_batch, "a.dng", settings=Settings(dark_frame="darks"))
    assert get_statuses(render()) + get_statuses(render()) == ["rendered", "skipped"]
    write_capture(tmp_path / "darks" / "2.dng", 2, level=0)
    assert "other settings (dark_frame)" in render().files[0].error


def test_render_file_matches_batch_and_follows_same_overwrite_policy(run_batch, renderer, card):
    for suffix in ("png", "dng"):
        run_batch(card / "a.dng", card / f"batch.{suffix}")
        renderer.render_file(card / "a.dng", card / f"single.{suffix}")
        assert (card / f"batch.{suffix}").read_bytes() == (card / f"single.{suffix}").read_bytes()
    inode = (card / "batch.png").stat().st_ino
    renderer.render_file(card / "a.dng", card / "batch.png")
    assert (card / "batch.png").stat().st_ino == inode
    with pytest.raises(OutputError, match="another RAW file"):
        renderer.render_file(card / "b.dng", card / "batch.png")
    with pytest.raises(OutputError, match="never overwritten"):
        renderer.render_file(card / "a.dng", card / "a.dng", overwrite=True)


def test_concurrent_runs_write_each_output_once(run_batch, card):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run_batch, [card, card])
    assert sorted(get_statuses(first) + get_statuses(second)) == ["rendered"] * 3 + ["skipped"] * 3
    assert list(read_files(card / "rendered")) == ["a.jpg", "b.jpg", "c.jpg"]


def test_full_disk_fails_remaining_jobs_without_rendering(run_batch, card, monkeypatch):
    for seed in range(9):
        write_capture(card / f"{seed}.dng", seed)
    attempts = []

    def raise_disk_full(descriptor):
        attempts.append(descriptor)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert all("the disk is full" in outcome.error for outcome in run_batch(card).files)
    assert len(attempts) <= choose_concurrency("cpu", 1000).max_in_flight
    assert not read_files(card / "rendered")


def test_report_lists_each_input_and_replaces_only_a_report(run_batch, card):
    write_capture_with_note(card / "d.dng")
    path = card / "report.json"
    run_batch(card / "a.dng", report=path)
    run_batch(card, report=path)
    report = json.loads(path.read_text())
    assert report["counts"] == {"rendered": 3, "skipped": 1, "failed": 0}
    assert report["files"][3]["output"] == str(card / "rendered" / "d.jpg")
    assert "999" in report["files"][3]["notes"][0]
    path.write_text("{}")
    with pytest.raises(OutputError, match="already exists"):
        run_batch(card, report=path)


def test_drive_without_inode_numbers_renders_resumes_and_protects(run_batch, card, monkeypatch):
    real_stat = Path.stat

    def stat_without_inode(path, **options):
        status = real_stat(path, **options)
        return os.stat_result((status.st_mode, 0, *status[2:]))

    monkeypatch.setattr(Path, "stat", stat_without_inode)
    settings = Settings(dark_frame=write_capture(card / "dark.dng", level=0))
    assert get_statuses(run_batch(card, settings=settings)) == ["rendered"] * 3
    assert get_statuses(run_batch(card, settings=settings)) == ["skipped"] * 3
    (outcome,) = run_batch(card / "a.dng", card / ".." / "card" / "a.dng", overwrite=True).files
    assert "is an input" in outcome.error


def test_ordered_scheduler_bounds_unconsumed_results_behind_slow_task():
    started, third_task_started = [], threading.Event()

    def run_task(index):
        started.append(index)
        if index == 2:
            third_task_started.set()
        if index == 0:
            assert third_task_started.wait(60)
        return index

    scheduler = Scheduler(on_tick=lambda: None)
    results = scheduler.run_tasks((partial(run_task, index) for index in range(10)), 3, ordered=True)
    for expected_index, index in enumerate(results):
        assert index == expected_index
        assert len(started) <= index + 3
    scheduler.join_tasks()
    assert len(started) == 10
