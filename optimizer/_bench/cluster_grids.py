"""What the cost model predicts for an einsum on a cluster that need not exist."""

from collections.abc import Sequence

import optimizer
from optimizer._api.tensor import summaries_of
from optimizer._plan.request import Machines
from optimizer._plan.sections import section, stages
from optimizer._planner.planner import PLANNER
from optimizer._runtime.cluster.staging import cargo_of


def predicted_grid(
    subscripts: str, operands: Sequence[optimizer.TensorStats], machines: Machines, on_client: bool
) -> tuple[dict[str, int], float]:
    """The parts along each label, and the seconds. The operands and the result are `on_client`, or on the cluster."""
    schedule, summaries = optimizer.plan(subscripts, *operands, threads=1)._schedule, summaries_of(operands)
    (stage,) = stages(schedule)
    part = section(schedule, stage.steps, schedule.results[0], stage.indices)
    cargo = cargo_of(part, [summaries[source.tensor] for source in part.sources], [on_client] * len(part.sources))
    grid, seconds = PLANNER.grid(part.schedule, stage.indices, cargo, machines, on_client)
    return {schedule.labels[index]: parts for index, parts in grid.items()}, seconds
