import numpy as np
import pytest

from nightrender import Settings, UsageError

INVALID_VALUES = {
    "exposure": [None, "1", float("nan"), 11, True],
    "size": [10.5, 0, "big"],
    "wb": [None, "tungsten", 100],
    "look": ["day", None],
    "sharpen": [-0.1, 3],
    "preview": ["yes"],
    "crop": [(0, 0, 10), (0, 0, 0, 5), (-1, 0, 5, 5), (0, 0, 1.5, 2), "0,0,5,5"],
    "dark_frame": [3, ["a.dng", None]],
    "lens": ["on"],
}


@pytest.mark.parametrize(("name", "value"), [(k, v) for k, values in INVALID_VALUES.items() for v in values])
def test_invalid_value_is_refused_by_name(name, value):
    with pytest.raises(UsageError, match=name):
        Settings(**{name: value})


def test_numpy_numbers_and_lists_are_accepted():
    settings = Settings(
        exposure=np.float32(0.5), size=np.int64(100), crop=[1, 2, 3, 4], dark_frame=["a", "b"]
    )
    assert (settings.size, settings.crop, settings.dark_frame_paths) == (100, (1, 2, 3, 4), ("a", "b"))
    assert hash(settings) == hash(Settings(exposure=0.5, size=100, crop=(1, 2, 3, 4), dark_frame=("a", "b")))
