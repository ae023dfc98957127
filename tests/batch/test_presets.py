from pathlib import Path

import numpy as np
import pytest

from nightrender import InputError, Settings, UsageError, save_picture
from nightrender.metadata.provenance import read_provenance
from nightrender.presets import load_preset
from tests.batch.helpers import read_pixels
from tests.captures import write_capture

PRESET = 'look = "neutral"\nexposure = 1\nwb = 3200\ncrop = [0, 2, 16, 8]\n'


@pytest.mark.parametrize(
    "content",
    [
        PRESET.encode(),
        PRESET.encode("utf-8-sig"),
        f"# für Straßen\n{PRESET}".replace("\n", "\r\n").encode(),
        b'Look = "Neutral"\nexposure = 1.0\nwb = "3200K"\ncrop = "0, 2, 16, 8"',
    ],
)
def test_toml_variants_give_same_settings(content):
    Path("my.night.TOML").write_bytes(content)
    assert load_preset("my.night.TOML") == Settings(look="neutral", exposure=1, wb=3200, crop=(0, 2, 16, 8))


def test_toml_paths_are_relative_to_preset(tmp_path):
    path = tmp_path / "presets" / "a.toml"
    path.parent.mkdir()
    path.write_text('dark-frame = ["1.dng", "/darks"]\nflat_frame = "flats"')
    settings = load_preset(path)
    assert settings.dark_frame_paths == (path.with_name("1.dng"), Path("/darks"))
    assert settings.flat_frame_paths == (path.with_name("flats"),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"exposrue = 1", "unknown key 'exposrue'; did you mean exposure"),
        (b"", "is empty"),
        (b"quality = 90", "unknown key 'quality'"),
        (b"[night]\nexposure = 1", "unknown key 'night'"),
        (b'dark_frame = "a"\ndark-frame = "b"', "dark_frame is set twice"),
        (b'exposure = "bright"', "exposure must be"),
        (b"denoise = 3", "denoise must be"),
        (b"preview = 2", "preview must be"),
        (b"look = [1]", "look must be"),
        (b"dark_frame = 1", "not a file name"),
        (b"exposure = 0,5", "line 1"),
        ("exposure = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_toml_is_refused_by_name(content, message):
    Path("a.toml").write_bytes(content)
    with pytest.raises(UsageError, match=f"^a.toml: .*{message}"):
        load_preset("a.toml")


def test_missing_file_and_image_without_settings_are_refused():
    with pytest.raises(InputError, match="cannot be read"):
        load_preset("missing.jpg")
    save_picture(np.zeros((2, 2, 3), np.uint8), "a.png")
    for path in ("a.png", write_capture(Path("a.dng"))):
        with pytest.raises(UsageError, match="holds no settings"):
            load_preset(path)


def test_image_preset_reproduces_look_of_crop_on_whole_frame(run_command):
    write_capture(Path("a.dng"))
    look = "--exposure -1 --wb 4000 --contrast 0.5 --tint 0.2 --sharpen 0 --blacks -0.5"
    run_command(f"render a.dng -o check.jpg --crop 0,0,16,16 --size 8 {look}")
    run_command(f"render a.dng -o expected.png {look}")
    assert run_command("render a.dng -o actual.png --preset check.jpg").exit_code == 0
    np.testing.assert_array_equal(read_pixels("actual.png"), read_pixels("expected.png"))


def test_options_override_preset_even_with_default_value(run_command):
    write_capture(Path("a.dng"))
    Path("a.toml").write_text(PRESET)
    run_command("render a.dng -o a.png --exposure 0 --look night --preset a.toml")
    parameters = read_provenance("a.png").render_parameters
    assert [parameters[key] for key in ("exposure", "look", "wb")] == [0, "night", 3200]
