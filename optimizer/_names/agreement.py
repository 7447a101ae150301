"""Settling one size, and one numbering of names, for each index that operands share. Files and tensors both use it."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from optimizer._errors import ShapeError
from optimizer._formats.fibres import Array
from optimizer._names.labelled import AxisLabels
from optimizer._names.numbering import Numbering, united


class Claim(NamedTuple):
    """What one axis of an operand says of its index."""

    size: int  # the least that it needs, unless it is stated
    stated: bool = False
    names: Numbering | None = None
    has_ids: bool = False  # it numbers things by integers of its own, and has some


class Party(NamedTuple):
    title: str  # for messages
    indices: Sequence[str]
    claims: Sequence[Claim]
    ties: Sequence[tuple[int, int]] = ()  # the pairs of axes that range over the same things


class Agreed(NamedTuple):
    size: int
    labels: AxisLabels  # tied indices have one object
    places: dict[Numbering, Array]  # the new position of each name, for the numberings that have to change
    sources: frozenset[Numbering] = frozenset()  # those that `labels` unites


def agree(parties: Sequence[Party]) -> dict[str, Agreed]:
    """By index."""
    kin = {index: frozenset([index]) for party in parties for index in party.indices}
    for party in parties:
        for a, b in party.ties:
            merged = kin[party.indices[a]] | kin[party.indices[b]]
            kin.update(dict.fromkeys(merged, merged))
    families: dict[frozenset[str], list[tuple[str, str, Claim]]] = defaultdict(list)
    for party in parties:
        for index, claim in zip(party.indices, party.claims, strict=True):
            families[kin[index]].append((index, party.title, claim))
    agreed: dict[str, Agreed] = {}
    for members in families.values():
        has_names = any([claim.names is not None for *_, claim in members])
        agreed |= (_by_name if has_names else _by_position)(members)
    return agreed


def _by_position(members: Sequence[tuple[str, str, Claim]]) -> dict[str, Agreed]:
    """A stated size of 1 broadcasts, so it binds no other operand."""
    stated = {index: claim.size for index, _, claim in reversed(members) if claim.stated and claim.size != 1}
    needed = [claim.size for index, _, claim in members if index not in stated]
    ids = range(max([*needed, *stated.values()]))
    listed = {index for index, _, claim in members if not claim.stated}
    return {
        index: Agreed(stated.get(index, ids.stop), ids if index in listed and index not in stated else None, {})
        for index, *_ in members
    }


def _by_name(members: Sequence[tuple[str, str, Claim]]) -> dict[str, Agreed]:
    named = {title: None for _, title, claim in members if claim.names is not None}
    sources = [claim.names for *_, claim in members if claim.names is not None]
    union = united(sources)
    count, where = len(union.names), " and ".join(list(named)[:3])
    size = max([count, *[claim.size for *_, claim in members if claim.names is not None]])
    for index, title, claim in members:
        if claim.stated and claim.size not in (1, count, size):
            raise ShapeError(f"index {index!r} has {count} names in {where}, but size {claim.size} for {title}")
        if claim.has_ids:
            raise ShapeError(
                f"index {index!r} has names in {where} but integer ids in {title}; "
                "set the option names to read both as names"
            )
    distinct = dict.fromkeys(filter(None, sources))
    if min(len(named), len(distinct)) > 1 and count == sum(map(len, distinct)):
        index = Counter([index for index, *_ in members]).most_common(1)[0][0]
        examples = " and ".join([repr(names[0][:40]) for names in distinct][:2])
        warnings.warn(f"{where} have no name in common on index {index!r}; theirs are like {examples}", stacklevel=2)
    return {index: Agreed(size, union.names, union.places, frozenset(sources)) for index, *_ in members}


def claims_of(shape: Sequence[int], labels: Sequence[AxisLabels]) -> list[Claim]:
    """Of a tensor."""
    return [
        Claim(size, names=own) if isinstance(own, Numbering) else Claim(size, own is None, has_ids=bool(own))
        for size, own in zip(shape, labels, strict=True)
    ]


def ties_of(labels: Sequence[AxisLabels]) -> list[tuple[int, int]]:
    return [
        (a, b)
        for b, own in enumerate(labels)
        for a, other in enumerate(labels[:b])
        if own is not None and (own is other or (isinstance(own, Numbering) and own == other))
    ]
