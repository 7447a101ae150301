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


class Factor(NamedTuple):
    variables: tuple[int, ...]
    table: np.ndarray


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


def _text(path: Path) -> str:
    content = path.read_bytes()
    return (gzip.decompress(content) if path.suffix == ".gz" else content).decode()


def read_labelled_graph(path: Path) -> LabelledGraph:
    with _reading(path):
        return _labelled(_text(path))


def read_model(path: Path) -> list[Factor]:
    """A UAI model's factors, sliced at the evidence of the `.uai.evid` file beside it, if there is one."""
    beside = path.with_name(path.name.replace(".uai", ".uai.evid"))
    with _reading(beside):
        pairs = list(map(int, _text(beside).split()[1:])) if beside != path and beside.exists() else []
        evidence = dict(zip(pairs[::2], pairs[1::2], strict=True))
    with _reading(path):
        words = _text(path).split()[:0:-1]  # reversed, and without the kind of model

        def counted(kind: type) -> list[Any]:
            return [kind(words.pop()) for _ in range(int(words.pop()))]

        sizes = counted(int)
        scopes = [counted(int) for _ in range(int(words.pop()))]
        factors = []
        for scope in scopes:
            table = np.reshape(counted(float), [sizes[variable] for variable in scope])
            sliced = np.array(table[tuple(evidence.get(variable, slice(None)) for variable in scope)])
            factors.append(Factor(tuple(variable for variable in scope if variable not in evidence), sliced))
        unused = set(range(len(sizes))).difference(evidence, *scopes)
        return factors + [Factor((variable,), np.ones(sizes[variable])) for variable in sorted(unused)]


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
