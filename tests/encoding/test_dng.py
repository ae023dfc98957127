import io
import subprocess
from dataclasses import replace

import cv2
import numpy as np
import pytest
import rawpy
import tifffile
from PIL import Image
from skimage.color import deltaE_ciede2000, rgb2lab

from nightrender import color, read_frame, save_picture
from tests.captures import CAPTURE_TAGS, read_tags, require_program
from tests.encoding.images import GAINS, PATCHES, make_linear_chart

EDITOR_ARGUMENTS = {
    "rawtherapee-cli": ["-o", "out.png", "-n", "-c", "a.dng"],
    "darktable-cli": [
        *("a.dng", "out.png", "--core"),
        *("--conf", "plugins/darkroom/workflow=none"),
        *("--conf", "plugins/darkroom/chromatic-adaptation=legacy"),
    ],
}


@pytest.fixture
def chart_path(tmp_path):
    save_picture(make_linear_chart(), tmp_path / "a.dng")
    return tmp_path / "a.dng"


def compute_max_color_error(srgb):
    """Return the largest CIEDE2000 among the patches, after matching the gray patch's brightness."""
    height, width = srgb.shape[:2]
    linear = color.srgb_to_linear(srgb[height // 2, width // 8 :: width // 4][:4] / 255)
    actual = color.linear_to_srgb(linear * PATCHES[0].mean() / linear[0].mean())
    return deltaE_ciede2000(rgb2lab(actual), rgb2lab(color.linear_to_srgb(PATCHES))).max()


@pytest.mark.parametrize("shape", [(40, 50), (256, 256), (301, 515)])
def test_samples_round_trip_losslessly(tmp_path, shape):
    samples = np.random.default_rng(0).integers(0, 65536, (*shape, 3), np.uint16)
    samples[0, :4] = [[0], [32768], [0], [65535]]  # differences that have a code of their own
    save_picture(replace(make_linear_chart(), camera_rgb=samples[::-1]), tmp_path / "a.dng")
    np.testing.assert_array_equal(read_frame(tmp_path / "a.dng").samples, samples[::-1])
    with rawpy.imread(str(tmp_path / "a.dng")) as raw:
        np.testing.assert_array_equal(raw.raw_image[..., :3], samples[::-1])


def test_dark_image_compresses_below_60_percent(tmp_path, photo):
    samples = (photo * 4000 + np.random.default_rng(0).uniform(0, 16, photo.shape)).astype(np.uint16)
    save_picture(replace(make_linear_chart(), camera_rgb=samples), tmp_path / "a.dng")
    assert (tmp_path / "a.dng").stat().st_size < 0.6 * samples.nbytes


def test_libraw_and_read_frame_recover_colors(chart_path):
    with rawpy.imread(str(chart_path)) as raw:
        linear = raw.postprocess(use_camera_wb=True, no_auto_bright=True, gamma=(1, 1), output_bps=16) / 65535
    np.testing.assert_allclose(linear[64, 32::64], PATCHES, atol=0.002)
    frame = read_frame(chart_path)
    np.testing.assert_allclose(frame.camera_to_srgb, make_linear_chart().camera_to_srgb, atol=0.002)
    np.testing.assert_allclose(frame.white_balance, GAINS, atol=0.001)


@pytest.mark.parametrize(
    "editor", [pytest.param(name, marks=require_program(name)) for name in EDITOR_ARGUMENTS]
)
def test_editor_recovers_colors(chart_path, tmp_path, monkeypatch, editor):
    monkeypatch.setenv("HOME", str(tmp_path))
    subprocess.run([editor, *EDITOR_ARGUMENTS[editor]], cwd=tmp_path, check=True)
    assert compute_max_color_error(cv2.imread(tmp_path / "out.png")[..., ::-1]) < 2


def extract_preview(path):
    """Return the linear sRGB of the embedded preview."""
    with rawpy.imread(str(path)) as raw:
        return color.srgb_to_linear(np.asarray(Image.open(io.BytesIO(raw.extract_thumb().data))) / 255)


def test_preview_has_chromaticity_of_patches(chart_path):
    preview = extract_preview(chart_path)
    assert preview.shape == (64, 128, 3)
    np.testing.assert_allclose(
        color.normalize_rows(preview[32, 16::32]), color.normalize_rows(PATCHES), atol=0.01
    )


def test_preview_of_underexposed_image_uses_metered_exposure(tmp_path):
    chart = make_linear_chart()
    save_picture(replace(chart, camera_rgb=chart.camera_rgb // 32, metered_exposure=5), tmp_path / "a.dng")
    assert 0.2 < extract_preview(tmp_path / "a.dng")[32, 16].mean() < 0.35


@pytest.mark.parametrize(
    ("camera", "expected"), [("Canon PowerShot G2", ("Canon", "PowerShot G2")), ("", ("nightrender",) * 2)]
)
def test_make_and_model_are_written_without_exif(tmp_path, camera, expected):
    save_picture(replace(make_linear_chart(), camera=camera), tmp_path / "a.dng")
    with tifffile.TiffFile(tmp_path / "a.dng") as tiff:
        assert (tiff.pages.first.tags["Make"].value, tiff.pages.first.tags["Model"].value) == expected


@require_program("exiftool")
@pytest.mark.parametrize("is_corrected", [False, True])
def test_applied_lens_correction_is_declared(tmp_path, exif, is_corrected):
    image = replace(make_linear_chart(), is_distortion_corrected=is_corrected)
    save_picture(image, tmp_path / "a.dng", exif=exif)
    (tags,) = read_tags("-G", tmp_path / "a.dng")
    assert tags.get("XMP:DistortionCorrectionAlreadyApplied", False) == is_corrected
    assert "XMP:VignetteCorrectionAlreadyApplied" not in tags
    assert ("EXIF:FocalLength" in tags) != is_corrected
    assert tags["XMP:FocalLength" if is_corrected else "EXIF:FocalLength"] == CAPTURE_TAGS["FocalLength"]
