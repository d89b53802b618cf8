"""The same application as replicas on Ray Serve: `serve run deploy/ray.yaml`."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from ray import serve
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batchwell_service.api.app import create_app
from batchwell_service.settings import MIB, Settings


def build(arguments: "Mapping[str, str]") -> Any:  # Ray trips on a generic class in Python 3.10
    """Take `replicas`, and `cpus` and `gpus` for each. Settings come from `BATCHWELL_*`."""
    _settings()  # so that a mistake shows here, and not in a replica's log
    resources = {
        "num_cpus": float(arguments.get("cpus", 1)),
        "num_gpus": float(arguments.get("gpus", 0)),
    }

    def create_replica() -> FastAPI:
        app = create_app(replica_settings(resources["num_gpus"]))
        app.add_middleware(_BodiesAsBytes)
        return app

    @serve.deployment(
        num_replicas=int(arguments.get("replicas", 2)),
        ray_actor_options=resources,
        max_ongoing_requests=32,
    )
    @serve.ingress(create_replica)
    class Batchwell:
        """One replica. Ray names the deployment after this class."""

    return Batchwell.bind()  # type: ignore[attr-defined]


def _settings() -> Settings:
    settings = Settings.from_flags()
    settings.require_access_choice("Ray's proxy may be open to other machines")
    if "max_stream_bytes" in settings.model_fields_set:
        return settings
    # Ray queues a whole response without back-pressure, so each is kept small.
    return settings.model_copy(update={"max_stream_bytes": 16 * MIB})


def replica_settings(gpus: float) -> Settings:
    """Ray hides no GPU from a replica that was given none, so `auto` would take the first."""
    settings = _settings()
    without_gpu = not gpus and settings.device == "auto"
    return settings.model_copy(update={"device": "cpu"}) if without_gpu else settings


class _BodiesAsBytes:
    """Ray pickles each message, and a memoryview cannot be pickled."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_bytes(message: Message) -> None:
            await send(
                {**message, "body": bytes(message["body"])} if "body" in message else message
            )

        await self._app(scope, receive, send_bytes)
