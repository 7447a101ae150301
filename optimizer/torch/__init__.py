"""`einsum` on PyTorch's dense and sparse CPU tensors, under autograd. It needs the extra `torch`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("optimizer.torch needs PyTorch; install einplan with the extra `torch`") from error

import optimizer
from optimizer._errors import choice
from optimizer._frontend.lazy import Lazy, contract
from optimizer._frontend.subscripts import split_arguments
from optimizer._logical.gradients.derivatives import gradients
from optimizer._logical.program import is_sparse_result
from optimizer._logical.reach import on_every_entry
from optimizer._logical.semirings import SEMIRINGS
from optimizer.torch._tensors import from_torch, to_torch

__all__ = ["einsum"]

_OPTIONS = ("scheduler", "estimator", "backend", "memory_limit_bytes", "threads", "cache")


class _Job(NamedTuple):
    """A program of some tensors. Its backward pass is another, so there are derivatives of every order."""

    program: Callable[[Sequence[Lazy]], Sequence[Lazy]]
    layouts: Sequence[Any]  # that each result has, if it is sparse
    options: dict[str, Any]
    shortcut: Callable[[Sequence[Any]], Any] | None = None  # gives the one result straight from the operands


def einsum(
    subscripts: Any, /, *operands: Any, semiring: str = "plus_times", output: str = "auto", **options: Any
) -> Any:
    """`torch.einsum` for any mix of dense, COO, CSR and CSC tensors, run by the cheapest plan found.

    The result is sparse as that of `optimizer.einsum` is. A sparse tensor's gradient has its layout and its entries.
    `options` are `scheduler`, `estimator`, `backend`, `memory_limit_bytes`, `threads` and `cache`.
    """
    if unknown := options.keys() - _OPTIONS:
        raise TypeError(f"einsum() got an unexpected keyword argument {min(unknown)!r}")
    if isinstance(subscripts, str) and len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    written = subscripts, *operands
    parsed, operands = split_arguments(subscripts, operands)
    choice("output", output, ("auto", "dense"))
    if SEMIRINGS[choice("semiring", semiring, SEMIRINGS)].zero:  # PyTorch reads an unstored cell as 0
        output = "dense"
    is_learning = torch.is_grad_enabled() and any([getattr(operand, "requires_grad", False) for operand in operands])
    options = {"threads": torch.get_num_threads()} | options
    distinct = list({id(operand): operand for operand in operands}.values())
    places = list(map({id(tensor): place for place, tensor in enumerate(distinct)}.__getitem__, map(id, operands)))
    is_compressed = any([getattr(x, "layout", None) in (torch.sparse_csr, torch.sparse_csc) for x in distinct])

    def value(arrays: Sequence[Any]) -> Any:
        if is_learning and output == "auto" and any([type(array) is optimizer.Tensor for array in arrays]):
            # PyTorch sends a cotangent back only to a result's entries, so those that are 0 must stay.
            (result,) = program(list(map(optimizer.lazy, arrays)))
            if is_sparse_result(result._use):
                return optimizer.compute(Lazy(on_every_entry(result._use), result.ndim), **options)
        given = [arrays[place] for place in places]
        if isinstance(subscripts, str | bytes):
            given.insert(0, subscripts)
        else:
            given, own = list(written), given
            given[: 2 * len(own) : 2] = own
        return optimizer.einsum(*given, semiring=semiring, output=output, **options)

    def program(arrays: Sequence[Lazy]) -> list[Lazy]:
        return [contract(parsed, [arrays[place] for place in places], {"semiring": semiring})]

    job = _Job(program, [torch.sparse_csr if is_compressed else torch.sparse_coo], options, value)
    return _Function.apply(job, *distinct)[0]


def _backward(job: _Job, given: Sequence[int], wanted: Sequence[int], arrays: Sequence[Lazy]) -> list[Lazy]:
    """`arrays` are the job's operands, and then a cotangent for each of the `given` results."""
    results = job.program(arrays[: -len(given)])
    pairs = zip([results[place] for place in given], arrays[-len(given) :], strict=True)
    first, *others = [
        (result * (weights.conj() if weights.dtype.kind == "c" else weights)).sum().real for result, weights in pairs
    ]
    found = gradients(sum(others, first)._use, [arrays[place]._use for place in wanted], None)
    return [Lazy(use, arrays[place].ndim) for use, place in zip(found, wanted, strict=True)]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, job: _Job, *tensors: Any) -> tuple[Any, ...]:
        arrays = [from_torch(tensor, f"operand {number}") for number, tensor in enumerate(tensors)]
        context.job = job
        context.set_materialize_grads(False)
        context.save_for_backward(*tensors)
        if job.shortcut:
            results = [job.shortcut(arrays)]
        else:
            results = optimizer.compute(list(job.program(list(map(optimizer.lazy, arrays)))), **job.options)
        return tuple(map(to_torch, results, job.layouts))

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        job, tensors = context.job, context.saved_tensors
        wanted = [place for place, is_needed in enumerate(context.needs_input_grad[1:]) if is_needed]
        given = {place: cotangent for place, cotangent in enumerate(cotangents) if cotangent is not None}
        onward = _Job(partial(_backward, job, list(given), wanted), [tensors[n].layout for n in wanted], job.options)
        found = dict(zip(wanted, _Function.apply(onward, *tensors, *given.values()), strict=True)) if given else {}
        return None, *map(found.get, range(len(tensors)))
