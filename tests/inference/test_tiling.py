from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

from nightrender import DeviceError, Renderer, Settings
from nightrender.arrays import HOST
from nightrender.frame import Rect
from nightrender.inference.tiling import TiledInference
from nightrender.weights.config import InputKind
from nightrender.weights.graphs import NetworkInput
from testkit.dng import X_TRANS
from testkit.simulate import STRONG_NOISE, compute_psnr, make_uniform_image, simulate_frame


@dataclass
class CoordinateNetwork:
    """A tile reader and backend that outputs each pixel's (y, x, x), plus an offset that varies by tile."""

    shape: tuple[int, int]
    offset: float = 0
    halo: int = 16
    margin: int = 8
    band, patch_size, thread_count, device, space = None, 8, 2, "mock", HOST

    def read_tile(self, rect):
        return NetworkInput(InputKind.PACKED, np.mgrid[rect.slices].astype(np.float32)[None, [0, 1, 1]])

    read_patch = read_tile

    def compute_attention(self, patches, band):
        return []

    def infer_tile(self, tile, attention, band):
        return tile.samples + self.offset * (tile.samples[0, :2, 0, 0] > 0).sum()

    def assemble_region(self, tile_size, region=None):
        region = region or Rect(0, 0, *self.shape)
        result, write_counts = np.zeros((3, *self.shape)), np.zeros(self.shape, int)
        inference = TiledInference(self, self, region, tile_size, scale=1)
        with ThreadPoolExecutor(2) as executor:
            for tile in inference.generate_tiles(executor, lambda rgb, *_: rgb):
                result[:, *tile.rect.slices] = tile.rgb
                write_counts[tile.rect.slices] += 1
        inference.check_finite()
        assert (write_counts[region.slices] == 1).all() and write_counts.sum() == region.height * region.width
        return result[:2, *region.slices]


@pytest.mark.parametrize(("halo", "margin"), [(8, 8), (16, 8), (16, 0)])
def test_tiles_cover_any_region_once_at_the_right_coordinates(halo, margin):
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape = rng.integers(1, 200, 2)
        start = rng.integers(shape) * rng.integers(2)
        region = Rect(*start.tolist(), *rng.integers(1, shape - start + 1).tolist())
        network = CoordinateNetwork(tuple(shape.tolist()), halo=halo, margin=margin)
        actual = network.assemble_region(int(rng.integers(32, 120)), region)
        np.testing.assert_allclose(actual, np.mgrid[region.slices], atol=1e-4)


def test_disagreeing_tiles_are_cross_faded():
    error = CoordinateNetwork((128, 128), offset=1).assemble_region(64)[0] - np.indices((128, 128))[0]
    assert np.ptp(error) == pytest.approx(2)
    assert max(np.abs(np.diff(error, axis=axis)).max() for axis in (0, 1)) < 0.1


def test_non_finite_output_raises_device_error():
    with pytest.raises(DeviceError, match="not finite"):
        CoordinateNetwork((128, 128), offset=np.nan).assemble_region(64)


@pytest.mark.parametrize("pattern", ["GBRG", X_TRANS])
def test_small_and_large_tiles_agree(photo, renderer, pattern):
    frame = simulate_frame(photo, STRONG_NOISE, stops=2, pattern=pattern)
    assert compute_psnr(Renderer(tile=256).render(frame), renderer.render(frame)) > 45


@pytest.mark.parametrize("stops", [1.8, 2.3])  # just below the noisiest band, and in it
def test_flat_noisy_sky_has_no_tile_grid(stops):
    frame = simulate_frame(make_uniform_image((0.03, 0.04, 0.08), 768), STRONG_NOISE, stops=stops)
    sky = Renderer(tile=128).render(frame, Settings(look="neutral"), depth=32)[..., 1] * 255
    for profile in (sky.mean(0), sky.mean(1)):
        # Neither the tiles' period nor the wavelets' stands out by half an 8-bit step.
        assert np.ptp(profile[64:-64].reshape(-1, 16).mean(0)) < 0.5
        assert np.abs(np.diff(profile[16:-16])).max() < 0.5
