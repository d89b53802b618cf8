import uuid

import pytest

from batchwell_service.store.store import Store


@pytest.fixture
def name(home, client):
    """A name in the shared service's store, which is free again afterwards."""
    yield (name := uuid.uuid4().hex)
    client.discard(name)
    if name in Store(home).names():
        Store(home).remove(name)
