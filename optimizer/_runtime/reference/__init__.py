"""The reference executor: any step, by SciPy's sparse kernels and NumPy, without densifying an operand.

Matrix products go straight to SciPy. Anything else joins the sparse inputs' coordinates in the plan's loop order, a
bounded chunk at a time, then gathers the values, applies the operators and scatters the results. It needs no compiler,
so it also serves the calls that would not repay one.
"""

import math
from collections.abc import Sequence

import numpy as np

from optimizer._formats import convert
from optimizer._formats.storage import Storage
from optimizer._logical.semirings import PLUS_TIMES, Arithmetic
from optimizer._machine import ALLOWANCE
from optimizer._plan.nest import accumulator_for
from optimizer._plan.schedule import Step
from optimizer._runtime.reference.nest import Nest
from optimizer._runtime.reference.products import matrix_product
from optimizer._runtime.task import Settings, Tally


def run_reference(
    step: Step,
    storages: Sequence[Storage],
    sizes: Sequence[int],
    arithmetic: Arithmetic,
    long: bool,
    settings: Settings,
    patience: float,
) -> tuple[Storage, Tally]:
    """A `long` sum of singles is kept in doubles. Raises `Overdue` if it would take over `patience` seconds."""
    threads = 1 if ALLOWANCE.get() else settings.threads  # the account is one thread's
    with np.errstate(all="ignore"):
        is_plain = arithmetic.semiring is PLUS_TIMES and not step.expression and not long
        if is_plain and (ran := matrix_product(step, storages, threads, patience)):
            return ran
        total = Arithmetic(arithmetic.semiring, accumulator_for(arithmetic.dtype, math.inf if long else 0))
        storage, tally = Nest(step, storages, sizes, total, patience).run(threads, settings.gauge)
        return convert.cast(storage, arithmetic.dtype) if long else storage, tally
