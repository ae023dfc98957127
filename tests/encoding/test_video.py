import sys

import av
import numpy as np
import pytest

from nightrender import Output, OutputError, UsageError
from nightrender.encoding.video import compute_default_video_size, open_video
from nightrender.metadata.provenance import read_provenance
from tests.captures import CAPTURE_TAGS, LOCATION, SERIAL, require_program
from tests.encoding.images import PHOTO, RECORD, save_photo

COLORS = [(0, 0, 0), (255, 255, 255), (200, 30, 30), (30, 200, 30), (30, 30, 200), (12, 14, 20)]


def write_video(path, frames, output=Output()):  # noqa: B008
    with open_video(path, output, frame_count=len(frames), record=RECORD) as video:
        for frame in frames:
            video.write_frame(frame)
    return path


def decode_frames(path):
    """Return RGB frames, converted with the BT.709 matrix at limited range."""
    with av.open(path) as container:
        options = {"format": "rgb24", "src_colorspace": "ITU709", "src_color_range": "MPEG"}
        return np.array([frame.to_ndarray(**options) for frame in container.decode(video=0)])


def test_frames_keep_order_and_color_at_even_size(tmp_path):
    frames = np.array([np.full((49, 67, 3), color, np.uint8) for color in COLORS])
    actual = decode_frames(write_video(tmp_path / "a.MP4", frames))
    assert actual.shape == (len(COLORS), 48, 66, 3)
    np.testing.assert_allclose(actual.mean(axis=(1, 2)), COLORS, atol=3)


@pytest.mark.parametrize(
    ("output", "fps", "primaries"),
    [(Output(), 24, 1), (Output(fps=29.97, quality=100, color_space="p3"), 29.97, 12)],
)
def test_stream_has_playable_profile_and_color_tags(tmp_path, output, fps, primaries):
    with av.open(write_video(tmp_path / "a.mp4", [PHOTO] * 5, output)) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        assert (codec.name, codec.profile, codec.pix_fmt) == ("h264", "High", "yuv420p")
        assert (codec.color_primaries, codec.color_trc, codec.colorspace, codec.color_range) == (
            primaries,
            13,
            1,
            1,
        )
        assert float(stream.average_rate) == pytest.approx(fps)
        assert container.duration / av.time_base == pytest.approx(5 / fps, abs=0.002)


def test_long_video_has_record_and_index_before_media(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (1500, 1, 1, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    data = write_video(tmp_path / "a.mp4", frames).read_bytes()
    assert data.index(b"ftyp") < data.index(b"xmpmeta") < data.index(b"moov") < data.index(b"mdat")
    assert read_provenance(tmp_path / "a.mp4") == RECORD
    assert len(decode_frames(tmp_path / "a.mp4")) == len(frames)


def test_frame_of_another_size_is_letterboxed(tmp_path):
    landscape, portrait = np.full((64, 96, 3), 200, np.uint8), np.full((192, 96, 3), 200, np.uint8)
    portrait[96:] = 100
    frame = decode_frames(write_video(tmp_path / "a.mp4", [landscape, portrait]))[1]
    np.testing.assert_allclose(frame[[16, 48]][:, [16, 48, 80], 1], [[0, 200, 0], [0, 100, 0]], atol=4)


@require_program("exiftool")
def test_video_has_date_and_author_but_no_private_tags(tmp_path, exif):
    path = save_photo(tmp_path / "a.mp4", exif=exif)
    with av.open(path) as container:
        assert container.metadata["creation_time"].startswith("2026-11-05T22:41:07")
        assert container.metadata["artist"] == CAPTURE_TAGS["Artist"]
    assert LOCATION.encode() not in path.read_bytes() and SERIAL.encode() not in path.read_bytes()


def test_interrupted_or_empty_video_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_video(tmp_path / "a.mp4", frame_count=2) as video:
        video.write_frame(PHOTO)
        raise KeyboardInterrupt
    with pytest.raises(OutputError, match="no frame"):
        write_video(tmp_path / "a.mp4", [])
    assert not list(tmp_path.iterdir())


def test_missing_pyav_error_names_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UsageError, match=r"nightrender\[video\]"):
        write_video(tmp_path / "a.mp4", [PHOTO])


@pytest.mark.parametrize(
    ("size", "expected"), [((6000, 4000), 3240), ((3000, 4000), 2880), ((8000, 3000), 3840)]
)
def test_default_size_fits_uhd(size, expected):
    assert compute_default_video_size(*size) == expected
