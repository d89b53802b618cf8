"""`python -m batchwell_service.healthcheck` fails unless this machine's service is ready."""

import http.client
import ssl
import sys

from batchwell_service.settings import Settings

if __name__ == "__main__":
    settings = Settings.from_flags()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    connection = http.client.HTTPConnection(host, settings.port, timeout=5)
    if settings.tls_cert:  # which names the public host, and not this address
        unverified = ssl._create_unverified_context()
        connection = http.client.HTTPSConnection(host, settings.port, timeout=5, context=unverified)
    try:
        connection.request("GET", "/ready")
        sys.exit(connection.getresponse().status != 200)
    except OSError as error:
        sys.exit(f"error: {error}")
