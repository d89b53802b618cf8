"""Clients that misbehave, and the metrics that show what the service did about them."""

import socket

import httpx
from prometheus_client.parser import text_string_to_metric_families

STREAM = "GET /datasets/shapes/stream?recipe=realnvp&count=99 HTTP/1.1\r\nHost: localhost\r\n\r\n"


def upload(nbytes):
    framing = f"Content-Length: {nbytes}" if nbytes else "Transfer-Encoding: chunked"
    return f"POST /postprocess?dataset=shapes HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n"


def send_and_wait(service, text):
    """Return a socket that has sent this, and takes in next to nothing until it is read."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(60)
    connection.connect(("127.0.0.1", service.port))
    connection.sendall(text.encode())
    return connection


def metrics(service):
    text = httpx.get(f"{service.url}/metrics", timeout=60, verify=False).text
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {
        " ".join([each.name.removeprefix("batchwell_"), *each.labels.values()]): each.value
        for each in samples
    }
