"""A download site on loopback. The first part of a URL's path says how it misbehaves."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Mirror(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.requests, self.headers = folder, [], []
        self.release = threading.Event()  # lets `stalls` end and `held` go on
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def url(self, manner):
        return f"http://127.0.0.1:{self.server_port}/{manner}"

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        _, manner, _, file = self.path.partition("?")[0].split("/")
        self.server.requests.append(manner)
        self.server.headers.append(self.headers)
        self.close_connection = True
        if manner == "forbids":
            return self.send_error(403)
        data = (self.server.folder / file).read_bytes()
        data = data[::-1] if manner == "lies" else data
        if manner == "dribbles":
            return self._send_in_chunks(data)
        if manner in ("cuts", "works") and (asked := self.headers["Range"]):
            return self._send_from(
                int(asked[6:-1]), data, len(data) // 4 if manner == "cuts" else None
            )
        half = len(data) // 2
        self.send_response(200)
        self.send_header("Content-Length", 1 << 40 if manner == "floods" else len(data))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(data[:half])
            if manner in ("stalls", "held"):
                self.server.release.wait()
            if manner not in ("stalls", "truncates", "cuts"):
                self.wfile.write(data[half:])

    def _send_from(self, start, data, most):
        if start >= len(data):
            return self.send_error(416)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        self.send_header("Content-Length", len(data) - start)
        self.end_headers()
        self.wfile.write(data[start:][:most])

    def _send_in_chunks(self, data):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with suppress(OSError):
            for start in [*range(0, len(data), 16), len(data)]:
                chunk = data[start : start + 16]
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def log_message(self, *_):
        pass
