"""Opening a stored plan of any released version."""

from optimizer._errors import PlanError
from optimizer._frontend.programs import retyped
from optimizer._logical.checking import require
from optimizer._machine import cores
from optimizer._plan import serialize, version1
from optimizer._plan.request import Request
from optimizer._plan.schedule import Schedule
from optimizer._planner.planner import PLANNER


def schedule_from(text: str | bytes) -> Schedule:
    document = serialize.document_in(text)
    if document["version"] == serialize.FORMAT_VERSION:
        return serialize.schedule_in(document)
    if document["kind"] == "einsum":
        return version1.einsum_in(document)
    old = version1.program_in(document)
    try:
        program = retyped(old.program, old.program.signatures, "unsafe") or old.program
    except (ValueError, TypeError) as error:
        raise PlanError(f"the plan is invalid: {error}") from None
    require(program.result_types() == old.program.result_types(), "its text gives other results than its records")
    return PLANNER.plan_keeping(
        program, old.summaries, Request(old.output, old.scheduler, "auto", cores()), old.contractions
    )
