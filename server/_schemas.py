"""The bodies and queries that the routes take. The library checks the options' values, and all of a plan."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from server._problem import over_limit

NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Text = Annotated[str, Field(max_length=100_000, description="Subscripts, or a program in index notation.")]
Word = Annotated[str, Field(max_length=64)]
Count = Annotated[int, Field(ge=0, description="May be a string of digits, for clients that round large numbers.")]
# Each list stops at its first fault, and has a limit, so that a wrong body costs about as much as parsing it.
_MOST_AXES = 64
_MOST_FIELDS = 32
_MOST_STEPS = 10_000
FORMAT_HELP = "mtx, tns, npy, npz, h5, parquet, csv, tsv or edges."
_STATISTICS_EXAMPLE: dict[str, Any] = {
    "einsum": "ij,jk,k->i",
    "tensors": [{"shape": [900, 900], "nnz": 20000}, {"shape": [900, 900], "nnz": 20000}, {"shape": [900]}],
}


def _has_few_fields(fields: Any) -> Any:
    if isinstance(fields, dict) and len(fields) > _MOST_FIELDS:
        raise ValueError(f"it has {len(fields):,} fields")
    return fields


class Statistics(BaseModel):
    """A shape, with `nnz` if the tensor is sparse; or all that `einplan stats` prints."""

    model_config = ConfigDict(extra="allow")

    shape: list[Count] = Field(fail_fast=True, max_length=_MOST_AXES)
    nnz: Count | None = None
    dtype: Word = "float64"
    layout: Word | None = None

    _few_fields = model_validator(mode="before")(_has_few_fields)


Operand = Annotated[
    Annotated[Name, Tag("name")] | Annotated[Statistics, Tag("statistics")],
    Discriminator(lambda item: "name" if isinstance(item, str) else "statistics"),
]


def _given_as(item: Any) -> Any:
    """Operands by position, by their names in the program, or one stored tensor for them all."""
    forms = Annotated[list[item], Field(fail_fast=True), Tag("list")] | Annotated[dict[Word, item], Tag("object")]
    return Annotated[
        forms | Annotated[Name, Tag("one")],
        Discriminator(
            lambda given: "one" if isinstance(given, str) else "object" if isinstance(given, dict) else "list"
        ),
    ]


Operands, StoredOperands = _given_as(Operand), _given_as(Name)
Positions = Annotated[list[int], Field(fail_fast=True, max_length=_MOST_STEPS)]
ContractionPath = Annotated[list[Literal["einsum_path"] | Positions], Field(fail_fast=True, max_length=_MOST_STEPS)]


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")
    most_operands: ClassVar[int] = 1000  # the server sets it from its flag

    tensors: Any
    max_seconds: Annotated[float, Field(gt=0, le=1e9)] | None = Field(
        None, description="A time limit for this request. For a job it starts when a worker takes it up."
    )

    @model_validator(mode="before")
    @classmethod
    def _is_small(cls, fields: Any) -> Any:
        tensors = fields.get("tensors") if isinstance(fields, dict) else None
        if isinstance(tensors, list | dict) and len(tensors) > cls.most_operands:
            raise ValueError(over_limit(422, "the number of tensors", "max-operands", cls.most_operands).detail)
        return _has_few_fields(fields)

    @property
    def items(self) -> list[str | Statistics]:
        given = self.tensors
        return [given] if isinstance(given, str) else list(given.values()) if isinstance(given, dict) else given


class _RunOptions(Request):
    backend: Word = Field("auto", examples=["reference", "compiled"])
    threads: Annotated[int, Field(ge=1)] | None = None
    cache: bool = True
    memory_limit_bytes: Annotated[int, Field(ge=1, lt=2**63)] | None = Field(
        None, description="Work that runs is also held to the server's own limit."
    )

    def options(self) -> dict[str, Any]:
        """Those that were given, as keyword arguments for the library."""
        given = self.model_fields_set - {"einsum", "plan", "tensors", "save_as", "max_seconds"}
        return {name: getattr(self, name) for name in sorted(given)}


class _Options(_RunOptions):
    estimator: Word = Field("auto", examples=["uniform", "chain", "norms", "sketch"])
    semiring: Word = Field("plus_times", examples=["min_plus", "max_plus", "max_times", "max_min", "or_and", "log"])
    distinct: bool | Text = Field(False, description="Whether all indices must differ, or those that must.")
    output: Word = Field("auto", examples=["dense", "sparse"])
    dtype: Word | None = None
    casting: Word = "safe"
    optimize: bool | Word | ContractionPath = Field(True, description="May be a path.")


class CompareRequest(_Options):
    model_config = ConfigDict(json_schema_extra={"examples": [_STATISTICS_EXAMPLE]})

    einsum: Text
    tensors: Operands = Field(  # type: ignore[valid-type]
        description="For each operand, its statistics or a stored tensor's name: a list, an object by the operands' "
        "names, or one name for them all."
    )


class PlanRequest(CompareRequest):
    scheduler: Word = Field("cost", examples=["greedy", "default"])


class RunRequest(_Options):
    model_config = ConfigDict(json_schema_extra={"examples": [{"einsum": "ij,jk->ik", "tensors": ["A", "A"]}]})

    einsum: Text | None = None
    plan: dict[str, Any] | None = Field(None, description="An answer from /v1/plan, in place of `einsum`.")
    tensors: StoredOperands = Field(  # type: ignore[valid-type]
        description="The names of stored tensors: a list, an object by the operands' names, or one for them all."
    )
    save_as: Name | Annotated[list[Name], Field(min_length=1, max_length=100, fail_fast=True)] | None = Field(
        None, description="Store the result under this name. A program takes a name for each of its outputs."
    )
    scheduler: Word = Field("cost", examples=["greedy", "default"])

    @property
    def names(self) -> list[str]:
        return [self.save_as] if isinstance(self.save_as, str) else self.save_as or []

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.einsum is None) == (self.plan is None):
            raise ValueError("give either einsum or plan")
        if self.plan is not None and (fixed := self.options().keys() - _RunOptions.model_fields.keys()):
            raise ValueError(f"a plan has already fixed {min(fixed)}; give it to /v1/plan instead")
        if len(set(self.names)) < len(self.names):
            raise ValueError("save_as repeats a name")
        return self


class UploadOptions(BaseModel):
    """The options of `optimizer.load`."""

    model_config = ConfigDict(extra="forbid")

    format: Word = Field(description=f"{FORMAT_HELP} The file may be gzipped.", examples=["mtx"])
    shape: list[Annotated[str, Field(pattern=r"^[0-9]{1,19}([,x][0-9]{1,19})*$")]] = Field(
        [], description="Sizes separated by commas, for a file that states none."
    )
    simple_graph: bool = False
    index_base: int | None = None
    header: bool | None = None
    values: bool | None = None
    names: bool = False
    columns: list[Annotated[str, Field(max_length=1000)]] = Field(
        [], description="Titles, or numbers from 1, separated by commas: the indices in order, then any values."
    )
    ndim: Annotated[int, Field(ge=0, le=_MOST_AXES)] | None = Field(None, description="The number of axes to expect.")

    def options(self) -> dict[str, Any]:
        sizes = [int(size) for part in self.shape for size in part.replace("x", ",").split(",")]
        columns = [column for part in self.columns for column in part.split(",")]
        return self.model_dump() | {"shape": sizes or None, "columns": columns or None}
