"""Running a step on one order of each of its orbits."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, product
from typing import NamedTuple

import numpy as np

from optimizer._formats.storage import Storage
from optimizer._logical.nodes import whole_number
from optimizer._logical.query import Indices
from optimizer._logical.semirings import LOG
from optimizer._plan.guards import Identities
from optimizer._plan.orbits import can_rank, halved_inputs, orbits_in
from optimizer._runtime.progress import Portion
from optimizer._runtime.renting import rent_or_buy
from optimizer._runtime.step_runner import StepRunner
from optimizer._runtime.task import Recorder, Settings, Tally
from optimizer._tensors.operand import Operand


class _Turn(NamedTuple):
    """The tuples in which certain indices tie."""

    forms: dict[int, str]  # by the place of the input
    weight: int  # the orders that each stands for


class OrbitRunner:
    def __init__(self, runner: StepRunner, identities: Identities) -> None:
        """It has no orbits unless the guards show that those of the step are right."""
        self._runner, step = runner, runner.step
        is_right = step.orbits == orbits_in(step, identities.identify)
        self.orbits = {orbit: halved_inputs(step, orbit, identities.identify) for orbit in step.orbits if is_right}
        self._is_ranked = step.ranked and can_rank(step, identities.identify)

    def run(
        self, operands: Sequence[Operand], sizes: Sequence[int], settings: Settings, recorder: Recorder | None
    ) -> tuple[Storage, Tally, str]:
        step = self._runner.step
        matrix = next(operand for operand in operands if operand.sparse)
        if not (self._is_ranked and matrix.storage.tree[0] is None and rent_or_buy(matrix, step, settings)):
            return self._in_turns(operands, sizes, settings, recorder)
        ranked, order = matrix.ranked()
        moved = {index for access in step.inputs for index in access.sparse_part}
        relabelled = [
            ranked if operand.sparse else Operand(_taken(operand.storage, access.axes, moved, order))
            for operand, access in zip(operands, step.inputs, strict=True)
        ]
        return self._in_turns(relabelled, sizes, settings, recorder)

    def _in_turns(
        self, operands: Sequence[Operand], sizes: Sequence[int], settings: Settings, recorder: Recorder | None
    ) -> tuple[Storage, Tally, str]:
        runner, total, tally, names = self._runner, None, Tally(), []
        ties = [self._turns(orbit, places, operands[places[0]]) for orbit, places in self.orbits.items()]
        turns = [
            _Turn(
                {place: form for turn in each for place, form in turn.forms.items()},
                math.prod([x.weight for x in each]),
            )
            for each in product(*ties)
        ]
        if len(turns) > 1 and runner.step.assembly not in ("dense", "pattern"):  # their outputs would need merging
            turns = [_Turn({}, 1)]
        own = settings._replace(gauge=settings.gauge and Portion(settings.gauge, 1 / len(turns)))
        for forms, weight in turns:
            views = [view._replace(form=forms.get(place, view.form)) for place, (_, view) in enumerate(runner.reads)]
            storage, counts, name = runner.run(list(map(Operand.read, operands, views)), sizes, own, recorder)
            tally = Tally(*map(sum, zip(tally, counts, strict=True)))
            names.append(name)
            with np.errstate(all="ignore"):
                self._weigh(storage.values, weight)
                if total is None:
                    total = storage
                else:
                    runner.arithmetic.semiring.add(total.values, storage.values, out=total.values)
        assert total is not None
        return total, tally, names[0]

    def _turns(self, orbit: Indices, places: Sequence[int], matrix: Operand) -> Iterator[_Turn]:
        """Two indices can tie only on the matrix's diagonal."""
        inputs, gaps = self._runner.step.inputs, [1] if matrix.summary().loopless else [1, 0]
        for rises in product(gaps, repeat=len(orbit) - 1):
            ranks = dict(zip(orbit, accumulate(rises, initial=0), strict=True))
            forms = {n: "diagonal" if len(set(map(ranks.get, inputs[n].axes))) == 1 else "half" for n in places}
            repeats = math.prod([math.factorial(len(list(run))) for _, run in groupby(ranks.values())])
            yield _Turn(forms, math.factorial(len(orbit)) // repeats)

    def _weigh(self, values: np.ndarray, weight: int) -> None:
        semiring = self._runner.arithmetic.semiring
        if semiring is LOG:
            values += math.log(weight)
        elif semiring.add is np.add:
            for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
                part *= whole_number(weight, part.dtype)


def _taken(dense: Storage, axes: Indices, moved: set[int], order: np.ndarray) -> Storage:
    values = dense.values
    for axis, index in enumerate(axes):
        values = values.take(order, axis) if index in moved else values
    return Storage(dense.shape, (), values)
