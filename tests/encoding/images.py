"""Test images, and helpers that save them in every format."""

import numpy as np
from skimage import data

from nightrender import LinearPicture, Output, color, save_picture
from nightrender.encoding.video import open_video
from nightrender.frame import HdrImage
from nightrender.metadata.provenance import Provenance

IMAGE_FORMATS = ["jpg", "png", "tif", "avif", "dng"]
PHOTO = data.astronaut()[100:228, 150:342]
RECORD = Provenance('<a> & "b" é\udc80.dng', "0123", {"exposure": 0.1, "look": "night"})
#: Linear sRGB patches, and a camera that is far from sRGB under a warm light.
PATCHES = np.array([[0.2, 0.2, 0.2], [0.3, 0.08, 0.05], [0.06, 0.2, 0.07], [0.05, 0.08, 0.25]])
XYZ_TO_CAMERA = np.array([[0.7309, -0.1403, -0.0519], [-0.8474, 1.6008, 0.2622], [-0.2434, 0.2826, 0.8064]])
GAINS = np.array([1.3, 1.0, 2.1])


def make_linear_image(linear_srgb):
    matrix = color.camera_to_srgb(XYZ_TO_CAMERA)
    camera_rgb = (linear_srgb @ np.linalg.inv(matrix).T / GAINS).clip(0, 1)
    return LinearPicture((camera_rgb * 65535).round().astype(np.uint16), GAINS, XYZ_TO_CAMERA, matrix)


def make_linear_chart():
    """Return PATCHES side by side, each 128 × 64 pixels."""
    return make_linear_image(PATCHES[None].repeat(128, 0).repeat(64, 1))


def make_hdr_image():
    """Return PHOTO with a white lamp that is 3 stops brighter in HDR, and a smooth ramp of gain."""
    sdr = PHOTO.copy()
    gain_map = np.tile(np.linspace(0, 80, sdr.shape[1]).astype(np.uint8), (len(sdr), 1))
    sdr[20:44, 30:54], gain_map[20:44, 30:54] = 255, 255
    return HdrImage(sdr, gain_map, headroom_stops=3.0, offset=1e-4)


def save_photo(path, output=Output(), **options):  # noqa: B008
    """Save PHOTO as the kind of image, or the video, that `path` and `output` need. Return `path`."""
    if path.suffix == ".mp4":
        with open_video(path, output, frame_count=3, **options) as video:
            for shift in range(3):
                video.write_frame(np.roll(PHOTO, shift, axis=1))
    elif path.suffix == ".dng":
        save_picture(make_linear_image(color.srgb_to_linear(PHOTO / 255)), path, output, **options)
    else:
        save_picture(make_hdr_image() if output.hdr else PHOTO, path, output, **options)
    return path


def save_in_all_image_formats(directory, output=Output(), **options):  # noqa: B008
    return [save_photo(directory / f"a.{name}", output, **options) for name in IMAGE_FORMATS]
