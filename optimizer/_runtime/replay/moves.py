"""What a replay is made of."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from optimizer._codegen.spec import Form, form_of
from optimizer._errors import MemoryLimitError
from optimizer._formats import convert
from optimizer._formats.fibres import Array
from optimizer._formats.storage import Storage
from optimizer._machine import forget
from optimizer._runtime.kernels.binding import address, words_of
from optimizer._runtime.kernels.relaunch import Relaunch
from optimizer._runtime.step_runner import StepRunner
from optimizer._runtime.task import Replan, Settings
from optimizer._tensors.operand import Operand, View

# The operands, and then what the moves have made. Each is a NumPy array, an `Operand` or a user's SciPy matrix.
Items = list[Any]
Move = Callable[[Items], object]


class Miss(Exception):
    """The operands' values are not as the replay needs them."""


class Replay(NamedTuple):
    moves: Sequence[Move]
    results: Callable[[Items], Any]

    def run(self, items: Items) -> Any:
        """None if the driver has to run the plan."""
        try:
            for move in self.moves:
                move(items)
            return self.results(items)
        except (Miss, Replan, MemoryLimitError) as error:
            forget(error)
            return None


def operand_of(item: Any) -> Operand:
    return item if type(item) is Operand else Operand(Storage(item.shape, (), item))


def converting(slot: int, to_operand: Callable[[Any], Operand]) -> Move:
    def convert_item(items: Items) -> None:
        items[slot] = to_operand(items[slot])

    return convert_item


def opening(slot: int) -> Move:
    """Adds the three arrays of a matrix whose indices the kernel will check."""

    def open_matrix(items: Items) -> None:
        matrix = items[slot]
        pos, values = matrix.indptr, matrix.data
        if pos.item(0) or pos.item(-1) != len(values):
            raise Miss
        items += pos, matrix.indices, values

    return open_matrix


def requiring(holds: Callable[[Array], Any], slot: int) -> Move:
    def require(items: Items) -> None:
        if not holds(items[slot]):
            raise Miss

    return require


def has_no_nan(values: Array) -> bool:
    """`argmax` stops at a NaN, and is quicker to call than any reduction."""
    largest = values.item(values.argmax()) if values.dtype.kind in "fc" and values.size else 0
    return bool(largest == largest)


def is_finite(values: Array) -> bool:
    return np.count_nonzero(np.isfinite(values)) == values.size


def multiplying(product: Callable[[Array, Array], Array], left: int, right: int) -> Move:
    def multiply(items: Items) -> None:
        one, other = items[left], items[right]
        items.append(
            product(
                one.storage.values if type(one) is Operand else one,
                other.storage.values if type(other) is Operand else other,
            )
        )

    return multiply


def running(runner: StepRunner, slots: Sequence[int], sizes: Sequence[int], settings: Settings) -> Move:
    """Any step, as the driver runs it. Later moves rely on its output's layout, which the first run settles."""
    layout: list[Any] = []

    def run(items: Items) -> None:
        operands = {slot: operand_of(items[slot]) for slot in slots}
        made = runner.run(runner.read([operands[slot] for slot in slots]), sizes, settings, None)[0]
        own = [made.values.dtype, made.values.strides]
        if made.tree or made.borrowed or own != (layout or own):
            raise Miss
        layout[:] = own
        items.append(made.values)

    return run


# Gives a kernel's input from an item, where that has to be converted or looked at in each run.
Remake = Callable[[Any], Storage]


def reading(view: View, form: Form, longest: int | None) -> Remake:
    """`longest` is the most that a fibre may hold, if a longer one would need wider sums."""

    def read(item: Any) -> Storage:
        storage = operand_of(item).read(view)
        own = form_of(storage)
        if own is not form and own._replace(long=form.long) != form:
            raise Miss
        if longest is not None and storage.tree[-1].longest > longest:  # type: ignore[union-attr]
            raise Miss
        return storage

    return read


def sifting(zero: float) -> Remake:
    """The nonzeros of a vector, for a kernel that takes any number of them, with any values."""
    return lambda vector: convert.sparsify(Storage(vector.shape, (), vector), zero)


def launching(
    relaunch: Relaunch, addresses: Sequence[tuple[int, int]], remade: Sequence[tuple[slice, int, Remake]]
) -> Move:
    """Words of the kernel's inputs are paired with the slots of the items that they come from."""

    def launch(items: Items) -> None:
        inputs, alive = relaunch.inputs[:], []
        for word, slot in addresses:
            inputs[word] = address(items[slot])
        for words, slot, remake in remade:
            alive.append(storage := remake(items[slot]))
            inputs[words] = words_of(storage)
        if (values := relaunch.run(inputs)) is None:
            raise Miss
        items.append(values)

    return launch
