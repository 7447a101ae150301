"""What a planner is told, beside a program and its operands' statistics."""

import math
from typing import Literal, NamedTuple

from optimizer._logical.query import Indices
from optimizer._plan.schedule import Output

# What becomes of the rewrites that can lose digits: they carry a check, are left out, or are trusted.
Rounding = Literal["checked", "written", "trusted"]
ROOMY_BYTES = 2e9


class Request(NamedTuple):
    output: Output
    scheduler: str
    estimator: str
    threads: int
    groups: tuple[tuple[int, ...], ...] | None = None  # an einsum's given path, as the tensors that each step takes
    # No part may store a zero for a missing entry, since it might meet an inf or a NaN.
    strict: bool = False
    rounding: Rounding = "checked"
    # Outputs beyond this many bytes are charged many times over, so that the search avoids them if it can.
    roomy_bytes: float = ROOMY_BYTES
    # A tensor beyond this many bytes is computed again for each reader, so that each can take it block by block.
    shared_bytes: float = math.inf
    scans: bool = True  # otherwise there is no room, or no time, to gather statistics
    lasting: bool = False  # the user asked for the plan itself, and may run it many times
    hasty: bool = False  # the first fair plan is taken


class Holding(NamedTuple):
    """What the memory model needs to know of an operand."""

    stored: float  # values
    mapped: int | None = None  # the axis along which its file is laid out, if its pages are to be counted
    foreign: bool = False  # kernels cannot read it in place, so it is copied even to its own type


class Machines(NamedTuple):
    """A cluster."""

    workers: int
    threads: int  # of all the workers together; each runs one block at a time
    piece_bytes: float = math.inf  # the most that one block's pieces should take
    part_bytes: float = math.inf  # the same for its part of the result


class Cargo(NamedTuple):
    """One distinct tensor that a cluster's workers read."""

    bytes: float
    uses: tuple[Indices, ...]  # its axes, each time that it is read
    on_client: bool
