import struct
from dataclasses import replace

import cv2
import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
from PIL import Image

from nightrender.data import cache, pairs
from nightrender.data.images import read_image, read_pixels
from nightrender.data.layout import find_pairs
from nightrender.decoding import read_frame
from nightrender.errors import InputError
from nightrender.frame import Rect, Warp
from nightrender.rendering.geometry import apply_geometry
from testkit.dng import pack_opcode, pack_opcode_list, sample_mosaic, write_dng
from tests.data.pairs import make_smooth_image, write_ntire_layout, write_pairs


def compute_residuals(planes, target):
    """Return each sample's absolute difference from the target at its position, in 8-bit levels."""
    samples = [target[0::2, 0::2, 0], target[0::2, 1::2, 1], target[1::2, 0::2, 1], target[1::2, 1::2, 2]]
    return np.abs(planes * 255 - samples)


@pytest.mark.parametrize(
    ("pattern", "orientation"), list(zip(["RGGB", "BGGR", "GRBG", "GBRG"] * 2, range(1, 9), strict=True))
)
@pytest.mark.parametrize("cropped", [False, True])
def test_target_is_aligned_with_sensor_samples(tmp_path, pattern, orientation, cropped):
    image = np.random.default_rng(0).integers(0, 256, (48, 62, 3), np.uint8)
    tags = {"DefaultCropOrigin": (3, 4), "DefaultCropSize": (50, 41)}
    samples = sample_mosaic(image, pattern).astype(np.uint16) * 257
    write_dng(tmp_path / "a.dng", samples, pattern=pattern, orientation=orientation, tags=tags)
    exif = Image.Exif()
    exif[274] = orientation  # as a camera saves its JPEG
    Image.fromarray(image[4:45, 3:53] if cropped else image).save(tmp_path / "a.png", exif=exif)
    planes, target = pairs.build_training_arrays(find_pairs(tmp_path).pairs[0])
    assert planes.shape[1] >= 20 and planes.shape[2] >= 24
    assert compute_residuals(planes, target).max() < 0.01


def test_dng_warp_is_inverted(tmp_path, monkeypatch):
    image = (make_smooth_image(0, (96, 128)) * 255).astype(np.uint8)
    frame = read_frame(write_dng(tmp_path / "a.dng", sample_mosaic(image).astype(np.uint16) * 257))
    frame = replace(frame, warp=Warp(np.array([[1.06, -0.08, 0, 0, 0, 0]]), (0.5, 0.5)))
    monkeypatch.setattr(pairs, "read_frame", lambda _: frame)
    iio.imwrite(tmp_path / "a.png", apply_geometry(image, frame))
    planes, target = pairs.build_training_arrays(find_pairs(tmp_path).pairs[0])
    assert compute_residuals(planes, apply_geometry(image, frame)).mean() > 2
    assert compute_residuals(planes, target).mean() < 0.5


def test_dng_vignetting_correction_is_kept(tmp_path):
    opcodes = pack_opcode_list(pack_opcode(3, struct.pack(">7d", 0.5, 0, 0, 0, 0, 0.5, 0.5)))
    write_pairs(tmp_path, 1)
    write_dng(tmp_path / "0.dng", np.full((64, 80), 9000, np.uint16), tags={"OpcodeList3": opcodes})
    frame, _ = pairs.read_pair(find_pairs(tmp_path).pairs[0])
    assert frame.shading.max() == pytest.approx(1.5, abs=0.05)


def test_lensfun_correction_is_not_applied(tmp_path):
    pytest.importorskip("lensfunpy")
    write_pairs(tmp_path, 1)
    tags = {"Make": "Panasonic", "Model": "DMC-LX7", "FocalLength": 4.7, "FNumber": 2}
    path = write_dng(tmp_path / "0.dng", np.full((64, 80), 9000, np.uint16), tags=tags)
    assert read_frame(path).warp is not None
    frame, _ = pairs.read_pair(find_pairs(tmp_path).pairs[0])
    assert frame.warp is None and frame.shading is None


def test_cache_decodes_only_new_or_changed_pairs(tmp_path, monkeypatch):
    data = find_pairs(write_pairs(tmp_path / "data", 3))
    decoded = []
    monkeypatch.setattr(
        cache, "build_training_arrays", lambda p: decoded.append(p.name) or pairs.build_training_arrays(p)
    )
    cached = cache.prepare_cache(data, tmp_path / "cache")
    planes, target = pairs.build_training_arrays(data.pairs[0])
    crop = cached[data.pairs[0]].read_crop(Rect(3, 5, 8, 9))
    np.testing.assert_allclose(np.moveaxis(crop[0], 2, 0), planes[:, 3:11, 5:14], rtol=1e-3)
    assert np.array_equal(crop[1], target[6:22, 10:28])

    decoded.clear()
    iio.imwrite(data.pairs[1].target, target)
    cached[data.pairs[2]].path.write_bytes(b"truncated")
    cache.prepare_cache(data, tmp_path / "cache")
    assert sorted(decoded) == ["1", "2"]


def test_error_names_mismatched_and_corrupt_files(tmp_path):
    write_pairs(tmp_path / "own", 3)
    iio.imwrite(tmp_path / "own/0.png", np.zeros((32, 40, 3), np.uint8))
    (tmp_path / "own/1.dng").write_bytes(b"not a RAW file")
    with pytest.raises(InputError, match=r"0\.png: is 40 × 32, but 0\.dng needs .* 80 × 64 \| 1\.dng"):
        cache.prepare_cache(find_pairs(tmp_path / "own"), tmp_path / "cache")
    with pytest.raises(InputError, match=r"60\.png: is 32 × 32, but .* 8192 × 6144"):
        cache.prepare_cache(find_pairs(write_ntire_layout(tmp_path / "ntire")), tmp_path / "cache")


def test_read_image_converts_depth_and_channels(tmp_path):
    gray = np.arange(256, dtype=np.uint8).reshape(16, 16)
    rgb = np.dstack([gray, gray.T, gray[::-1]])
    iio.imwrite(tmp_path / "deep.tif", rgb.astype(np.uint16) * 257)
    iio.imwrite(tmp_path / "alpha.png", np.dstack([rgb, gray * 0 + 255]))
    iio.imwrite(tmp_path / "gray.png", gray)
    assert np.array_equal(read_image(tmp_path / "deep.tif"), rgb)
    assert np.array_equal(read_image(tmp_path / "alpha.png"), rgb)
    assert np.array_equal(read_image(tmp_path / "gray.png"), np.dstack([gray] * 3))


def test_16_bit_png_keeps_its_depth(tmp_path):
    rgb = np.random.default_rng(0).integers(0, 65536, (8, 9, 3), np.uint16)
    cv2.imwrite(tmp_path / "rgb.png", rgb[..., ::-1])
    cv2.imwrite(tmp_path / "gray.png", rgb[..., 0])
    np.testing.assert_array_equal(read_pixels(tmp_path / "rgb.png"), rgb, strict=True)
    np.testing.assert_array_equal(read_pixels(tmp_path / "gray.png"), rgb[..., [0, 0, 0]], strict=True)


@pytest.mark.parametrize("dtype", [np.uint16, np.float16, np.float32])
@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_tiff_is_read_upright_in_any_sample_layout(tmp_path, dtype, layout):
    rgb = np.random.default_rng(0).uniform(0, 1000, (4, 9, 3)).astype(dtype)
    stored = np.moveaxis(rgb, 2, 0) if layout == "separate" else rgb
    rotate_clockwise = [(274, "H", 1, 6)]
    tifffile.imwrite(
        tmp_path / "a.tif", stored, photometric="rgb", planarconfig=layout, extratags=rotate_clockwise
    )
    np.testing.assert_array_equal(read_pixels(tmp_path / "a.tif"), np.rot90(rgb, -1), strict=True)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("fraction", [0, 0.7])
def test_truncated_image_raises_input_error(tmp_path, suffix, fraction):
    encoded = iio.imwrite(
        "<bytes>", (make_smooth_image(0, (256, 256)) * 255).astype(np.uint8), extension=suffix
    )
    (tmp_path / f"a{suffix}").write_bytes(encoded[: int(len(encoded) * fraction)])
    with pytest.raises(InputError, match=r"is damaged|is empty"):
        read_image(tmp_path / f"a{suffix}")
