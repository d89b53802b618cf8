"""Ranks that share out an epoch must cut up the same one. The later of two that differ raises."""

import json
from typing import Any

from batchwell._core.messages import differences
from batchwell._core.protocol.plan import Plan
from batchwell._core.protocol.selection import Selection
from batchwell._position.group import Group
from batchwell.errors import FingerprintMismatch, InvalidInput, StateMismatch

_ONE_VERSION = "start the job again, or give every rank the same fingerprint="


def group_of(sharded: Selection) -> Group | None:
    """Return the group in which these ranks can compare, if there is one."""
    group = Group.current()
    return group if group and group.world_size == sharded.world_size else None


def compare_pass(group: Group, plan: Plan, sharded: Selection, state: dict[str, Any]) -> None:
    """Compare a pass's first state, and how it is cut into steps, with the other ranks'."""
    steps = {"batch_size": sharded.batch_size, "drop_last": sharded.drop_last}
    ours = {**state, **steps, "dataset": plan.dataset, "version": _version(plan)}
    note = json.dumps(ours, sort_keys=True)
    # The first key finds ranks that differ, however far apart they run. The second finds a rank
    # that is an epoch ahead, whose passes are the others' in the same order.
    for key in (group.in_order("passes", note), step := group.in_step()):
        theirs = json.loads(group.first(key, note))
        if theirs["dataset"] == plan.dataset:
            _check_version(plan, theirs["version"])
        if changed := differences(theirs, json.loads(note)):
            raise StateMismatch(
                f"another rank's pass over {plan.dataset} has {changed}, so samples would be "
                "lost or repeated. Give every rank's loader the same options (one seed= too), "
                "state and set_epoch. A loader that one rank runs alone needs distributed=False"
            )
    if (owner := group.first(f"{step}/{sharded.rank}", str(group.rank))) != str(group.rank):
        raise InvalidInput(
            f"ranks {owner} and {group.rank} of the group both gave rank={sharded.rank}: "
            "leave rank out"
        )


def compare_dataset(group: Group, plan: Plan) -> None:
    """A dataset is not sharded here, so only its version has to be the same."""
    key = group.in_order(f"dataset/{plan.dataset}", _version(plan))
    _check_version(plan, group.first(key, _version(plan)))


def refuse_a_new_version(plan: Plan) -> None:
    """For ranks that cannot compare: one that started earlier may hold the version before."""
    if plan.replaced_seconds_ago is not None:
        raise FingerprintMismatch(
            f"{plan.dataset} was replaced {plan.replaced_seconds_ago} s before this loader was "
            "made, so a rank that started earlier may have the old data: give every rank "
            + ", ".join(f"{name}={getattr(plan, name)!r}" for name in plan.pins())
        )


def _version(plan: Plan) -> str:
    return " with ".join(plan.pins().values())


def _check_version(plan: Plan, theirs: str) -> None:
    if theirs != _version(plan):
        raise FingerprintMismatch(
            f"this rank has the version {_version(plan)} of {plan.dataset}, and another has "
            f"{theirs}, as happens if it is replaced while ranks start: {_ONE_VERSION}"
        )
