"""Warns when Lightning reads ahead of training, which a loader's state cannot see."""

import traceback
import warnings


def warn_if_lightning_reads_ahead() -> None:
    """Its fetcher takes a batch early from all its loaders, if together they have no length."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").endswith(".loops.fetchers"):
            fetcher = frame.f_locals.get("self")
            if getattr(fetcher, "prefetch_batches", 0) and getattr(fetcher, "length", 0) is None:
                warnings.warn(
                    "Lightning reads a batch ahead of an endless loader, so resuming from its "
                    "checkpoints would skip one. Give the Trainer a whole number as "
                    "limit_train_batches, such as its max_steps",
                    stacklevel=2,
                )
            return
