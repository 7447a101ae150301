"""A first call, as `python -m optimizer._bench.cold`: an interpreter that has imported only what a user's would."""

import json
import pickle
import sys
from functools import partial
from pathlib import Path
from time import perf_counter

import optimizer


def main() -> None:
    job = json.load(sys.stdin)
    tensors = {path: optimizer.Tensor(pickle.loads(Path(path).read_bytes())) for path in set(job["paths"])}
    arguments = job["subscripts"], *(tensors[path] for path in job["paths"])
    started = perf_counter()
    optimizer.einsum(*arguments, **job["options"])
    first = perf_counter() - started

    from optimizer._bench.timing import in_turns, once
    from optimizer._codegen.compiler import KERNELS

    kernels = len(KERNELS)
    call = partial(optimizer.einsum, *arguments, **job["options"])
    second, later = once(call), in_turns([call], job["budget"])[0]
    profile = optimizer.analyze(*arguments, **job["options"] | {"backend": "compiled", "cache": False})
    compiled = sum(step.executor == "compiled" for step in profile.steps)
    row = {"first ms": 1e3 * first, "second ms": 1e3 * second, "warm ms": 1e3 * later}
    row |= {"extra ms": 1e3 * (first - later), "kernels": kernels}
    print(json.dumps(row | {"ms to compile one": 1e3 * profile.phases["compilation"] / compiled if compiled else None}))


if __name__ == "__main__":
    main()
