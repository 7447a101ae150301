"""All that a kernel's code depends on, and so its cache key. Indices appear only as loop depths."""

import itertools
import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from optimizer._formats.fibres import Diagonals
from optimizer._formats.levels import CSR, is_addressable
from optimizer._formats.storage import Storage
from optimizer._logical.semirings import Arithmetic, arithmetic_of
from optimizer._plan.expression import Term, input_dtypes, product_terms
from optimizer._plan.nest import accumulator_for, fits_lanes
from optimizer._plan.schedule import Assembly, Role, Step

ROW = -1
# Marks are allocated lazily, so an axis may be this much longer than a dense level is allowed to be.
_SPARE_MARKS = 8
_CACHED_BYTES = 1 << 20
# Beyond this, most of a tensor is not in the shared cache either. Fetching as from memory lost at 6 MB and won at 26.
_SHARED_CACHE_BYTES = 1 << 24
_SAMPLED_FIBRES = 16
# With no more than this, a tensor is not worth a kernel of its own for its pattern.
_FEW_ENTRIES = 100
# A fibre is summed this many entries at a time, if fibres have at least so many on average.
GROUP, _WORTH_GROUPING = 8, 3
# A matrix of bits over a fibre of this many entries takes 128 kB, which stays in a core's own cache.
MOST_BITS = 1024
_ROW_BY_ROW = [((0, 1), 2, True), ((1, 2), 2, True)]
_INDEX_TYPES = {(pos, crd): (f"int{8 * pos}", f"int{8 * crd}") for pos in (4, 8) for crd in (4, 8)}


class Form(NamedTuple):
    """The types and flags of one storage."""

    levels: tuple[tuple[str, str] | None, ...]  # the dtypes of pos and crd; None for a dense root
    unit_stride: bool  # of the last dense axis
    ordered: bool
    ones: bool
    large: bool = False  # so that its rows are worth prefetching
    long: bool = False  # its last fibres are worth summing in groups
    singles: tuple[int, ...] = ()  # the levels whose fibres have exactly one entry, as in a key or a permutation matrix
    short: bool = False  # its fibres are never worth a search
    few: bool = False  # they also have at most `MOST_BITS` entries
    counts_up: bool = False  # it holds the coordinates of its axis, plus a constant
    unchecked: str = ""  # as in `Storage`
    diagonals: bool = False  # its last level is `Diagonals`
    vast: bool = False  # it is dense, and its rows come from main memory


class Factor(NamedTuple):
    loops: tuple[int, ...]  # the loop of each level
    form: Form
    power: int  # how many of a product's inputs are this very tensor, read the same way
    dtype: str
    role: Role
    leader: int  # the factor whose positions it takes: a driver that has the same tree, or else itself
    tree: int = -1  # if its fibres are short, the first factor that has them too


class Selection(NamedTuple):
    """The best few cells of each row, by the maximum or the minimum of its sink."""

    kept: int
    fill: int  # the factor that has the value of the unstored cells
    dtype: str | None  # in which the positions and the values are given; None if only the position is


class Sink(NamedTuple):
    """What is aggregated, and into what."""

    output: tuple[int, ...]
    arithmetic: Arithmetic
    accumulator: str  # the type of a running total
    stored: str  # the type of the output's array, which is as wide if totals run in it
    terms: tuple[Term, ...] = ()  # whose inputs are factors; without any, it is the factors' product
    selection: Selection | None = None


class Spec(NamedTuple):
    factors: tuple[Factor, ...]
    loops: int
    lanes: int  # the size of the innermost loop if it is held in a vector, or else 1
    markable: tuple[bool, ...]  # for each loop, whether fibres may be scattered over its whole axis
    sink: Sink
    when: int | None
    sparse_depth: int
    assembly: Assembly
    mask: int  # the factor whose pattern the output takes, or -1
    counts_rows: bool  # the output is CSR, so a row is recorded as its length alone
    index_type: str
    grouped: bool  # the innermost loop sums over a single long fibre
    # If there are any, the sink is only a temporary, and these are the outputs. Their input `ROW` is its entry.
    readers: tuple[Sink, ...] = ()
    # The product is symmetric in these two loops, so the inner may stop at the outer's coordinate.
    # Any readers take each row twice.
    mirrored: tuple[int, ...] = ()
    tiled: bool = False  # the sink is a tile of a dense sum over pairs of rows
    banded: bool = False  # the outermost loop is over bands, no two of which add into the same cell

    @property
    def clears_bands(self) -> bool:
        """Each band then starts its own range of the output, which also brings that into the cache."""
        return self.banded and self.sink.output[0] == 2


class Inputs(NamedTuple):
    """What a spec depends on of the storages that a step is given."""

    forms: Sequence[Form]
    twins: Sequence[int]  # for each, the first with its storage
    trees: Sequence[int]  # the same for its tree
    long: bool  # a cell of the output may have too many terms for single precision
    entries: int


def form_of(storage: Storage) -> Form:
    values, tree = storage.values, storage.tree
    if storage.counts_up:
        return _form((), True, True, False, counts_up=True)
    if not tree:
        unit_stride, size = values.strides[-1:] == (values.itemsize,), values.nbytes
        return _form((), unit_stride, True, False, size > _CACHED_BYTES, vast=size > _SHARED_CACHE_BYTES)
    levels = tuple([level and _INDEX_TYPES[level.pos.itemsize, level.crd.itemsize] for level in tree])
    if type(tree[-1]) is Diagonals:
        return _form(levels, False, False, False, diagonals=True)
    singles: tuple[int, ...] = ()
    if len(values) > _FEW_ENTRIES:
        singles = tuple([depth for depth, level in enumerate(tree) if level and level.is_single])
    if len(storage.shape) > len(tree):
        return _form(levels, values.strides[-1] == values.itemsize, storage.ordered, False, False, False, singles)
    last = tree[-1]
    assert last is not None
    large = last.pos.nbytes + last.crd.nbytes > 2 * _CACHED_BYTES
    long = _suits_groups(last.pos, len(values))
    few = storage.short and last.longest <= MOST_BITS
    return _form(
        levels, False, storage.ordered, storage.ones, large, long, singles, storage.short, few, False, storage.unchecked
    )


def _suits_groups(pos: np.ndarray, entries: int) -> bool:
    """Groups spare the mispredicted end of a short fibre. There is none if all have one length, as in a stencil."""
    if entries >= 2 * GROUP * len(pos):
        return True
    if entries < _WORTH_GROUPING * len(pos) or entries <= _FEW_ENTRIES:
        return False
    sample = pos[len(pos) // 3 :][:_SAMPLED_FIBRES].tolist()
    return len({stop - start for start, stop in itertools.pairwise(sample)}) > 2


# Equal forms are then one object, which makes the keys that hold them quick to compare.
_form = lru_cache(maxsize=1024)(Form)


def writes_once(output: Sequence[int], lane: int | None) -> bool:
    """No cell is written twice if only output indices lie outside the write."""
    outer = [loop for loop in output if loop != lane]
    return len(outer) == max(outer, default=-1) + 1


def specify(step: Step, inputs: Inputs, sizes: Sequence[int]) -> tuple[Spec, list[int]]:
    """The spec, and the input behind each factor."""
    arithmetic = arithmetic_of(step.semiring, step.dtype)
    factors, sources, numbers = _factors(step, inputs, arithmetic)
    output, sparse_depth = tuple(map(step.loops.index, step.output)), step.levels.depth
    last, assembly = len(step.loops) - 1, step.assembly
    dtypes = [np.dtype(term.dtype) for term in step.expression if term.dtype != "bool"]
    in_lanes = (
        last > 0
        and step.loops[-1] not in step.tested
        and all(fits_lanes(sizes[step.loops[-1]], dtype) for dtype in (arithmetic.dtype, *dtypes))
        and last not in output[: max(len(output) - 1, sparse_depth)]
        and (last in output or arithmetic.semiring.add is not np.logaddexp)
        and all(last not in f.loops[:-1] and (last not in f.loops or f.form.unit_stride) for f in factors)
    )
    driving = [n for n, f in enumerate(factors) if (f.role, f.leader) == ("drives", n)]
    if assembly == "workspace" and sparse_depth > 1:
        # Where keys leave one way to each cell of a row, there is nothing to add up.
        keyed = {factors[n].loops[level] for n in driving for level in factors[n].form.singles}
        assembly = "append" if keyed.issuperset(range(sparse_depth - 1, output[sparse_depth - 1])) else assembly
    mask = -1
    if step.assembly == "pattern":
        mask = next(n for n in driving if factors[n].loops[: len(factors[n].form.levels)] == output[:sparse_depth])
    unsorted = {f.loops[len(f.form.levels) - 1] for f in factors if not (f.form.ordered or f.form.diagonals)}
    drivers = [inputs.forms[sources[n]] for n in driving if last in factors[n].loops[: len(factors[n].form.levels)]]
    accumulator = accumulator_for(arithmetic.dtype, math.inf if inputs.long else 0).name
    # Slices of the outermost loop add up their parts of a cell, unless that loop is an output index.
    is_final = 0 in output and (
        (step.assembly == "workspace" and sparse_depth == len(output))
        or writes_once(output, last if in_lanes else None)
    )
    stored = arithmetic.dtype.name if is_final and step.assembly != "hash" else accumulator
    spec = Spec(
        factors,
        len(step.loops),
        sizes[step.loops[-1]] if in_lanes else 1,
        tuple(
            [n in unsorted or is_addressable(sizes[x], _SPARE_MARKS * inputs.entries) for n, x in enumerate(step.loops)]
        ),
        Sink(output, arithmetic, accumulator, stored, _reading(step.expression, numbers)),
        step.when,
        sparse_depth,
        assembly,
        mask,
        step.levels._replace(tail=0) == CSR and step.assembly in ("append", "workspace"),
        "int32" if all(sizes[index] < 2**31 for index in step.sparse_part) else "int64",
        len(drivers) == 1
        and drivers[0].long
        and last not in output
        and arithmetic.dtype.kind in "iuf"
        and arithmetic.semiring.add is not np.logaddexp
        and not step.expression
        and not drivers[0].few,
    )
    return spec, sources


def _factors(step: Step, inputs: Inputs, arithmetic: Arithmetic) -> tuple[tuple[Factor, ...], list[int], list[int]]:
    """With the input behind each factor, and the factor of each input."""
    forms = inputs.forms
    keys = [(tuple(map(step.loops.index, a.order)), inputs.twins[n], a.role) for n, a in enumerate(step.inputs)]
    ranked = sorted(dict.fromkeys(keys), key=lambda key: (key[0], len(forms[key[1]].levels), key[2]))
    dtypes = {inputs.twins[position]: dtype.name for position, dtype in input_dtypes(step.expression).items()}
    leaders: dict[Hashable, int] = {}
    factors = []
    for number, (loops, source, role) in enumerate(ranked):
        walk = loops[: len(forms[source].levels)], inputs.trees[source]
        if role == "drives" and forms[source].levels and step.expression:
            leaders.setdefault(walk, number)
        leader = leaders.get(walk, number) if role != "unites" else number
        form = forms[source]._replace(ones=forms[source].ones and arithmetic.semiring.one == 1, long=False)
        power = 0 if step.expression else keys.count((loops, source, role))
        tree = leaders.setdefault(inputs.trees[source], number) if form.short else -1
        factors.append(Factor(loops, form, power, dtypes.get(source, arithmetic.dtype.name), role, leader, tree))
    return tuple(factors), [source for _, source, _ in ranked], list(map(ranked.index, keys))


def _reading(terms: Sequence[Term], factors: Sequence[int]) -> tuple[Term, ...]:
    return tuple([term if term.input is None else replace(term, input=factors[term.input]) for term in terms])


def with_readers(
    spec: Spec,
    readers: Sequence[Step],
    tensors: Collection[int],
    forms: Sequence[Form],
    sizes: Sequence[int],
    mirrored: bool,
) -> Spec:
    """The kernel in which these steps read its output, the `tensors`. `forms` are those of their other inputs.

    The steps are those of `fused_readers`.
    """
    factors, sinks = list(spec.factors), []
    others = iter(forms)
    for step in readers:
        terms = step.expression or product_terms(range(len(step.inputs)), step.dtype, step.semiring)
        arithmetic = arithmetic_of(step.semiring, step.dtype)
        if step.how:
            arithmetic = arithmetic_of("min" if step.how.name == "argmin" else "max", terms[-1].dtype)
        axes = next(access.axes for access in step.inputs if access.tensor in tensors)
        loop_of = dict(zip(axes, spec.sink.output, strict=True))
        numbers, dtypes = [], input_dtypes(terms)
        for position, access in enumerate(step.inputs):
            numbers.append(ROW if access.tensor in tensors else len(factors))
            if access.tensor not in tensors:
                loops, dtype = tuple([loop_of[index] for index in access.order]), dtypes.get(position, arithmetic.dtype)
                factors.append(Factor(loops, next(others)._replace(large=False), 0, dtype.name, "probes", len(factors)))
        summed = math.prod([sizes[index] for index in step.loops if index not in step.output])
        total = accumulator_for(arithmetic.dtype, summed * arithmetic.semiring.rounds).name
        sink = Sink(spec.sink.output[:-1], arithmetic, total, total, _reading(terms, numbers))
        if step.how:
            is_top = step.how.name == "top_k"
            kept = sizes[step.output[-1]] // 2 if is_top else 1
            sinks.append(sink._replace(selection=Selection(kept, numbers[-1], step.dtype if is_top else None)))
        else:
            sinks.append(sink._replace(output=tuple([loop_of[index] for index in step.output])))
    by_rows = [(f.loops, len(f.form.levels), f.form.ordered) for f in factors] == _ROW_BY_ROW
    tiled = spec.assembly == "dense"
    stored = spec._replace(factors=tuple(factors), lanes=1, sparse_depth=0, assembly="dense", counts_rows=False)
    return stored._replace(
        readers=tuple(sinks), mirrored=spec.sink.output * (mirrored and (by_rows or tiled)), tiled=tiled
    )


def in_tiles(spec: Spec) -> Spec:
    """The kernel that makes a dense sum over pairs of rows a tile at a time, and stores it."""
    copy = spec.sink._replace(terms=(Term("read", spec.sink.stored, input=ROW),))
    return spec._replace(lanes=1, readers=(copy,), tiled=True)
