"""Connections to loopback from a real process of another user."""

import os
import subprocess
from contextlib import contextmanager

import pytest

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start another's process")

_RELAY = 'exec 3<>"/dev/tcp/$0/$1" && echo connected && cat >&3 && head -n 1 <&3'


@contextmanager
def another_users_connection(host, port):
    """It sends what it is given, once its input is closed, and prints the answer's first line."""
    command, pipe = ["bash", "-c", _RELAY, host, str(port)], subprocess.PIPE
    with subprocess.Popen(command, user=54321, cwd="/", stdin=pipe, stdout=pipe) as process:
        try:
            assert process.stdout.readline() == b"connected\n"
            yield process
        finally:
            process.kill()


def status_for_another_user(port, path, method="GET", headers=""):
    request = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n"
    with another_users_connection("127.0.0.1", port) as process:
        return int(process.communicate(request.encode(), 60)[0].split()[1])
