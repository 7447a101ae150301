"""Facts about a loop nest on which the cost model and the kernels must agree."""

from collections.abc import Sequence

import numpy as np

MOST_LOOPS = 64
# When one fibre is this many times longer than the other, the shorter drives and gallops through it.
GALLOP_RATIO = 24
# A dense innermost loop of up to this many bytes is held in vector registers instead of being a loop.
_MOST_LANE_BYTES = 512
# Each thread costs this much to start, and this much for each byte of its own copy of an output that all add into.
THREAD_SECONDS = 55e-6
COPY_BYTE_SECONDS = 0.25e-9
# Adding so many equal terms one by one in single precision leaves the fifth digit right.
_LONGEST_SINGLE_SUM = 512


def useful_threads(seconds: float, copy_bytes: float, threads: int) -> int:
    """At the best number of threads, their overhead is half of the predicted time."""
    return max(int(min(seconds / 2 / (THREAD_SECONDS + copy_bytes * COPY_BYTE_SECONDS), threads)), 1)


def fits_lanes(size: int, dtype: np.dtype) -> bool:
    return dtype.kind in "iuf" and size > 1 and size * max(dtype.itemsize, 4) <= _MOST_LANE_BYTES


def operations(
    factors: Sequence[tuple[int, bool]], loops: int, output_depth: int, lanes: int, summed_lanes: bool
) -> list[int]:
    """The multiplies and adds in one iteration of each loop.

    Each factor is given as the depth at which it is read and whether it spans the lanes. Down to
    `output_depth`, scalars and vectors form two running products. Below it, each loop multiplies and adds.
    """
    counts = [0] * (loops + 1)  # the last slot takes depth -1, which runs only once
    deepest_wide = max([depth for depth, wide in factors if wide], default=-1)
    if summed_lanes and lanes > 1 and deepest_wide < output_depth:
        # The lanes are summed as soon as the last of them is known, and go on as one scalar factor.
        scalars = [*[factor for factor in factors if not factor[1]], (deepest_wide, False)]
        counts = [*operations(scalars, loops, output_depth, 1, False), 0]
        for depth in sorted([depth for depth, wide in factors if wide])[1:]:
            counts[depth] += lanes
        counts[deepest_wide] += lanes - 1
        return counts[:loops]
    products = set()
    for depth, wide in sorted(factors):
        if depth > output_depth:
            counts[depth] += lanes if depth <= deepest_wide else 1
        elif wide in products:
            counts[depth] += lanes if wide else 1
        else:
            products.add(wide)
    # The innermost sum's first factor needs no multiply, which cancels its add.
    for depth in range(output_depth + 1, loops - 1):
        counts[depth] += lanes if depth <= deepest_wide else 1
    counts[output_depth] += lanes * (len(products) + (output_depth < loops - 1))
    if summed_lanes and False in products:
        counts[output_depth] -= lanes - 1
    return counts[:loops]


def accumulator_for(dtype: np.dtype, terms: float) -> np.dtype:
    """The type in which so many terms are added up."""
    return np.result_type(dtype, np.float64) if dtype.char in "fF" and terms > _LONGEST_SINGLE_SUM else dtype
