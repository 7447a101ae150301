"""The rewrites. Each rule yields the other ways that it knows to compute one node."""

from optimizer._planner.rules.conditions import meet_conditions
from optimizer._planner.rules.count import count_entries_only, count_unstored, split_background
from optimizer._planner.rules.distribute import distribute
from optimizer._planner.rules.extremes import move_extremes
from optimizer._planner.rules.fuse import fuse, fuse_as_written
from optimizer._planner.rules.grams import expand_gram
from optimizer._planner.rules.identities import drop_identities
from optimizer._planner.rules.keys import merge_on_keys
from optimizer._planner.rules.push import push_weights
from optimizer._planner.rules.restrict import restrict

# Of two ways at one price, the earlier is taken.
RULES = (
    drop_identities,
    meet_conditions,
    move_extremes,
    count_unstored,
    restrict,
    split_background,
    merge_on_keys,
    push_weights,
    expand_gram,
    fuse,
    distribute,
)
# These apply without a search, and are all that the `default` scheduler uses.
NEEDED_RULES = (count_entries_only, fuse_as_written)
