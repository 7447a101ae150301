"""The sum and all the marginals of a graphical model in the UAI format, given its evidence.

Run it as `graphical_model.py MODEL.uai [MODEL.uai.evid]`; either file may be gzipped. Without files it takes a small
model of its own. It works with logarithms, so a sum far beyond a float's range is no trouble.
"""

import gzip
import math
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import optimizer

MOST_BYTES = 1 << 28  # of a file, unpacked
# Rain makes the sprinkler less likely, and either wets the grass. The evidence is that the grass is wet.
GARDEN = "BAYES 3 2 2 2 3  1 0  2 0 1  3 0 1 2  2 .8 .2  4 .6 .4 .99 .01  8 1 0 .1 .9 .2 .8 .01 .99", "1 2 1"
Factor = tuple[list[int], np.ndarray]  # its variables, and its table


@contextmanager
def words_of(path: Path) -> Iterator[Iterator[bytes]]:
    """Whatever goes wrong while they are read is reported with the file's name."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            if len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
                raise ValueError(f"it has over {MOST_BYTES:,} bytes")
        yield (words := iter(data.split()))
        if next(words, None) is not None:
            raise ValueError("it goes on after its last number")
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def take(words: Iterator[bytes], count: int, kind: type = int) -> list:
    numbers = [kind(word) for word in islice(words, min(count, MOST_BYTES))]
    if len(numbers) < count:
        raise ValueError("it is cut short")
    if not all(0 <= number < math.inf for number in numbers):
        raise ValueError("it has a number that is negative or not finite")
    return numbers


def read_model(path: Path) -> tuple[list[int], list[Factor]]:
    """The number of values of each variable, and the factors."""
    with words_of(path) as words:
        if next(words, b"") not in (b"MARKOV", b"BAYES"):
            raise ValueError("it must start with MARKOV or BAYES")
        sizes = take(words, *take(words, 1))
        if not 0 < min(sizes, default=0) <= sum(sizes) <= MOST_BYTES:
            raise ValueError("it needs variables, each with a likely number of values")
        factors = []
        for scope in [take(words, *take(words, 1)) for _ in range(*take(words, 1))]:
            if max(scope, default=0) >= len(sizes):
                raise ValueError(f"a factor has the variable {max(scope)}, but there are only {len(sizes)}")
            table = take(words, *take(words, 1), float)
            factors.append((scope, np.reshape(table, [sizes[variable] for variable in scope])))
    return sizes, factors


def read_evidence(path: Path, sizes: list[int]) -> dict[int, int]:
    with words_of(path) as words:
        numbers = [int(word) for word in words] or [0]
        # The older form starts with the number of samples.
        numbers = numbers[1:] if numbers[0] == 1 and len(numbers) % 2 == 0 else numbers
        if len(numbers) != 1 + 2 * numbers[0]:
            raise ValueError("it must hold a count, then that many pairs of a variable and its value")
        evidence = dict(zip(numbers[1::2], numbers[2::2], strict=True))
        for variable, value in evidence.items():
            if not (0 <= variable < len(sizes) and 0 <= value < sizes[variable]):
                raise ValueError(f"the model has no variable {variable} with a value {value}")
    return evidence


def infer(sizes: list[int], factors: list[Factor], evidence: dict[int, int]) -> tuple[float, list[np.ndarray]]:
    """The logarithm of the sum, and each variable's marginal, which is the gradient for a factor on it alone."""
    free = [variable for variable in range(len(sizes)) if variable not in evidence]
    probes = [optimizer.lazy(np.zeros(sizes[variable])) for variable in free]
    arguments: list = [optimizer.lazy(np.zeros(())), []]
    for probe, variable in zip(probes, free, strict=True):
        arguments += [probe, [variable]]
    for scope, table in factors:
        observed = table[tuple(evidence.get(variable, slice(None)) for variable in scope)]
        with np.errstate(divide="ignore"):
            arguments += [np.log(observed), [variable for variable in scope if variable not in evidence]]
    log_sum = optimizer.einsum(*arguments, [], semiring="log")
    value, *gradients = optimizer.compute([log_sum, *optimizer.grad(log_sum, probes)])
    marginals = dict(zip(free, gradients, strict=True))
    marginals |= {variable: 1.0 * (np.arange(sizes[variable]) == seen) for variable, seen in evidence.items()}
    return float(value), [marginals[variable] for variable in range(len(sizes))]


def main(model: Path, observed: Path | None = None) -> None:
    try:
        sizes, factors = read_model(model)
        log_sum, marginals = infer(sizes, factors, read_evidence(observed, sizes) if observed else {})
    except (ValueError, MemoryError) as error:
        sys.exit(f"error: {error}")
    if log_sum == -math.inf:
        sys.exit("error: the evidence has probability 0, so there are no marginals")
    print(f"log10 of the sum: {log_sum / math.log(10):.6f}")
    for variable, marginal in enumerate(marginals):
        print(variable, *[f"{probability:.6f}" for probability in marginal])


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        own = [Path(folder, "garden.uai"), Path(folder, "garden.uai.evid")]
        for path, text in zip(own, GARDEN, strict=True):
            path.write_text(text)
        main(*map(Path, sys.argv[1:3] or own))
