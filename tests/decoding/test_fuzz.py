"""For any file content, decoding returns a valid frame or raises a one-line InputError."""

import json
import os
import struct

import imagecodecs
import numpy as np
import pytest

from nightrender.decoding import read_frame
from nightrender.errors import InputError
from nightrender.rendering.geometry import apply_geometry, compute_output_size
from testkit.dng import pack_area, pack_gain_map, pack_opcode, pack_opcode_list, write_dng
from tests.decoding.test_color import SRGB_TO_XYZ_D50, TWO_ILLUMINANTS
from tests.decoding.test_ntire import METADATA_2022, METADATA_2025
from tests.decoding.test_opcodes import (
    pack_line_opcode,
    pack_polynomial,
    pack_vignette,
    pack_warp,
)

ROUND_COUNT = int(os.environ.get("NIGHTRENDER_FUZZ_ROUNDS", 200))
pytestmark = pytest.mark.filterwarnings("error")


def check_decodes(path):
    try:
        frame = read_frame(path)
    except InputError as error:
        assert "\n" not in error.cause
        return False
    assert frame.samples.dtype in (np.uint16, np.float32)
    assert frame.samples.size and frame.black.ndim == frame.samples.ndim
    assert frame.white > frame.black.max() and frame.white_balance.min() > 0
    assert np.allclose(frame.camera_to_srgb.sum(axis=1), 1)
    numbers = [frame.samples, frame.black, frame.white, frame.baseline_exposure, frame.xyz_to_camera]
    numbers += [] if frame.shading is None else [frame.shading, 1 / frame.shading]
    numbers += [] if frame.noise is None else [np.sqrt(frame.noise.shot), np.sqrt(frame.noise.read)]
    assert all(np.isfinite(number).all() for number in numbers)
    assert apply_geometry(np.zeros((frame.height, frame.width, 3), np.uint8), frame).shape[
        :2
    ] == compute_output_size(frame)
    return True


def mutate_bytes(data, rng, start=0, end=None):
    data = bytearray(data)
    for index in rng.integers(start, end or len(data), rng.integers(1, 4)):
        data[index] = rng.choice([0, 1, 2, 3, 0x7F, 0x80, 0xFF, rng.integers(256)])
    return bytes(data)


def test_mutated_opcodes_decode_or_raise_input_error(tmp_path, rng):
    opcodes = [
        pack_gain_map(np.full((2, 3), 1.5), pack_area(0, 1, 24, 24, pitch=(2, 2))),
        pack_polynomial([0, 0.5, 0.5], pack_area()),
        pack_opcode(7, pack_area() + struct.pack(">I3H", 3, 0, 5, 9)),
        pack_line_opcode(10, [0.01] * 4, pack_area(0, 0, 4, 24)),
        pack_line_opcode(13, [1.1] * 4, pack_area(0, 0, 24, 4)),
        pack_opcode(4, struct.pack(">2I", 0, 0)),
        pack_opcode(5, struct.pack(">3I6i", 0, 1, 1, 7, 9, 0, 4, 20, 5)),
        pack_vignette(0.5, 0, 0, 0, 0),
        pack_warp(1, -0.1, 0, 0, 0, 0),
    ]
    decoded_count = 0
    for _ in range(ROUND_COUNT):
        chosen = pack_opcode_list(*(opcodes[index] for index in rng.integers(len(opcodes), size=2)))
        samples = rng.integers(0, 4096, (24, 24, 3)[: rng.integers(2, 4)]).astype(rng.choice(["u2", "f4"]))
        tags = {f"OpcodeList{rng.integers(1, 4)}": mutate_bytes(chosen, rng)}
        decoded_count += check_decodes(
            write_dng(tmp_path / "a.dng", samples, black=64, white=4095, tags=tags)
        )
    assert ROUND_COUNT / 3 < decoded_count < ROUND_COUNT


@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "tile": (16, 16), "byteorder": ">"}])
def test_mutated_tags_decode_or_raise_input_error(tmp_path, rng, options):
    tags = TWO_ILLUMINANTS | {
        "ActiveArea": (4, 4, 24, 24),
        "MaskedAreas": (0, 0, 24, 4),
        "AnalogBalance": (1, 1, 1),
        "AsShotWhiteXY": (0.35, 0.36),
        "BlackLevelDeltaH": np.arange(20) / 4,
        "CameraCalibration1": np.eye(3),
        "DefaultCropOrigin": (2, 2),
        "DefaultCropSize": (16, 16),
        "DefaultScale": (1, 1),
        "DefaultUserCrop": (0, 0, 1, 1),
        "ForwardMatrix1": SRGB_TO_XYZ_D50,
        "ForwardMatrix2": SRGB_TO_XYZ_D50,
        "LinearizationTable": (0, 500, 1000, 3000),
        "RowInterleaveFactor": 2,
    }
    samples = rng.integers(0, 4, (24, 24), dtype=np.uint16)
    levels = {"black": [[60, 61], [62, 63]], "white": 4095, "noise": (1e-3, 1e-5), "baseline_exposure": 1}
    path = write_dng(tmp_path / "a.dng", samples, orientation=6, tags=tags, **levels, **options)
    data, decoded_count = path.read_bytes(), 0
    for _ in range(ROUND_COUNT):
        path.write_bytes(mutate_bytes(data, rng, end=1500))
        decoded_count += check_decodes(path)
    assert ROUND_COUNT / 3 < decoded_count < ROUND_COUNT


def test_mutated_sidecar_decodes_or_raises_input_error(tmp_path, rng, samples):
    path, decoded_count = tmp_path / "7.png", 0
    path.write_bytes(imagecodecs.png_encode(samples))
    unusual_values = [
        None,
        True,
        "",
        "x",
        "7",
        -1,
        0,
        0.5,
        1e308,
        10**400,
        float("nan"),
        [],
        {},
        [[]],
        {"Fraction": [1, 0]},
    ]
    for _ in range(ROUND_COUNT):
        fields = dict(METADATA_2022 if rng.random() < 0.5 else METADATA_2025)
        key, value = rng.choice(list(fields)), unusual_values[rng.integers(len(unusual_values))]
        listed = fields[key] if isinstance(fields[key], list) else []
        fields[key] = [value, [value, *listed[1:]], [value] * len(listed), fields[key]][rng.integers(4)]
        text = json.dumps(fields).encode()
        path.with_suffix(".json").write_bytes(mutate_bytes(text, rng) if rng.random() < 0.2 else text)
        decoded_count += check_decodes(path)
    assert ROUND_COUNT / 10 < decoded_count < ROUND_COUNT
