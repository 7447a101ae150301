"""The loop IR as LLVM assembly. Variables are stack slots, which LLVM promotes to registers."""

import numpy as np

from optimizer._codegen import ir
from optimizer._codegen.instructions import Instructions, constant, kind_of, llvm_type, scalar_type, suffix
from optimizer._codegen.ir import INDEX, Type, type_of
from optimizer._codegen.pointwise import applied, cast

_INDEX_OPS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "udiv",
    "&": "and",
    "|": "or",
    "^": "xor",
    ">>": "lshr",
    "<<": "shl",
}
_PREDICATES = {"<": "slt", "<=": "sle", "==": "eq", "!=": "ne"}
_FLOAT_PREDICATES = {"==": "oeq", "!=": "une"}
_INTEGER_OPS = {"add": "add", "multiply": "mul", "logical_or": "or", "logical_and": "and"}
# Sums may be reordered and fused. Inf and NaN keep their meaning, which with "nsz" they would not: LLVM then takes
# total + (x - x) for total.
_FLOAT_FLAGS = "reassoc contract"
_LOOP_HINTS = {"": 0, "vectorise": 1, "unroll": 2, "mask": 3, "interleave": 4}
_METADATA = """
!10 = !{!"llvm.loop.unroll.disable"}
!11 = !{!"llvm.loop.vectorize.width", i32 1}
!12 = !{!"llvm.loop.interleave.count", i32 1}
!13 = !{!"llvm.loop.unroll.count", i32 4}
!14 = !{!"llvm.loop.vectorize.predicate.enable", i1 true}
!15 = !{!"llvm.loop.interleave.count", i32 4}
!4 = distinct !{!4, !10, !15}
!3 = distinct !{!3, !10, !12, !14}
!0 = distinct !{!0, !10, !11, !12}
!1 = distinct !{!1, !10}
!2 = distinct !{!2, !13, !11, !12}
"""


def assembly(function: ir.Function, framed: bool, widest: bool = False) -> str:
    """A module that defines `entry`. If `framed`, that takes one array of 64-bit words in place of the parameters.

    LLVM shuns the `widest` vectors unless asked, since they gain nothing in a loop that waits for memory.
    """
    callees: dict[ir.Function, str] = {}
    declarations: set[str] = set()
    lines = _Emitter(callees, declarations).definition(function, "internal i64 @body" if framed else "i64 @entry")
    for callee, name in callees.items():
        lines += _Emitter({}, declarations).definition(callee, f"internal i64 @{name}")
    if framed:
        kinds = [_parameter_type(parameter)[:3] for parameter in function.parameters]
        lines.append("define i64 @entry(ptr %frame) nounwind " + '"prefer-vector-width"="512" ' * widest + "{")
        for word, kind in enumerate(kinds):
            lines.append(f"%at{word} = getelementptr i64, ptr %frame, i64 {word}")
            lines.append(f"%word{word} = load {kind}, ptr %at{word}")
        arguments = ", ".join(f"{kind} %word{word}" for word, kind in enumerate(kinds))
        lines += [f"%status = call i64 @body({arguments}) alwaysinline", "ret i64 %status", "}"]
    return "\n".join([*lines, *sorted(declarations), _METADATA])


class _Emitter(Instructions):
    def __init__(self, callees: dict[ir.Function, str], declarations: set[str]) -> None:
        super().__init__(declarations)
        self._callees = callees
        self._slots: dict[str, str] = {}

    def definition(self, function: ir.Function, heading: str) -> list[str]:
        typed = [(_parameter_type(parameter), parameter.name) for parameter in function.parameters]
        for parameter in function.parameters:
            if isinstance(parameter, ir.Var):
                self._assign(parameter, f"%{parameter.name}.in")
        self._block(function.body)
        signature = ", ".join(f"{kind} %{name}.in" for kind, name in typed)
        slots = [f"%{name}.slot = alloca {kind}" for name, kind in self._slots.items()]
        return [f"define {heading}({signature}) nounwind {{", *slots, *self.lines, "ret i64 0", "}"]

    def _assign(self, variable: ir.Var, value: str) -> None:
        self._slots[variable.name] = kind = llvm_type(variable.type)
        self.lines.append(f"store {kind} {value}, ptr %{variable.name}.slot")

    def _block(self, block: ir.Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: ir.Statement) -> None:
        self.serial += 1
        label, lines = f"b{self.serial}", self.lines
        match statement:
            case ir.Assign(target, value):
                self._assign(target, self._spread(value, target.type))
            case ir.Count(counter, amount):
                self._assign(counter, self._expr(counter + amount))
            case ir.Store(target, value):
                stored, kind = self._spread(value, type_of(target)), llvm_type(Type(target.buffer.dtype, target.lanes))
                if kind != llvm_type(type_of(target)):
                    stored = self.value(f"trunc i64 {stored} to {kind}")
                lines.append(f"store {kind} {stored}, ptr {self._pointer(target)}, align {_alignment(target)}")
            case ir.Prefetch(target, cache):
                self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
                lines.append(f"call void @llvm.prefetch.p0(ptr {self._pointer(target)}, i32 0, i32 {4 - cache}, i32 1)")
            case ir.For(variable, start, stop, body, hint, step):
                self._assign(variable, self._expr(start))
                end = self._expr(stop)
                lines += [f"br label %{label}", f"{label}:"]
                self._branch(self.value(f"icmp slt i64 {self._expr(variable)}, {end}"), label)
                self._block(body)
                self._assign(variable, self.value(f"add nsw i64 {self._expr(variable)}, {step}"))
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
        self.lines += [f"br i1 {condition}, label %{label}.body, label %{label}.end", f"{label}.body:"]

    def _pointer(self, load: ir.Load) -> str:
        offset = self._expr(load.at)
        return self.value(f"getelementptr {scalar_type(load.buffer.dtype)}, ptr %{load.buffer.name}.in, i64 {offset}")

    def _spread(self, expr: ir.Expr, type_: Type) -> str:
        value = self._expr(expr)
        if type_of(expr).lanes == type_.lanes:
            return value
        kind = llvm_type(type_)
        first = self.value(f"insertelement {kind} poison, {scalar_type(type_.name)} {value}, i64 0")
        return self.value(f"shufflevector {kind} {first}, {kind} poison, <{type_.lanes} x i32> zeroinitializer")

    def _expr(self, expr: ir.Expr) -> str:
        match expr:
            case ir.Const(value, type_):
                return constant(value, type_)
            case ir.Var(name, type_):
                return self.value(f"load {llvm_type(type_)}, ptr %{name}.slot")
            case ir.Load(buffer, _, lanes):
                kind = llvm_type(Type(buffer.dtype, lanes))
                load = "load volatile" if buffer.volatile else "load"
                loaded = self.value(f"{load} {kind}, ptr {self._pointer(expr)}, align {_alignment(expr)}")
                # Positions and coordinates are never negative.
                return loaded if buffer.holds_values or kind == "i64" else self.value(f"zext {kind} {loaded} to i64")
            case ir.Binary(op, left, right) if op in _PREDICATES:
                type_ = type_of(left)
                test = f"fcmp {_FLOAT_PREDICATES[op]}" if kind_of(type_) == "f" else f"icmp {_PREDICATES[op]}"
                return self.value(f"{test} {llvm_type(type_)} {self._expr(left)}, {self._expr(right)}")
            case ir.Binary(op, left, right):
                type_ = type_of(expr)
                return self._arithmetic(op, self._spread(left, type_), self._spread(right, type_), type_)
            case ir.Select(condition, then, otherwise):
                kind = llvm_type(type_of(then))
                parts = self._expr(condition), self._expr(then), self._expr(otherwise)
                return self.value(f"select i1 {parts[0]}, {kind} {parts[1]}, {kind} {parts[2]}")
            case ir.Pack(lanes):
                packed, kind = "poison", llvm_type(type_of(expr))
                for lane, scalar in enumerate(lanes):
                    element = f"{llvm_type(type_of(scalar))} {self._expr(scalar)}"
                    packed = self.value(f"insertelement {kind} {packed}, {element}, i64 {lane}")
                return packed
            case ir.Leading(count, vector, rest):
                return self._leading(count, self._expr(vector), self._expr(rest), type_of(vector))
            case ir.Reduce(op, vector):
                return self._reduce(op, self._expr(vector), type_of(vector))
            case ir.Bits(op, word):
                return self.intrinsic(
                    f"{op}.i64", "i64", [("i64", self._expr(word)), *[("i1", "true")] * (op == "cttz")]
                )
            case ir.Convert(operand, _):
                return cast(self, self._expr(operand), type_of(operand), type_of(expr))
            case ir.Apply(op, args, _):
                result = type_of(expr)
                values = [self._spread(arg, Type(type_of(arg).name, result.lanes)) for arg in args]
                return applied(self, op, values, Type(type_of(args[-1]).name, result.lanes), result)
            case ir.Call(function, arguments, address):
                passed = [
                    f"ptr %{a.name}.in" if isinstance(a, ir.Buffer) else f"i64 {self._expr(a)}" for a in arguments
                ]
                if address is None:
                    callee = "@" + self._callees.setdefault(function, f"{function.name}{len(self._callees)}")
                else:
                    callee = self.value(f"inttoptr i64 {self._expr(address)} to ptr")
                return self.value(f"call i64 {callee}({', '.join(passed)})")
        raise TypeError(expr)

    def _leading(self, count: ir.Expr, vector: str, rest: str, type_: Type) -> str:
        indices, kind = INDEX._replace(lanes=type_.lanes), llvm_type(type_)
        numbers = ", ".join(f"i64 {lane}" for lane in range(type_.lanes))
        mask = self.value(f"icmp slt {llvm_type(indices)} <{numbers}>, {self._spread(count, indices)}")
        return self.value(f"select <{type_.lanes} x i1> {mask}, {kind} {vector}, {kind} {rest}")

    def _arithmetic(self, op: str, left: str, right: str, type_: Type) -> str:
        kind, llvm = kind_of(type_), llvm_type(type_)
        if op == ir.TIMES and kind == "f":
            return self.value(f"fmul contract {llvm} {left}, {right}")
        op = "multiply" if op == ir.TIMES else op
        if op in ("minimum", "maximum"):
            name = op if kind == "f" else ("s" if kind == "i" else "u") + op[:3]
            return self.intrinsic(f"{name}.{suffix(type_)}", llvm, [(llvm, left), (llvm, right)], "nsz" * (kind == "f"))
        if op == "logaddexp":
            return applied(self, op, [left, right], type_, type_)
        if kind not in "fc":
            return self.value(f"{_INDEX_OPS.get(op) or _INTEGER_OPS[op]} {llvm} {left}, {right}")
        if kind == "f" or op == "add":
            return self.value(f"f{_INTEGER_OPS[op]} {_FLOAT_FLAGS} {llvm} {left}, {right}")
        return applied(self, op, [left, right], type_, type_)

    def _reduce(self, op: str, vector: str, type_: Type) -> str:
        kind, element = kind_of(type_), scalar_type(type_.name)
        arguments = [(llvm_type(type_), vector)]
        if kind != "f":
            name = _INTEGER_OPS.get(op) or ("s" if kind == "i" else "u") + op[:3]
            return self.intrinsic(f"vector.reduce.{name}.{suffix(type_)}", element, arguments)
        if op == "add":
            arguments.insert(0, (element, "-0.0"))
        return self.intrinsic(f"vector.reduce.f{op}.{suffix(type_)}", element, arguments, _FLOAT_FLAGS)


def _parameter_type(parameter: ir.Var | ir.Buffer) -> str:
    if isinstance(parameter, ir.Var):
        return "i64"
    return "ptr" if parameter.volatile else "ptr noalias"


def _alignment(load: ir.Load) -> int:
    return np.dtype(load.buffer.dtype).alignment
