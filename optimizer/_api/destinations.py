"""Where a call runs and where its result goes: this process, a file, or a cluster."""

from collections.abc import Sequence
from typing import Any

from optimizer._api.call import Call
from optimizer._api.distributing import ClusterCall
from optimizer._api.options import Options
from optimizer._api.trace import Trace
from optimizer._api.writing import checked_path, write_result
from optimizer._errors import OptionError
from optimizer._runtime.cluster.workers import is_client
from optimizer._tensors.operand import Operand


def checked_out(out: Any, options: Options) -> Options:
    """`out` is None, a path or a client. A client that keeps the result also computes it."""
    if is_client(out):
        if options.client not in (None, out):
            raise OptionError("out and client are two different Dask clients")
        return options._replace(client=out)
    checked_path(out)
    return options


def placed(call: Call) -> Call:
    return call if call.settings.client is None else ClusterCall.of(call)


def run_into(out: Any, call: Call, operands: Sequence[Operand], trace: Trace | None) -> Any:
    if out is None:
        return call.run(operands, trace)
    if not isinstance(call, ClusterCall):
        return write_result(call, operands, out, trace)
    return call.keep(operands, trace) if is_client(out) else call.write(operands, out, trace)
