"""The bodies and queries that the routes take. The library checks the options' values, and all of a plan."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Text = Annotated[str, Field(max_length=100_000, description="Subscripts, or a program in index notation.")]
Word = Annotated[str, Field(max_length=64)]
Count = Annotated[int, Field(ge=0, description="May be a string of digits, for clients that round large numbers.")]
FORMAT_HELP = "mtx, tns, npy, npz, csv, tsv or edges."
_STATISTICS_EXAMPLE: dict[str, Any] = {
    "einsum": "ij,jk,k->i",
    "tensors": [{"shape": [900, 900], "nnz": 20000}, {"shape": [900, 900], "nnz": 20000}, {"shape": [900]}],
}


class Statistics(BaseModel):
    """A shape, with `nnz` if the tensor is sparse; or all that `einplan stats` prints."""

    model_config = ConfigDict(extra="allow")

    shape: list[Count]
    nnz: Count | None = None
    dtype: Word = "float64"
    layout: Word | None = None


Operand = Annotated[
    Annotated[Name, Tag("name")] | Annotated[Statistics, Tag("statistics")],
    Discriminator(lambda item: "name" if isinstance(item, str) else "statistics"),
]


class _RunOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    backend: Word = Field("auto", examples=["reference", "compiled"])
    threads: Annotated[int, Field(ge=1)] | None = None
    cache: bool = True
    memory_limit_bytes: Annotated[int, Field(ge=1, lt=2**63)] | None = Field(
        None, description="Work that runs is also held to the server's own limit."
    )

    def options(self) -> dict[str, Any]:
        """Those that were given, as keyword arguments for the library."""
        given = self.model_fields_set - {"einsum", "plan", "tensors", "save_as"}
        return {name: getattr(self, name) for name in sorted(given)}


class _Options(_RunOptions):
    estimator: Word = Field("auto", examples=["uniform", "chain", "norms", "sketch"])
    semiring: Word = Field("plus_times", examples=["min_plus", "max_plus", "max_times", "max_min", "or_and"])
    output: Word = Field("auto", examples=["dense", "sparse"])
    dtype: Word | None = None
    casting: Word = "safe"
    optimize: bool | Word | list[Literal["einsum_path"] | list[int]] = Field(True, description="May be a path.")


class CompareRequest(_Options):
    model_config = ConfigDict(json_schema_extra={"examples": [_STATISTICS_EXAMPLE]})

    einsum: Text
    tensors: list[Operand] = Field(description="For each operand, its statistics or a stored tensor's name.")


class PlanRequest(CompareRequest):
    scheduler: Word = Field("cost", examples=["greedy", "default"])


class RunRequest(_Options):
    model_config = ConfigDict(json_schema_extra={"examples": [{"einsum": "ij,jk->ik", "tensors": ["A", "A"]}]})

    einsum: Text | None = None
    plan: dict[str, Any] | None = Field(None, description="An answer from /v1/plan, in place of `einsum`.")
    tensors: list[Name] = Field(description="The names of stored tensors.")
    save_as: Name | Annotated[list[Name], Field(min_length=1, max_length=100)] | None = Field(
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

    def options(self) -> dict[str, Any]:
        sizes = [int(size) for part in self.shape for size in part.replace("x", ",").split(",")]
        return self.model_dump() | {"shape": sizes or None}
