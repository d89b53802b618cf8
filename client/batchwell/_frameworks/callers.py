"""Refuses a loader to callers that would silently get wrong batches from it.

None of them tells a loader what it is doing, so they are found on the call stack. Each check has a
test against the real library, which fails if that renames what is looked for.
"""

import sys
import traceback
from types import FrameType

from batchwell.errors import InvalidInput


def in_dataloader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return bool(data and data.get_worker_info())


def refuse_worker() -> None:
    if in_dataloader_worker():
        raise InvalidInput(
            "a loader cannot run in a DataLoader's workers, since each would give every sample: "
            "loop over the loader itself, which reads ahead, or give the DataLoader a "
            "client.dataset"
        )


def refuse_accelerate(caller: FrameType) -> None:
    """`prepare` passes on what is no DataLoader, and then steps a schedule once for each rank."""
    preparing = "prepare" in caller.f_code.co_name
    if preparing and caller.f_globals.get("__name__") == "accelerate.accelerator":  # noqa: SIM102
        if getattr(caller.f_locals.get("self"), "num_processes", 1) > 1:
            raise InvalidInput(
                "accelerator.prepare does not know that a loader shards itself, so schedules, "
                "accumulate and gather_for_metrics would go wrong: prepare "
                "client.dataset(...).dataloader(...) in its place"
            )


def refuse_lightning(steps: int | None, advances: bool) -> None:
    """`steps` is the loader's length, or None if it is endless."""
    if not (fetching := frame_of(".loops.fetchers")):
        return
    fetcher = fetching.f_locals["self"]
    if fetcher.length is None and getattr(fetcher, "prefetch_batches", False):
        raise InvalidInput(
            "Lightning reads a batch ahead when its loaders have no length, so resuming from its "
            "checkpoints would skip one: give the Trainer a whole number as limit_train_batches, "
            "such as its max_steps"
        )
    cycles = fetcher.combined_loader._mode == "max_size_cycle"
    if cycles and advances and steps is not None and steps < (fetcher.length or 0):
        raise InvalidInput(
            f"Lightning would cycle this loader of {steps} steps beside a longer one, and rewind "
            "it after each epoch, so batches would repeat: give it endless=True, and the Trainer "
            f"limit_train_batches={fetcher.length}"
        )


def load_what_lightning_forgot() -> None:
    """It loads no loader's state if `estimated_stepping_batches` has set the loaders up first."""
    if (fetching := frame_of(".loops.fetchers")) and (fitting := frame_of(".loops.fit_loop")):
        loop = fitting.f_locals["self"]
        if fetching.f_locals["self"] is loop._data_fetcher:
            loop._load_combined_loader_states()


def lightning_progress() -> tuple[bool, int]:
    """If Lightning is saving: whether its epoch is over, and how many batches it has read ahead."""
    if not (saving := frame_of(".loops.fit_loop")):
        return False, 0
    loop = saving.f_locals["self"]
    ahead = len(getattr(loop._data_fetcher, "batches", ()))
    return bool(loop.epoch_loop.batch_progress.is_last_batch), ahead


def frame_of(module: str) -> FrameType | None:
    """Return the innermost caller whose module's name ends so."""
    for frame, _ in traceback.walk_stack(None):
        if str(frame.f_globals.get("__name__")).endswith(module):
            return frame
    return None
