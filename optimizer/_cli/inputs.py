"""FILE arguments: tensor files, statistics and built-in examples."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from optimizer._errors import EinplanError, FileAccessError, FileFormatError, OptionError, SubscriptError
from optimizer._files import load, load_together
from optimizer._frontend.indices import indices_of
from optimizer._frontend.subscripts import parse
from optimizer._frontend.text import is_program, parse_program
from optimizer._stats.tensor_stats import TensorStats

_Value = TypeVar("_Value")
_EXAMPLE = "example:"
# Real graphs that ship with networkx.
EXAMPLES = {"les-miserables": "les_miserables_graph", "karate": "karate_club_graph"}


def read_operands(
    subscripts: str, files: Sequence[str], options: dict[str, Any]
) -> tuple[list[Any], dict[str, list[str]]]:
    """The operands, and the names of the coordinates of each index that has names."""
    if is_program(subscripts):
        parse_program(subscripts).check_count(len(files))
        subscripts = ",".join(indices_of(subscripts).operands)
    terms = parse(subscripts).inputs
    if len(terms) != len(files):
        raise SubscriptError(f"the subscripts name {len(terms)} operand(s), but {len(files)} file(s) were given")
    special = {file: read_one(file, options) for file in dict.fromkeys(files) if not _is_tensor_file(file)}
    plain = [("".join(term), file) for term, file in zip(terms, files, strict=True) if file not in special]
    arrays: list[Any] = []
    names: dict[str, list[str]] = {}
    if plain:
        own = ",".join(term for term, _ in plain) if special else subscripts
        arrays, names = load_together(own, *(file for _, file in plain), mapped=True, **options)
    loaded = iter(arrays)
    return [special[file] if file in special else next(loaded) for file in files], names


def read_one(file: str, options: dict[str, Any]) -> Any:
    if _is_tensor_file(file):
        return load(file, **options)
    if not file.startswith(_EXAMPLE):
        return read_json(file, TensorStats.from_json)
    if (name := file.removeprefix(_EXAMPLE)) not in EXAMPLES:
        raise OptionError(f"there is no {file}; the examples are {', '.join(_EXAMPLE + known for known in EXAMPLES)}")
    import networkx

    return networkx.to_scipy_sparse_array(getattr(networkx, EXAMPLES[name])(), weight=None, dtype="int64")


def read_json(file: str | Path, from_json: Callable[[bytes], _Value]) -> _Value:
    try:
        return from_json(Path(file).read_bytes())
    except OSError as error:
        raise FileAccessError(f"{file}: {error.strerror}") from None
    except EinplanError as error:
        raise FileFormatError(f"{file}: {error}") from None


def is_statistics(file: str) -> bool:
    return file.lower().endswith(".json")


def _is_tensor_file(file: str) -> bool:
    return not file.startswith(_EXAMPLE) and not is_statistics(file)
