import pytest

from nightrender.encoding import avif
from nightrender.metadata.exif import read_exif
from tests.captures import add_tags, write_capture


@pytest.fixture(scope="package")
def exif(tmp_path_factory):
    """The EXIF of a rotated capture that has a location and serial numbers. It needs exiftool."""
    return read_exif(add_tags(write_capture(tmp_path_factory.mktemp("raw") / "a.dng", orientation=6)))


@pytest.fixture
def force_avif_grid(monkeypatch):
    monkeypatch.setattr(avif, "MAX_SINGLE_IMAGE_PIXELS", 0)
    monkeypatch.setattr(avif, "MAX_CELL_SIZE", 64)
