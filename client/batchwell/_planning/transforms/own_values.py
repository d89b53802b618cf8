"""The value of each level as the transform's own steps make it.

v2 scales by multiplying with 1/255, and the service by dividing, which differs in the last bit.
"""

import sys
from collections.abc import Sequence
from typing import Any

from batchwell._core.protocol.plan import Plan
from batchwell._planning.transforms.steps import kind_of


def with_own_values(plan: Plan, served: Sequence[Any]) -> Plan:
    """The plan is of a wire that leaves the tables to the client."""
    kinds = list(map(kind_of, served))
    if not (plan.tables and {("v2", "ToDtype"), ("v2", "ConvertImageDtype")} & set(kinds)):
        return plan
    torch = sys.modules["torch"]
    levels = torch.arange(256, dtype=torch.uint8, device="cpu")
    ramp = levels.repeat(len(plan.tables.values), 1, 1)
    for step, (_, name) in zip(served, kinds, strict=True):
        if name.endswith("ToTensor") and "PIL" not in name and ramp.dtype == torch.uint8:
            ramp = ramp / 255
        elif name in ("ToImage", "ToPureTensor", "ToDtype", "ConvertImageDtype", "Normalize"):
            ramp = step(ramp)
    tables = plan.tables.model_copy(update={"values": ramp[:, 0].float().tolist()})
    return plan.model_copy(update={"tables": tables})
