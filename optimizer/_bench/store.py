"""Each case's operands, made once and left in a private folder for the measuring processes."""

import pickle
import string
import warnings
import zlib
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from optimizer._api.tensor import Tensor
from optimizer._bench import datasets, synthetic
from optimizer._bench.config import Case, Model, Patterns, TensorSpec
from optimizer._errors import OptionError, SubscriptError
from optimizer._files import load
from optimizer._frontend.subscripts import ELLIPSIS, build_query, expand, parse


class Stored(NamedTuple):
    path: Path
    shape: tuple[int, ...]
    nnz: int | None  # None if dense
    origin: str  # "real", "synthetic" (a stand-in for real data) or "random" (random by design)


class Einsum(NamedTuple):
    """The subscripts are explicit, and checked against the shapes."""

    subscripts: str
    operands: tuple[Stored, ...]

    def arrays(self) -> list[Any]:
        return [_array(operand.path) for operand in self.operands]

    def tensors(self) -> list[Tensor]:
        return [_tensor(operand.path) for operand in self.operands]


@lru_cache(maxsize=256)
def _array(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)  # written by `Store`, in a folder that only this user can enter


@lru_cache(maxsize=256)
def _tensor(path: Path) -> Tensor:
    return Tensor(_array(path))


def origin_of(einsums: list[Einsum]) -> str:
    origins = {operand.origin for einsum in einsums for operand in einsum.operands}
    return next(origin for origin in ("synthetic", "real", "random") if origin in origins)


def _seeded(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


class Store:
    def __init__(self, folder: Path, data: Path | None) -> None:
        self._folder = folder
        self.data = data
        self._stored: dict[Hashable, Stored] = {}

    def einsums(self, case: Case, specs: dict[str, TensorSpec]) -> list[Einsum]:
        """One, or one for each pattern. A tensor with no shape of its own takes it from the indices' sizes."""
        if case.patterns:
            return self._patterns(case.patterns, specs[case.patterns.graph])
        if case.model:
            return [self._model(case.name, case.model)]
        parsed = parse(case.einsum)
        if not case.einsum or any(ELLIPSIS in term for term in parsed.inputs):
            raise SubscriptError(f"case {case.name!r} needs an einsum that names every axis")
        if len(parsed.inputs) != len(case.operands):
            raise SubscriptError(f"case {case.name!r} has {len(parsed.inputs)} terms but {len(case.operands)} operands")
        named = list(zip(case.operands, parsed.inputs, strict=True))
        sizes = dict(case.sizes)
        for name, term in named:
            if specs[name].shape or self.locate(specs[name]):
                sizes.update(zip(term, self._tensor(name, specs[name], specs[name].shape).shape, strict=False))
        if unknown := {label for term in parsed.inputs for label in term} - sizes.keys():
            raise OptionError(f"case {case.name!r} gives index {min(unknown)!r} no size; add it to the case's sizes")
        operands = tuple(
            self._tensor(name, specs[name], specs[name].shape or tuple(sizes[label] for label in term))
            for name, term in named
        )
        build_query(parsed, [operand.shape for operand in operands])
        inputs, output = expand(parsed, [len(operand.shape) for operand in operands])
        return [Einsum(",".join(map("".join, inputs)) + "->" + "".join(output), operands)]

    def locate(self, spec: Any) -> Path | None:
        return spec.file or (self.data and spec.data and self.data / spec.data)

    def _origin(self, spec: TensorSpec) -> str:
        return "real" if self.locate(spec) else "synthetic" if spec.data else "random"

    def _tensor(self, name: str, spec: TensorSpec, shape: Any) -> Stored:
        path = self.locate(spec)
        key = name, spec.model_dump_json(), None if path else shape
        if key in self._stored:
            return self._stored[key]
        if spec.reader == "labelled":
            array = self._labelled(name, spec).adjacency()
        elif path is None:
            array = synthetic.random_tensor(spec, shape, _seeded(name))
        elif spec.reader == "triples":
            array = datasets.read_triples(path)
        else:
            try:
                with warnings.catch_warnings(action="ignore"):
                    array = load(path, simple_graph=spec.simple_graph, **spec.options)
            except TypeError as error:
                raise OptionError(f"the options of tensor {name!r}: {error}") from None
        return self._keep(key, array, spec)

    def _keep(self, key: Hashable, array: Any, spec: TensorSpec) -> Stored:
        if sp.issparse(array):
            array.sum_duplicates()
            if array.ndim == 2 and array.shape[0] < 2**27:
                array = array.tocsr()
                if max(*array.shape, array.nnz) < 2**31:
                    array.indices, array.indptr = array.indices.astype(np.int32), array.indptr.astype(np.int32)
        if array.dtype.kind != "c" or spec.dtype.startswith("complex"):
            array = array.astype(spec.dtype, copy=False)
        path = self._folder / f"{len(self._stored)}.pickle"
        with path.open("wb") as file:
            pickle.dump(array, file, protocol=5)
        self._stored[key] = Stored(path, array.shape, getattr(array, "nnz", None), self._origin(spec))
        return self._stored[key]

    def _labelled(self, name: str, spec: TensorSpec) -> datasets.LabelledGraph:
        if path := self.locate(spec):
            return datasets.read_labelled_graph(path)
        if spec.shape is None:
            raise OptionError(f"the labelled graph {name!r} needs a file or a shape")
        return synthetic.random_labelled_graph(spec, spec.shape, _seeded(name))

    def _model(self, name: str, model: Model) -> Einsum:
        """The sum of the product of all its factors."""
        path = self.locate(model)
        factors = datasets.read_model(path) if path else synthetic.random_model(model.side, _seeded(name))
        spec = TensorSpec(file=model.file, data=model.data)
        terms = ("".join(chr(0x4E00 + variable) for variable in variables) for variables, _ in factors)
        # Nothing else shares a factor, so each is kept under a key of its own.
        return Einsum(",".join(terms) + "->", tuple(self._keep(object(), table, spec) for _, table in factors))

    def _patterns(self, patterns: Patterns, spec: TensorSpec) -> list[Einsum]:
        """One adjacency matrix for each edge, and one label mask for each vertex."""
        if spec.reader != "labelled" or patterns.last < patterns.first:
            raise OptionError(f'patterns need first <= last, and reader = "labelled" on the tensor {patterns.graph!r}')
        graph = self._labelled(patterns.graph, spec)
        adjacency = self._tensor(patterns.graph, spec, spec.shape)
        names = [patterns.member.replace("{}", str(n)) for n in range(patterns.first, patterns.last + 1)]
        if self.data:
            queries = datasets.read_patterns(self.data / patterns.data, names)
        else:
            queries = [synthetic.random_pattern(graph, patterns.vertices, _seeded(name)) for name in names]

        def mask(label: int) -> Stored:
            key, chosen = (adjacency.path, label, patterns.masks), graph.labels == label
            return self._stored.get(key) or self._keep(
                key, sp.coo_array(chosen) if patterns.masks == "sparse" else chosen, spec
            )

        einsums = []
        for labels, edges in queries:
            letters = [*string.ascii_letters, *map(chr, range(0x4E00, 0x4E00 + len(labels)))][: len(labels)]
            terms = [letters[u] + letters[v] for u, v in edges] + letters
            einsums.append(Einsum(",".join(terms) + "->", (*[adjacency] * len(edges), *map(mask, labels))))
        return einsums
