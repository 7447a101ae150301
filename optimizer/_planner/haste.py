"""When a plan that was made at a glance will do: a full search could not save what it costs."""

from collections.abc import Sequence

from optimizer._plan.schedule import Schedule
from optimizer._stats.summary import Summary

# In seconds, as measured in new processes: scanning one entry for statistics, and searching for each operand of a
# small query and of a larger one.
_SCAN_SECONDS = 40e-9
_SMALL_SEARCH_SECONDS = 0.8e-3
_SEARCH_SECONDS = 3e-3
_SMALL_QUERY = 4
# Without statistics, a sparse intermediate may well be 16 times its estimate, as a social graph's square is. Each of
# its entries takes some 10 ns to write and to read.
_DOUBTFUL_ENTRY_SECONDS = 16 * 10e-9
_LIKELY_SAVING = 0.5  # of a hasty plan's time, at most


def search_seconds(summaries: Sequence[Summary]) -> float:
    """What the statistics and the search would take."""
    scanned = sum([summary.nnz for summary in set(summaries) if summary.sparse and not summary.is_gathered])
    each = _SMALL_SEARCH_SECONDS if len(summaries) <= _SMALL_QUERY else _SEARCH_SECONDS
    return scanned * _SCAN_SECONDS + len(summaries) * each


def will_do(schedule: Schedule, searching: float) -> bool:
    grown = sum([step.estimate.stored for step in schedule.steps[:-1] if step.assembly not in ("dense", "pattern")])
    return (schedule.seconds + grown * _DOUBTFUL_ENTRY_SECONDS) * _LIKELY_SAVING < searching
