"""Tells whether a connection from this machine was made by the user that runs the service."""

import errno
import os
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, NamedTuple

from batchwell_service.system.shortages import raise_if_shortage

# Takes the peer's address and ours, as the accepted socket gives them.
OwnerTest = Callable[[tuple[Any, ...], tuple[Any, ...]], bool]

# From sock_diag(7) and netlink(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _NLMSG_ERROR = 4, 20, 1, 2
_ESTABLISHED, _LISTEN, _ANY = 1, 10, 0xFFFFFFFF
_HEADER = struct.Struct("=IHHII")  # length, type, flags, sequence, sender
_REQUEST = struct.Struct("=BBxxI")  # family, protocol, states
_ENDS = struct.Struct("!HH16s16s4xII")  # two ports, two addresses, any interface, a cookie
_ANSWER = struct.Struct("=xB62xI")  # state, uid


class _End(NamedTuple):
    """One end of a TCP connection."""

    host: IPv4Address | IPv6Address
    port: int

    @classmethod
    def of(cls, address: tuple[Any, ...]) -> "_End":
        """Of one IPv4 connection, either side may see the addresses as ::ffff:127.0.0.1."""
        host = ip_address(address[0])
        return cls(getattr(host, "ipv4_mapped", None) or host, address[1])


class SocketTable:
    """Linux's table of sockets. A look-up is one probe of a hash table. One thread may use it."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError(errno.EAFNOSUPPORT, "only Linux has sock_diag")
        self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
        # A kernel without tcp_diag answers that it knows no such socket, whichever is asked for.
        with socket.create_server(("127.0.0.1", 0)) as known:
            found = self._find(_End.of(known.getsockname()), _End.of(("0.0.0.0", 0)))
        if found != (_LISTEN, os.geteuid()):
            self.close()
            raise OSError(errno.EPROTONOSUPPORT, "this kernel does not describe its sockets")

    def is_owner(self, peer: tuple[Any, ...], ours: tuple[Any, ...]) -> bool:
        """The state matters: a socket that has been closed is reported as root's."""
        return self._find(_End.of(peer), _End.of(ours)) == (_ESTABLISHED, os.geteuid())

    def close(self) -> None:
        self._kernel.close()

    def _find(self, local: _End, remote: _End) -> tuple[int, ...] | None:
        """Return the state and the uid of the socket with these ends."""
        family = socket.AF_INET if local.host.version == 4 else socket.AF_INET6
        request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ANY) + _ENDS.pack(
            local.port, remote.port, local.host.packed, remote.host.packed, _ANY, _ANY
        )
        length = _HEADER.size + len(request)
        self._kernel.send(
            _HEADER.pack(length, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0) + request
        )
        answer = self._kernel.recv(4096)
        if _HEADER.unpack_from(answer)[1] != _NLMSG_ERROR:
            return _ANSWER.unpack_from(answer, _HEADER.size)
        code = -struct.unpack_from("=i", answer, _HEADER.size)[0]
        raise_if_shortage(OSError(code, os.strerror(code)))
        return None


def is_held_by_own_process(peer: tuple[Any, ...], ours: tuple[Any, ...]) -> bool:
    """Search this user's processes for the peer's socket. It needs no privilege on any system."""
    import psutil  # type: ignore[import-untyped]

    user, ends = psutil.Process().username(), (_End.of(peer), _End.of(ours))
    for process in psutil.process_iter():
        with suppress(psutil.Error):  # it has ended, or is not ours to look into
            held = process.net_connections("tcp") if process.username() == user else ()
            established = (each for each in held if each.status == psutil.CONN_ESTABLISHED)
            if any((_End.of(each.laddr), _End.of(each.raddr)) == ends for each in established):
                return True
    return False


def owner_test() -> OwnerTest:
    try:
        return SocketTable().is_owner
    except OSError:  # macOS, Windows, and sandboxes that only imitate Linux
        return is_held_by_own_process
