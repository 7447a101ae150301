"""Plans to and from JSON."""

import json
from dataclasses import fields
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
        "version": FORMAT_VERSION,
        "einsum": str(schedule.query),
        "flops": schedule.flops,
        "output_nnz": result.nnz,
        "output_nnz_bound": result.nnz_bound,
        "path": schedule.path,
    }
    return json.dumps(headline | _fields_of(schedule), default=_fields_of, allow_nan=False)


def _fields_of(node: Any) -> dict[str, Any]:
    return {field.name: getattr(node, field.name) for field in fields(node)}


def from_json(text: str | bytes) -> Schedule:
    from pydantic import ValidationError

    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PlanError(f"the plan is not valid JSON: {error}") from None
    if not isinstance(document, dict) or "version" not in document:
        raise PlanError('a plan is a JSON object with a "version", as Plan.to_json writes it')
    if document["version"] != FORMAT_VERSION:
        raise PlanError(f"the plan has format version {document['version']!r}, but this release reads {FORMAT_VERSION}")
    try:
        schedule: Schedule = _reader().validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise PlanError(f"the plan is invalid at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    validate(schedule)
    return schedule


@cache
def _reader() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Schedule)
