import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

# Test processes already fill the cores, and OpenMP's threads would only spin beside them.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def shared():
    """Camera files and test scenes that may not be committed, kept beside the checkout."""
    directory = ROOT.parent / "shared"
    if not directory.is_dir():
        pytest.skip("the directory of camera files and test scenes is absent")
    return directory


@pytest.fixture(scope="session")
def renderer():
    """A renderer with the default weights."""
    from nightrender import Renderer

    return Renderer()


@pytest.fixture(scope="session")
def photo():
    """A 424 × 640 dusk scene in linear sRGB, which the weights were not trained on."""
    from skimage.data import rocket

    from nightrender.color import srgb_to_linear

    return srgb_to_linear(rocket()[:424] / 255)
