import numpy as np
import pytest

from nightrender.decoding import read_frame
from nightrender.errors import InputError
from testkit.dng import X_TRANS, parse_pattern, sample_mosaic, write_dng
from tests.decoding.frames import make_highlight_scene, normalize_frame, repeat_tile, simulate_exposure

NEUTRAL = (0.5, 1, 0.6)
TWELVE_BITS = {"black": 256, "white": 4095, "neutral": NEUTRAL}
FOURTEEN_BITS = {"black": 512, "white": 16383}


@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS, "linear", None])
@pytest.mark.parametrize("clip", [3900, 3600, 2047])
def test_clip_level_is_detected_from_highlight(decode_dng, rng, pattern, clip):
    scene = make_highlight_scene()
    scene = scene if pattern == "linear" else sample_mosaic(scene, pattern) if pattern else scene[..., 1]
    samples = simulate_exposure(scene, rng, clip=clip)
    samples[5, 5] = samples[9, 20] = 4095  # hot pixels
    frame = decode_dng(samples, pattern=pattern, **TWELVE_BITS)
    assert frame.white == pytest.approx(clip, abs=0.01)
    assert f"clips at {clip}" in frame.notes[0]


def test_clip_level_may_vary_by_column_and_channel(decode_dng, rng):
    ceiling = 14000 + rng.integers(-6, 7, 180) + 500 * (repeat_tile(parse_pattern("RGGB"), 120, 180) != 1)
    samples = np.minimum(
        simulate_exposure(sample_mosaic(make_highlight_scene()), rng, **FOURTEEN_BITS), ceiling
    ).astype(np.uint16)
    assert decode_dng(samples, neutral=NEUTRAL, **FOURTEEN_BITS).white == pytest.approx(14000, abs=7)


def test_green_clip_level_with_wide_column_spread_is_detected(decode_dng, rng):
    """As in a Nikon D700, whose red and blue reach the stated white."""
    is_green = repeat_tile(parse_pattern("RGGB"), 120, 180) == 1
    ceiling = np.where(is_green, rng.integers(15500, 15750, 180), 16383)
    samples = simulate_exposure(sample_mosaic(make_highlight_scene()), rng, **FOURTEEN_BITS)
    frame = decode_dng(np.minimum(samples, ceiling).astype(np.uint16), neutral=NEUTRAL, **FOURTEEN_BITS)
    assert 15500 <= frame.white < 15600


def test_clip_level_is_detected_from_green_alone(decode_dng, rng):
    sky = np.linspace(0.2, 1.05, 180)[None, :, None] * np.ones((120, 1, 1)) * NEUTRAL
    assert decode_dng(
        simulate_exposure(sample_mosaic(sky), rng, clip=3600), **TWELVE_BITS
    ).white == pytest.approx(3600)


def test_clip_detection_preserves_exposure_and_noise(decode_dng, rng):
    lit = simulate_exposure(sample_mosaic(make_highlight_scene()), rng, clip=3300)
    unlit = np.where(lit > 700, 500, lit).astype(np.uint16)
    frames = [decode_dng(samples, noise=(1e-4, 1e-6), **TWELVE_BITS) for samples in (lit, unlit)]
    assert [round(frame.white) for frame in frames] == [3300, 4095]
    gains = [2**frame.baseline_exposure for frame in frames]
    assert np.allclose(*(normalize_frame(f)[:20] * gain for f, gain in zip(frames, gains, strict=True)))
    assert np.allclose(*(f.noise.shot * gain for f, gain in zip(frames, gains, strict=True)))
    assert np.allclose(*(f.noise.read * gain**2 for f, gain in zip(frames, gains, strict=True)), atol=0)


@pytest.mark.parametrize("shot", [0, 1e-6, 1e-5, 1e-3])
@pytest.mark.parametrize("level", [0, 0.01, 0.3, 0.8])
@pytest.mark.parametrize("color", [NEUTRAL, (1, 1, 1), (1, 0.1, 0.1)])
def test_unclipped_scenes_keep_stated_levels(decode_dng, rng, shot, level, color):
    make_flat_field = np.full((96, 96, 3), level) * color
    chart = make_flat_field * np.repeat([0.1, 0.4, 1], 32)[:, None]
    ramp = make_flat_field * np.linspace(0, 1.5, 96).clip(0, 1)[:, None]
    for scene in (make_flat_field, chart, ramp):
        samples = simulate_exposure(sample_mosaic(scene), rng, shot=shot, read=shot / 100)
        frame = decode_dng(samples, black=256, white=4095, neutral=color if min(color) > 0.1 else NEUTRAL)
        assert (frame.white, frame.baseline_exposure, frame.notes) == (4095, 0, ())


def test_constant_frame_is_not_clipped(decode_dng):
    assert decode_dng(np.full((48, 48), 3000, np.uint16), **TWELVE_BITS).white == 4095


def add_masked_border(rng, scene, border=0.0, black=2074):
    """Samples with a border 16 pixels wide at the top and left, and the tag that says so."""
    sensor = np.full((scene.shape[0] + 16, scene.shape[1] + 16), border)
    sensor[16:, 16:] = scene
    return simulate_exposure(sensor, rng, black=black, white=16383), {"ActiveArea": (16, 16, *sensor.shape)}


@pytest.mark.parametrize("stated", [0, 1024, 2082, 2560])
@pytest.mark.parametrize("brightness", [1, 0.01, 0])
def test_masked_border_corrects_black_level(decode_dng, rng, stated, brightness):
    samples, tags = add_masked_border(rng, sample_mosaic(make_highlight_scene()) * brightness)
    frame = decode_dng(samples, black=stated, white=16383, neutral=NEUTRAL, tags=tags)
    assert frame.black.item() == pytest.approx(2074, abs=1)
    assert "masked border" in frame.notes[0]


def test_consistent_border_keeps_black_level(decode_dng, rng):
    samples, tags = add_masked_border(rng, sample_mosaic(make_highlight_scene()))
    frame = decode_dng(samples, black=2072, white=16383, tags=tags)
    assert (frame.black.item(), frame.notes) == (2072, ())


@pytest.mark.parametrize("kind", ["scene", "gray wall", "zeros", "full", "unsubtracted"])
def test_unmasked_border_is_ignored(decode_dng, rng, kind):
    samples, tags = add_masked_border(rng, sample_mosaic(make_highlight_scene()), border=0.1, black=512)
    if kind in ("scene", "gray wall"):
        scene = (
            sample_mosaic(make_highlight_scene(136, 196)) if kind == "scene" else np.full(samples.shape, 0.1)
        )
        samples = simulate_exposure(scene, rng, **FOURTEEN_BITS)
    elif kind != "unsubtracted":
        samples[:16] = samples[:, :16] = 0 if kind == "zeros" else 16383
    neutral = (1, 1, 1) if kind == "gray wall" else NEUTRAL
    assert decode_dng(samples, neutral=neutral, tags=tags, **FOURTEEN_BITS).black.item() == 512


def test_level_overrides_take_precedence(tmp_path, rng):
    samples, tags = add_masked_border(rng, sample_mosaic(make_highlight_scene()))
    path = write_dng(tmp_path / "a.dng", samples.clip(0, 15000), white=16383, tags=tags)
    frame = read_frame(path, black=100.5, white=16000)
    assert (frame.black.item(), frame.white, frame.baseline_exposure, frame.notes) == (100.5, 16000, 0, ())
    with pytest.raises(InputError, match="not above its black"):
        read_frame(path, black=20000)


def test_invalid_levels_can_be_overridden(tmp_path, samples):
    path = write_dng(tmp_path / "a.dng", samples, black=64, white=10, noise=(1e-3, 1e-5))
    with pytest.raises(InputError, match="--white"):
        read_frame(path)
    assert read_frame(path, white=4095).white == 4095
