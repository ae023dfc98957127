"""Simulated lens faults are removed from rendered files, and DNG warps fill the image."""

import struct

import numpy as np
import pytest

from nightrender import Settings
from nightrender.arrays import HOST
from nightrender.color import srgb_to_linear
from nightrender.decoding import read_frame
from nightrender.rendering.geometry import apply_geometry
from testkit import dng
from tests.lens.files import build_sony_tags, measure_overshoot

HEIGHT, WIDTH = 320, 480
RADIUS = np.hypot(HEIGHT, WIDTH) / 2
KNOTS = np.linspace(0, 1, 16)
SPOT_PITCH = 40
BACKGROUND = 0.2
#: The magnification of red, green and blue, and the r² term of the distortion.
MAGNIFICATIONS, BARREL = (1.005, 1, 0.994), -0.06
CORNER_STOPS = 1.5


def sample_scene(x, y):
    """Return a gray scene with one Gaussian spot in the middle of each SPOT_PITCH² pixels."""
    squared_distance = sum((axis % SPOT_PITCH - SPOT_PITCH / 2) ** 2 for axis in (x, y))
    return BACKGROUND + 0.5 * np.exp(-squared_distance / (2 * 2.5**2))


def simulate_capture():
    y, x = np.indices((HEIGHT, WIDTH)) + 0.5 - np.reshape((HEIGHT / 2, WIDTH / 2), (2, 1, 1))
    source_radii, output_radii = np.hypot(x, y) / RADIUS, np.linspace(0, 1.3, 500)
    planes = []
    for magnification in MAGNIFICATIONS:
        imaged_radii = magnification * output_radii * (1 + BARREL * output_radii**2)
        scale = np.interp(source_radii, imaged_radii, output_radii) / source_radii
        planes.append(sample_scene(x * scale + WIDTH / 2, y * scale + HEIGHT / 2))
    linear_rgb = np.dstack(planes) / 2 ** (CORNER_STOPS * source_radii[..., None] ** 2)
    return np.rint(dng.sample_mosaic(linear_rgb) * 65535).astype(np.uint16)


def pack_warp(*planes, center=(0.5, 0.5)):
    return dng.pack_opcode(
        1, struct.pack(">I", len(planes)) + np.r_[np.ravel(planes), center].astype(">f8").tobytes()
    )


def pack_vignette(*terms):
    return dng.pack_opcode(3, struct.pack(">7d", *terms, 0.5, 0.5))


def write_opcode_dng(path, *opcodes, samples=None):
    samples = np.full((HEIGHT, WIDTH), 9000, np.uint16) if samples is None else samples
    return dng.write_dng(path, samples, tags={"OpcodeList3": dng.pack_opcode_list(*opcodes)})


@pytest.fixture(params=["maker", "opcodes"])
def capture_path(request, tmp_path, monkeypatch):
    if request.param == "opcodes":
        warp = pack_warp(*([scale, scale * BARREL, 0, 0, 0, 0] for scale in MAGNIFICATIONS))
        series = (CORNER_STOPS * np.log(2)) ** np.arange(1, 6) / [1, 2, 6, 24, 120]
        return write_opcode_dng(tmp_path / "a.dng", pack_vignette(*series), warp, samples=simulate_capture())
    red, _, blue = (np.full(16, (scale - 1) * 2**21) for scale in MAGNIFICATIONS)
    tables = build_sony_tags(BARREL * KNOTS**2 * 2**14, red, blue, CORNER_STOPS * KNOTS**2 * 2**13)
    for tag, (field_type, _) in tables.items():
        monkeypatch.setitem(dng.TAGS, tag, (tag, field_type))
    tags = {"Make": "SONY"} | {tag: values for tag, (_, values) in tables.items()}
    return dng.write_dng(tmp_path / "a.dng", simulate_capture(), tags=tags)


def measure_errors(image):
    """Return the RMS fringe and position error in pixels, and the largest relative brightness error."""
    shape = (HEIGHT // SPOT_PITCH, SPOT_PITCH, WIDTH // SPOT_PITCH, SPOT_PITCH, 3)
    cells = srgb_to_linear(image).reshape(shape).transpose(0, 2, 4, 1, 3)
    backgrounds = np.median(cells, axis=(3, 4), keepdims=True)
    weights = (cells - 1.25 * backgrounds).clip(0)
    offsets = np.indices((SPOT_PITCH, SPOT_PITCH)) + 0.5 - SPOT_PITCH / 2
    centroids = np.einsum("ijcyx,ayx->aijc", weights, offsets) / weights.sum(axis=(3, 4))
    fringes = np.hypot(*(centroids - centroids[..., 1:2]))
    fringe_rms, position_rms = (np.sqrt(np.mean(e**2)) for e in (fringes.max(axis=2), np.hypot(*centroids)))
    return fringe_rms, position_rms, np.abs(backgrounds / BACKGROUND - 1).max()


def test_fringes_distortion_and_vignetting_are_removed(renderer, capture_path):
    corrected, uncorrected = (
        measure_errors(renderer.render(capture_path, Settings(look="neutral", lens=lens), depth=32))
        for lens in ("auto", "off")
    )
    assert (np.array(corrected) < (0.2, 0.2, 0.03)).all()
    assert (np.array(uncorrected) > (0.7, 4, 0.5)).all()


@pytest.mark.parametrize("center", [(0.5, 0.5), (0.4, 0.55)])
def test_dng_warp_leaves_no_empty_corner(tmp_path, center):
    frame = read_frame(
        write_opcode_dng(tmp_path / "a.dng", pack_warp([1, 0.1, 0.02, 0, 0.01, 0], center=center))
    )
    assert measure_overshoot(frame) == pytest.approx(0, abs=0.5)
    assert frame.lens_source == "DNG opcodes"


def test_dng_warp_within_sensor_is_unchanged(tmp_path):
    terms = [0.99, -0.05, 0.01, 0, 0.001, 0]
    assert read_frame(write_opcode_dng(tmp_path / "a.dng", pack_warp(terms))).warp.coefficients.tolist() == [
        terms
    ]


def test_identity_warp_is_dropped(tmp_path):
    frame = read_frame(write_opcode_dng(tmp_path / "a.dng", pack_warp([1, 0, 0, 0, 0, 0])))
    assert (frame.warp, frame.lens_source, frame.notes) == (None, "", ())


def test_folded_dng_warp_is_skipped_with_note(tmp_path):
    frame = read_frame(write_opcode_dng(tmp_path / "a.dng", pack_warp([1, -0.45, 0, 0, 0, 0])))
    assert frame.warp is None
    assert "WarpRectilinear" in frame.notes[0]


def test_off_keeps_gain_map(tmp_path):
    path = write_opcode_dng(tmp_path / "a.dng", dng.pack_gain_map(np.full((2, 2, 3), (1.5, 1.2, 1.3))))
    assert read_frame(path, lens="off").shading[0, 0] == pytest.approx([1.5, 1.2, 1.3])


def test_green_is_not_resampled_for_aberration_alone(tmp_path, monkeypatch):
    warp = pack_warp(*([scale, 0, 0, 0, 0, 0] for scale in MAGNIFICATIONS))
    path = write_opcode_dng(tmp_path / "a.dng", warp, samples=simulate_capture()[:96, :128])
    remap, calls = HOST.remap, []
    monkeypatch.setattr(HOST, "remap", lambda *arguments: calls.append(1) or remap(*arguments))
    frame, image = read_frame(path), np.random.default_rng(0).random((96, 128, 3), np.float32)
    assert np.array_equal(apply_geometry(image, frame)[..., 1], image[..., 1])
    assert len(calls) == 2
