"""Regression bounds on the artifacts that real noise causes. docs/quality.md has the measured values."""

import pytest

from testkit import artifacts
from testkit.dng import X_TRANS


@pytest.mark.parametrize(
    ("band", "pattern", "max_error"),
    [
        ("clean", "RGGB", 2),
        ("low", "RGGB", 2.5),
        ("medium", "RGGB", 8),
        ("high", "RGGB", 11),
        ("medium", X_TRANS, 9),
    ],
)
def test_correlated_noise_is_suppressed(renderer, band, pattern, max_error):
    assert artifacts.measure_correlated_noise(renderer, band, pattern) < max_error


@pytest.mark.parametrize("band", artifacts.NOISE_LEVELS)
@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS, None])
def test_hot_pixel_pairs_are_removed(renderer, band, pattern):
    max_error = {"clean": 1.5, "low": 1.5, "medium": 5 if pattern == X_TRANS else 4, "high": 5}[band]
    assert artifacts.measure_hot_pixel_pairs(renderer, band, pattern) < max_error


@pytest.mark.parametrize("band", artifacts.NOISE_LEVELS)
@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS, None])
def test_adjacent_hot_pixels_are_suppressed(renderer, band, pattern):
    max_error = {"clean": 4, "low": 4, "medium": 10, "high": 10}[band]
    assert artifacts.measure_hot_pixel_pairs(renderer, band, pattern, distance=1) < max_error


@pytest.mark.parametrize("band", artifacts.NOISE_LEVELS)
@pytest.mark.parametrize("pattern", ["RGGB", X_TRANS, None])
def test_clipped_channel_leaves_no_grid(renderer, band, pattern):
    assert artifacts.measure_clipping_grid(renderer, band, pattern) < 1.5


def test_false_light_between_faint_stars_is_below_noise(renderer):
    _, false_light = artifacts.measure_faint_stars(renderer, "medium")
    assert false_light < 0.7
