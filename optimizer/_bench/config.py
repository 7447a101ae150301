"""A benchmark's TOML file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from optimizer._bench.timing import WARMUP_SECONDS
from optimizer._errors import FileAccessError, FileFormatError

FORMAT_VERSION: Literal[1] = 1


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return (info.context or Path()) / path


LocalPath = Annotated[Path, AfterValidator(_beside_config)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class TensorSpec(_Table):
    """A file, or a seeded random tensor. With `data`, the random tensor stands in when there is no data folder."""

    file: LocalPath | None = None
    data: Path | None = None
    reader: Literal["load", "triples", "labelled"] = "load"
    options: dict[str, Any] = {}
    simple_graph: bool = False
    shape: tuple[PositiveInt, ...] | None = None
    nnz: NonNegativeInt | None = None
    density: Annotated[float, Field(ge=0, le=1)] | None = None
    skew: Annotated[float, Field(ge=0, lt=1)] = 0.0
    labels: PositiveInt = 16
    dtype: Literal["float32", "float64", "complex64", "complex128", "int32", "int64"] = "float64"


class Patterns(_Table):
    """Query graphs `first` to `last` of an archive, each matched against a labelled graph."""

    graph: str
    data: Path
    member: str
    first: NonNegativeInt = 1
    last: NonNegativeInt = 1
    vertices: Annotated[int, Field(ge=2, le=52)] = 4
    masks: Literal["sparse", "dense"] = "sparse"
    max_seconds: PositiveFloat | None = None  # for one of a peer's queries, in the suite `first-answer`


class Model(_Table):
    """A graphical model in the UAI format. Without its file, a grid of `side` by `side` variables stands in."""

    file: LocalPath | None = None
    data: Path | None = None
    side: Annotated[int, Field(ge=2, le=20)] = 10


class Command(_Table):
    """The arguments of `einplan`, with `{}` for the operands' files, against a Python script or a line of code."""

    arguments: tuple[str, ...]
    script: LocalPath | None = None
    code: str = ""

    @model_validator(mode="after")
    def _has_one_peer(self) -> "Command":
        if bool(self.script) == bool(self.code):
            raise ValueError("give exactly one of script and code")
        return self


class Network(_Table):
    file: LocalPath | None = None
    data: Path | None = None
    operands: Annotated[int, Field(ge=4, le=2000)] = 30


class Program(_Table):
    """The functions of this name in the folder's `operands.py` and `programs.py`, and its peers in `peers.py`."""

    folder: LocalPath
    name: str
    tolerance: PositiveFloat = 1e-9


class Case(_Table):
    name: str
    group: str = ""
    einsum: str = ""
    operands: tuple[str, ...] = ()
    sizes: dict[str, PositiveInt] = {}
    patterns: Patterns | None = None
    network: Network | None = None
    program: Program | None = None
    model: Model | None = None
    command: Command | None = None
    options: dict[Literal["semiring", "output", "estimator", "backend", "threads"], str | int] = {}
    workers: PositiveInt | None = None
    baselines: tuple[Literal["default", "greedy", "reference"], ...] = ("default", "reference")
    peers: tuple[str, ...] | None = None
    peer_path: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] | None = None
    target: PositiveFloat | None = None
    peer_targets: dict[str, PositiveFloat] = {}
    allowance_us: NonNegativeFloat = 0.0  # older configs may have it, and it changes nothing
    max_seconds: PositiveFloat | None = None

    @property
    def einsum_count(self) -> int:
        return self.patterns.last - self.patterns.first + 1 if self.patterns else 1

    @model_validator(mode="after")
    def _has_one_query(self) -> "Case":
        if sum(map(bool, (self.einsum, self.patterns, self.network, self.program, self.model, self.command))) != 1:
            raise ValueError("give exactly one of einsum, patterns, network, program, model and command")
        return self


class Config(_Table):
    version: Literal[1] = FORMAT_VERSION
    title: str = ""
    description: str = ""
    suite: str = "workloads"
    script: LocalPath | None = None
    include: tuple[LocalPath, ...] = ()
    compare: tuple[LocalPath, ...] = ()
    max_seconds: PositiveFloat | None = None
    baseline_max_seconds: PositiveFloat = 3.0
    max_memory_gb: PositiveFloat = 8.0
    timing_seconds: PositiveFloat = 0.3
    warmup_seconds: NonNegativeFloat = WARMUP_SECONDS
    bandwidth: bool = False
    rounds: PositiveInt = 5
    processes: PositiveInt = 5
    headroom_mb: PositiveFloat = 150.0
    targets: dict[str, float] = {}
    tensors: dict[str, TensorSpec] = {}
    case: tuple[Case, ...] = ()

    def named(self, word: str) -> list[Case]:
        """The cases with this name or group; failing that, those whose names contain the word."""
        exact = [case for case in self.case if word in (case.name, case.group)]
        return exact or [case for case in self.case if word in case.name]


def read_config(path: Path) -> Config:
    """Included files lend their tensors and cases. Their own includes are not followed, so there is no cycle."""
    config = _read(path)
    parts = [*map(_read, config.include), config]
    tensors = {name: spec for part in parts for name, spec in part.tensors.items()}
    cases = tuple(case for part in parts for case in part.case)
    if bool(config.compare) != (config.suite == "release"):
        raise FileFormatError(f'{path}: `compare` and suite = "release" go together')
    if not cases and config.script is None and not config.compare:
        raise FileFormatError(f"{path} has no [[case]] and no script")
    seen = set()
    for case in cases:
        if case.name in seen:
            raise FileFormatError(f"{path} has two cases named {case.name!r}")
        seen.add(case.name)
        for name in [case.patterns.graph] if case.patterns else case.operands:
            if name not in tensors:
                raise FileFormatError(f"{path}: case {case.name!r} names the tensor {name!r}, which [tensors] lacks")
    return config.model_copy(update={"tensors": tensors, "case": cases})


def _read(path: Path) -> Config:
    try:
        return Config.model_validate(tomllib.loads(path.read_text("utf-8")), context=path.resolve().parent)
    except OSError as error:
        raise FileAccessError(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise FileFormatError(f"{path}: {'; '.join(faults)}") from None
    except ValueError as error:
        raise FileFormatError(f"{path} is not valid TOML: {error}") from None
