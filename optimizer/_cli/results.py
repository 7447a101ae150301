"""Showing a result on the terminal, and keeping the names of its coordinates."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import typer

from optimizer._errors import FileAccessError
from optimizer._files import save
from optimizer._frontend.indices import indices_of
from optimizer._frontend.subscripts import ELLIPSIS, expand, parse
from optimizer._frontend.text import is_program

_MOST_SHOWN = 20
# For each axis, the names of its coordinates.
Names = list[list[str] | None]


def deliver(result: Any, out: Path | None, subscripts: str, labels: dict[str, list[str]]) -> None:
    if not is_program(subscripts):
        _deliver_one(result, out, names_by_axis(subscripts, labels, np.ndim(result)))
        return
    terms = indices_of(subscripts).results
    several = len(terms) > 1
    for (name, term), part in zip(terms.items(), result if several else [result], strict=True):
        file = _file_for(name, out) if out and several else out
        if several and file:
            typer.echo(f"note: {name} goes to {file}", err=True)
        if several and (out is None or not term):
            typer.echo(f"{name}:" if term else f"{name} = ", nl=bool(term))
        _deliver_one(part, file, [labels.get(label) for label in term])


def _file_for(name: str, out: Path) -> Path:
    """For the result G, out.mtx.gz becomes out.G.mtx.gz."""
    suffix = "".join(out.suffixes[-2 if out.suffix.lower() == ".gz" else -1 :])
    return out.with_name(f"{out.name.removesuffix(suffix)}.{name}{suffix}")


def _deliver_one(result: Any, out: Path | None, names: Names) -> None:
    if out is not None:
        save(out, result)
        save_names(out, names)
    if out is None or not np.ndim(result):
        print_result(result, names)


def print_result(result: Any, names: Names) -> None:
    if not np.ndim(result):
        typer.echo(str(result))
        return
    if not scipy.sparse.issparse(result) and not any(names):
        typer.echo(str(result))
        shortened = result.size > np.get_printoptions()["threshold"]
    else:
        listed = scipy.sparse.coo_array(result.astype(np.float32) if result.dtype == np.float16 else result)
        for *coordinates, value in zip(
            *(column[:_MOST_SHOWN] for column in (*listed.coords, listed.data)), strict=True
        ):
            cells = [axis[at] if axis else str(at) for axis, at in zip(names, coordinates, strict=True)]
            typer.echo("\t".join([*cells, str(value)]))
        typer.echo(f"shape {result.shape}, {listed.nnz:,} entries, {result.dtype}", err=True)
        shortened = listed.nnz > _MOST_SHOWN
    if shortened:
        typer.echo("note: only part of the result is shown; save all of it with -o FILE", err=True)


def save_names(out: Path, names: Names) -> None:
    """Tensor files hold positions, so the names that the inputs gave them go in a file beside."""
    if any(names):
        file = out.with_name(out.name + ".names.json")
        try:
            file.write_text(json.dumps(names))
        except OSError as error:
            raise FileAccessError(f"{file}: {error.strerror}") from None
        typer.echo(f"note: the names of each axis's coordinates are in {file}", err=True)


def names_by_axis(subscripts: str, labels: dict[str, list[str]], order: int) -> Names:
    parsed = parse(subscripts)
    if any(ELLIPSIS in term for term in parsed.inputs):
        return [None] * order
    return [labels.get(label) for label in expand(parsed, [len(term) for term in parsed.inputs])[1]]
