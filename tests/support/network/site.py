"""A web server on loopback that has one file, and obeys Range and If-Range as RFC 9110 says."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Site(ThreadingHTTPServer):
    """Each of `turns` is a dict for one request, in order. Later requests are served plainly.

    `data` and `headers` replace the file's from then on. For that request alone, `status` is sent
    in its place, `cut` ends the connection after so many bytes, `most` limits a range, and
    `careless` ignores If-Range.
    """

    def __init__(self, data, headers=(), turns=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.data, self.headers, self.turns, self.requests = data, dict(headers), list(turns), []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def asked(self, header):
        return [headers[header] for _, headers in self.requests]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append((self.path, self.headers))
        turn = site.turns.pop(0) if site.turns else {}
        site.data = data = turn.get("data", site.data)
        site.headers = headers = turn.get("headers", site.headers)
        current = None, headers.get("ETag"), headers.get("Last-Modified")
        if "status" in turn:
            return self._send(turn["status"], headers, b"")
        if self.headers["Range"] and (turn.get("careless") or self.headers["If-Range"] in current):
            if (start := int(self.headers["Range"][6:-1])) >= len(data):
                return self._send(416, headers, b"")
            body = data[start:][: turn.get("most")]
            span = {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{len(data)}"}
            return self._send(206, headers | span, body, turn.get("cut"))
        self._send(200, headers, data, turn.get("cut"))

    def _send(self, status, headers, body, cut=None):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass
