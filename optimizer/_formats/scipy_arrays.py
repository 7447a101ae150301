"""Recognising SciPy's sparse arrays without importing SciPy, which takes longer than most einsums."""

import sys
from typing import Any


def is_scipy_sparse(array: Any) -> bool:
    # The test is missing while another thread is still importing the module, and then no such array exists.
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and issparse(array)
