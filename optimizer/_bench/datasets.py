"""Readers for the packagings of public data sets that are not tensor files."""

import gzip
import json
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from optimizer._errors import FileAccessError, FileFormatError


class LabelledGraph(NamedTuple):
    labels: np.ndarray
    edges: np.ndarray  # one row for each undirected edge

    def adjacency(self) -> Any:
        half = sp.coo_array((np.ones(len(self.edges), bool), tuple(self.edges.T)), shape=(len(self.labels),) * 2)
        return (half + half.T).tocsr()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileAccessError(f"{path}: {error.strerror or error}") from None
    except (ValueError, LookupError, TypeError, EOFError, tarfile.TarError) as error:
        raise FileFormatError(f"{path} cannot be read: {error}") from None


def _members(path: Path) -> dict[str, str]:
    with tarfile.open(path) as archive:
        return {member.name: file.read().decode() for member in archive if (file := archive.extractfile(member))}


def read_triples(path: Path) -> Any:
    """A tar archive of `head relation tail` lines, as a 0/1 tensor whose first and last axes share their names."""
    with _reading(path):
        words = [word for _, text in sorted(_members(path).items()) for word in text.split()]
        entities: dict[str, int] = {}
        relations: dict[str, int] = {}
        axes = (entities, relations, entities)
        columns = [[ids.setdefault(word, len(ids)) for word in words[axis::3]] for axis, ids in enumerate(axes)]
        return sp.coo_array((np.ones(len(columns[0]), bool), tuple(np.array(columns))), shape=tuple(map(len, axes)))


def _labelled(text: str) -> LabelledGraph:
    """Lines of `v id label` and `e u v`, as in Sun and Luo's study of subgraph matching."""
    rows = [row for row in map(str.split, text.splitlines()) if row]
    labels = np.array([int(row[2]) for row in rows if row[0] == "v"])
    edges = np.array([(int(row[1]), int(row[2])) for row in rows if row[0] == "e"])
    if not len(edges) or edges.min() < 0 or edges.max() >= len(labels):
        raise ValueError("a labelled graph needs edges, and a `v` line for each of their ends")
    return LabelledGraph(labels, edges)


def read_labelled_graph(path: Path) -> LabelledGraph:
    with _reading(path):
        content = path.read_bytes()
        return _labelled((gzip.decompress(content) if path.suffix == ".gz" else content).decode())


def read_patterns(path: Path, names: list[str]) -> list[LabelledGraph]:
    with _reading(path):
        members = _members(path)
        return [_labelled(members[name]) for name in names]


def read_network(path: Path) -> tuple[str, list[tuple[int, ...]]]:
    """Subscripts and shapes, from the JSON of cotengra's examples or of the Einsum Benchmark."""
    with _reading(path):
        fields = json.loads(path.read_bytes())
        if "format_string" in fields:
            return fields["format_string"], [tuple(shape) for shape in fields["shapes"]]
        return spell_network(fields["inputs"], fields["output"], fields["size_dict"])


def spell_network(inputs: Any, output: Any, sizes: dict[str, int]) -> tuple[str, list[tuple[int, ...]]]:
    letters = {index: chr(0x4E00 + number) for number, index in enumerate(sizes)}
    terms = ["".join(letters[index] for index in term) for term in (*inputs, output)]
    return f"{','.join(terms[:-1])}->{terms[-1]}", [tuple(sizes[index] for index in term) for term in inputs]
