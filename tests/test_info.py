import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nightrender import Settings, color, describe_frame
from testkit.dng import pack_gain_map, pack_opcode, pack_opcode_list, write_dng
from testkit.simulate import XYZ_TO_CAMERA, make_uniform_image, simulate_frame
from tests.decoding.frames import simulate_exposure

TESTS = Path(__file__).parent
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from nightrender.cli import main; main()"


def run_info(*arguments):
    command = [sys.executable, "-c", WITHOUT_TORCH, "info", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture
def files(tmp_path):
    rng = np.random.default_rng(0)
    samples = simulate_exposure(np.linspace(0.02, 0.3, 256) * np.ones((192, 1)), rng, shot=1e-3, read=1e-5)
    capture = {"black": 256, "white": 4095, "neutral": (0.5, 1, 0.8), "pattern": "GRBG"}
    tags = {"Model": "One\x1b[2J", "OpcodeList2": pack_opcode_list(pack_gain_map([[2.0]]), pack_opcode(2))}
    tagged = write_dng(tmp_path / "a.dng", samples, noise=(1e-3, 1e-5), orientation=6, tags=tags, **capture)
    return tagged, tmp_path / "missing.dng", write_dng(tmp_path / "b.dng", samples, **capture)


def test_text_output_escapes_control_characters(files):
    result = run_info(files[0])
    assert (result.returncode, result.stderr) == (0, "")
    assert "\x1b" not in result.stdout
    for expected in (
        r"Test One\x1b[2J",
        "bayer, GRBG, 256 x 192",
        "192 x 256, turned 90° clockwise",
        "black 256, white 4095",
        "R 2.000, G 1.000, B 1.250",
        "shot 1.00e-03, read 1.00e-05, from the file",
        "night look      exposure +",
        "GainMap, shading gains up to 2.00",
        "required DNG opcode WarpFisheye",
    ):
        assert expected in result.stdout


def test_json_output_continues_after_input_error(files):
    result = run_info(*files, "--json", "--white", 4000)
    tagged, missing, plain = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (1, f"error: {files[1]}: no such file\n")
    assert (tagged["noise"]["source"], tagged["opcodes"], tagged["white"]) == ("file", ["GainMap"], 4000)
    assert missing["error"] == "no such file"
    assert plain["noise"]["source"] == "estimated"
    assert plain["noise"]["shot"][1] == pytest.approx(1e-3, rel=0.2)


def test_released_json_keys_keep_their_values():
    (released,) = json.loads((TESTS / "fixtures/info/released.json").read_text())
    report = describe_frame(TESTS.parent / released.pop("file")) | {"version": 1}
    released_noise, noise = released.pop("noise"), report["noise"]
    assert noise["source"] == released_noise["source"]
    np.testing.assert_allclose(noise["shot"], released_noise["shot"], rtol=0.1)
    np.testing.assert_allclose(report["camera_to_srgb"], released.pop("camera_to_srgb"), atol=1e-6)
    assert {key: report[key] for key in released} == released


def test_report_gives_kelvin_lens_and_choices_of_the_look():
    tungsten = XYZ_TO_CAMERA @ color.xy_to_xyz((0.4476, 0.4074))  # CIE illuminant A, 2856 K
    frame = simulate_frame(make_uniform_image(0.1, 64))
    frame = replace(frame, white_balance=tungsten[1] / tungsten, lens_source="Lensfun")
    report = describe_frame(frame)
    assert report["as_shot_kelvin"] == pytest.approx(2856, abs=15)
    assert (report["lens_source"], report["look"]["white_balance_source"]) == ("Lensfun", "as shot")

    look = describe_frame(frame, Settings(look="neutral", wb=5000, exposure=1))["look"]
    assert (look["kelvin"], look["exposure"], look["black_offset"]) == (5000, 1, [0, 0, 0])

    report = describe_frame(replace(frame, has_white_balance=False))
    assert (report["as_shot_kelvin"], report["look"]["white_balance_source"]) == (None, "automatic")
    assert report["look"]["kelvin"] == pytest.approx(6500, abs=200)
