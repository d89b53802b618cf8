"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from fastapi import FastAPI

from batchwell.errors import BatchwellError
from batchwell.version import __version__
from batchwell_service.api import errors
from batchwell_service.api.gate import Gate
from batchwell_service.api.openapi import complete_openapi
from batchwell_service.api.routes import batches, datasets, health, page
from batchwell_service.api.service import Service
from batchwell_service.settings import Settings

_HOUSEKEEPING_SECONDS, _TOKENS_SECONDS, _SWEEPING_SECONDS = 10, 1, 60


def create_app(
    settings: Settings | None = None, warm: bool = True, private: bool = False
) -> FastAPI:
    """Build the application. A `warm` one compiles its kernels now, so that no request waits.

    A `private` one serves only batches, and so can start without torch.
    """
    app = FastAPI(
        title="batchwell",
        summary="Preprocessed image batches over HTTP. A batch is a pure function of its URL.",
        version=__version__,
        docs_url=None,  # FastAPI's own pages load from a CDN
        redoc_url=None,
        lifespan=_lifespan,
    )
    app.state.service = Service(settings or Settings.from_flags(), warm)
    app.exception_handler(BatchwellError)(errors.handle)
    app.exception_handler(MemoryError)(errors.handle_no_memory)
    app.exception_handler(OSError)(errors.handle_system_error)
    app.add_middleware(Gate, service=app.state.service)
    app.include_router(batches.router)
    app.include_router(datasets.router)
    if not private:
        from batchwell_service.api.routes import pictures, writes

        for routes in (pictures, writes, health, page):
            app.include_router(routes.router)
        complete_openapi(app, app.state.service.settings)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    async def repeat(chore: Callable[[], None], seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            await asyncio.to_thread(chore)

    service: Service = app.state.service
    chores = [(service.library.store.opened.release_removed, _HOUSEKEEPING_SECONDS)]
    chores.append((service.drafts.sweep, _SWEEPING_SECONDS))
    if token_file := service.access.token_file:
        chores.append((token_file.refresh, _TOKENS_SECONDS))
    tasks = [asyncio.create_task(repeat(*chore)) for chore in chores]
    yield
    for task in tasks:
        task.cancel()
