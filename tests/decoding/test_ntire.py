import json
import shutil

import imagecodecs
import numpy as np
import pytest

from nightrender.decoding import is_raw_name, read_frame, read_ntire_metadata
from nightrender.errors import InputError

METADATA_2025 = {
    "black_level": [256, 257, 258, 259],
    "white_level": 4095,
    "cfa_pattern": [0, 1, 1, 2],
    "as_shot_neutral": [0.25, 1.0, 0.4],
    "noise_profile": [0.003, 5e-05],
    "orientation": "Rotate 90 CW",
    "huawei_bounds": [658, 2963, 0, 2654],
}
METADATA_2022 = {
    "black_level": [{"Fraction": [129, 2]}] * 4,
    "white_level": [15000],
    "cfa_pattern": [1, 2, 0, 1],
    "color_matrix_1": [{"Fraction": [n, 100]} for n in (72, -19, -4, -34, 106, 32, -3, 11, 64)],
    "color_matrix_2": [{"Fraction": [n, 100]} for n in (65, -9, -9, -43, 122, 24, -8, 19, 59)],
    "linearization_table": None,
    "noise_profile": [[7e-5], [3e-7]],
    "orientation": [8],
}


@pytest.fixture
def write_scene(tmp_path, samples):
    def write(fields, encoding="utf-8", name="900.png", sidecar="900.json"):
        (tmp_path / name).write_bytes(imagecodecs.png_encode(samples))
        (tmp_path / sidecar).write_text(json.dumps(fields), encoding)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "saved",
    [{}, {"encoding": "utf-8-sig"}, {"encoding": "utf-16"}, {"name": "900.PNG", "sidecar": "900.JSON"}],
)
def test_reads_2025_sidecar(write_scene, samples, saved):
    path = write_scene(METADATA_2025, **saved)
    frame = read_frame(path)
    assert is_raw_name(path)
    assert np.array_equal(frame.samples, samples)
    assert (frame.black.tolist(), frame.white) == ([[256, 257], [258, 259]], 4095)
    assert np.allclose(frame.white_balance, (4, 1, 2.5))
    assert np.allclose([frame.noise.shot, frame.noise.read], [[0.003], [5e-5]])
    assert (frame.orientation, frame.challenge_bounds, frame.notes) == (6, (658, 2963, 0, 2654), ())


def test_reads_2022_sidecar(write_scene):
    frame = read_frame(write_scene(METADATA_2022))
    assert (frame.black.max(), frame.white, frame.orientation) == (64.5, 15000, 8)
    assert frame.pattern.tolist() == [[1, 2], [0, 1]]
    assert np.allclose(frame.xyz_to_camera[0], (0.65, -0.09, -0.09), atol=1e-3)
    assert frame.noise.read[0] == 3e-7
    assert (frame.has_white_balance, frame.notes) == (False, ())


@pytest.mark.parametrize(
    ("year", "black", "white"), [(2022, 2048, 15000), (2023, 2048, 12600), (2024, 256, 4095)]
)
def test_reads_real_sidecars(shared, tmp_path, year, black, white):
    shutil.copy(shared / f"raws/ntire-metadata/{year}.json", tmp_path / "1.json")
    metadata = read_ntire_metadata(tmp_path / "1.png")
    assert (metadata.black.mean(), metadata.white, metadata.orientation) == (black, white, 1)


@pytest.mark.parametrize(
    "change",
    [
        {"white_level": None},
        {"black_level": [1, 2, 3]},
        {"black_level": "dark"},
        {"orientation": "sideways"},
        {"orientation": 9},
        {"huawei_bounds": [9, 1, 0, 5]},
    ],
)
def test_invalid_field_is_named_in_error(write_scene, change):
    with pytest.raises(InputError, match=rf"900\.json is not valid metadata: {next(iter(change))}"):
        read_frame(write_scene(METADATA_2025 | change))


def test_invalid_png_is_rejected(write_scene):
    path = write_scene(METADATA_2025)
    data = path.read_bytes()
    for corrupt_data, cause in [
        (data[: len(data) // 2], "truncated"),
        (data[:16] + (60000).to_bytes(4) * 2 + data[24:], "too large"),
        (imagecodecs.png_encode(np.zeros((8, 8, 3), np.uint8)), "rendered PNG image"),
    ]:
        path.write_bytes(corrupt_data)
        with pytest.raises(InputError, match=cause):
            read_frame(path)
    path.with_suffix(".json").unlink()
    assert not is_raw_name(path)
    with pytest.raises(InputError, match=r"needs 900\.json"):
        read_frame(path)


def test_8_bit_png_with_12_bit_white_level_is_rejected(write_scene, samples):
    path = write_scene(METADATA_2025)
    path.write_bytes(imagecodecs.png_encode((samples >> 4).astype(np.uint8)))
    with pytest.raises(InputError, match="8 bits per sample, too few for its white level of 4095"):
        read_frame(path)
    assert read_frame(path, black=16, white=255).white == 255
