"""What can go wrong. The service raises these, and the client raises them again by status."""


class BatchwellError(Exception):
    """The root of every error that batchwell raises."""

    status = 500


class Unauthorized(BatchwellError):
    """The token is missing or wrong."""

    status = 401


class NotFound(BatchwellError):
    """An unknown dataset, or a step past the end of the epoch."""

    status = 404


class FingerprintMismatch(BatchwellError):
    """The replica lacks the version of the data that was asked for, or ranks hold two."""

    status = 409


class TooLarge(BatchwellError):
    """Something is past a stated limit."""

    status = 413


class InvalidInput(BatchwellError, ValueError):
    """An unknown or contradictory parameter, a bad body, or a file that cannot be imported."""

    status = 422


class DatasetUnavailable(BatchwellError):
    """The dataset is known, but could not be had."""

    status = 424


class VersionMismatch(BatchwellError):
    """The client and the service have versions that do not work together."""

    status = 426


class ListNeeded(BatchwellError):
    """The replica does not hold the list that a hash names. The client then posts it."""

    status = 428


class Busy(BatchwellError):
    """The service is preparing the dataset or is overloaded. The same request will work later."""

    status = 503

    def __init__(self, detail: str, progress: tuple[int, int | None] | None = None) -> None:
        super().__init__(detail)
        self.progress = progress  # bytes done, and in all, while a dataset is being prepared


class Unreachable(BatchwellError):
    """No replica gave a good answer for `retry_for` seconds."""


class ProtocolError(BatchwellError):
    """The answer is cut short, or is not batchwell's."""


class StateMismatch(BatchwellError, ValueError):
    """A loader state, another rank or collected samples belong to other settings or models."""

    status = 412


class AlreadyExists(InvalidInput, FileExistsError):
    """An export or a write would overwrite something."""

    status = 423


class Incomplete(BatchwellError, TimeoutError):
    """A rank left its share of samples unfinished, or the whole was not there in time."""


class StepFailed(BatchwellError):
    """A step of a transform that a loader runs itself raised an error, or its worker died."""


def error_for(status: int, detail: str) -> BatchwellError:
    """Return the error that an HTTP status stands for."""
    kinds: list[type[BatchwellError]] = [*BatchwellError.__subclasses__(), AlreadyExists]
    for kind in kinds:
        if kind.__module__ == __name__ and kind.status == status < 500:
            return kind(detail)
    return BatchwellError(f"HTTP {status}: {detail}")
