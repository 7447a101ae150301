"""X is 200,000 by 200,000 with a million entries, seeded and synthetic."""

from pathlib import Path

import numpy as np
from example_cases import LOSS_ENTRIES, LOSS_RANKS, LOSS_SIZE, first_call
from examples import SECONDS, example

import optimizer
from optimizer._bench.report import Row
from optimizer._bench.timing import settled

loss = example("low_rank_loss")


def measure(data: Path | None) -> list[Row]:
    return [row(rank) for rank in LOSS_RANKS]


def row(rank: int) -> Row:
    arrays = loss.problem(LOSS_SIZE, LOSS_ENTRIES, rank)
    first = first_call("low_rank_loss", *arrays)
    np.testing.assert_allclose(optimizer.compute(loss.squared_error(*arrays)), loss.expanded_by_hand(*arrays))
    ours = settled(lambda: optimizer.compute(loss.squared_error(*arrays)), SECONDS)
    by_hand = settled(lambda: loss.expanded_by_hand(*arrays), SECONDS)
    return {
        "rank": rank,
        "first call, ms": first * 1e3,
        "einplan, ms": ours * 1e3,
        "by hand, ms": by_hand * 1e3,
        "time over by hand": ours / by_hand,
    }
