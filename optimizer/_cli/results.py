"""Where the results of `run` go: the terminal, files or a pipe."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from optimizer._cli.inputs import STANDARD
from optimizer._cli.printing import echo
from optimizer._errors import OptionError
from optimizer._files import names_file
from optimizer._files.entries import chunks_of
from optimizer._files.saving import save_to
from optimizer._files.target import Target
from optimizer._formats.scipy_arrays import is_scipy_sparse
from optimizer._names.labelled import labels_of, names_of, unlabelled

_MOST_SHOWN = 20
# What a terminal would obey, and a tab, which separates the columns.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


def target_of(out: str | None, labels: bool) -> Target | None:
    """`--labels` alone asks for the whole table, on standard output."""
    if out is None and not labels:
        return None
    standard = STANDARD.fullmatch(out or "-")
    target = Target(sys.stdout.buffer, standard[1] or "csv", labels) if standard else Target(out or "", None, labels)
    target.check()
    return target


def check_results(target: Target | None, terms: dict[str, Sequence[str]]) -> None:
    if target and target.path is None and len(terms) > 1 and any(terms.values()):
        raise OptionError(f"standard output takes one table, but the program gives {', '.join(terms)}; use -o FILE")
    for name, term in terms.items() if target and target.path and len(terms) > 1 else ():
        if target and len(term) not in target.chosen.orders:
            raise OptionError(
                f"the format {target.kind} cannot hold {name}, which has {len(term)} axes; use npy or npz"
            )


def deliver(outcome: Any, target: Target | None, terms: dict[str, Sequence[str]], zeros: bool) -> None:
    """With `zeros`, a zero is an answer like any other, such as a distance, and not a missing entry."""
    several = len(terms) > 1
    for (name, term), result in zip(terms.items(), outcome if several else [outcome], strict=True):
        own = target
        if target and target.path and several:
            own = dataclasses.replace(target, where=_file_for(name, target.path))
            echo(f"note: {name} goes to {own}", stderr=True)
        if own and (own.path or term or (own.kind in ("npy", "npz") and not several)):
            save_to(dataclasses.replace(own, zeros=zeros), result)
            note_names(own)
            if term or own.path is None:
                continue
        if several:
            echo(f"{name}:\n" if term else f"{name} = ", end="")
        _print(result, zeros)


def _file_for(name: str, out: Path) -> Path:
    """For the result G, out.mtx.gz becomes out.G.mtx.gz."""
    suffix = "".join(out.suffixes[-2 if out.suffix.lower() == ".gz" else -1 :])
    return out.with_name(f"{out.name.removesuffix(suffix)}.{name}{suffix}")


def note_names(target: Target) -> None:
    if target.path and (file := names_file.beside(target.path)).is_file():
        echo(f"note: the names of each axis's coordinates are in {file}", stderr=True)


def _print(labelled: Any, zeros: bool) -> None:
    result = unlabelled(labelled)
    names = names_of(labels_of(labelled, np.ndim(result)))
    if not is_scipy_sparse(result) and not any(names):
        echo(str(result))
        shortened = np.size(result) > np.get_printoptions()["threshold"]
    else:
        with_zeros = zeros or is_scipy_sparse(result)
        entries = result.size if with_zeros else int(np.count_nonzero(result))
        chunks = chunks_of([((0,) * result.ndim, result)], zeros=with_zeros)
        rows = (row for ids, values in chunks for row in zip(*ids, values, strict=True))
        for _, (*coordinates, value) in zip(range(_MOST_SHOWN), rows, strict=False):
            cells = [own[at] if own and at < len(own) else str(at) for own, at in zip(names, coordinates, strict=True)]
            echo("\t".join([*[cell.translate(_CONTROLS) for cell in cells], str(value)]))
        hidden = f" and {result.size - entries:,} zeros that are not shown" if entries < result.size else ""
        echo(f"shape {result.shape}, {entries:,} entries{hidden}, {result.dtype}", stderr=True)
        shortened = entries > _MOST_SHOWN
    if shortened:
        echo("note: only part of the result is shown; save all of it with -o FILE, or print it with -o -", stderr=True)
