import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

from nightrender.arrays import HOST
from nightrender.inference.torch_backend import TorchSpace
from nightrender.interpolation import sample_grid


@pytest.mark.parametrize("space", [HOST, TorchSpace(torch.device("cpu"))])
def test_sampled_grid_matches_scipy(space):
    """The windows cover varying and constant parts of the grid, and reach past its edges."""
    rng = np.random.default_rng(0)
    grid = rng.random((2, 9, 14), np.float32)
    grid[..., 7:] = 0.5
    for _ in range(200):
        rows, columns = (rng.uniform(-4, length + 2) + rng.uniform(0, 3, 5) for length in grid.shape[1:])
        positions = np.meshgrid(rows, columns, indexing="ij")
        expected = [map_coordinates(plane, positions, order=1, mode="nearest") for plane in grid]
        np.testing.assert_allclose(sample_grid(grid, rows, columns, space), expected, atol=1e-5)
