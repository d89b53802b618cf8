"""Whose a connection is, as the kernel's table and as a search of processes tell it."""

import socket
import struct
from contextlib import closing

import pytest

from batchwell_service.server import peers
from tests.support.network.other_user import another_users_connection, needs_root

# Where the service listens, and where its client connects.
ADDRESSES = [
    ("127.0.0.1", "127.0.0.1"),
    ("127.0.0.2", "127.0.0.2"),
    ("::1", "::1"),
    ("127.0.0.1", "::ffff:127.0.0.1"),
    ("::ffff:127.0.0.1", "127.0.0.1"),
]


@pytest.fixture(params=["table", "processes"])
def is_owner(request):
    with closing(peers.SocketTable()) as table:
        yield table.is_owner if request.param == "table" else peers.is_held_by_own_process


def listen(host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, 0), family=family, dualstack_ipv6=":" in host)


@needs_root
@pytest.mark.parametrize(("ours", "theirs"), ADDRESSES)
def test_only_this_users_connections_are_the_owners(is_owner, ours, theirs):
    with listen(ours) as listener:
        port = listener.getsockname()[1]
        with socket.create_connection((theirs, port)), listener.accept()[0] as accepted:
            assert is_owner(accepted.getpeername(), accepted.getsockname())
        with another_users_connection(theirs, port), listener.accept()[0] as accepted:
            assert not is_owner(accepted.getpeername(), accepted.getsockname())


@pytest.mark.parametrize("ending", ["half closed", "closed", "reset", "listening"])
def test_a_peer_that_is_no_longer_established_is_nobodys(is_owner, ending):
    """The kernel gives a closed socket to root, and for one that is gone it may find a listener."""
    with listen("127.0.0.1") as listener, socket.socket() as successor:
        # A port that `connect` chose might be shared with another test's connection.
        client = socket.create_connection(listener.getsockname(), source_address=("127.0.0.1", 0))
        with client, listener.accept()[0] as accepted:
            ends = accepted.getpeername(), accepted.getsockname()
            if ending in ("reset", "listening"):
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.shutdown(socket.SHUT_WR) if ending == "half closed" else client.close()
            if ending == "listening":
                successor.bind(ends[0])
                successor.listen()
            assert not is_owner(*ends)


def test_other_systems_search_the_processes(monkeypatch):
    with closing(peers.owner_test().__self__) as table:
        assert isinstance(table, peers.SocketTable)
    monkeypatch.setattr("sys.platform", "darwin")
    assert peers.owner_test() is peers.is_held_by_own_process
