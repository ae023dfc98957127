"""Golden images of both looks and each sensor kind.

After an intended change to the output, regenerate them with `python -m tests.test_golden_images`.
"""

from dataclasses import replace
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

from nightrender import Renderer, Settings
from nightrender.color import srgb_to_linear
from testkit.dng import QUAD_BAYER, X_TRANS
from testkit.simulate import STRONG_NOISE, simulate_frame

GOLDEN_DIRECTORY = Path(__file__).with_name("golden")
CFA_PATTERNS = {
    "bayer": "GRBG",
    "x-trans": X_TRANS,
    "quad-bayer": QUAD_BAYER,
    "linear": None,
    "monochrome": None,
}
CASES = [(sensor, look) for sensor in CFA_PATTERNS for look in ("night", "neutral")]


def render_case(renderer, sensor, look):
    from skimage.data import rocket

    scene = srgb_to_linear(rocket()[300:396, 260:380] / 255)
    frame = simulate_frame(scene, STRONG_NOISE, stops=1, pattern=CFA_PATTERNS[sensor])
    if sensor == "monochrome":
        frame = replace(
            frame, samples=frame.samples[..., 1], black=frame.black[..., 1], white_balance=np.ones(3)
        )
    return renderer.render(frame, Settings(look=look))


@pytest.mark.parametrize(("sensor", "look"), CASES)
def test_render_matches_golden_image(renderer, sensor, look):
    expected = iio.imread(GOLDEN_DIRECTORY / f"{sensor}-{look}.png").astype(int)
    error = np.abs(render_case(renderer, sensor, look) - expected)
    assert error.max() <= 1
    assert error.mean() < 0.05


if __name__ == "__main__":
    cpu_renderer = Renderer(device="cpu")
    for case in CASES:
        iio.imwrite(GOLDEN_DIRECTORY / f"{'-'.join(case)}.png", render_case(cpu_renderer, *case))
