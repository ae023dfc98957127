import struct

import numpy as np
import pytest

from nightrender.decoding.checks import CorruptFileError
from nightrender.decoding.opcodes import parse_opcodes
from testkit.dng import (
    QUAD_BAYER,
    X_TRANS,
    pack_area,
    pack_gain_map,
    pack_opcode,
    pack_opcode_list,
    sample_mosaic,
)
from tests.decoding.frames import normalize_frame

HEIGHT, WIDTH = 96, 144
LEVELS = {"black": 64, "white": 4095}


def compute_falloff(y, x, strength):
    """Return the gain at fractions of the height and width. Asymmetric, to detect flips."""
    return 1 + strength * ((y - 0.4) ** 2 + (x - 0.65) ** 2)


def make_gain_grid(strength):
    return compute_falloff(
        *np.meshgrid(np.linspace(0, 1, 13), np.linspace(0, 1, 17), indexing="ij"), strength
    )


def make_flat_field(strength):
    rows, columns = np.indices((HEIGHT, WIDTH)) + 0.5
    return 0.5 / compute_falloff(rows / HEIGHT, columns / WIDTH, strength)


def quantize_signal(values):
    return np.rint(64 + values * 4031).astype(np.uint16)


def pack_polynomial(coefficients, area):
    return pack_opcode(8, area + struct.pack(f">I{len(coefficients)}d", len(coefficients) - 1, *coefficients))


def pack_line_opcode(number, values, area):
    return pack_opcode(number, area + struct.pack(f">I{len(values)}f", len(values), *values))


def pack_warp(*coefficients):
    return pack_opcode(1, struct.pack(">I8d", 1, *coefficients, 0.5, 0.25))


def pack_vignette(*coefficients):
    return pack_opcode(3, struct.pack(">7d", *coefficients, 0.4, 0.5))


@pytest.mark.parametrize("pattern", ["RGGB", "GBRG"])
@pytest.mark.parametrize("margin", [0, 3])
def test_four_site_gain_maps_correct_flat_field(decode_dng, pattern, margin):
    strengths = {(1, 1): 4.0, (0, 0): 2.0, (1, 0): 2.4, (0, 1): 3.0}
    values = np.zeros((HEIGHT, WIDTH))
    for (row, column), strength in strengths.items():
        values[row::2, column::2] = make_flat_field(strength)[row::2, column::2]
    maps = [
        pack_gain_map(make_gain_grid(s), pack_area(*site, HEIGHT, WIDTH, pitch=(2, 2)))
        for site, s in strengths.items()
    ]
    tags = {
        "OpcodeList2": pack_opcode_list(*maps),
        "ActiveArea": (margin, margin, HEIGHT + margin, WIDTH + margin),
    }
    frame = decode_dng(np.pad(quantize_signal(values), margin), pattern=pattern, tags=tags, **LEVELS)
    assert np.allclose(normalize_frame(frame), 0.5, rtol=0.015)
    assert frame.shading.max() > 3  # left to the renderer, which scales the noise to match
    assert (frame.opcodes, frame.notes, frame.samples.dtype) == (("GainMap",), (), np.uint16)


@pytest.mark.parametrize("pattern", ["GRBG", X_TRANS, QUAD_BAYER, "linear"])
def test_list_3_gain_map_corrects_flat_field(decode_dng, pattern):
    rgb = np.dstack([make_flat_field(strength) for strength in (3, 2, 1)])
    tags = {
        "OpcodeList3": pack_opcode_list(
            pack_gain_map(np.dstack([make_gain_grid(strength) for strength in (3, 2, 1)]))
        )
    }
    frame = decode_dng(
        quantize_signal(rgb if pattern == "linear" else sample_mosaic(rgb, pattern)),
        pattern=pattern,
        tags=tags,
        **LEVELS,
    )
    assert frame.shading is not None
    assert np.allclose(normalize_frame(frame), 0.5, rtol=0.015)


@pytest.mark.parametrize("pattern", ["RGGB", None])
def test_radial_vignette(decode_dng, pattern):
    rows, columns = np.indices((HEIGHT, WIDTH)) + 0.5
    squared = ((rows - 48) ** 2 + (columns - 57.6) ** 2) / (48**2 + 86.4**2)
    tags = {"OpcodeList3": pack_opcode_list(pack_vignette(0.8, 0.5, 0, 0, 0.2))}
    values = 0.5 / (1 + 0.8 * squared + 0.5 * squared**2 + 0.2 * squared**5)
    assert np.allclose(
        normalize_frame(decode_dng(quantize_signal(values), pattern=pattern, tags=tags, **LEVELS)),
        0.5,
        rtol=0.005,
    )


def test_partial_gain_map_and_curve_apply_in_order(decode_dng, samples):
    double, square = (
        pack_gain_map([[2.0]], pack_area(10, 20, 30, 40)),
        pack_polynomial([0, 0, 1], pack_area()),
    )
    expected = (samples - 64.0) / 4031
    expected[10:30, 20:40] *= 2
    frame = decode_dng(samples, tags={"OpcodeList2": pack_opcode_list(double, square)}, **LEVELS)
    assert np.allclose(normalize_frame(frame), expected.clip(0, 1) ** 2, atol=1e-6)


def test_polynomials_preserve_shadow_precision_and_negative_noise(decode_dng, rng):
    codes = rng.integers(0, 256, (48, 72, 3), dtype=np.uint8)
    cubics = np.array([0.010, 0.015, 0.012])
    maps = [
        pack_polynomial([0, 1e-4, 0, cubic], pack_area(plane=plane)) for plane, cubic in enumerate(cubics)
    ]
    frame = decode_dng(codes, black=51, white=255, tags={"OpcodeList2": pack_opcode_list(*maps)})
    x = (codes - 51.0) / 204
    assert frame.samples.dtype == np.uint16
    assert np.allclose(normalize_frame(frame), 1e-4 * x + cubics * x**3, atol=2e-7, rtol=0)


def test_map_table_applies_to_stored_or_linear_values(decode_dng, samples):
    table = (np.arange(65536) // 2).astype(">u2")
    halve = pack_opcode_list(pack_opcode(7, pack_area() + struct.pack(">I", 65536) + table.tobytes()))
    assert np.array_equal(decode_dng(samples, tags={"OpcodeList1": halve}, **LEVELS).samples, samples // 2)
    frame = decode_dng(samples, tags={"OpcodeList2": halve}, **LEVELS)
    assert np.allclose(normalize_frame(frame), (samples - 64) / 4031 / 2, atol=3e-5)


def test_deltas_and_scales_per_row_and_column(decode_dng, samples, rng):
    deltas, scales = rng.uniform(-0.05, 0.05, 23), rng.uniform(0.9, 1.1, 72)
    offsets = rng.integers(-20, 20, 72)
    tags = {
        "OpcodeList1": pack_opcode_list(pack_line_opcode(11, offsets, pack_area(0, 0, 48, 72))),
        "OpcodeList2": pack_opcode_list(
            pack_line_opcode(10, deltas, pack_area(3, 0, 48, 72, pitch=(2, 1))),
            pack_line_opcode(13, scales, pack_area(0, 0, 48, 72)),
        ),
    }
    expected = (samples + offsets - 64) / 4031
    expected[3::2] += deltas[:, None]
    assert np.allclose(
        normalize_frame(decode_dng(samples, tags=tags, **LEVELS)), expected * scales, atol=1e-6
    )


@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS])
def test_bad_pixels_are_interpolated_from_same_color(decode_dng, pattern):
    clean = sample_mosaic(np.full((48, 72, 3), (500, 1500, 900), np.uint16), pattern)
    samples = clean.copy()
    samples[0, 0] = samples[20, 31] = samples[47, 71] = 0
    samples[7, 9] = samples[:, 40] = samples[30:35, 10:15] = 4000
    listed = struct.pack(">3I12i", 0, 2, 2, 7, 9, 900, -4, 0, 40, 48, 41, 30, 10, 35, 15)
    tags = {"OpcodeList1": pack_opcode_list(pack_opcode(4, struct.pack(">2I", 0, 0)), pack_opcode(5, listed))}
    assert np.array_equal(decode_dng(samples, pattern=pattern, tags=tags).samples, clean)


def test_warp_opcode_sets_frame_warp(decode_dng, samples):
    frame = decode_dng(
        samples, tags={"OpcodeList3": pack_opcode_list(pack_warp(1, -0.1, 0.02, 0, 0.001, 0.002))}
    )
    assert frame.warp.coefficients.tolist() == [[1, -0.1, 0.02, 0, 0.001, 0.002]]
    assert frame.warp.center == (0.5, 0.25)


def test_skipped_opcodes_are_named_in_notes(decode_dng, samples):
    skipped = pack_opcode_list(
        pack_opcode(2, bytes(52)), pack_opcode(77, optional=True), pack_gain_map([[np.nan]])
    )
    frame = decode_dng(samples, tags={"OpcodeList3": skipped})
    assert frame.opcodes == ()
    assert frame.notes == (
        "the required DNG opcode WarpFisheye is not supported and was not applied",
        "the optional DNG opcode number 77 is not supported and was not applied",
        "the required DNG opcode GainMap is malformed (a value after byte 76 is not finite)"
        " and was not applied",
    )


@pytest.mark.parametrize(
    "data", [b"\xff" * 4, pack_opcode_list(pack_gain_map(make_gain_grid(1)))[:-1], pack_opcode_list(b"\0")]
)
def test_corrupt_opcode_list_is_rejected(data):
    with pytest.raises(CorruptFileError):
        parse_opcodes(data)


def test_unit_gain_map_leaves_samples_as_integers(decode_dng, samples):
    rgb = np.dstack([samples] * 3)
    tags = {"OpcodeList2": pack_opcode_list(pack_gain_map([[1.0]], pack_area(0, 1, 48, 72, pitch=(2, 2))))}
    frame = decode_dng(rgb, tags=tags, **LEVELS)
    assert (frame.samples.dtype, frame.shading, frame.notes) == (np.uint16, None, ())
