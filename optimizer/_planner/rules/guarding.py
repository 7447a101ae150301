"""The guard on a rewrite whose terms may cancel.

Floats are computed in double precision beside the size of their terms. A cell that is tiny against that has lost its
digits. It becomes NaN, which has the driver compute it again as written.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from optimizer._logical.nodes import Node, Use, cast, constant, like, mapped
from optimizer._logical.operators import MULTIPLY, UFUNCS, WHERE
from optimizer._planner.rewriter import Expansion, Rewriter, Way, axes_by_label, axes_of

# Cells may have to be computed again, so the rewrite has to win clearly, unless an outer sum is checked anyway.
HANDICAP = 1.5
# Of double precision's 53 bits, a cell may lose so many. That leaves ten digits, or all that single precision has.
_LOST_BITS, _LOST_BITS_OF_SINGLE = 20, 27


def guarded(search: Rewriter, node: Node, found: Expansion, handicap: float, bits: int | None = None) -> Iterator[Way]:
    value = marked(node, found, bits, axes_of(node))
    if node.kind in ("dense", value.node.kind):
        use = search.add(like(node, value))
        search.proposed[use.node] = Expansion(*map(search.add, found)).renamed(axes_by_label(use))
        yield Way(use, 1.0 if search.expanding else handicap, checked=True)


def marked(node: Node, found: Expansion, bits: int | None = None, sizes: dict[Any, int] | None = None) -> Use:
    """The value, or NaN where it has lost too many digits to serve the node."""
    total, magnitude, dtype = *found, found.value.node.dtype
    bits = bits or (_LOST_BITS if node.dtype == dtype else _LOST_BITS_OF_SINGLE)
    least = mapped(MULTIPLY, [magnitude, constant(2.0**-bits, magnitude.node.dtype)])
    lost = mapped(UFUNCS["less"], [absolute(total), least])
    return mapped(WHERE, [lost, constant(np.nan, dtype), total], dtype, sizes)


def absolute(use: Use) -> Use:
    return mapped(UFUNCS["absolute"], [use if use.node.dtype.kind in "fc" else cast(use, np.dtype(float))])
