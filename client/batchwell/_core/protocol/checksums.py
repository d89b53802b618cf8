"""The header that shows whether a request and its answer arrived as they were sent.

A request's is `LENGTH-BODY-WHOLE`, and an answer's is one hash, which covers the request's too.
Both are of what a message means and not of its bytes, since a proxy may spell it anew.

A request's covers the method, the path, the parameters and the body. If it does not fit, the
service answers 400. An answer's covers the status, the `Batchwell-` headers, and any body but
frames, which end in checksums of their own. After any misfit the client asks again.

A proxy may encode the URL anew, reorder the parameters, and add or strip a prefix of the path. It
must pass the `Batchwell-` headers on, both ways, and must not change a parameter or a body.

A proxy may also rewrite the token, `Host` and `Content-Length`, so no checksum covers them. Instead
the client believes a 401, 403, 407, 413 or 426 only when it comes twice in a row. A flip in
`Batchwell-Job` or `Batchwell-Waiting` is not noticed, and changes no batch. The checksums guard
against accidents. Against tampering, use TLS.
"""

import json
import posixpath
import re
from collections.abc import Iterable

import xxhash

from batchwell._core.protocol.handshake import PROTOCOL_HEADER

CHECKSUM_HEADER = "Batchwell-Checksum"

Pairs = Iterable[tuple[str, str]]

_OF_A_REQUEST = re.compile("([0-9]{1,6})-([0-9a-f]{16})-[0-9a-f]{16}")
_ROUTE_OF_FRAMES = re.compile("/datasets/[^/]*/(batch|stream)")
_UNCOVERED = CHECKSUM_HEADER.lower(), PROTOCOL_HEADER.lower()


def gives_frames(path: str) -> bool:
    """Frames have checksums of their own, so the header leaves such a body out."""
    return bool(_ROUTE_OF_FRAMES.fullmatch(path))


def of_request(method: str, path: str, query: Pairs, body: bytes) -> str:
    """The path and the query are not percent-encoded."""
    return _of_request(method, posixpath.normpath(path), query, xxhash.xxh3_64_hexdigest(body))


def fits_request(checksum: str, method: str, path: str, query: Pairs) -> bool:
    """Only the path's last LENGTH characters count, since a proxy may mount it under a prefix."""
    if not (parts := _OF_A_REQUEST.fullmatch(checksum)):
        return False
    end_of_path = posixpath.normpath(path)[-int(parts[1]) :]
    return checksum == _of_request(method, end_of_path, query, parts[2])


def fits_body(checksum: str, body: bytes | memoryview) -> bool:
    return f"-{xxhash.xxh3_64_hexdigest(body)}-" in checksum


def of_answer(asked: str, status: int, headers: Pairs, body: Iterable[bytes]) -> str:
    """`asked` is the request's checksum. Of the headers, only batchwell's own count."""
    named = ((name.lower(), text) for name, text in headers)
    ours = [
        pair for pair in named if pair[0].startswith("batchwell-") and pair[0] not in _UNCOVERED
    ]
    hashed = xxhash.xxh3_64(json.dumps([asked, status, sorted(ours)]).encode())
    for part in body:
        hashed.update(part)
    return hashed.hexdigest()


def _of_request(method: str, path: str, query: Pairs, of_body: str) -> str:
    whole = json.dumps([method, path, sorted(query), of_body]).encode()
    return f"{len(path)}-{of_body}-{xxhash.xxh3_64_hexdigest(whole)}"
