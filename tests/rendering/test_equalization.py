import numpy as np
import pytest

from nightrender import Settings
from nightrender.analysis.metering import meter_frame
from nightrender.rendering.equalization import compute_equalization_gains
from nightrender.weights.config import MAX_LINEAR_VALUE
from tests.preprocessing.frames import SENSORS, add_noise, make_frame, sample_scene

RED = (0.3, 0.05, 0.01)


def compute_gains(camera_rgb, exposure=1, sensor="bayer", read_variance=1e-8):
    """Return the (3, h, w) gains for `camera_rgb`: one color, or a (96, 960, 3) scene in sensor units."""
    scene = np.broadcast_to(camera_rgb, (96, 960, 3))
    signal = add_noise(sample_scene(scene, sensor), 0, read_variance, np.random.default_rng(0))
    metering = meter_frame(make_frame(signal, sensor), Settings(look="neutral"))
    return compute_equalization_gains(metering, np.full(3, float(exposure)), 960)


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("color", [(0.2, 0.2, 0.2), (0.3, 0.2, 0.16), (0, 0, 0), (-0.01, 0, -0.02)])
def test_pale_colors_and_black_are_not_changed(sensor, color):
    assert (compute_gains(color, sensor=sensor) == 1).all()


def test_weak_channels_are_raised_only_in_the_colored_region():
    gains = compute_gains(np.where(np.arange(960)[:, None] < 480, RED, 0.2))
    # Green reaches half of red, less the offset on both. Blue is at the limit.
    np.testing.assert_allclose(gains[:, 0, 0], (1, 2.75, 4), rtol=0.03)
    assert (gains[..., -1] == 1).all()


def test_color_below_the_noise_is_not_changed():
    assert (compute_gains(np.multiply(RED, 0.05), read_variance=0.03**2) == 1).all()


def test_color_that_clips_two_channels_is_not_changed():
    assert (compute_gains((1, 1, 0.1)) == 1).all()


@pytest.mark.parametrize("exposure", [1, 16, 100])
def test_no_channel_loses_highlight_range(exposure):
    gains = compute_gains(np.divide(RED, exposure), exposure, read_variance=1e-12)
    assert gains.max() * min(exposure, MAX_LINEAR_VALUE) <= MAX_LINEAR_VALUE * 1.0001
    assert (gains[2] / gains[0]).min() > 3
