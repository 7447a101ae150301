"""The loop IR as text that reads like Python."""

import re
from collections.abc import Iterator, Mapping

from optimizer._codegen import ir
from optimizer._logical.operators import OPERATORS

_INFIX = {"add": "+", "multiply": "*", ir.TIMES: "*", "logical_or": "|", "logical_and": "&"}
_PRECEDENCE = {
    "|": 1,
    "&": 2,
    "^": 2,
    "<": 3,
    "<=": 3,
    "==": 3,
    "!=": 3,
    ">>": 4,
    "<<": 4,
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
}


def listing(function: ir.Function, names: Mapping[str, str]) -> list[str]:
    """`names` gives the user's names for the loops and inputs, which the kernel itself never sees."""
    placeholder = re.compile(r"(?<![a-z0-9])[xa]\d+")
    return [placeholder.sub(lambda m: names.get(m[0], m[0]), line) for line in _block(function.body, "")]


def _block(block: ir.Block, indent: str) -> Iterator[str]:
    for statement in block:
        match statement:
            case ir.Assign(target, value) | ir.Store(target, value) if not _is_bookkeeping(target):
                yield f"{indent}{_expr(target)} = {_expr(value)}"
            case ir.For(variable, start, stop, body, hint, step):
                note = "  # vectorised" if hint not in ("", "unroll") else ""
                stride = f", {step}" if step > 1 else ""
                yield f"{indent}for {variable.name} in range({_expr(start)}, {_expr(stop)}{stride}):{note}"
                yield from _block(body, indent + "    ")
            case ir.If(ir.Binary(left=ir.Load(ir.Buffer(volatile=True)))):
                pass
            case ir.While(condition, body) | ir.If(condition, body):
                yield f"{indent}{type(statement).__name__.lower()} {_expr(condition)}:"
                yield from _block(body, indent + "    ")
            case ir.Return() if indent:
                yield f"{indent}return  # the output is full; the caller resumes with more room"


def _is_bookkeeping(target: ir.Expr) -> bool:
    name = target.buffer.name if isinstance(target, ir.Load) else _expr(target)
    return name in ("tally", "flops", "iterations", "matches") or name.endswith("_state") or name.startswith("ahead")


def _expr(expr: ir.Expr | ir.Buffer, outer: int = 0) -> str:
    match expr:
        case ir.Const(value, type_):
            return str(value) if type_.lanes == 1 else f"[{value}] * {type_.lanes}"
        case ir.Var(name) | ir.Buffer(name):
            return name
        case ir.Load(buffer, at, lanes):
            return f"{buffer.name}[{_expr(at)}]" if lanes == 1 else f"{buffer.name}[{_expr(at)}:][:{lanes}]"
        case ir.Binary(op, left, right) if (symbol := _INFIX.get(op, op)) in _PRECEDENCE:
            rank = _PRECEDENCE[symbol]
            text = f"{_expr(left, rank)} {symbol} {_expr(right, rank + 1)}"
            return f"({text})" if rank < outer else text
        case ir.Binary(op, left, right):
            return f"{op}({_expr(left)}, {_expr(right)})"
        case ir.Apply(op, (left, right)) if OPERATORS[op].symbol:
            return f"({_expr(left, 9)} {OPERATORS[op].symbol} {_expr(right, 9)})"
        case ir.Apply(op, args):
            return f"{OPERATORS[op].spelling or op}({', '.join(map(_expr, args))})"
        case ir.Select(condition, then, otherwise):
            return f"({_expr(then)} if {_expr(condition)} else {_expr(otherwise)})"
        case ir.Pack(lanes):
            return f"[{', '.join(map(_expr, lanes))}]"
        case ir.Leading(count, vector, _):
            return f"({_expr(vector)})[:{_expr(count)}]"
        case ir.Reduce(op, vector):
            return f"{op}.reduce({_expr(vector)})"
        case ir.Bits(op, word):
            return f"{'count_ones' if op == 'ctpop' else 'lowest_one'}({_expr(word)})"
        case ir.Convert(operand):
            return _expr(operand, outer)
        case ir.Call(function, arguments):
            return f"{function.name}({', '.join(map(_expr, arguments[:6]))}, ...)"
    raise TypeError(expr)
