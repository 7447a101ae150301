"""What keeping within a memory limit needs to know, and the refusal."""

from collections.abc import Sequence

import numpy as np

from optimizer._errors import MemoryLimitError
from optimizer._formats.mapping import read_only_mapping
from optimizer._machine import format_bytes
from optimizer._plan.request import Holding
from optimizer._plan.schedule import Schedule
from optimizer._tensors.operand import Operand

# The resident memory that loading LLVM and compiling a first kernel take.
COMPILER_BYTES = 74e6
LEAST_BESIDE_COMPILER = 8e6
ADVICE = (
    "raise memory_limit_bytes, write the result to a file with out=, use a smaller dtype, or sum or mask the result"
)


def holdings_of(operands: Sequence[Operand]) -> list[Holding]:
    holdings = []
    for operand in operands:
        storage, slowest = operand.storage, None
        if operand.shape and read_only_mapping(storage.values) is not None:
            slowest = (operand.order or (0,))[0] if storage.tree else int(np.argmax(np.abs(storage.values.strides)))
        holdings.append(Holding(storage.values.size, slowest, operand.foreign))
    return holdings


def cannot_fit(schedule: Schedule, limit: float, result_bytes: float) -> bool:
    """Whether that is certain. The sizes of sparse tensors are only estimates, which a run replaces with counts."""
    if schedule.peak_bytes <= limit or any(result.sparse for result in schedule.results):
        return False
    return not any(operand.sparse for operand in schedule.operands) or result_bytes > limit


def refusal(schedule: Schedule, limit: float, result_bytes: float, cause: str = "") -> MemoryLimitError:
    if result_bytes > limit:
        needed = f"its result alone needs about {format_bytes(result_bytes)} of memory"
    elif schedule.peak_bytes > limit:
        needed = f"the leanest plan found needs about {format_bytes(schedule.peak_bytes)} of memory"
    else:
        needed = "it needs more than was predicted"
    detail = f" ({cause})" if cause else ""
    return MemoryLimitError(
        f"the {schedule.noun} does not fit in the {format_bytes(limit)} available: {needed}{detail}; "
        f"{ADVICE} within the same {schedule.noun}"
    )
