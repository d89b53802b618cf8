import pytest

from batchwell._dataloader import notices, stand_in, tasks


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("dataloader")


@pytest.fixture(autouse=True)
def cache(shared_home, monkeypatch):
    """The tests of one process share one private service."""
    monkeypatch.setenv("BATCHWELL_HOME", str(shared_home))
    monkeypatch.setenv("BATCHWELL_URL", "http://127.0.0.1:9")  # which nothing may use
    monkeypatch.setattr(
        "torch.utils.data.DataLoader.check_worker_number_rationality", lambda _: None
    )
    notices.say_once_why.cache_clear()
    return shared_home / "cache"


@pytest.fixture
def served(monkeypatch, caplog):
    """Fails the test if a batch of ours was made by the dataset's own code."""

    def refuse(*_):
        raise AssertionError("the service did not make this batch")

    monkeypatch.setattr(tasks, "own_items", refuse)
    monkeypatch.setattr(stand_in, "own_items", refuse)
    yield
    assert not [each for each in caplog.get_records("call") if "torch's loader" in each.message]
