import cv2
import numpy as np
import pytest

from nightrender.errors import InputError
from nightrender.frame import Rect
from nightrender.preparation import prepare_capture
from nightrender.preprocessing import calibration
from nightrender.preprocessing.calibration import check_calibration_metadata, list_calibration_files
from nightrender.preprocessing.normalization import interpolate_shading, normalize_samples
from nightrender.settings import Settings
from testkit.dng import X_TRANS, parse_pattern, sample_mosaic, write_dng

SHAPE = (240, 320)
TAGS = {"ExposureTime": 10, "ISOSpeedRatings": 1600, "FNumber": 2.8}
STD = 0.002


def write_signal(path, signal, seed=0, pattern="RGGB", **tags):
    path.parent.mkdir(exist_ok=True)
    noisy = signal + np.random.default_rng(seed).normal(0, STD, np.shape(signal) or SHAPE)
    samples = np.rint(noisy * 15000 + 1000).clip(0, 16000).astype(np.uint16)
    return write_dng(path, samples, pattern=pattern, black=1000, white=16000, tags=TAGS | tags)


def read_calibrated(path, **settings):
    frame = prepare_capture([path], Settings(**settings)).frame
    return frame, normalize_samples(frame, Rect(0, 0, *SHAPE))


def test_more_dark_frames_leave_less_noise(tmp_path):
    fixed = np.random.default_rng(99).normal(0, 3 * STD, SHAPE)
    light = write_signal(tmp_path / "light.dng", fixed + 0.1, 50)
    darks = [write_signal(tmp_path / "darks" / f"{seed}.DNG", fixed, seed) for seed in range(8)]
    one, several = (read_calibrated(light, dark_frame=dark)[1] for dark in (darks[0], tmp_path / "darks"))
    assert one.std() > 1.3 * STD
    assert several.std() < 1.1 * STD
    assert np.array_equal(read_calibrated(light, dark_frame=darks)[1], several)


def test_master_is_built_once_and_again_after_a_change(tmp_path, monkeypatch):
    light, dark = write_signal(tmp_path / "light.dng", 0.1), write_signal(tmp_path / "dark.dng", 0.01, 1)
    decoded, read_frame = [], calibration.read_frame
    monkeypatch.setattr(
        calibration, "read_frame", lambda path, **levels: decoded.append(path) or read_frame(path, **levels)
    )
    for _ in range(3):
        assert read_calibrated(light, dark_frame=dark)[1].mean() == pytest.approx(0.09, abs=1e-3)
    assert decoded == [dark]
    write_signal(dark, 0.02, 1, Model="Camera", DateTime="2026:01:01 00:00:00")
    assert read_calibrated(light, dark_frame=dark)[1].mean() == pytest.approx(0.08, abs=1e-3)


def test_dark_frame_applies_to_every_frame_of_a_merge(tmp_path):
    glow = 0.03 * np.exp(-np.hypot(*np.indices(SHAPE)) / 100)
    lights = [write_signal(tmp_path / f"{seed}.dng", glow + 0.1, seed) for seed in range(4)]
    merged = prepare_capture(lights, Settings(dark_frame=write_signal(tmp_path / "dark.dng", glow, 9))).frame
    assert np.sqrt(np.mean((merged.samples - 0.1) ** 2)) < 0.6 * STD


@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS])
def test_flat_frames_remove_vignetting_color_shading_and_dust(tmp_path, pattern):
    y, x = np.indices(SHAPE)
    radius = np.hypot(y - 119.5, x - 159.5)[..., None] / 200
    dust = 1 - 0.25 * cv2.GaussianBlur(1.0 * (np.hypot(y - 70, x - 100) < 12), (0, 0), 4)
    response = sample_mosaic(dust[..., None] / (1 + radius**2 * [1.2, 1, 0.9]), pattern)
    tint = sample_mosaic(np.ones((*SHAPE, 3)) * [0.3, 0.6, 0.4], pattern)
    for seed in range(2):
        write_signal(tmp_path / "flats" / f"{seed}.dng", response * tint, seed, pattern, ExposureTime=0.01)
    signal = 0.4 * response
    signal[200:220, 20:40] = 2
    frame, corrected = read_calibrated(
        write_signal(tmp_path / "light.dng", signal, 9, pattern), flat_frame=tmp_path / "flats"
    )
    assert (corrected[200:220, 20:40] == 1).all()
    assert np.array_equal(frame.pattern, parse_pattern(pattern))
    gains = np.moveaxis(interpolate_shading(frame, np.arange(SHAPE[0]), np.arange(SHAPE[1])), 0, 2)
    error = (corrected * sample_mosaic(gains, pattern) / 0.4 - 1) * (signal < 1)
    assert np.abs(cv2.blur(error, (6, 6))).max() < 0.025


@pytest.mark.parametrize(
    ("option", "tags", "cause"),
    [
        ("dark_frame", {"Model": "Other"}, "from Test Other, but light.dng is from Test Camera"),
        (
            "dark_frame",
            {"ExposureTime": 30},
            "shutter time of 30 s, but light.dng has a shutter time of 10 s",
        ),
        ("dark_frame", {"ISOSpeedRatings": 3200}, "ISO 3200, but light.dng has ISO 1600"),
        ("flat_frame", {"Model": "Other"}, "from Test Other"),
        ("flat_frame", {"FNumber": 8}, "f/8, but light.dng has f/2.8"),
    ],
)
def test_mismatched_metadata_is_refused_by_name(tmp_path, option, tags, cause):
    light = write_signal(tmp_path / "light.dng", 0.1)
    settings = Settings(
        **{option: write_signal(tmp_path / "other.dng", 0.5 * (option == "flat_frame"), **tags)}
    )
    for check in (check_calibration_metadata, prepare_capture):
        with pytest.raises(InputError, match=f"other.dng: .*{cause}"):
            check([light], settings)


@pytest.mark.parametrize(
    ("option", "signal", "pattern", "cause"),
    [
        ("dark_frame", np.zeros((200, 320)), "RGGB", "320 x 200 RGGB, but .* is 320 x 240 RGGB"),
        ("dark_frame", 0, "GBRG", "GBRG"),
        ("dark_frame", 0.2, "RGGB", "not dark"),
        ("flat_frame", 0.001, "RGGB", "too dark"),
        ("flat_frame", 1.5, "RGGB", "saturated"),
        (
            "flat_frame",
            np.random.default_rng(0).random((6, 8)).repeat(40, 0).repeat(40, 1) / 2,
            "RGGB",
            "not flat",
        ),
    ],
)
def test_invalid_samples_are_refused_by_name(tmp_path, option, signal, pattern, cause):
    valid = write_signal(tmp_path / "valid.dng", 0.5 * (option == "flat_frame"))
    invalid = write_signal(tmp_path / "invalid.dng", signal, pattern=pattern)
    light = write_signal(tmp_path / "light.dng", 0.1)
    for paths in ([invalid], [valid, invalid]):
        with pytest.raises(InputError, match=f"invalid.dng: .*{cause}"):
            prepare_capture([light], Settings(**{option: paths}))


def test_directories_expand_to_their_raw_files_once(tmp_path):
    paths = [write_signal(tmp_path / "darks" / name, 0) for name in ("9.dng", "10.DNG")]
    (tmp_path / "darks" / "notes.txt").touch()
    assert list_calibration_files([tmp_path / "darks", paths[0]]) == paths
    with pytest.raises(InputError, match="no RAW files"):
        list_calibration_files([tmp_path])
    with pytest.raises(InputError, match=r"missing\.dng"):
        list_calibration_files([tmp_path / "missing.dng"])
