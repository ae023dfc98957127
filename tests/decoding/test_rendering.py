"""End-to-end tests from a file to the rendered image."""

from dataclasses import replace

import numpy as np
import pytest
import rawpy
from skimage.color import deltaE_ciede2000, rgb2lab
from skimage.util import view_as_blocks

from nightrender.color import linear_to_srgb, srgb_to_linear
from nightrender.decoding import read_frame
from nightrender.frame import Rect
from nightrender.renderer import Renderer
from nightrender.settings import Settings
from testkit.dng import (
    QUAD_BAYER,
    X_TRANS,
    pack_area,
    pack_gain_map,
    pack_opcode_list,
    sample_mosaic,
    write_dng,
)
from tests.decoding.frames import make_highlight_scene, simulate_exposure
from tests.decoding.test_color import DAYLIGHT
from tests.decoding.test_opcodes import (
    HEIGHT,
    WIDTH,
    make_flat_field,
    make_gain_grid,
)

NEUTRAL = np.array([0.5, 1, 0.6])
CAMERA = {"black": 256, "white": 4095, "neutral": NEUTRAL, "xyz_to_camera": DAYLIGHT}
SENSORS = {"bayer": "GRBG", "x-trans": X_TRANS, "quad-bayer": QUAD_BAYER, "linear": None, "monochrome": None}


@pytest.fixture(scope="module")
def renderer():
    return Renderer(device="cpu")


@pytest.fixture
def render_dng(renderer, tmp_path):
    def render_samples(samples, sensor="bayer", look="neutral", **options):
        path = write_dng(tmp_path / "a.dng", samples, pattern=SENSORS[sensor], **CAMERA | options)
        return renderer.render(path, Settings(look=look), depth=16) / 65535

    return render_samples


def sample_sensor(sensor, camera_rgb):
    if sensor in ("linear", "monochrome"):
        return camera_rgb if sensor == "linear" else camera_rgb[..., 1]
    return sample_mosaic(camera_rgb, SENSORS[sensor])


def split_blocks(image, size):
    """(rows, columns, size * size, 3)"""
    rows, columns = image.shape[0] // size, image.shape[1] // size
    whole = view_as_blocks(image[: rows * size, : columns * size], (size, size, 3))
    return whole.reshape(rows, columns, -1, 3)


def test_flat_field_with_gain_maps_renders_uniform(render_dng, rng):
    strengths = {(0, 0): 3, (0, 1): 4, (1, 0): 2, (1, 1): 3}  # GRBG
    camera_rgb = np.dstack([make_flat_field(strength) for strength in (4, 3, 2)]) * 0.5 * NEUTRAL
    maps = [
        pack_gain_map(make_gain_grid(s), pack_area(*site, HEIGHT, WIDTH, pitch=(2, 2)))
        for site, s in strengths.items()
    ]
    image = render_dng(
        simulate_exposure(sample_sensor("bayer", camera_rgb), rng),
        tags={"OpcodeList2": pack_opcode_list(*maps)},
    )
    patches = split_blocks(srgb_to_linear(image), 24).mean(axis=2)
    assert np.allclose(patches, patches.mean(axis=(0, 1)), rtol=0.03)
    assert np.allclose(patches.mean(axis=(0, 1)), 0.25, rtol=0.03), "flat, but not the wall's gray"


@pytest.mark.parametrize("look", ["neutral", "night"])
@pytest.mark.parametrize("sensor", ["bayer", "x-trans", "linear"])
@pytest.mark.parametrize("clip", [4095, 3500])
def test_saturated_highlights_render_neutral(render_dng, rng, clip, sensor, look):
    image = render_dng(
        simulate_exposure(sample_sensor(sensor, make_highlight_scene()), rng, clip=clip), sensor, look
    )
    lightness, *chroma = rgb2lab(image[52:68, 82:98]).mean(axis=(0, 1))
    assert lightness > 90 and np.hypot(*chroma) < 2


@pytest.mark.parametrize("look", ["neutral", "night"])
@pytest.mark.parametrize("sensor", SENSORS)
def test_constant_frames_render_black_or_white(render_dng, sensor, look):
    for value, low, high in ((0, 0, 0.03), (256, 0, 0.03), (4095, 0.9, 1)):
        image = render_dng(sample_sensor(sensor, np.full((48, 48, 3), value, np.uint16)), sensor, look)
        assert low <= image.min() and image.max() <= high


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (1, 40), (7, 5), (33, 67)])
def test_tiny_and_odd_sized_frames(render_dng, rng, sensor, shape):
    samples = simulate_exposure(sample_sensor(sensor, np.full((*shape, 3), 0.2) * NEUTRAL), rng)
    assert render_dng(samples, sensor, "night", orientation=6).shape == (*shape[::-1], 3)
    if min(shape) > 4:
        assert np.allclose(srgb_to_linear(render_dng(samples, sensor)).mean(axis=(0, 1)), 0.2, rtol=0.1)


@pytest.mark.parametrize("sensor", ["bayer", "x-trans", "quad-bayer", "linear"])
def test_all_sensor_kinds_render_same_colors(render_dng, decode_dng, rng, sensor):
    srgb = np.array([[[0.7, 0.3, 0.2], [0.3, 0.6, 0.3]], [[0.25, 0.35, 0.7], [0.5, 0.5, 0.5]]])
    to_srgb = decode_dng(np.zeros((2, 2), np.uint16), **CAMERA).camera_to_srgb
    camera_rgb = (srgb_to_linear(srgb) @ np.linalg.inv(to_srgb).T * NEUTRAL).repeat(48, 0).repeat(48, 1)
    image = render_dng(simulate_exposure(sample_sensor(sensor, camera_rgb), rng), sensor)
    assert deltaE_ciede2000(rgb2lab(np.median(split_blocks(image, 48), axis=2)), rgb2lab(srgb)).max() < 2


@pytest.mark.parametrize("name", ["canon-g2-chart.crw", "canon-550d-dusk-chart.dng"])
def test_uniform_regions_match_libraw(renderer, shared, name):
    path = shared / "raws" / name
    frame = read_frame(path)
    with rawpy.imread(str(path)) as raw:
        options = {"use_camera_wb": True, "no_auto_bright": True, "adjust_maximum_thr": 0, "output_bps": 16}
        options["user_black"] = round(frame.black.item())  # LibRaw ignores a DNG's masked border
        reference = raw.postprocess(gamma=(1, 1), **options) / 65535
    region = Rect(0, 0, 640, 960)  # the network renders only this part
    reference = reference[region.slices]
    frame = replace(frame, samples=frame.samples[region.slices], crop=None)
    actual = srgb_to_linear(renderer.render(frame, Settings(look="neutral"), depth=16) / 65535)
    actual, reference = split_blocks(actual, 32), split_blocks(reference, 32)
    flat = reference[..., 1].std(axis=2) < 0.1 * reference[..., 1].mean(axis=2)
    labs = [rgb2lab(linear_to_srgb(image.mean(axis=2)[flat])) for image in (actual, reference)]
    assert flat.sum() > 100
    assert np.percentile(deltaE_ciede2000(*labs), 95) < 2
