"""The Binary Sparse Format Specification, version 0.1 (Brock et al.), in any container: a description, and arrays."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from optimizer._errors import DTypeError
from optimizer._files.arrays import Arrays, Listing, checked, expand, integers, numeric, read_shape
from optimizer._files.entries import Contents
from optimizer._files.source import Source
from optimizer._files.symmetry import MIRRORS, mirrored

_VERSION = "0.1.0"
# The levels of the formats that have names, each with its number of axes. None stands for all of them.
_NAMED: dict[str, list[tuple[str, int | None]]] = {
    **{name: [("dense", None)] for name in ("DVEC", "DMAT", "DMATR", "DMATC")},
    **{name: [("sparse", None)] for name in ("CVEC", "COO", "COOR", "COOC")},
    **{name: [("dense", 1), ("sparse", 1)] for name in ("CSR", "CSC")},
    **{name: [("sparse", 1), ("sparse", 1)] for name in ("DCSR", "DCSC")},
}
_BY_COLUMNS = ("DMATC", "COOC", "CSC", "DCSC")


def read(source: Source, text: str | bytes, arrays: Arrays) -> Contents:
    description = json.loads(text)
    description = description.get("binsparse", description)
    if not str(version := description.get("version", _VERSION)).startswith("0."):
        raise ValueError(f"it has binsparse's version {version}, but this release reads {_VERSION}")
    shape, structure = read_shape(description["shape"]), description.get("structure", "general")
    levels, order = _levels(description, len(shape))
    types, sizes = description.get("data_types", {}), [shape[axis] for axis in order]
    values = _decoded(numeric(source, arrays["values"]), types.get("values", ""))
    is_dense = all([kind == "dense" for kind, _ in levels]) and structure == "general"
    columns, count = ([], math.prod(shape)) if is_dense else _coordinates(source, levels, sizes, arrays)
    if not is_dense and (stated := description.get("number_of_stored_values", count)) != count:
        raise ValueError(f"it promises {stated} stored values, but has {count}")
    if types.get("values", "").startswith("iso"):
        source.admit(count * values.itemsize)
        values = np.repeat(values[:1], count)
    if is_dense:
        return values.reshape(sizes).transpose(np.argsort(order))
    coords: Sequence[np.ndarray] = [columns[order.index(axis)] for axis in range(len(shape))]
    if structure != "general":
        coords, values = _both_triangles(coords, values, shape, structure)
    has_fill = description.get("fill", "fill_value" in arrays)
    fill = _decoded(arrays["fill_value"], types.get("fill_value", "")) if has_fill else np.zeros(())
    return checked(source, coords, values, shape, fill)


def _levels(description: dict[str, Any], axes: int) -> tuple[list[tuple[str, int]], list[int]]:
    """From the outermost in, with the tensor's axis at each of theirs."""
    name, levels, order = description["format"], [], list(range(axes))
    if name in _NAMED:
        levels = [(kind, axes if rank is None else rank) for kind, rank in _NAMED[name]]
        order = order[:: -1 if name in _BY_COLUMNS else 1]
    elif name == "custom":
        custom = description.get("tensor") or description["custom"]
        level, order = custom["level"], list(custom.get("transpose", order))
        while (kind := level["level_desc"]) != "element":
            if kind not in ("dense", "sparse") or not level["rank"] > 0:
                raise ValueError(f"binsparse's level {kind!r} of rank {level.get('rank')} is not supported")
            levels.append((kind, level["rank"]))
            level = level["level"]
    else:
        raise ValueError(f"binsparse's format {name!r} is not supported")
    if sum([rank for _, rank in levels]) != axes or sorted(order) != list(range(axes)):
        raise ValueError(f"its format does not fit a shape of {axes} axes")
    return levels, order


def _coordinates(
    source: Source, levels: Sequence[tuple[str, int]], sizes: Sequence[int], arrays: Arrays
) -> tuple[list[np.ndarray], int]:
    """Of each stored value, with their number. Dense levels are only counted until a sparse one picks from them."""
    columns: list[np.ndarray] = []
    count, depth = 1, 0
    for kind, rank in [*levels, ("element", 0)]:
        if kind == "dense":
            depth += rank
            continue
        block = sizes[len(columns) : depth]
        count *= math.prod(block)
        if kind == "element" and block:
            source.admit(8 * count * depth)
            parents = np.arange(count)
        elif kind == "sparse" and depth:
            parents = expand(arrays[f"pointers_to_{depth}"], count, len(_indices(arrays, depth, rank)[0]))
        if len(block) == depth == 1:
            columns = [parents]
        elif block:
            above, *inside = np.unravel_index(parents, [max(count // max(math.prod(block), 1), 1), *block])
            columns = [*[column[above] for column in columns], *inside]
        elif kind == "sparse" and depth:
            columns = [column[parents] for column in columns]
        if kind == "sparse":
            columns += _indices(arrays, depth, rank)
            count, depth = len(columns[-1]), depth + rank
    return columns, count


def _indices(arrays: Arrays, depth: int, rank: int) -> list[np.ndarray]:
    together = arrays.get(f"indices_{depth}_to_{depth + rank - 1}")
    return [arrays[f"indices_{axis}"] for axis in range(depth, depth + rank)] if together is None else list(together)


def _decoded(values: np.ndarray, name: str) -> np.ndarray:
    if "complex" in name and values.dtype.kind == "f":
        return values.view(np.result_type(values, np.complex64))
    return values.astype(bool) if "bint8" in name else values


def _both_triangles(
    coords: Sequence[np.ndarray], values: np.ndarray, shape: tuple[int, ...], structure: str
) -> Listing:
    symmetry, _, side = structure.replace("_", "-").rpartition("-")
    if symmetry not in MIRRORS or side not in ("lower", "upper"):
        raise ValueError(f"binsparse's structure {structure!r} is unknown")
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"the structure {structure} needs a square matrix, not the shape {shape}")
    i, j = map(integers, coords)
    if (i < j if side == "lower" else i > j).any():
        raise ValueError(f"the structure is {structure}, but an entry lies outside that triangle")
    if symmetry == "skew-symmetric" and values.dtype.kind in "bu":
        raise ValueError(f"the structure {structure} needs signed values, not {values.dtype}")
    whole = mirrored(i, j, values, i != j, shape[0], symmetry)
    return [axis.ids for axis in whole.axes], whole.values


def encoded(values: np.ndarray) -> tuple[np.ndarray, str]:
    """As the container holds them, with the name of their type."""
    if values.dtype.char in "gG":
        raise DTypeError(f"binsparse has no type for {values.dtype}; convert the array, or use npy or npz")
    values = np.ascontiguousarray(values, np.float32 if values.dtype.char == "e" else values.dtype.newbyteorder("="))
    if values.dtype.kind == "c":
        return values.view(values.real.dtype), f"complex[{values.real.dtype}]"
    return (values.view(np.uint8), "bint8") if values.dtype.kind == "b" else (values, values.dtype.name)


def describe(shape: tuple[int, ...], count: int, dense: bool, types: dict[str, str]) -> str:
    """Of a tensor that is listed in row-major order."""
    names = {1: "DVEC", 2: "DMATR"} if dense else {1: "CVEC", 2: "COOR"}
    description: dict[str, Any] = {"version": _VERSION, "format": names.get(len(shape), "custom"), "shape": shape}
    if len(shape) not in names:
        level: dict[str, Any] = {"level_desc": "element"}
        whole = {"level_desc": "dense" if dense else "sparse", "rank": len(shape), "level": level}
        description["custom"] = {"level": whole if shape else level}
    return json.dumps({"binsparse": description | {"number_of_stored_values": count, "data_types": types}})
