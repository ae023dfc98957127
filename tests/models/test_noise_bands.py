"""Selection of a file's set of weights by noise band."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nightrender import Renderer, Settings
from nightrender.data.synthetic.sampler import BatchSampler
from nightrender.data.synthetic.sensor import sample_sensor
from nightrender.models.loading import save_noise_band
from nightrender.models.phvi_ispnet import PHVIISPNet
from nightrender.weights.noise_bands import NOISE_BANDS, classify_noise_band
from nightrender.weights.serialization import read_weights, write_weights
from testkit.dng import X_TRANS
from testkit.simulate import MILD_NOISE, NO_NOISE, STRONG_NOISE, make_uniform_image, simulate_frame


@pytest.fixture(scope="module")
def weights_paths(tmp_path_factory):
    """A file of general weights, and one with an added set for medium noise that has a brighter output."""
    general, banded = (tmp_path_factory.mktemp("weights") / "model.safetensors" for _ in range(2))
    network = PHVIISPNet.from_pretrained("fast")
    write_weights(replace(read_weights("fast"), path=general, bands={}))
    network.stem.to_rgb.bias.data += 0.3
    save_noise_band(read_weights(general), "medium", network, banded, {})
    return general, banded


@pytest.mark.parametrize(
    ("noise", "pattern", "settings", "is_medium"),
    [
        (STRONG_NOISE, "RGGB", {}, True),
        (STRONG_NOISE, "GBRG", {}, True),
        (MILD_NOISE, "RGGB", {"exposure": 3}, True),
        (MILD_NOISE, "RGGB", {"exposure": 2, "denoise": 2}, True),
        (MILD_NOISE, "RGGB", {}, False),
        (STRONG_NOISE, "RGGB", {"exposure": 2}, False),
        (STRONG_NOISE, X_TRANS, {}, False),
        (STRONG_NOISE, None, {}, False),
    ],
)
def test_band_weights_apply_only_to_bayer_frames_in_band(weights_paths, noise, pattern, settings, is_medium):
    frame, settings = (
        simulate_frame(make_uniform_image(0.03, 64), noise, 1, pattern),
        Settings("neutral", **settings),
    )
    general, banded = (Renderer(path).render(frame, settings) for path in weights_paths)
    assert banded.mean() > general.mean() + 10 if is_medium else np.array_equal(banded, general)


def test_output_is_independent_of_earlier_frames(weights_paths):
    renderer = Renderer(weights_paths[1])
    frames = [
        simulate_frame(make_uniform_image(0.03, 64), noise, 1)
        for noise in (STRONG_NOISE, MILD_NOISE, STRONG_NOISE, MILD_NOISE)
    ]
    for frame in frames:
        images = (r.render(frame, Settings("neutral")) for r in (renderer, Renderer(weights_paths[1])))
        np.testing.assert_array_equal(*images)


def test_noise_outside_all_bands_takes_nearest_band():
    assert (classify_noise_band(1, *NO_NOISE), classify_noise_band(1000, *STRONG_NOISE)) == ("clean", "high")


@pytest.mark.parametrize("band", NOISE_BANDS)
def test_synthetic_noise_falls_in_requested_band(band):
    torch.manual_seed(0)
    sensor = sample_sensor(BatchSampler(400, torch.device("cpu")), 2, band)
    parameters = (values.flatten().tolist() for values in (sensor.gain[:, 1], sensor.shot, sensor.read))
    assert (
        0.65 < np.mean([classify_noise_band(*values) == band for values in zip(*parameters, strict=True)]) < 1
    )
