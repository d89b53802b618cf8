"""Sizes that are refused before anything is allocated for them."""

import math

from batchwell.errors import TooLarge
from batchwell_service.engine.job import Job
from batchwell_service.pictures.encoding import Grid
from batchwell_service.settings import MIB, Settings

_MAX_RAGGED_DRAW_BYTES = 256 * MIB
_MAX_TEXTS = 1 << 16


def check_response(nbytes: int, settings: Settings, cause: str, way_out: str) -> None:
    if nbytes > (limit := min(settings.max_response_bytes, settings.max_in_flight_bytes)):
        raise TooLarge(
            f"{cause} makes a response of {nbytes:,} bytes, past the limit of {limit:,}: {way_out}"
        )


def check_batch(job: Job, settings: Settings) -> None:
    cause = "positions" if job.selection.positions else f"batch_size={job.selection.batch_size}"
    if job.is_ragged:  # to know its size, it has to be drawn
        most = _MAX_RAGGED_DRAW_BYTES // job.draw_bytes if job.wire == "ragged" else _MAX_TEXTS
        if max(job.sampler.most_rows.values()) > most:
            reason = "wire=ragged and these ops" if job.wire == "ragged" else "text or files"
            raise TooLarge(f"{cause}: with {reason}, ask for up to {most:,}")
    frame_bytes = job.largest_frame_bytes()
    check_response(frame_bytes, settings, cause, "ask for fewer or smaller samples")
    needed = frame_bytes + job.scratch_bytes()
    if needed > settings.max_in_flight_bytes:
        blame = job.image.blame_for_memory() if job.image else ""
        raise TooLarge(
            f"decoding, size and ops need up to {needed:,} bytes of memory for a batch, past the "
            f"limit of {settings.max_in_flight_bytes:,}: make smaller images on the way, ask for "
            f"fewer, or import large images with --ops{blame}"
        )


def checked_grid_pixels(grid: Grid, count: int, height: int, width: int, settings: Settings) -> int:
    pixels = math.prod(grid.shape(count, height, width))
    if pixels > settings.max_grid_pixels:
        raise TooLarge(
            f"{count} images with zoom={grid.zoom} and padding={grid.padding} make a grid of "
            f"{pixels:,} pixels, past the limit of {settings.max_grid_pixels:,}: use fewer, "
            "or a smaller zoom"
        )
    return pixels
