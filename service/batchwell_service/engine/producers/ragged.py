"""Fills tensors whose rows lie end to end.

An endless frame may have several runs, and only the whole frame says where their values go. So
until it is complete, its tensor of shapes holds each sample's counter and epoch.
"""

from collections.abc import Iterator

import numpy as np

from batchwell._core.arrays import Arrays
from batchwell._core.keys import EpochKey
from batchwell_service.engine.producers.producer import Parts
from batchwell_service.engine.scheduler import take_turns
from batchwell_service.engine.select.sampler import Run


def note_run(run: Run, parts: Parts, shapes: str) -> None:
    for rows, out in parts:
        out[shapes][:, 0], out[shapes][:, 1] = run.counters[rows], run.key.epoch


def noted_runs(tensors: Arrays, shapes: str, key: EpochKey) -> Iterator[Run]:
    counters, epochs = tensors[shapes][:, :2].T.copy()
    starts = np.unique(epochs, return_index=True)[1].tolist()
    for rows in map(slice, starts, [*starts[1:], None]):
        take_turns()
        of_epoch = key._replace(epoch=int(epochs[rows.start]))
        yield Run(rows, of_epoch, tensors["indices"][rows].copy(), counters[rows])
