"""Edge lists as SNAP and KONECT publish them, and knowledge graphs as triples."""

import re
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from optimizer._files import named_table
from optimizer._files.coordinates import read_coordinates
from optimizer._files.entries import Axis, Contents, Entries, listing, needed_shape
from optimizer._files.roles import with_shape
from optimizer._files.source import Source
from optimizer._files.text import Text, write_rows

_KONECT_KIND = re.compile(rb"\s*%\s*(sym|bip)\s")
_SHAPE = re.compile(rb"# shape ([0-9]{1,19}) ([0-9]{1,19})\s")


def read(source: Source) -> Contents:
    text = Text(source, rb"[#%][^\r\n]*")
    if text.opens_with(re.compile(rb"%%MatrixMarket")):
        raise source.error("this is a Matrix Market file; set the option format to mtx", 1)
    entries = named_table.read(text) or read_coordinates(text, edge_list=True)
    if not isinstance(entries, Entries):
        return entries
    if stated := text.opens_with(_SHAPE):
        return with_shape(entries, tuple(map(int, stated.groups())))
    kind = text.opens_with(_KONECT_KIND)
    if kind is None or not entries.graph:
        return entries
    if kind[1] == b"sym":
        return _both_ways(entries)
    if source.options.simple_graph:
        raise source.error("a bipartite graph numbers its two sides apart, so simple_graph cannot apply", 1)
    return replace(entries, graph=False)


def _both_ways(entries: Entries) -> Entries:
    """KONECT lists each edge of an undirected graph once."""
    tails, heads = entries.axes
    if tails.names is not None and heads.names is not None:
        offset = len(tails.names)
        names, ids = np.unique(np.array([*tails.names, *heads.names], object), return_inverse=True)
        tails, heads = Axis(ids[tails.ids], list(names)), Axis(ids[offset + heads.ids], list(names))
    mirrored = tails.ids != heads.ids
    axes = tuple(
        Axis(np.concatenate([axis.ids, other.ids[mirrored]]), axis.names)
        for axis, other in ((tails, heads), (heads, tails))
    )
    listed = len(entries.values)
    return replace(
        entries,
        axes=axes,
        values=np.concatenate([entries.values, entries.values[mirrored]]),
        locate=lambda n: entries.locate(n if n < listed else int(np.flatnonzero(mirrored)[n - listed])),
    )


def heading(shape: tuple[int, ...], needed: tuple[int, ...]) -> str:
    is_evident = shape == (max(needed),) * 2
    return ("" if is_evident else "# shape {} {}\n".format(*shape)) + "# source\ttarget\tweight\n"


def write(stream: BinaryIO, array: Any) -> None:
    coords, values = listing(array)
    write_rows(stream, heading(array.shape, needed_shape(coords)), [*coords, values], "\t")
