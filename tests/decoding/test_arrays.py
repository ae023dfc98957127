import numpy as np
import pytest

from nightrender.decoding import frame_from_mosaic
from nightrender.errors import UsageError
from tests.decoding.test_color import DAYLIGHT


def test_array_and_dng_give_equal_frames(decode_dng, samples):
    options = {"black": [[60, 61], [62, 63]], "white": 4095, "noise": (1e-3, 1e-5), "orientation": 3}
    read = decode_dng(samples, pattern="GBRG", xyz_to_camera=DAYLIGHT, neutral=(0.5, 1, 0.8), **options)
    made = frame_from_mosaic(
        samples, "gbrg", white_balance=(2048, 1024, 1280), camera_to_srgb=read.camera_to_srgb, **options
    )
    assert made.samples is samples
    for field in ("pattern", "black", "white", "white_balance", "camera_to_srgb", "orientation"):
        assert np.allclose(getattr(made, field), getattr(read, field))
    assert np.allclose(made.noise.shot, read.noise.shot)


@pytest.mark.parametrize(
    ("shape", "pattern", "sensor"),
    [
        ((12, 12), "x-trans", "x-trans"),
        ((12, 12), "quad-bayer", "quad-bayer"),
        ((12, 12), [[2, 1], [1, 0]], "bayer"),
        ((12, 12), None, "monochrome"),
        ((12, 12, 3), "RGGB", "linear"),
    ],
)
def test_sensor_kind_follows_from_shape_and_pattern(shape, pattern, sensor):
    frame = frame_from_mosaic(np.zeros(shape), pattern, black=0, white=1)
    assert (frame.sensor, frame.samples.dtype, frame.black.ndim) == (sensor, np.float32, len(shape))


@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"mosaic": np.zeros((4, 8, 8))}, r"not \(4, 8, 8\)"),
        ({"mosaic": np.zeros((0, 8))}, "no image"),
        ({"mosaic": np.full((8, 8), np.nan)}, "not finite"),
        ({"pattern": "RGB"}, "CFA"),
        ({"pattern": "CYGM"}, "CFA"),
        ({"black": [1, 2, 3, 4]}, "laid out like the sensor"),
        ({"white": 0}, "above black"),
        ({"white_balance": (2, 0, 1)}, "white_balance"),
        ({"camera_to_srgb": np.zeros((3, 3))}, "camera_to_srgb"),
        ({"noise": (-1, 0)}, "noise"),
        ({"orientation": 0}, "orientation"),
    ],
)
def test_invalid_argument_is_named_in_error(samples, invalid_arguments, message):
    with pytest.raises(UsageError, match=message):
        frame_from_mosaic(**{"mosaic": samples, "black": 0, "white": 4095} | invalid_arguments)
