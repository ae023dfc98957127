import pytest

from tests.data.pairs import write_pairs


@pytest.fixture(autouse=True)
def shrink_generated_data(monkeypatch):
    """At their real sizes, generated scenes and validation take longer than these short runs."""
    monkeypatch.setattr("nightrender.training.setup._GENERATED_SCENE_COUNT", 2)
    monkeypatch.setattr("nightrender.training.setup._GENERATED_SCENE_SIZE", 48)
    monkeypatch.setattr("nightrender.data.synthetic.dataset._PROCEDURAL_SIZE", 48)
    monkeypatch.setattr("nightrender.data.synthetic.dataset._VALIDATION_BATCH_COUNT", 1)


@pytest.fixture(scope="session")
def pairs_directory(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"))
