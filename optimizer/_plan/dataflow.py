"""Who reads what in a plan, and what follows: where it can be cut, and in what order its partitions run."""

from collections.abc import Collection, Iterable, Sequence

from optimizer._plan.schedule import Schedule


class Dataflow:
    """Everything is by the number of the step."""

    def __init__(self, schedule: Schedule) -> None:
        self.steps = steps = schedule.steps
        self.first = first = len(schedule.operands)  # the tensor that step 0 makes
        self.results = {result.tensor - first for result in schedule.results}
        self.producers = [[a.tensor - first for a in step.inputs if a.tensor >= first] for step in steps]
        # The tensors that a step's check may need, which have to be whole.
        self.checked = [[t - first for t in step.check.tensors if t >= first] if step.check else [] for step in steps]
        self.readers: list[list[int]] = [[] for _ in steps]
        self.padded: list[bool] = []  # the step, or an earlier one of its einsum
        for number, step in enumerate(steps):
            for producer in dict.fromkeys(self.producers[number]):
                self.readers[producer].append(number)
            self.padded.append(step.padded or any([self.padded[part] for part in self.parts(number)]))
        self._whole = self.results.union(*self.checked)

    def parts(self, number: int) -> list[int]:
        return [producer for producer in self.producers[number] if self.steps[producer].gives == "part"]

    def einsum_of(self, last: int) -> list[int]:
        """The steps that make up this one's einsum, as far as it."""
        found = [last]
        for number in found:
            found += self.parts(number)
        return sorted(found)

    def compacts(self, number: int) -> bool:
        """Whether its output is reduced to its entries, with every level in the tree, for its readers."""
        step = self.steps[number]
        if step.gives != "sparse" or self.is_only_a_result(number):
            return False
        reads = [
            a for reader in self.readers[number] for a in self.steps[reader].inputs if a.tensor == self.first + number
        ]
        return self.padded[number] or (step.levels.tail > 0 and not any([access.levels.tail for access in reads]))

    def overwritable(self, number: int, released: Collection[int]) -> int | None:
        """The place of an input that a dense pointwise step can write over: nothing else reads it, now or later."""
        step = self.steps[number]
        if not step.expression or step.sparse_part or step.output != step.loops:
            return None
        tensors = [access.tensor for access in step.inputs]
        for place, access in enumerate(step.inputs):
            producer = access.tensor - self.first
            if producer in released and producer not in self.checked[number] and tensors.count(access.tensor) == 1:
                made = self.steps[producer]
                if (made.gives, made.dtype, access.axes) == ("dense", step.dtype, step.output):
                    return place
        return None

    def is_only_a_result(self, number: int) -> bool:
        return not self.readers[number] and not any(number in tensors for tensors in self.checked)

    def outputs(self, inside: Collection[int]) -> list[int]:
        """Of these steps, those whose outputs have to be whole."""
        return [n for n in sorted(inside) if n in self._whole or any([r not in inside for r in self.readers[n]])]

    def can_cut(self, inside: Collection[int], index: int, outputs: Iterable[int] | None = None) -> bool:
        """Whether these steps' outputs can be put together from their runs on ranges of the index."""
        partial: set[int] = set()  # each range gives one term of the output
        for number in sorted(inside):
            step, terms = self.steps[number], 0
            if step.how and index in step.loops and not (index in step.output and index in step.inputs[0].axes):
                return False
            for access in step.inputs:
                if (producer := access.tensor - self.first) not in inside:
                    continue
                made = self.steps[producer]
                if [x == index for x in access.axes] != [x == index for x in made.output]:
                    return False
                if made.check and not set(self.checked[producer]).isdisjoint(inside):
                    return False
                if producer in partial:
                    terms += 1
                    is_alike = (made.semiring, made.dtype) == (step.semiring, step.dtype)
                    if step.expression or step.how or made.check or not is_alike:
                        return False
            # Only a product that takes one such term, and is the same for every range, gives a term in turn.
            if terms > (index not in step.loops):
                return False
            if terms or (index in step.loops and index not in step.output):
                partial.add(number)
        wanted = self.outputs(inside) if outputs is None else outputs
        return all([number in partial or index in self.steps[number].output for number in wanted])

    def with_paths(self, steps: Collection[int]) -> frozenset[int]:
        """These steps, and every one that lies on the way from one of them to another."""
        after, found = set(steps), set(steps)
        span = range(min(steps), max(steps) + 1)
        for number in span:
            if not after.isdisjoint(self.producers[number] + self.checked[number]):
                after.add(number)
        for number in reversed(span):
            if number in found:
                found.update(after.intersection(self.producers[number] + self.checked[number]))
        return frozenset(found)

    def units(self, partitions: Iterable[Collection[int]]) -> list[tuple[int, ...]] | None:
        """Each partition and each other step, in an order in which they can run. None if there is none."""
        unit_of = {number: tuple(sorted(steps)) for steps in partitions for number in steps}
        units = [unit_of.get(n, (n,)) for n in range(len(self.steps)) if n not in unit_of or unit_of[n][-1] == n]
        if not unit_of:
            return units
        done: set[int] = set()
        ordered: list[tuple[int, ...]] = []
        waiting: list[tuple[int, ...]] = []
        for unit in units:
            waiting.append(unit)
            while ready := next((each for each in waiting if done.issuperset(self.needs(each))), None):
                waiting.remove(ready)
                ordered.append(ready)
                done.update(ready)
        return None if waiting else ordered

    def needs(self, unit: Sequence[int]) -> set[int]:
        """The other steps whose outputs these read."""
        return {other for number in unit for other in self.producers[number] + self.checked[number]}.difference(unit)

    def released(self, units: Sequence[Sequence[int]]) -> list[list[int]]:
        """For each unit, the steps whose outputs are of no more use after it."""
        last = {number: place for place, unit in enumerate(units) for number in (*unit, *self.needs(unit))}
        released: list[list[int]] = [[] for _ in units]
        for number, place in last.items():
            if number not in self.results:
                released[place].append(number)
        return released
