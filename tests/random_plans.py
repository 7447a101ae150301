"""Valid plans that no scheduler would choose: any grouping, loop order, output format and slicing."""

import json

import optimizer


def random_plan(case, rng):
    document = json.loads(optimizer.plan(case.subscripts, *case.operands, scheduler="default").to_json())
    query = document["query"]
    live = {
        number: (axes, set(axes) if operand["sparse"] else set())
        for number, (axes, operand) in enumerate(zip(query["inputs"], document["operands"], strict=True))
    }
    steps = []
    while len(live) > 1 or not steps:
        group = rng.permutation(list(live))[: rng.integers(min(2, len(live)), len(live) + 1)].tolist()
        inputs = {tensor: live.pop(tensor) for tensor in group}
        needed = set(query["output"]).union(*(axes for axes, _ in live.values()))
        step, sparse = _random_step(inputs, needed, rng)
        live[len(query["inputs"]) + len(steps)] = step["output"], set(sparse)
        steps.append(step)
    document |= {"steps": steps, "slicings": _random_slicing(steps, query, rng)}
    return optimizer.Plan.from_json(json.dumps(document))


def _random_step(inputs, needed, rng):
    loops = rng.permutation(sorted({index for axes, _ in inputs.values() for index in axes})).tolist()
    accesses = []
    for tensor, (axes, sparse) in inputs.items():
        tail = rng.permutation(sorted(set(axes) - sparse)).tolist()
        order = [index for index in loops if index in sparse] + tail
        accesses.append({"tensor": tensor, "axes": axes, "order": order, "levels": "c" * len(sparse) + "d" * len(tail)})

    kept = [index for index in loops if index in needed]
    held = [index for index in kept if any(index in sparse for _, sparse in inputs.values())]
    options = [("dense", [])]
    if kept:
        options.append(("hash", rng.permutation(kept).tolist()))
        options += [("workspace", kept)] * 3 * (loops[: len(kept) - 1] == kept[:-1])
        options += [("append", part) for part in (held, kept) if part and loops[: len(part)] == part] * 2
        options += [("pattern", held)] * 3 * any(held and set(held) == sparse for _, sparse in inputs.values())
    assembly, sparse = options[rng.integers(len(options))]
    tail = rng.permutation([index for index in kept if index not in sparse]).tolist()
    levels = "c" * len(sparse) if len(sparse) < 2 else rng.choice(["c", "d"]) + "c" * (len(sparse) - 1)
    all_dense = not any(part for _, part in inputs.values())
    step = {
        "inputs": accesses,
        "loops": loops,
        "output": sparse + tail,
        "levels": levels + "d" * len(tail),
        "kernel": rng.choice(["matmul", "tblis", "loops"])
        if len(inputs) == 2 and all_dense and not sparse
        else "loops",
        "assembly": assembly,
        # No room is reserved, so outputs must grow; a long predicted time spreads the step over threads.
        "estimate": {"seconds": float(rng.choice([0, 0.002]))},
    }
    return step, sparse


def _random_slicing(steps, query, rng):
    last = int(rng.integers(len(steps)))
    indices = [index for index in steps[last]["loops"] if query["sizes"][index]]
    if not indices or rng.random() < 0.6:
        return []
    index = int(rng.choice(indices))
    run = [last]
    for number in run:
        producers = [access["tensor"] - len(query["inputs"]) for access in steps[number]["inputs"]]
        run += [producer for producer in producers if producer >= 0 and index in steps[producer]["output"]]
    return [{"steps": sorted(run), "index": index, "parts": int(rng.integers(query["sizes"][index])) + 1}]
