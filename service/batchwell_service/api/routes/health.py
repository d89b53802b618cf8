"""Routes for load balancers, monitors and admins."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from batchwell._core.protocol.descriptions import JobInfo
from batchwell.version import __version__
from batchwell_service.api.service import Service

router = APIRouter(tags=["operations"])


class Health(BaseModel):
    """The answer to /health."""

    status: Literal["ok"] = "ok"
    version: str = __version__
    backend: str


class Readiness(BaseModel):
    """The answer to /ready."""

    status: Literal["ready"] = "ready"


@router.get("/health")
async def health(request: Request) -> Health:
    """Liveness, the version, and the back end that makes the batches."""
    return Health(backend=Service.of(request).engine.backend.name)


@router.get("/ready")
async def ready() -> Readiness:
    """Readiness, whatever the datasets' state. The kernels compile before the port opens."""
    return Readiness()


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """Counters and gauges in Prometheus' text format."""
    text = generate_latest(Service.of(request).metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@router.get("/jobs")
async def jobs(request: Request) -> list[JobInfo]:
    """Each recent job's user, dataset, rate and share of waiting, as this replica saw them."""
    return Service.of(request).jobs.recent()
