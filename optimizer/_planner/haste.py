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
# With skewed columns, which only a scan shows, a sparse intermediate may well be 16 times its estimate, as a
# social graph's square is. Each entry takes some 10 ns to write and to read.
_DOUBTFUL_ENTRY_SECONDS = 16 * 10e-9
# The share of a hasty plan's time that a search may save, and that of a lone pair's, which has no order to choose.
_SAVING, _PAIR_SAVING = 0.5, 0.12
_DEEPEST = 3  # joins; the filters of a deeper step undo what further skew would add


def search_seconds(summaries: Sequence[Summary]) -> float:
    """What the statistics and the search would take."""
    scanned = sum([summary.nnz for summary in set(summaries) if summary.sparse and not summary.is_gathered])
    each = _SMALL_SEARCH_SECONDS if len(summaries) <= _SMALL_QUERY else _SEARCH_SECONDS
    return scanned * _SCAN_SECONDS + len(summaries) * each


def will_do(schedule: Schedule, summaries: Sequence[Summary], searching: float) -> bool:
    """The plan was made as if entries were spread evenly. Each loop past a matrix's two may see `skew` times more."""
    joins = [len({index for access in step.inputs for index in access.sparse_part}) - 2 for step in schedule.steps]
    skew = max([summary.skew for summary in summaries]) if max(joins) > 0 else 1.0
    if joins == [1] and not schedule.steps[0].sparse_part:
        skew = 1.0  # one join that stores nothing adapts to skew as it runs, so statistics would not change it
    seconds = schedule.seconds
    for step, depth in zip(schedule.steps, joins, strict=True):
        seconds += step.estimate.seconds * (skew ** min(max(depth, 0), _DEEPEST) - 1)
        if step.gives == "part" and step.assembly not in ("dense", "pattern"):
            seconds += step.estimate.stored * _DOUBTFUL_ENTRY_SECONDS
    return seconds * (_SAVING if len(summaries) > 2 else _PAIR_SAVING) < searching
