"""The cases of other configs, as calls that any checkout can make."""

import importlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from optimizer._bench.calls import Held, Query
from optimizer._bench.config import Case, Config, read_config
from optimizer._bench.datasets import read_network
from optimizer._bench.interpreter import Recipe, RecipeMaker
from optimizer._bench.store import Store
from optimizer._bench.suites.layouts import every_layout, in_layouts
from optimizer._bench.suites.networks import random_network
from optimizer._errors import MissingFileError, OptionError

# Makes a case's operands, if it is chosen, from the store and a folder that lasts as long as the case.
Maker = Callable[[Store, Path], Recipe]


class Comparison(NamedTuple):
    name: str  # the source's file name, the case and any variant, with slashes between
    make: Maker
    group: str = ""
    first_call: bool = False
    einsum_count: int = 1  # that one call runs, each of which needs its warm-up

    @property
    def source(self) -> str:
        return self.name.partition("/")[0]

    def is_named(self, word: str) -> bool:
        return word == self.group or f"/{word}/" in f"/{self.name}/"


def choose(config: Config, only: list[str]) -> list[Comparison]:
    """For each word, those with that group or those whole parts in their names; failing that, any that contain it."""
    every = [comparison for source in config.compare for comparison in _read(source)]
    wanted = set()
    for word in only:
        exact = [comparison.name for comparison in every if comparison.is_named(word)]
        wanted.update(exact or [comparison.name for comparison in every if word in comparison.name])
    return [comparison for comparison in every if not only or comparison.name in wanted]


def _read(source: Path) -> Iterator[Comparison]:
    if source.suffix == ".py":
        for name, make in _import(source).comparisons().items():
            yield Comparison(f"{source.stem}/{name}", partial(_from_script, make))
        return
    config = read_config(source)
    if config.script or config.suite not in _VARIANTS:
        raise OptionError(f"{source} cannot be compared: its suite must be one of {', '.join(_VARIANTS)}")
    for case in config.case:
        for variant, make in _VARIANTS[config.suite](config, case).items():
            name = "/".join(filter(None, (source.stem, case.name, variant)))
            count = 1 if config.suite == "planning" else case.einsum_count
            yield Comparison(name, make, case.group, config.suite in ("first-answer", "first-call"), count)


def _import(script: Path) -> Any:
    if not script.is_file():
        raise MissingFileError(f"the script {script} does not exist")
    sys.path.insert(0, str(script.parent))
    try:
        module = importlib.import_module(script.stem)
    finally:
        sys.path.remove(str(script.parent))
    if not hasattr(module, "comparisons"):
        raise OptionError(f"{script} cannot be compared: it has no function `comparisons`")
    return module


def _from_script(make: RecipeMaker, store: Store, scratch: Path) -> Recipe:
    return make(store.data, scratch)


def _queries(config: Config, case: Case, store: Store) -> list[Query]:
    return [(einsum.subscripts, einsum.arrays()) for einsum in store.einsums(case, config.tensors)]


def _einsums(config: Config, case: Case, held: Held = "all", **options: Any) -> Maker:
    return lambda store, _: Recipe("einsums", (_queries(config, case, store), held, case.options | options))


def _on_tensors(config: Config, case: Case) -> dict[str, Maker]:
    return {"": _einsums(config, case)}


def _first_answer(config: Config, case: Case) -> dict[str, Maker]:
    return {} if case.command else {"": _einsums(config, case, "raw")}


def _overhead(config: Config, case: Case) -> dict[str, Maker]:
    return {"Tensor": _einsums(config, case), "raw": _einsums(config, case, "raw")}


def _threads(config: Config, case: Case) -> dict[str, Maker]:
    return {f"threads={threads}": _einsums(config, case, threads=threads) for threads in (1, 2)}


def _layouts(config: Config, case: Case) -> dict[str, Maker]:
    def make(layouts: tuple[str, ...], held: Held, store: Store, _: Path) -> Recipe:
        queries = [(subscripts, in_layouts(arrays, layouts)) for subscripts, arrays in _queries(config, case, store)]
        return Recipe("einsums", (queries, held, case.options))

    specs = [config.tensors[name] for name in case.operands]
    kinds: dict[str, Held] = {"Tensor": "all", "raw": "raw"}
    return {
        f"{'-'.join(layouts).replace(' ', '-')}/{kind}": partial(make, layouts, held)
        for layouts in every_layout([spec.nnz is not None or spec.density is not None for spec in specs])
        for kind, held in kinds.items()
    }


def _planning(config: Config, case: Case) -> dict[str, Maker]:
    def from_json(store: Store, _: Path) -> Recipe:
        return Recipe("plans_from_json", (_queries(config, case, store), case.options))

    def from_counts(store: Store, _: Path) -> Recipe:
        einsums = store.einsums(case, config.tensors)
        queries = [(einsum.subscripts, [(o.shape, o.nnz) for o in einsum.operands]) for einsum in einsums]
        return Recipe("plans_from_counts", (queries, case.options))

    return {"json": from_json, "counts": from_counts}


def _networks(config: Config, case: Case) -> dict[str, Maker]:
    if (network := case.network) is None:
        raise OptionError(f"case {case.name!r} needs a network")

    def make(store: Store, _: Path) -> Recipe:
        path = store.locate(network)
        subscripts, shapes = read_network(path) if path else random_network(network.operands)
        return Recipe("plans_from_counts", ([(subscripts, [(shape, None) for shape in shapes])], {}))

    return {"": make}


# For each suite, the calls to einplan that it times for one case.
_VARIANTS: dict[str, Callable[[Config, Case], dict[str, Maker]]] = {
    "workloads": _on_tensors,
    "first-answer": _first_answer,
    "first-call": _on_tensors,
    "regret": _on_tensors,
    "scaling": _on_tensors,
    "overhead": _overhead,
    "threads": _threads,
    "layouts": _layouts,
    "planning": _planning,
    "networks": _networks,
}
