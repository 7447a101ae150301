"""All that a kernel's code depends on, and so its cache key. Indices appear only as loop depths."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from optimizer._formats.levels import is_addressable
from optimizer._formats.storage import Storage
from optimizer._plan.nest import fits_lanes
from optimizer._plan.schedule import Assembly, Step
from optimizer._runtime.task import Arithmetic

# Marks are allocated lazily, so an axis may be this much longer than a dense level is allowed to be.
_SPARE_MARKS = 8
_CACHED_BYTES = 1 << 20
# With no more than this, a tensor is not worth a kernel of its own for its pattern.
_FEW_ENTRIES = 100
# A long fibre is summed this many entries at a time.
GROUP = 4
_ROW_BY_ROW = [((0, 1), 2, True), ((1, 2), 2, True)]
_INDEX_TYPES = {(pos, crd): (f"int{8 * pos}", f"int{8 * crd}") for pos in (4, 8) for crd in (4, 8)}


class Form(NamedTuple):
    """The types and flags of one storage."""

    levels: tuple[tuple[str, str] | None, ...]  # the dtypes of pos and crd; None for a dense root
    unit_stride: bool  # of the last dense axis
    ordered: bool
    ones: bool
    large: bool = False  # so that its rows are worth prefetching
    long: bool = False  # its last fibres, on average, so that they are worth summing in groups
    single: bool = False  # each of those has exactly one entry, as in a key or a permutation matrix


class Factor(NamedTuple):
    loops: tuple[int, ...]  # the loop of each level
    form: Form
    power: int  # how many of the step's inputs are this very tensor, read the same way


class Spec(NamedTuple):
    factors: tuple[Factor, ...]
    loops: int
    lanes: int  # the size of the innermost loop if it is held in a vector, or else 1
    markable: tuple[bool, ...]  # for each loop, whether fibres may be scattered over its whole axis
    output: tuple[int, ...]
    sparse_depth: int
    assembly: Assembly
    mask: int  # the factor whose pattern the output takes, or -1
    counts_rows: bool  # the output is CSR, so a row is recorded as its length alone
    index_type: str
    arithmetic: Arithmetic
    grouped: bool  # the innermost loop sums over a single long fibre
    # If `row` is not empty, the product is summed to these loops, raised to `power`, and only then summed to `output`.
    row: tuple[int, ...] = ()
    power: int = 1
    # The product is a matrix times its own transpose, so each row stops at the diagonal and counts twice.
    mirrored: bool = False

    def raised(self, power: int, output: tuple[int, ...], gram: bool) -> "Spec":
        """The kernel that sums a power of this one's output. `gram`: the two factors are each other's transposes."""
        by_rows = [(f.loops, len(f.form.levels), f.form.ordered) for f in self.factors] == _ROW_BY_ROW
        mirrored = gram and by_rows and self.output == (0, 2) and not output
        stored = self._replace(output=output, sparse_depth=0, assembly="dense", counts_rows=False)
        return stored._replace(row=self.output, power=power, mirrored=mirrored)


def form_of(storage: Storage) -> Form:
    values, tree = storage.values, storage.tree
    if not tree:
        return _form((), values.strides[-1:] == (values.itemsize,), True, False, values.nbytes > _CACHED_BYTES)
    levels = tuple([level and _INDEX_TYPES[level.pos.itemsize, level.crd.itemsize] for level in tree])
    if len(storage.shape) > len(tree):
        return _form(levels, values.strides[-1] == values.itemsize, storage.ordered, False, False)
    last = tree[-1]
    assert last is not None
    large = last.pos.nbytes + last.crd.nbytes > 2 * _CACHED_BYTES
    entries, pos = len(values), last.pos
    single = len(pos) - 1 == entries > _FEW_ENTRIES and bool((pos[:-1] < pos[1:]).all())
    return _form(levels, False, storage.ordered, storage.ones, large, entries >= 2 * GROUP * len(pos), single)


# Equal forms are then one object, which makes the keys that hold them quick to compare.
_form = lru_cache(maxsize=1024)(Form)


def specify(
    step: Step,
    forms: Sequence[Form],
    twins: Sequence[int],
    sizes: Sequence[int],
    entries: int,
    arithmetic: Arithmetic,
) -> tuple[Spec, list[int]]:
    """The spec, and the input behind each factor. `twins[n]` is the first input with input n's storage."""
    depth = {index: number for number, index in enumerate(step.loops)}
    groups: dict[tuple[int, tuple[int, ...]], list[int]] = {}
    for number, access in enumerate(step.inputs):
        groups.setdefault((twins[number], tuple([depth[index] for index in access.order])), []).append(number)
    skips_ones = arithmetic.semiring.one == 1
    pairs = sorted(
        (
            (
                Factor(loops, forms[first]._replace(ones=forms[first].ones and skips_ones, long=False), len(inputs)),
                first,
            )
            for (first, loops), inputs in groups.items()
        ),
        key=lambda pair: (pair[0].loops, len(pair[0].form.levels)),
    )
    factors = tuple([factor for factor, _ in pairs])
    output = tuple([depth[index] for index in step.output])
    sparse_depth = len(step.sparse_part)
    last = len(step.loops) - 1
    in_lanes = (
        last > 0
        and fits_lanes(sizes[step.loops[-1]], arithmetic.dtype)
        and last not in output[: max(len(output) - 1, sparse_depth)]
        and all(last not in f.loops[:-1] and (last not in f.loops or f.form.unit_stride) for f in factors)
    )
    mask = -1
    if step.assembly == "pattern":
        mask = next(n for n, f in enumerate(factors) if f.loops[: len(f.form.levels)] == output[:sparse_depth])
    unsorted = {f.loops[len(f.form.levels) - 1] for f in factors if not f.form.ordered}
    drivers = [forms[first] for factor, first in pairs if last in factor.loops[: len(factor.form.levels)]]
    spec = Spec(
        factors,
        len(step.loops),
        sizes[step.loops[-1]] if in_lanes else 1,
        tuple([n in unsorted or is_addressable(sizes[x], _SPARE_MARKS * entries) for n, x in enumerate(step.loops)]),
        output,
        sparse_depth,
        step.assembly,
        mask,
        step.levels.rstrip("d") == "dc" and step.assembly in ("append", "workspace"),
        "int32" if all(sizes[index] < 2**31 for index in step.sparse_part) else "int64",
        arithmetic,
        len(drivers) == 1 and drivers[0].long and last not in output and arithmetic.dtype.kind in "iuf",
    )
    return spec, [first for _, first in pairs]
