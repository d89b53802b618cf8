"""A loopback relay in front of a service, which misbehaves partway through a response."""

import socket
import socketserver
import threading
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    """Each of `faults` is `(bytes, action)`, for one connection that carries that many bytes.

    The action is called there with the relay. What it returns is sent, and the connection is cut.
    """

    daemon_threads, block_on_close = True, False

    def __init__(self, service, faults=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.service, self.faults = service, list(faults)
        self.closing, self.stalled = threading.Event(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


def cut(_relay):
    pass


def stall(relay):
    relay.stalled.set()
    relay.closing.wait()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        address = "127.0.0.1", self.server.service.port
        with suppress(OSError), socket.create_connection(address) as upstream:
            threading.Thread(target=self.pass_requests, args=[upstream], daemon=True).start()
            sent, faults = 0, self.server.faults
            while data := upstream.recv(1 << 16):
                if faults and sent + len(data) > faults[0][0]:
                    after, action = faults.pop(0)
                    self.request.sendall(data[: max(after - sent, 0)])
                    self.request.sendall(action(self.server) or b"")
                    break
                self.request.sendall(data)
                sent += len(data)
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)

    def pass_requests(self, upstream):
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)


def answer(status, body=b"<html>a proxy</html>", headers=""):
    """Return an action, for a fault at byte 0, that answers in the service's place."""
    return lambda _relay: f"HTTP/1.1 {status} Odd\r\n{headers}\r\n".encode() + body
