"""What the service says about its datasets, its operations, their draws and its jobs."""

from typing import Any, Literal

from pydantic import BaseModel

JOB_HEADER = "Batchwell-Job"  # percent-encoded UTF-8
WAITING_HEADER = "Batchwell-Waiting"
MAX_JOB_CHARACTERS = 200


class Progress(BaseModel):
    """Bytes done of a dataset that is being prepared."""

    done: int
    total: int | None


class ColumnInfo(BaseModel):
    """A column, in all the splits that have it. Its shape and dtype are those of one value."""

    kind: Literal["image", "mask", "class", "array", "text"]
    shape: list[int] | None  # None where the samples' differ
    dtype: str
    variants: int  # the most that a sample has
    names: list[str] = []  # of its places, or of its classes unless it is `label`
    buckets: list[tuple[int, int]] = []  # that it needs, if its shape follows them
    splits: list[str]


class DatasetInfo(BaseModel):
    """A dataset as the service knows it. Until it is ready, most fields are empty."""

    name: str
    state: Literal["ready", "absent", "preparing", "failed"]
    image_shape: tuple[int, int, int] | None = None  # None too where the images' sizes differ
    channels: int | None = None
    class_names: list[str] = []
    splits: dict[str, int] = {}
    columns: dict[str, ColumnInfo] = {}
    fingerprint: str | None = None
    provenance: dict[str, Any] = {}
    notes: list[str] = []  # what import had to say, such as files that it did not use
    progress: Progress | None = None
    detail: str | None = None


class Stats(BaseModel):
    """Statistics of each channel, over pixels scaled to [0,1]."""

    mean: list[float]
    std: list[float]
    image_std: list[float]


class ArgumentInfo(BaseModel):
    """One argument of an operation."""

    name: str
    required: bool
    default: Any = None


class OperationInfo(BaseModel):
    """An operation of `ops`. Its arguments are in the order in which they may go by position."""

    kind: str
    description: str
    random: bool
    example: str
    arguments: list[ArgumentInfo]


class SampleDraws(BaseModel):
    """What was done to one sample: functions of torchvision, with their keyword arguments."""

    index: int
    calls: list[tuple[str, dict[str, Any]]]
    mask_calls: list[tuple[str, dict[str, Any]]] | None = (
        None  # v2's functions, if masks are served
    )


class JobInfo(BaseModel):
    """One job's recent use of one dataset."""

    job: str
    user: str | None  # the name of its token
    dataset: str
    samples: int
    samples_per_second: float
    waiting: float | None  # the share of its time that it says it waits for batches
    idle_seconds: int | None  # since its last batch
