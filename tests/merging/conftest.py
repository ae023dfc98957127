import numpy as np
import pytest


@pytest.fixture(scope="session")
def scene(photo):
    """A 203 × 266 part of the photo with fine detail. Neither side is a multiple of a CFA period."""
    return photo[200:403, 180:446].astype(np.float32)
