"""What the commands print."""

from typing import TYPE_CHECKING, Any

from batchwell._core.protocol.descriptions import ColumnInfo, DatasetInfo, JobInfo
from batchwell._core.schema import DEFAULT_COLUMNS
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.system.terminal import printable

if TYPE_CHECKING:
    from batchwell_service.ingest.importer import Built

_JOB_COLUMNS = 40


def show_listed(info: DatasetInfo) -> None:
    line = f"{info.name:<16} {info.state:<8} {_shape(info):<10} {_splits(info.splits)}"
    if info.state == "failed":
        line = f"{line.rstrip()}   `batchwell info {info.name}` says why"
    print(printable(line.rstrip()))


def job_lines(jobs: list[JobInfo]) -> list[str]:
    if not jobs:
        return ["no job has asked for a batch lately"]
    rows = [("JOB", "USER", "DATASET", "SAMPLES/S", "WAITING", "LAST BATCH")]
    rows += [
        (
            _shortened(printable(job.job)),
            printable(job.user or "-"),
            printable(job.dataset),
            _rate(job),
            "-" if job.waiting is None else f"{job.waiting:.0%}",
            "none yet" if job.idle_seconds is None else f"{job.idle_seconds} s ago",
        )
        for job in jobs
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip("<<<>>>", widths, strict=True)]
    return ["  ".join(map(format, row, formats)) for row in rows]


def _rate(job: JobInfo) -> str:
    if not (rate := job.samples_per_second):
        return "-" if job.idle_seconds is None else "stopped"
    return f"{rate:.2g}" if rate < 10 else f"{rate:,.0f}"


def _shortened(name: str) -> str:
    return name if len(name) <= _JOB_COLUMNS else f"{name[: _JOB_COLUMNS - 3]}..."


def show_dataset(info: DatasetInfo) -> None:
    show_row(info.name, info.state if info.detail is None else f"{info.state}: {info.detail}")
    if info.state != "ready":
        return
    _show_contents(info)
    _show_origin(info.provenance, info.notes)


def show_dry_run(name: str, built: "Built") -> None:
    info = built.manifest.info(name)
    show_row(name, "not stored: this is a dry run")
    _show_contents(info)
    for split, counts in built.tally.labels.items() if info.class_names else ():
        names = [*info.class_names, "unlabelled"]
        tallies = [f"{names[label]} {counts[label]:,}" for label in sorted(counts)]
        show_row(split, first_few(tallies, 10))
    _show_origin(info.provenance, info.notes)


def _show_contents(info: DatasetInfo) -> None:
    show_row("splits", _splits(info.splits))
    if info.channels:
        show_row("shape", _shape(info))
    show_row("classes", _classes(info.class_names))
    for name, column in info.columns.items():
        if name not in DEFAULT_COLUMNS:
            show_row("column", f"{name}: {_holding(column, len(info.splits))}")
    show_row("fingerprint", str(info.fingerprint))


def _holding(column: ColumnInfo, splits: int) -> str:
    facts: list[str] = [column.kind]
    if column.kind not in ("text", "class"):
        shape = "mixed sizes" if column.shape is None else "x".join(map(str, column.shape))
        facts.append(f"{column.dtype} {shape}".strip())
    if column.variants > 1:
        facts.append(f"{'up to ' * (column.kind == 'text')}{column.variants} variants")
    if column.names:
        facts.append(f"for {first_few(column.names, 5)}")
    if len(column.splits) < splits:
        facts.append(f"only in {', '.join(column.splits)}")
    return "; ".join(facts)


def _show_origin(provenance: dict[str, Any], notes: list[str]) -> None:
    for key, value in provenance.items():
        show_row(key.replace("_", " "), str(value))
    for note in notes:
        show_row("note", note)


def _classes(names: list[str]) -> str:
    shown = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
    return f"{len(names)}: {shown}" if names else "none"


def show_row(key: str, value: str) -> None:
    print(f"{printable(key):<16}", printable(value))


def _shape(info: DatasetInfo) -> str:
    if info.channels and not info.image_shape:
        return f"{info.channels}x(mixed)"
    return "x".join(map(str, info.image_shape or ()))


def _splits(counts: dict[str, int]) -> str:
    return ", ".join(f"{split} {count:,}" for split, count in counts.items())
