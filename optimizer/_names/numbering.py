"""The names along one axis, and the union of several such lists."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from optimizer._cache import Cache, cached_property
from optimizer._errors import OperandError
from optimizer._formats.fibres import Array, changes, index_type
from optimizer._machine import require_bytes

_BREAK = ord("\n")
# Names are sorted as rows of one width, unless a few long ones would make those this many times the text.
_MOST_PADDING = 8
_SHOWN = 5
_WORD = 8


class Numbering(Sequence[str]):
    """Distinct names, by position. It is one text with a name on each line, so a million cost no million objects."""

    def __init__(self, text: bytes) -> None:
        self._text = text

    def __bytes__(self) -> bytes:
        return self._text

    def __reduce__(self) -> tuple[Any, ...]:
        return Numbering, (self._text,)

    @cached_property
    def _starts(self) -> Array:
        """Of each name, and then of the end."""
        return np.concatenate([[0], np.flatnonzero(np.frombuffer(self._text, np.uint8) == _BREAK) + 1])

    def __len__(self) -> int:
        return len(self._starts) - 1

    @overload
    def __getitem__(self, position: int) -> str: ...
    @overload
    def __getitem__(self, position: slice) -> list[str]: ...
    def __getitem__(self, position: int | slice) -> str | list[str]:
        if isinstance(position, slice):
            return [self[each] for each in range(len(self))[position]]
        at = range(len(self))[operator.index(position)]
        return self._text[self._starts[at] : self._starts[at + 1] - 1].decode()

    def __iter__(self) -> Iterator[str]:
        return iter(self._text.decode().split("\n")[:-1])

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Numbering):
            return self._text == other._text
        return isinstance(other, list | tuple) and list(self) == list(other)

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        more = f", and {len(self) - _SHOWN:,} more" if len(self) > _SHOWN else ""
        return f"[{', '.join(map(repr, self[:_SHOWN]))}{more}]"


def numbering_of(names: Iterable[str] | bytes) -> Numbering:
    """`bytes` are UTF-8 text in which a line break ends each name. A repeat there is found by `united`."""
    if isinstance(names, Numbering):
        return names
    try:
        if isinstance(names, bytes):
            text, lines_fit = names, names.decode()[-1:] in ("", "\n")
        else:
            listed = list(names)
            text = "\n".join([*listed, ""]).encode()
            lines_fit = text.count(b"\n") == len(listed)
            if len(set(listed)) < len(listed):
                raise _repeated(Counter(listed).most_common(1)[0][0])
    except (TypeError, UnicodeError) as error:
        raise OperandError(f"the names along an axis must be strings of valid Unicode ({error})") from None
    numbering = Numbering(text)
    if not lines_fit or b"\0" in text or b"\r" in text or 1 in np.diff(numbering._starts):
        raise OperandError("a name must be one line that is not empty, and has no NUL character")
    return numbering


def _repeated(name: str) -> OperandError:
    return OperandError(f"the name {name[:60]!r} occurs twice along one axis")


class _Unwritten(Numbering):
    """Its text is made when it is asked for, which is never if the index is summed away."""

    def __init__(self, keys: Array, chosen: Array) -> None:
        self._keys, self._chosen = keys, chosen

    def __len__(self) -> int:
        return len(self._chosen)

    @cached_property
    def _text(self) -> bytes:  # type: ignore[override]
        return _text_of(self._keys, self._chosen)


class Union(NamedTuple):
    names: Numbering
    places: dict[Numbering, Array]  # the new position of each name, for the numberings that differ from the union


# A union outlives its tensors here, and takes several times the text of their names, so few large ones are kept.
_LARGE_BYTES = 1 << 20
_SMALL_UNIONS: Cache[Union] = Cache(16)
_LARGE_UNIONS: Cache[Union] = Cache(3)


def united(numberings: Iterable[Numbering]) -> Union:
    """In sorted order, unless they are all the same."""
    distinct = list(dict.fromkeys(numberings))
    if len(distinct) == 1:
        return Union(distinct[0], {})
    key = frozenset(distinct)
    unions = _LARGE_UNIONS if sum([len(bytes(names)) for names in distinct]) > _LARGE_BYTES else _SMALL_UNIONS
    return unions.get(key) or unions.put(key, _merged(distinct))


def sorted_names(names: Sequence[str]) -> tuple[Numbering, Array]:
    """The distinct names in order, and the position there of each that was given."""
    keys = _sort_keys([Numbering("\n".join([*names, ""]).encode())])
    kept, positions = _ranked(keys)
    return Numbering(_text_of(keys, kept)), positions


def _merged(numberings: Sequence[Numbering]) -> Union:
    kept, positions = _ranked(keys := _sort_keys(numberings))
    places = dict(zip(numberings, np.split(positions, np.cumsum(list(map(len, numberings)))[:-1]), strict=True))
    in_order = [names for names, own in places.items() if (own[1:] > own[:-1]).all()]
    for names in places.keys() - in_order:
        if (counts := np.bincount(places[names])).max() > 1:
            raise _repeated(keys[kept[counts.argmax()]].decode())
    whole = next((names for names in in_order if len(names) == len(kept)), None)
    if whole is None:
        return Union(_Unwritten(keys, kept), places)
    del places[whole]
    return Union(whole, places)


def _ranked(keys: Array) -> tuple[Array, Array]:
    """Where each distinct key is, in their order, and the rank of every key.

    UTF-8 sorts as Python's strings do, and a stable sort merges lists that are already sorted in one pass.
    """
    keys = keys if keys.dtype == object else _as_numbers(keys)
    order = np.argsort(keys, kind="stable")
    is_new = changes(keys[order])
    positions = np.empty(len(keys), index_type(len(keys)))
    positions[order] = np.cumsum(is_new, dtype=positions.dtype) - 1
    return order[is_new], positions


def _as_numbers(keys: Array) -> Array:
    """Integers compare faster, and serve where the names differ only in their last 8 bytes, as generated ids do."""
    if not len(keys):
        return keys
    shared = keys.itemsize - _WORD
    for start in range(0, shared, _WORD):
        word = _words(keys, start) >> np.uint64(8 * max(0, start + _WORD - shared))
        if (word != word[0]).any():
            return keys
    return _words(keys, shared)


def _words(keys: Array, start: int) -> Array:
    return np.ndarray(len(keys), ">u8", keys, start, keys.strides).astype(np.uint64)


def _sort_keys(numberings: Sequence[Numbering]) -> Array:
    """Each name, padded with zero bytes to one width."""
    lengths = np.concatenate([np.diff(names._starts) for names in numberings])
    width = int(lengths.max(initial=_WORD + 1)) - 1
    text = b"".join([*map(bytes, numberings), bytes(width)])
    if width * len(lengths) > _MOST_PADDING * len(text):
        return np.array(text.split(b"\n")[:-1], object)
    require_bytes(len(lengths) * (3 * width + 32), f"uniting {len(lengths):,} names")
    windows = np.ndarray(len(text) - width, f"V{width}", text, strides=(1,))
    keys = windows[np.cumsum(lengths) - lengths]
    for length in np.flatnonzero(np.bincount(lengths)[: width + 1]):
        keys.view(np.uint8).reshape(-1, width)[np.flatnonzero(lengths == length), length - 1 :] = 0
    return keys.view(f"S{width}")


def _text_of(keys: Array, chosen: Array) -> bytes:
    if keys.dtype == object:
        return b"\n".join([*keys[chosen], b""])
    lines = keys[chosen].astype(f"S{keys.itemsize + 1}")
    lines.view(np.uint8)[keys.itemsize :: lines.itemsize] = _BREAK
    return lines.tobytes().translate(None, b"\0")
