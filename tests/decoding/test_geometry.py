from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageOps

from nightrender.decoding import frame_from_mosaic
from nightrender.frame import Rect, Warp
from nightrender.rendering.geometry import apply_geometry, compute_output_size


def make_frame(image, **fields):
    return replace(frame_from_mosaic(np.zeros(image.shape[:2], np.uint16), black=0, white=1), **fields)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_crop_and_orientation_agree_with_pillow(rng, orientation):
    image = rng.integers(0, 256, (30, 41, 3), dtype=np.uint8)
    frame = make_frame(image, orientation=orientation, crop=Rect(3, 5, 20, 31))
    pillow_image = Image.fromarray(image).crop((5, 3, 36, 23))
    pillow_image.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(pillow_image))
    assert np.array_equal(apply_geometry(image, frame), expected)
    assert compute_output_size(frame) == expected.shape[:2]


def test_crop_scales_with_reduced_image(rng):
    image = rng.integers(0, 65536, (40, 60, 3), dtype=np.uint16)
    frame = make_frame(image, crop=Rect(4, 8, 32, 48))
    assert np.array_equal(apply_geometry(image[::4, ::4], frame), apply_geometry(image, frame)[::4, ::4])


@pytest.mark.parametrize(("aspect", "shape"), [(1.5, (40, 90, 3)), (0.5, (80, 60, 3)), (1.001, (40, 60, 3))])
def test_pixels_are_squared_by_stretching(aspect, shape):
    image = np.full((40, 60, 3), 999, np.uint16)
    assert np.array_equal(apply_geometry(image, make_frame(image, pixel_aspect=aspect)), np.full(shape, 999))


@pytest.mark.parametrize("planes", [1, 3])
@pytest.mark.parametrize("axis", [0, 1])
def test_warp_follows_dng_formula(planes, axis):
    """Warping a ramp shows each pixel's source position. The image spans two tiles."""
    height, width = 300, 1200
    positions = np.indices((height, width))
    image = np.dstack([positions[axis] * 50] * 3).astype(np.uint16)
    coefficients = np.array(
        [[0.98, -0.06, 0.02, 0.004, 0.003, -0.002], [1, 0, 0, 0, 0, 0], [0.97, -0.05, 0, 0, 0, 0]]
    )
    crop = Rect(10, 21, 283, 1150)
    result = apply_geometry(
        image, make_frame(image, warp=Warp(coefficients[:planes], (0.45, 0.5)), crop=crop)
    )
    max_radius = np.hypot(0.55 * width, 150)
    y, x = (positions[0] + 0.5 - 150) / max_radius, (positions[1] + 0.5 - 540) / max_radius
    r2 = x**2 + y**2
    for plane in range(3):
        k0, k1, k2, k3, t0, t1 = coefficients[plane % planes]
        ratio = k0 + k1 * r2 + k2 * r2**2 + k3 * r2**3
        rows = 149.5 + max_radius * (y * ratio + 2 * t1 * x * y + t0 * (r2 + 2 * y**2))
        columns = 539.5 + max_radius * (x * ratio + 2 * t0 * x * y + t1 * (r2 + 2 * x**2))
        assert np.abs(result[..., plane] / 50 - (rows, columns)[axis][crop.slices]).max() < 0.1
