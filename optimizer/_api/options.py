"""The options of a call, and their checks."""

import numbers
import operator
import warnings
from functools import cache
from typing import Any, NamedTuple, get_args

import numpy as np

from optimizer._codegen.modules import has_compiler
from optimizer._errors import OptionError, choice
from optimizer._frontend.meaning import Meaning
from optimizer._logical.program import Program
from optimizer._machine import cores
from optimizer._plan.request import Request
from optimizer._plan.schedule import Output
from optimizer._planner.planner import SCHEDULERS
from optimizer._runtime.cluster.workers import check_client
from optimizer._runtime.task import BACKENDS, Settings
from optimizer._runtime.threads import MOST_THREADS
from optimizer._stats.estimators import ESTIMATORS

# The names of NumPy's and opt_einsum's own path finders. Each is taken as a request to optimize.
_PATH_FINDERS = ("greedy", "optimal", "auto", "auto-hq", "dp", "branch-all", "branch-2", "branch-1", "random-greedy")
_RUN_OPTIONS = ("backend", "threads", "cache", "memory_limit_bytes", "progress", "client", "out")


class Options(NamedTuple):
    dtype: Any = None
    casting: Any = "safe"
    optimize: Any = True
    scheduler: Any = "cost"
    estimator: Any = "auto"
    backend: Any = "auto"
    output: Any = "auto"
    semiring: Any = "plus_times"
    threads: Any = None
    cache: Any = True
    memory_limit_bytes: Any = None
    progress: Any = None
    client: Any = None

    def settings(self) -> Settings:
        threads = cores() if self.threads is None else self.threads
        if isinstance(threads, bool) or not isinstance(threads, int | np.integer) or threads < 1:
            raise OptionError(f"threads must be a positive whole number or None, not {threads!r}")
        limit: Any = self.memory_limit_bytes
        if limit is not None and (
            isinstance(limit, bool) or not issubclass(type(limit), numbers.Real) or not limit > 0
        ):
            # Python refuses to print an integer of thousands of digits.
            shown = "a negative one" if type(limit) is int and limit < -1e300 else repr(limit)
            raise OptionError(f"memory_limit_bytes must be a positive number or None, not {shown}")
        if self.progress is not None and not callable(self.progress):
            raise OptionError(f"progress must be a function that takes the fraction done, not {self.progress!r}")
        if self.client is not None:
            check_client(self.client)
            threads = 1  # each of a worker's threads runs a block of its own
        if not has_compiler() and self.backend != "reference":
            _do_without_compiler(self.backend == "compiled")
        return Settings(
            choice("backend", self.backend, BACKENDS),
            min(int(threads), MOST_THREADS),
            bool(self.cache),
            None if limit is None else max(float(min(limit, 1e300)), 1.0),
            self.progress,
            self.client,
        )

    @property
    def meaning(self) -> Meaning:
        return Meaning(self.dtype, self.casting, self.semiring, self.optimize)

    def request(self, settings: Settings, program: Program | None = None) -> Request:
        """Only an einsum's has a path: a program has refused one by now."""
        if program and program.origin:
            self.meaning.refuse_path()
        return Request(
            choice("output", self.output, get_args(Output)),
            choice("scheduler", self.scheduler, SCHEDULERS),
            choice("estimator", self.estimator, ("auto", *ESTIMATORS)),
            settings.threads,
            _groups(self.optimize, len(program.signatures)) if program else None,
        )


@cache
def _do_without_compiler(is_needed: bool) -> None:
    """It warns once."""
    cause = "llvmlite is not installed, most likely because it has no wheel for this platform"
    if is_needed:
        raise OptionError(f"the backend 'compiled' is not available: {cause}")
    warnings.warn(f"einplan runs on SciPy and NumPy alone, which is slower: {cause}", RuntimeWarning, stacklevel=2)


def parse_options(function: str, given: dict[str, Any]) -> Options:
    for name in given:
        if name not in Options._fields:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
    return Options(**given)


def _groups(optimize: Any, operands: int) -> tuple[tuple[int, ...], ...] | None:
    """An explicit path, as the tensors that each step takes. None leaves the order to the scheduler."""
    if optimize is None or isinstance(optimize, bool | np.bool_):
        return None
    if isinstance(optimize, str):
        choice("optimize", optimize, _PATH_FINDERS)
        return None
    try:
        path = list(optimize)
        if path[:1] == ["einsum_path"]:
            del path[0]
        elif len(path) == 2 and isinstance(path[0], str) and path[0] in _PATH_FINDERS:
            return None
        positions = [sorted(map(operator.index, group)) for group in path]
    except TypeError:
        raise OptionError(f"optimize must be a bool, a path finder's name or a path, not {optimize!r}") from None
    live, groups = list(range(operands)), []
    for number, group in enumerate(positions or [list(range(operands))] * (operands == 1)):
        if not group or len(set(group)) < len(group) or group[0] < 0 or group[-1] >= len(live):
            raise OptionError(
                f"step {number} of the path, {tuple(group)}, must name distinct positions below {len(live)}"
            )
        groups.append(tuple(live[position] for position in group))
        live = [tensor for tensor in live if tensor not in groups[-1]] + [operands + number]
    if len(live) > 1:
        raise OptionError(f"the path leaves {len(live)} tensors uncontracted")
    return tuple(groups)


def check_run_options(given: dict[str, Any]) -> None:
    """A plan has already settled the other options."""
    if unknown := given.keys() - _RUN_OPTIONS:
        raise TypeError(f"a plan's run takes only {', '.join(_RUN_OPTIONS)}, not {min(unknown)!r}")
