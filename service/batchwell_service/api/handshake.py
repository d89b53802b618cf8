"""Names the protocol in every response, and refuses batchwell's client if it has another."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batchwell._core.protocol.handshake import AGENT, PROTOCOL, PROTOCOL_HEADER, mismatch
from batchwell.errors import VersionMismatch
from batchwell.version import __version__
from batchwell_service.api.errors import problem

_HEADER = PROTOCOL_HEADER.lower().encode(), str(PROTOCOL).encode()


class Handshake:
    """Other programs, such as curl, need name no protocol."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_protocol(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], _HEADER]}
            await send(message)

        headers, answer = Headers(scope=scope), self._app
        agent = headers.get("user-agent", "")
        if agent.startswith(AGENT) and headers.get(PROTOCOL_HEADER) != str(PROTOCOL):
            answer = problem(VersionMismatch(mismatch(agent.removeprefix(AGENT), __version__)))
        await answer(scope, receive, send_with_protocol)
