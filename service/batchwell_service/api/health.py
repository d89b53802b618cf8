"""Routes for load balancers and monitors."""

from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel

from batchwell.version import __version__
from batchwell_service.api.service import Service

router = APIRouter(tags=["operations"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    version: str = __version__
    backend: str


class Readiness(BaseModel):
    status: Literal["ready"] = "ready"


@router.get("/health")
async def health(request: Request) -> Health:
    """Liveness, the version, and the back end that makes the batches."""
    return Health(backend=Service.of(request).engine.backend.name)


@router.get("/ready")
async def ready() -> Readiness:
    """Readiness, whatever the datasets' state. The kernels compile before the port opens."""
    return Readiness()
