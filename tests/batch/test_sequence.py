from pathlib import Path

import numpy as np
import pytest

from nightrender import DeviceError, Output, Settings, UsageError, read_frame
from nightrender.distributed import DistributedContext
from testkit.simulate import STRONG_NOISE, save_frame, simulate_frame
from tests.batch.helpers import get_statuses, read_files, read_pixels, write_timed_capture
from tests.captures import write_capture


@pytest.fixture
def lapse_directory():
    """Five frames that brighten over time, while their file numbers wrap."""
    for index, number in enumerate([9998, 9999, 1, 2, 3]):
        write_timed_capture(f"lapse/{number}.dng", index, 10 * index, level=0.1 * (index + 1))


def read_video(path):
    av = pytest.importorskip("av")
    with av.open(path) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        return frames, container.streams.video[0].average_rate


def test_dng_sequence_keeps_camera_white_balance(run_batch, tmp_path, photo):
    orange_scene = photo[200:264, 200:264].mean(axis=2, keepdims=True) * (0.2, 0.09, 0.02)
    frame = simulate_frame(orange_scene, STRONG_NOISE)
    run_batch(save_frame(frame, tmp_path / "street.dng"), "out", output=Output("dng"), sequence=True)
    assert read_frame("out/street.dng").white_balance == pytest.approx(frame.white_balance, rel=0.01)


def test_sequence_is_same_when_resumed_or_distributed(run_batch):
    for index, level in enumerate([0.02, 0.02, 0.06, 0.02, 0.03]):
        write_capture(Path(f"in/frame{index + 8}.dng"), index, level=level)
    Path("in/frame9b.dng").write_bytes(b"damaged")
    options = {"output": Output("png"), "sequence": True}
    assert run_batch("in", "complete", **options).counts == {"rendered": 5, "skipped": 0, "failed": 1}
    shard = run_batch("in", "resumed", **options, runner_options={"context": DistributedContext(1, 2)})
    assert get_statuses(shard) == ["rendered"] * 3
    assert run_batch("in", "resumed", **options).counts == {"rendered": 2, "skipped": 3, "failed": 1}
    assert read_files("resumed") == read_files("complete")
    run_batch("in/frame10.dng", "alone.png")
    assert abs(read_pixels("complete/frame10.png").mean() - read_pixels("alone.png").mean()) > 1


def test_video_has_frames_in_capture_order_and_resumes(run_command, lapse_directory):
    Path("lapse/4.dng").write_bytes(b"damaged")
    line = "render lapse --sequence -o lapse.mp4 --fps 12 --look neutral"
    result = run_command(line)
    assert result.exit_code == 1 and result.stderr.startswith("error: lapse/4.dng")
    assert result.stdout.startswith("1 rendered, 0 skipped, 1 failed") and "lapse.mp4" in result.stdout
    frames, frame_rate = read_video("lapse.mp4")
    assert (len(frames), frames[0].shape, frame_rate) == (5, (48, 64, 3), 12)
    assert np.diff([frame.mean() for frame in frames]).min() > 5
    Path("lapse/4.dng").unlink()
    assert run_command(line).stdout.startswith("1 skipped")
    assert "other settings (fps)" in run_command(line.replace("12", "24")).stderr
    Path("lapse/3.dng").unlink()
    assert "from other RAW files" in run_command(line).stderr
    assert "from 4 frames" in run_command(f"{line} --overwrite --size 32").stdout
    assert read_video("lapse.mp4")[0][0].shape == (24, 32, 3)


def test_video_is_not_written_if_one_frame_fails_to_render(run_batch, renderer, lapse_directory, monkeypatch):
    pytest.importorskip("av")
    render_frame = renderer.pipeline.render_frame

    def fail_on_brightest_frame(frame, *arguments, **options):
        if frame.samples.max() > 8000:
            raise DeviceError("out of memory")
        return render_frame(frame, *arguments, **options)

    monkeypatch.setattr(renderer.pipeline, "render_frame", fail_on_brightest_frame)
    report = run_batch("lapse", "out/lapse.mp4", Settings(look="neutral"), sequence=True)
    assert (report.total, len(report.files[0].sources)) == (1, 5)
    assert "out of memory" in report.files[0].error
    assert not read_files("out")


def test_sequence_is_refused_for_weights_with_srgb_output(run_batch, renderer, lapse_directory, monkeypatch):
    monkeypatch.setattr(renderer.pipeline, "has_linear_output", False)
    with pytest.raises(UsageError, match="--sequence cannot apply"):
        run_batch("lapse", sequence=True)


def test_only_rank_zero_writes_video(run_batch, lapse_directory):
    pytest.importorskip("av")
    report = run_batch(
        "lapse", "lapse.mp4", sequence=True, runner_options={"context": DistributedContext(1, 2)}
    )
    assert (report.total, Path("lapse.mp4").exists()) == (0, False)
