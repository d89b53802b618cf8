"""Tells a new run from a late rank, among processes that share no group and no clock.

A rank takes a seat when it begins, and every row records its writer's seat. A rank joins the latest
run if that has the same world size and the rank's seat is free. Otherwise it begins the next run.
"""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import NamedTuple


class Seat(NamedTuple):
    """One rank's place in one run. Runs count from 1."""

    run: int
    rank: int
    world_size: int


class Writer(Enum):
    """Whose some rows are, as a rank that begins sees it."""

    PEER = auto()
    EARLIER_RUN = auto()
    EITHER = auto()  # of this run and gone already, or of a run that this rank never reached


def next_seat(taken: Iterable[Seat], rank: int, world_size: int) -> Seat:
    seats = set(taken)
    latest = max((seat.run for seat in seats), default=0)
    seat = Seat(latest, rank, world_size)
    sizes = {each.world_size for each in seats if each.run == latest}
    return seat if sizes == {world_size} and seat not in seats else seat._replace(run=latest + 1)


def writer_of(theirs: Seat | None, ours: Seat, is_alive: Callable[[Seat], bool]) -> Writer:
    if not theirs or (theirs.run, theirs.world_size) != (ours.run, ours.world_size):
        return Writer.EARLIER_RUN
    return Writer.PEER if is_alive(theirs) else Writer.EITHER


def late_seats(taken: Iterable[Seat], total: int) -> list[Seat]:
    """Return the seats of a first run that are still free, although they have a share."""
    seats = set(taken)
    if {seat.run for seat in seats} != {1}:
        return []
    world_size = max(seats).world_size
    every = (Seat(1, rank, world_size) for rank in range(min(world_size, total)))
    return [seat for seat in every if seat not in seats]
