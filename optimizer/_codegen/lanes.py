"""Splitting vectors into parts whose lengths are powers of two.

LLVM keeps a vector of any other length in scalars wherever it outlives a block, which is three times slower.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

from optimizer._codegen import ir
from optimizer._codegen.ir import Type, type_of


class _Part(NamedTuple):
    start: int
    lanes: int


def split_lanes(function: ir.Function) -> ir.Function:
    return replace(function, body=_block(function.body))


def _parts(lanes: int) -> list[_Part]:
    return [_Part(lanes >> (bit + 1) << (bit + 1), 1 << bit) for bit in range(lanes.bit_length()) if lanes >> bit & 1]


def _block(block: ir.Block) -> ir.Block:
    statements: list[ir.Statement] = []
    for statement in block:
        match statement:
            case ir.Assign(target, value) | ir.Store(target, value):
                for part in _parts(type_of(target).lanes):
                    statements.append(replace(statement, target=_expr(target, part), value=_expr(value, part)))  # type: ignore[arg-type]
            case ir.For(body=body) | ir.While(body=body) | ir.If(body=body):
                statements.append(replace(statement, body=_block(body)))
            case _:
                statements.append(statement)
    return tuple(statements)


def _expr(expr: ir.Expr, part: _Part) -> ir.Expr:
    """Scalars stay as they are."""
    match expr:
        case ir.Const(value, Type(name, lanes)) if lanes > 1:
            return ir.Const(value, Type(name, part.lanes))
        case ir.Var(variable, Type(name, lanes)) if lanes > 1:
            return ir.Var(f"{variable}.{part.start}", Type(name, part.lanes))
        case ir.Load(buffer, at, lanes) if lanes > 1:
            return ir.Load(buffer, at + part.start, part.lanes)
        case ir.Binary(op, left, right):
            return ir.Binary(op, _expr(left, part), _expr(right, part))
        case ir.Apply(op, args, dtype):
            return ir.Apply(op, tuple([_expr(arg, part) for arg in args]), dtype)
        case ir.Convert(operand, name):
            return ir.Convert(_expr(operand, part), name)
        case ir.Select(condition, then, otherwise):
            return ir.Select(condition, _expr(then, part), _expr(otherwise, part))
        case ir.Reduce(op, vector):
            vectors = [_expr(vector, own) for own in _parts(type_of(vector).lanes)]
            scalars = [ir.Reduce(op, each) if type_of(each).lanes > 1 else each for each in vectors]
            return functools.reduce(functools.partial(ir.Binary, op), scalars)
    return expr
