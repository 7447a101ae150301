"""Showing a result on the terminal, and keeping the names of its coordinates."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import typer

from optimizer._errors import FileAccessError
from optimizer._files import save
from optimizer._query.subscripts import ELLIPSIS, expand, parse

_MOST_SHOWN = 20


def deliver(result: Any, out: Path | None, subscripts: str, labels: dict[str, list[str]]) -> None:
    if out is not None:
        save(out, result)
        save_names(out, subscripts, labels, np.ndim(result))
    if out is None or not np.ndim(result):
        print_result(result, subscripts, labels)


def print_result(result: Any, subscripts: str, labels: dict[str, list[str]]) -> None:
    if not np.ndim(result):
        typer.echo(str(result))
        return
    names = _names_by_axis(subscripts, labels, result.ndim)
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


def save_names(out: Path, subscripts: str, labels: dict[str, list[str]], order: int) -> None:
    """Tensor files hold positions, so the names that the inputs gave them go in a file beside."""
    names = _names_by_axis(subscripts, labels, order)
    if any(names):
        file = out.with_name(out.name + ".names.json")
        try:
            file.write_text(json.dumps(names))
        except OSError as error:
            raise FileAccessError(f"{file}: {error.strerror}") from None
        typer.echo(f"note: the names of each axis's coordinates are in {file}", err=True)


def _names_by_axis(subscripts: str, labels: dict[str, list[str]], order: int) -> list[list[str] | None]:
    parsed = parse(subscripts)
    if any(ELLIPSIS in term for term in parsed.inputs):
        return [None] * order
    return [labels.get(label) for label in expand(parsed, [len(term) for term in parsed.inputs])[1]]
