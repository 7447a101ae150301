"""Plans to and from JSON."""

import json
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

from optimizer._errors import PlanError
from optimizer._plan.schedule import Schedule
from optimizer._plan.validate import validate

FORMAT_VERSION = 1


def to_json(schedule: Schedule) -> str:
    result = schedule.steps[-1].estimate
    # These follow from the rest, and are there for readers who only want the totals.
    headline = {
        "einsum": str(schedule.query),
        "flops": schedule.flops,
        "output_nnz": result.nnz,
        "output_nnz_bound": result.nnz_bound,
        "path": schedule.path,
    }
    return write(headline, schedule)


def write(headline: dict[str, Any], data: Any) -> str:
    return json.dumps({"version": FORMAT_VERSION} | headline | _plain(data), allow_nan=False)


def _plain(data: Any) -> Any:
    """Dataclasses and named tuples become objects."""
    if not isinstance(data, tuple):
        return {f.name: _plain(getattr(data, f.name)) for f in fields(data)} if is_dataclass(data) else data
    items = list(map(_plain, data))
    return dict(zip(data._fields, items, strict=True)) if hasattr(data, "_fields") else items


def document_in(text: str | bytes) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PlanError(f"the plan is not valid JSON: {error}") from None
    if not isinstance(document, dict) or "version" not in document:
        raise PlanError('a plan is a JSON object with a "version", as Plan.to_json writes it')
    if document["version"] != FORMAT_VERSION:
        raise PlanError(f"the plan has format version {document['version']!r}, but this release reads {FORMAT_VERSION}")
    return document


def schedule_in(document: dict[str, Any]) -> Schedule:
    schedule: Schedule = read(Schedule, document)
    validate(schedule)
    return schedule


def read(kind: Any, document: dict[str, Any]) -> Any:
    """Checks the types of the fields, and nothing more."""
    from pydantic import ValidationError

    try:
        return _reader(kind).validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise PlanError(f"the plan is invalid at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


@cache
def _reader(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
