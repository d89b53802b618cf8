"""How fast a trainer has lately taken its batches, and how much of that time it waited."""

_HALF_LIFE_SECONDS = 5.0
# A request reports the waiting, so a stream is cut to last about this long.
_STREAM_SECONDS, _FIRST_STEPS = 10, 8


class Pace:
    """The trainer's thread notes each step, and the prefetch thread reads."""

    def __init__(self) -> None:
        self._steps = self._waited_seconds = self._seconds = 0.0
        self._started = False

    def note_step(self, waited_seconds: float, worked_seconds: float) -> None:
        if not self._started:  # the first step compiles, on both sides
            self._started = True
            return
        seconds = waited_seconds + worked_seconds
        kept = 0.5 ** (seconds / _HALF_LIFE_SECONDS)
        self._steps = self._steps * kept + 1
        self._waited_seconds = self._waited_seconds * kept + waited_seconds
        self._seconds = self._seconds * kept + seconds

    @property
    def wait_share(self) -> float | None:
        return min(1, self._waited_seconds / self._seconds) if self._seconds else None

    @property
    def steps_for_a_stream(self) -> int:
        if not self._seconds:
            return _FIRST_STEPS
        return max(2, int(_STREAM_SECONDS * self._steps / self._seconds))
