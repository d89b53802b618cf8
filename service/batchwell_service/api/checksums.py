"""Checks a request that has a checksum, and gives its answer one. Other requests need none."""

from starlette.datastructures import Headers, QueryParams
from starlette.types import Message, Scope, Send

from batchwell._core.protocol import checksums
from batchwell._core.protocol.checksums import CHECKSUM_HEADER
from batchwell.errors import BatchwellError


class DamagedRequest(BatchwellError):
    """A request is not what was sent. The client sends it again."""

    status = 400

    def __init__(self, part: str) -> None:
        super().__init__(
            f"the request's {part} does not fit its {CHECKSUM_HEADER}, and so was changed on the "
            "way: send it again, and if that does not help, look at the network and any proxy"
        )


def check_request(scope: Scope, headers: Headers) -> None:
    if (given := headers.get(CHECKSUM_HEADER)) is not None:
        query = QueryParams(scope["query_string"]).multi_items()
        if not checksums.fits_request(given, scope["method"], scope["path"], query):
            raise DamagedRequest("method or URL")


def check_body(headers: Headers, body: bytes | memoryview) -> None:
    if (given := headers.get(CHECKSUM_HEADER)) is not None and not checksums.fits_body(given, body):
        raise DamagedRequest("body")


def with_checksum(send: Send, scope: Scope, headers: Headers) -> Send:
    """Return a `send` that holds an answer back until all that its checksum covers is there."""
    if (asked := headers.get(CHECKSUM_HEADER)) is None:
        return send
    held: list[Message] = []
    has_begun = False

    async def send_with_checksum(message: Message) -> None:
        nonlocal has_begun
        if has_begun:
            return await send(message)
        held.append(message)
        start, *parts = held
        if not parts:
            route = getattr(scope.get("route"), "path", "")
            has_begun = start["status"] == 200 and checksums.gives_frames(route)
        else:
            has_begun = not message.get("more_body")
        if has_begun:
            held.clear()
            own, body = Headers(raw=start["headers"]), (part.get("body", b"") for part in parts)
            checksum = checksums.of_answer(asked, start["status"], own.items(), body)
            header = CHECKSUM_HEADER.lower().encode(), checksum.encode()
            for each in ({**start, "headers": [*own.raw, header]}, *parts):
                await send(each)

    return send_with_checksum
