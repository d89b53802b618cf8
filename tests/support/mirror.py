"""A download site on loopback. The first part of a URL's path says how it misbehaves."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Mirror(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.requests = folder, []
        self.release = threading.Event()  # lets `stalls` end and `held` go on
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def url(self, manner):
        return f"http://127.0.0.1:{self.server_port}/{manner}"

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, manner, _, file = self.path.split("/")
        self.server.requests.append(manner)
        if manner == "forbids":
            return self.send_error(403)
        data = (self.server.folder / file).read_bytes()
        data, half = data[::-1] if manner == "lies" else data, len(data) // 2
        self.send_response(200)
        self.send_header("Content-Length", 1 << 40 if manner == "floods" else len(data))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(data[:half])
            if manner in ("stalls", "held"):
                self.server.release.wait()
            if manner not in ("stalls", "truncates"):
                self.wfile.write(data[half:])

    def log_message(self, *_):
        pass
