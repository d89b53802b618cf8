"""All ranks must hold one version of a dataset, even if it was replaced between their starts.

Ranks compare through the process group's key-value store. That is no collective, so a rank that
makes a loader alone, or late, holds nobody up.
"""

import os
import warnings
from collections import defaultdict
from weakref import WeakKeyDictionary

from batchwell._protocol.plan import Plan
from batchwell._protocol.selection import Selection
from batchwell._select.sharding import process_group
from batchwell.errors import FingerprintMismatch

# For each group, the versions that this rank has used for each purpose, in order. A job may move to
# a new version on purpose: every rank's first must be the same, then every rank's second.
_used: "WeakKeyDictionary[object, defaultdict[str, list[str]]]" = WeakKeyDictionary()

_ADVICE = "start the job again, or give every rank the same fingerprint="


def check_one_version(plan: Plan, sharded: Selection) -> None:
    """Raise if another rank shares out other data. Without a group, warn if one may."""
    if sharded.world_size == 1:
        return
    if sharded.world_size == process_group()[1]:
        if disagreement := _compare(plan, "loader"):
            raise FingerprintMismatch(disagreement)
    elif plan.replaced_seconds_ago is not None:
        warnings.warn(
            f"{plan.dataset} was replaced {plan.replaced_seconds_ago} s before this loader was "
            f"made, and a rank that started earlier has the old data. If one may have, {_ADVICE}",
            stacklevel=3,
        )


def warn_if_ranks_differ(plan: Plan) -> None:
    """A dataset is not sharded here, so its ranks may mean to differ."""
    if process_group()[1] > 1 and (disagreement := _compare(plan, "dataset")):
        warnings.warn(disagreement, stacklevel=3)


def _compare(plan: Plan, kind: str) -> str | None:
    import torch.distributed

    used = _used.setdefault(torch.distributed.group.WORLD, defaultdict(list))
    versions = used[purpose := f"{kind}/{plan.dataset}/{plan.selection.split}"]
    ours = f"{plan.fingerprint} with {len(plan.class_names)} classes"
    if ours in versions:
        return None
    # torchrun's store outlives a restart of the ranks.
    key = f"batchwell/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{purpose}/{len(versions)}"
    store = torch.distributed.distributed_c10d._get_default_store()
    if (first := store.compare_set(key, "", ours).decode()) == ours:
        versions.append(first)
        return None
    return (
        f"this rank has the version {ours} of {plan.dataset}, and another has "
        f"{first}, as happens if it is replaced while ranks start: {_ADVICE}"
    )
