"""The loop IR as LLVM assembly. Variables are stack slots, which LLVM promotes to registers."""

import struct
from collections.abc import Callable

import numpy as np

from optimizer._codegen import ir
from optimizer._codegen.ir import FLAG, INDEX, Type, type_of

_INDEX_OPS = {"+": "add", "-": "sub", "*": "mul", "/": "udiv", "&": "and", "|": "or", "^": "xor", ">>": "lshr"}
_PREDICATES = {"<": "slt", "<=": "sle", "==": "eq", "!=": "ne"}
_FLOAT_PREDICATES = {"==": "oeq", "!=": "une"}
_INTEGER_OPS = {"add": "add", "multiply": "mul", "logical_or": "or", "logical_and": "and"}
# Sums may be reordered and fused. Inf and NaN keep their meaning.
_FLOAT_FLAGS = "reassoc contract nsz"
_LOOP_HINTS = {"": 0, "vectorise": 1, "unroll": 2}
_METADATA = """
!10 = !{!"llvm.loop.unroll.disable"}
!11 = !{!"llvm.loop.vectorize.width", i32 1}
!12 = !{!"llvm.loop.interleave.count", i32 1}
!13 = !{!"llvm.loop.unroll.count", i32 4}
!0 = distinct !{!0, !10, !11, !12}
!1 = distinct !{!1, !10}
!2 = distinct !{!2, !13, !11, !12}
"""


def assembly(function: ir.Function, address_of: Callable[[ir.Function], int], framed: bool) -> str:
    """A module that defines `entry`. If `framed`, that takes one array of 64-bit words in place of the parameters."""
    return _Emitter(address_of).module(function, framed)


def _scalar(name: str) -> str:
    if name in ("index", "flag"):
        return "i64" if name == "index" else "i1"
    dtype = np.dtype(name)
    if dtype.kind == "c":
        return "<2 x float>" if dtype.itemsize == 8 else "<2 x double>"
    return {4: "float", 8: "double"}[dtype.itemsize] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


def _llvm(type_: Type) -> str:
    return _scalar(type_.name) if type_.lanes == 1 else f"<{type_.lanes} x {_scalar(type_.name)}>"


def _kind(type_: Type) -> str:
    return "i" if type_ in (INDEX, FLAG) else np.dtype(type_.name).kind


def _suffix(type_: Type) -> str:
    element = {"float": "f32", "double": "f64"}.get(_scalar(type_.name), _scalar(type_.name))
    return element if type_.lanes == 1 else f"v{type_.lanes}{element}"


def _constant(value: float, type_: Type) -> str:
    kind = _kind(type_)
    text = "0x" + struct.pack(">d", value).hex() if kind in "fc" else str(int(value))
    if kind == "c":
        part = "float" if type_.name == "complex64" else "double"
        return f"<{part} {text}, {part} 0.0>"
    return text if type_.lanes == 1 else f"<{', '.join([f'{_scalar(type_.name)} {text}'] * type_.lanes)}>"


class _Emitter:
    def __init__(self, address_of: Callable[[ir.Function], int]) -> None:
        self._address_of = address_of
        self._lines: list[str] = []
        self._slots: dict[str, str] = {}
        self._declarations: set[str] = set()
        self._serial = 0

    def module(self, function: ir.Function, framed: bool) -> str:
        typed = [(_parameter_type(parameter), parameter.name) for parameter in function.parameters]
        for parameter in function.parameters:
            if isinstance(parameter, ir.Var):
                self._assign(parameter, f"%{parameter.name}.in")
        self._block(function.body)
        signature = ", ".join(f"{kind} %{name}.in" for kind, name in typed)
        lines = [
            f"define {'internal i64 @body' if framed else 'i64 @entry'}({signature}) nounwind alwaysinline {{",
            *(f"%{name}.slot = alloca {kind}" for name, kind in self._slots.items()),
            *self._lines,
            "ret i64 0",
            "}",
        ]
        if framed:
            lines.append("define i64 @entry(ptr %frame) nounwind {")
            for word, (kind, _) in enumerate(typed):
                lines.append(f"%at{word} = getelementptr i64, ptr %frame, i64 {word}")
                lines.append(f"%word{word} = load {kind[:3]}, ptr %at{word}")
            arguments = ", ".join(f"{kind[:3]} %word{word}" for word, (kind, _) in enumerate(typed))
            lines += [f"%status = call i64 @body({arguments})", "ret i64 %status", "}"]
        return "\n".join([*lines, *sorted(self._declarations), _METADATA])

    def _value(self, instruction: str) -> str:
        self._serial += 1
        self._lines.append(f"%v{self._serial} = {instruction}")
        return f"%v{self._serial}"

    def _intrinsic(self, name: str, result: str, arguments: list[tuple[str, str]], flags: str = "") -> str:
        self._declarations.add(f"declare {result} @llvm.{name}({', '.join(kind for kind, _ in arguments)})")
        return self._value(f"call {flags} {result} @llvm.{name}({', '.join(map(' '.join, arguments))})")

    def _assign(self, variable: ir.Var, value: str) -> None:
        self._slots[variable.name] = kind = _llvm(variable.type)
        self._lines.append(f"store {kind} {value}, ptr %{variable.name}.slot")

    def _block(self, block: ir.Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: ir.Statement) -> None:
        self._serial += 1
        label, lines = f"b{self._serial}", self._lines
        match statement:
            case ir.Assign(target, value):
                self._assign(target, self._spread(value, target.type))
            case ir.Count(counter, amount):
                self._assign(counter, self._expr(counter + amount))
            case ir.Store(target, value):
                stored, kind = self._spread(value, type_of(target)), _llvm(Type(target.buffer.dtype, target.lanes))
                if kind != _llvm(type_of(target)):
                    stored = self._value(f"trunc i64 {stored} to {kind}")
                lines.append(f"store {kind} {stored}, ptr {self._pointer(target)}, align {_alignment(target)}")
            case ir.Prefetch(target):
                self._declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
                lines.append(f"call void @llvm.prefetch.p0(ptr {self._pointer(target)}, i32 0, i32 3, i32 1)")
            case ir.For(variable, start, stop, body, hint, step):
                self._assign(variable, self._expr(start))
                end = self._expr(stop)
                lines += [f"br label %{label}", f"{label}:"]
                self._branch(self._value(f"icmp slt i64 {self._expr(variable)}, {end}"), label)
                self._block(body)
                self._assign(variable, self._value(f"add nsw i64 {self._expr(variable)}, {step}"))
                lines += [f"br label %{label}, !llvm.loop !{_LOOP_HINTS[hint]}", f"{label}.end:"]
            case ir.While(condition, body):
                lines += [f"br label %{label}", f"{label}:"]
                self._branch(self._expr(condition), label)
                self._block(body)
                lines += [f"br label %{label}, !llvm.loop !0", f"{label}.end:"]
            case ir.If(condition, body):
                self._branch(self._expr(condition), label)
                self._block(body)
                lines += [f"br label %{label}.end", f"{label}.end:"]
            case ir.Return(value):
                lines += [f"ret i64 {self._expr(value)}", f"{label}:"]

    def _branch(self, condition: str, label: str) -> None:
        self._lines += [f"br i1 {condition}, label %{label}.body, label %{label}.end", f"{label}.body:"]

    def _pointer(self, load: ir.Load) -> str:
        offset = self._expr(load.at)
        return self._value(f"getelementptr {_scalar(load.buffer.dtype)}, ptr %{load.buffer.name}.in, i64 {offset}")

    def _spread(self, expr: ir.Expr, type_: Type) -> str:
        value = self._expr(expr)
        if type_of(expr).lanes == type_.lanes:
            return value
        kind = _llvm(type_)
        first = self._value(f"insertelement {kind} poison, {_scalar(type_.name)} {value}, i64 0")
        return self._value(f"shufflevector {kind} {first}, {kind} poison, <{type_.lanes} x i32> zeroinitializer")

    def _expr(self, expr: ir.Expr) -> str:
        match expr:
            case ir.Const(value, type_):
                return _constant(value, type_)
            case ir.Var(name, type_):
                return self._value(f"load {_llvm(type_)}, ptr %{name}.slot")
            case ir.Load(buffer, _, lanes):
                kind = _llvm(Type(buffer.dtype, lanes))
                load = "load volatile" if buffer.volatile else "load"
                loaded = self._value(f"{load} {kind}, ptr {self._pointer(expr)}, align {_alignment(expr)}")
                # Positions and coordinates are never negative.
                return loaded if buffer.holds_values or kind == "i64" else self._value(f"zext {kind} {loaded} to i64")
            case ir.Binary(op, left, right) if op in _PREDICATES:
                type_ = type_of(left)
                test = f"fcmp {_FLOAT_PREDICATES[op]}" if _kind(type_) == "f" else f"icmp {_PREDICATES[op]}"
                return self._value(f"{test} {_llvm(type_)} {self._expr(left)}, {self._expr(right)}")
            case ir.Binary(op, left, right):
                type_ = type_of(expr)
                return self._arithmetic(op, self._spread(left, type_), self._spread(right, type_), type_)
            case ir.Select(condition, then, otherwise):
                kind = _llvm(type_of(then))
                parts = self._expr(condition), self._expr(then), self._expr(otherwise)
                return self._value(f"select i1 {parts[0]}, {kind} {parts[1]}, {kind} {parts[2]}")
            case ir.Pack(lanes):
                packed, kind = "poison", _llvm(type_of(expr))
                for lane, scalar in enumerate(lanes):
                    element = f"{_llvm(type_of(scalar))} {self._expr(scalar)}"
                    packed = self._value(f"insertelement {kind} {packed}, {element}, i64 {lane}")
                return packed
            case ir.Leading(count, vector, rest):
                return self._leading(count, self._expr(vector), self._expr(rest), type_of(vector))
            case ir.Reduce(op, vector):
                return self._reduce(op, self._expr(vector), type_of(vector))
            case ir.Convert(operand, type_):
                return self._convert(self._expr(operand), type_)
            case ir.Call(function, arguments):
                passed = [
                    f"ptr %{a.name}.in" if isinstance(a, ir.Buffer) else f"i64 {self._expr(a)}" for a in arguments
                ]
                return self._value(f"call i64 inttoptr (i64 {self._address_of(function)} to ptr)({', '.join(passed)})")
        raise TypeError(expr)

    def _leading(self, count: ir.Expr, vector: str, rest: str, type_: Type) -> str:
        indices, kind = INDEX._replace(lanes=type_.lanes), _llvm(type_)
        numbers = ", ".join(f"i64 {lane}" for lane in range(type_.lanes))
        mask = self._value(f"icmp slt {_llvm(indices)} <{numbers}>, {self._spread(count, indices)}")
        return self._value(f"select <{type_.lanes} x i1> {mask}, {kind} {vector}, {kind} {rest}")

    def _arithmetic(self, op: str, left: str, right: str, type_: Type) -> str:
        kind, llvm = _kind(type_), _llvm(type_)
        if op in ("minimum", "maximum"):
            name = op if kind == "f" else ("s" if kind == "i" else "u") + op[:3]
            return self._intrinsic(
                f"{name}.{_suffix(type_)}", llvm, [(llvm, left), (llvm, right)], "nsz" * (kind == "f")
            )
        if kind not in "fc":
            return self._value(f"{_INDEX_OPS.get(op) or _INTEGER_OPS[op]} {llvm} {left}, {right}")
        if kind == "f" or op == "add":
            return self._value(f"f{_INTEGER_OPS[op]} {_FLOAT_FLAGS} {llvm} {left}, {right}")

        def shuffle(a: str, b: str, first: int, second: int) -> str:
            return self._value(f"shufflevector {llvm} {a}, {llvm} {b}, <2 x i32> <i32 {first}, i32 {second}>")

        by_real = self._value(f"fmul {llvm} {shuffle(left, left, 0, 0)}, {right}")
        by_imaginary = self._value(f"fmul {llvm} {shuffle(left, left, 1, 1)}, {shuffle(right, right, 1, 0)}")
        minus, plus = (self._value(f"{name} {llvm} {by_real}, {by_imaginary}") for name in ("fsub", "fadd"))
        return shuffle(minus, plus, 0, 3)

    def _reduce(self, op: str, vector: str, type_: Type) -> str:
        kind, element = _kind(type_), _scalar(type_.name)
        arguments = [(_llvm(type_), vector)]
        if kind != "f":
            name = _INTEGER_OPS.get(op) or ("s" if kind == "i" else "u") + op[:3]
            return self._intrinsic(f"vector.reduce.{name}.{_suffix(type_)}", element, arguments)
        if op == "add":
            arguments.insert(0, (element, "-0.0"))
        return self._intrinsic(f"vector.reduce.f{op}.{_suffix(type_)}", element, arguments, _FLOAT_FLAGS)

    def _convert(self, operand: str, type_: Type) -> str:
        kind, llvm = _kind(type_), _llvm(type_)
        if type_ == INDEX:
            return self._value(f"zext i1 {operand} to i64")
        if kind == "c":
            part = "float" if type_.name == "complex64" else "double"
            real = self._value(f"sitofp i64 {operand} to {part}")
            return self._value(f"insertelement {llvm} zeroinitializer, {part} {real}, i64 0")
        return (
            operand if llvm == "i64" else self._value(f"{'sitofp' if kind == 'f' else 'trunc'} i64 {operand} to {llvm}")
        )


def _parameter_type(parameter: ir.Var | ir.Buffer) -> str:
    if isinstance(parameter, ir.Var):
        return "i64"
    return "ptr" if parameter.volatile else "ptr noalias"


def _alignment(load: ir.Load) -> int:
    return np.dtype(load.buffer.dtype).alignment
