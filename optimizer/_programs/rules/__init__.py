"""The rewrites. Each rule yields the other ways that it knows to compute one node."""

from optimizer._programs.rules.count import count_unstored
from optimizer._programs.rules.distribute import distribute
from optimizer._programs.rules.extremes import move_extremes
from optimizer._programs.rules.fuse import fuse, fuse_as_written
from optimizer._programs.rules.restrict import restrict

# Of two ways at one price, the earlier is taken.
RULES = (move_extremes, count_unstored, restrict, fuse, distribute)
DEFAULT_SCHEDULER_RULES = (fuse_as_written,)
