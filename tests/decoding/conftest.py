import numpy as np
import pytest

from nightrender.decoding import read_frame
from testkit.dng import write_dng


@pytest.fixture
def rng():
    return np.random.default_rng(4)


@pytest.fixture
def samples(rng):
    """A 12-bit mosaic of uniform random values."""
    return rng.integers(100, 3000, (48, 72), dtype=np.uint16)


@pytest.fixture
def decode_dng(tmp_path):
    """Return a function that writes a DNG and decodes it."""
    return lambda samples, **options: read_frame(write_dng(tmp_path / "capture.dng", samples, **options))


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes bytes to a file and returns its path."""

    def write_bytes(data, name="capture.raw"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write_bytes
