"""A loopback relay that changes bytes in passing."""

import socket
import socketserver
import threading
from contextlib import suppress


class EditingRelay(socketserver.ThreadingTCPServer):
    """What it passes on is `edit(way, data)`, where the way is `up` to the service, or `down`."""

    daemon_threads, block_on_close = True, False

    def __init__(self, service, edit=lambda _way, data: data):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.service, self.edit = service, edit
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Flip:
    """An edit that notes the bytes of each way, and flips one bit at a place in one of them."""

    def __init__(self, way=None, place=0, bit=0):
        self._way, self._place, self._bit = way, place, bit
        self.seen, self.is_done = {"up": b"", "down": b""}, False

    def __call__(self, way, data):
        at, data = self._place - len(self.seen[way]), bytearray(data)
        self.seen[way] += data
        if way == self._way and 0 <= at < len(data):
            data[at] ^= 1 << self._bit
            self.is_done = True
        return data


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.service.port)) as upstream:
            edit = self.server.edit  # an earlier connection's last bytes are not a later edit's
            arguments = edit, "up", self.request, upstream
            (requests := threading.Thread(target=_pass_on, args=arguments, daemon=True)).start()
            _pass_on(edit, "down", upstream, self.request)
            requests.join()


def _pass_on(edit, way, source, target):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(edit(way, data))
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
