"""The rules that every program keeps, whichever pass made it. Breaking one is a bug in einc."""

from collections import Counter
from collections.abc import Iterator
from string import Formatter
from typing import get_args

from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Check, Const, Dim, Expr, Op, Read, Reduce, Select
from einc.compiler.ir.operators import OPERATORS, convert
from einc.compiler.ir.printer import show
from einc.compiler.ir.traversal import free_indices, walk
from einc.runtime.abi import MAX_FAULT_VALUES
from einc.runtime.signature import DType, Structure

_FLOATS = {"f32", "f64"}
_INTEGERS = {"i8", "u8", "i16", "i32", "i64"}
_TAKES = {
    "float": _FLOATS,
    "integer": _INTEGERS,
    "number": _FLOATS | _INTEGERS,
    "bool": {"bool"},
    "any": set(get_args(DType)),
}


class CompilerBugError(AssertionError):
    """The compiler broke a rule of its own, which no source program should bring about."""

    def __str__(self) -> str:
        return f"this is a bug in einc, not in your program: {super().__str__()}"


def verify(program: Program) -> None:
    for problem in _problems(program):
        raise CompilerBugError(f"in kernel `{program.name}`, {problem}")


def _problems(program: Program) -> Iterator[str]:
    names = Counter([*(given.name for given in program.inputs), *program.families])
    yield from (f"`{name}` names two arrays" for name, count in names.items() if count > 1)
    for given in program.inputs:
        for length in given.shape:
            yield from _within(f"the shape of `{given.name}`", _affine(program, length, ()))
    for name, family in program.families.items():
        if name != family.name:
            yield f"family `{family.name}` is filed as `{name}`"
        yield from _within(f"family `{name}`", _family(program, family))
    for check in program.checks:
        yield from _within(f"the check `{show(check.condition)}`", _size_check(program, check))
    yield from (f"output `{name}` is no array" for name in program.outputs if name not in names)
    for number in _output_numbers((program.result, program.prints)):
        if not 0 <= number < len(program.outputs):
            yield f"there is no output number {number}"
    for batch in program.batch:
        yield from _within(f"batch `{batch.name}`", _affine(program, batch.size, ()))


def _within(place: str, problems: Iterator[str]) -> Iterator[str]:
    return (f"{place}: {problem}" for problem in problems)


def _output_numbers(structure: Structure) -> Iterator[int]:
    match structure:
        case int():
            yield structure
        case tuple():
            for item in structure:
                yield from _output_numbers(item)
        case dict():
            yield from _output_numbers(tuple(structure.values()))


def _size_check(program: Program, check: Check) -> Iterator[str]:
    yield from _expression(program, check, check.dtype, ())
    for node in walk(check):
        if isinstance(node, Read) and node.subscripts:
            yield f"`{show(node)}` is no size"


def _family(program: Program, family: Family) -> Iterator[str]:
    rank = len(family.indices)
    if len(set(family.indices)) != rank:
        yield f"its indices {family.indices} repeat a name"
    for what, bounds in (("lower", family.lower), ("upper", family.upper), ("shape", family.shape)):
        if len(bounds) != rank:
            yield f"it has {rank} indices, but {len(bounds)} entries in `{what}`"
        for bound in bounds:
            yield from _within(f"in `{what}`", _affine(program, bound, ()))
    if family.settling:
        flag = program.families.get(family.settling.flag)
        if flag is None or flag.dtype != "bool":
            yield f"its flag `{family.settling.flag}` is no boolean family"
        if not 0 <= family.settling.axis < rank:
            yield f"it settles along axis {family.settling.axis}, which it lacks"
    for equation in family.equations:
        yield from _within(
            f"the equation from line {equation.span.line}", _equation(program, family, equation)
        )


def _equation(program: Program, family: Family, equation: Equation) -> Iterator[str]:
    if equation.family != family.name:
        yield f"it says that it defines `{equation.family}`"
    for constraint in equation.domain:
        yield from _within("in its domain", _affine(program, constraint, family.indices))
    for name in family.indices:
        factors = [constraint.coefficient(name) for constraint in equation.domain]
        if not min(factors, default=0) < 0 < max(factors, default=0):
            yield f"its domain does not bound `{name}` from both sides"
    if not equation.reverse <= set(range(len(family.indices))):
        yield f"it reverses axes {sorted(equation.reverse)}, of {len(family.indices)}"
    yield from _expression(program, equation.body, family.dtype, family.indices)
    for condition in (equation.where, equation.until):
        if condition is not None:
            yield from _expression(program, condition, "bool", family.indices)


def _affine(program: Program, expr: Expr, scope: tuple[str, ...]) -> Iterator[str]:
    if not isinstance(expr, Affine):
        yield f"`{show(expr)}` is not affine"
    yield from _expression(program, expr, "i64", scope)


def _expression(program: Program, expr: Expr, dtype: DType, scope: tuple[str, ...]) -> Iterator[str]:
    for node in walk(expr):
        yield from (f"`{show(node)}` {problem}" for problem in _node(program, node))
    yield from (f"index `{name}` is not in scope" for name in sorted(free_indices(expr) - set(scope)))
    if expr.dtype != dtype:
        yield f"`{show(expr)}` is {expr.dtype}, not {dtype}"


def _node(program: Program, node: Expr) -> Iterator[str]:
    match node:
        case Affine():
            if node != Affine.of(node.terms, node.constant):
                yield "has terms that are not collected and in order"
            for name in (variable.name for variable, _ in node.terms if variable.is_size):
                array = program.arrays.get(name)
                if array is None or array.dtype != "i64" or array.shape:
                    yield f"uses `{name}` as a size, which is no i64 of rank 0"
        case Const():
            if node.dtype == "i64":
                yield "is an i64 literal that is not affine"
            elif repr(convert(node.value, node.dtype).item()) != repr(node.value):
                yield f"holds {node.value!r}, which is no value of {node.dtype}"
        case Dim():
            if not any(
                given.name == node.input and 0 <= node.axis < len(given.shape) for given in program.inputs
            ):
                yield "is no axis of an input"
        case Read():
            yield from _read(program, node)
        case Op():
            yield from _operation(node)
        case Select():
            yield from _typed("a condition", (node.condition,), "bool")
            yield from _typed("a second branch", (node.otherwise,), node.then.dtype)
        case Reduce():
            yield from _typed("a bound", (node.start, node.stop), "i64")
            yield from _typed("a filter", (node.where,), "bool")
            if (node.body.dtype == "bool") != (node.reducer in ("any", "all")):
                yield f"has terms of {node.body.dtype}"
        case Check():
            yield from _check(node)


def _typed(what: str, operands: tuple[Expr, ...], dtype: DType) -> Iterator[str]:
    return (f"has {what} of {operand.dtype}, not {dtype}" for operand in operands if operand.dtype != dtype)


def _read(program: Program, read: Read) -> Iterator[str]:
    array = program.arrays.get(read.array)
    if array is None:
        yield "reads no input or family"
        return
    if len(read.subscripts) != len(array.shape):
        yield f"reads an array of rank {len(array.shape)}"
    if read.dtype != array.dtype:
        yield f"takes an array of {array.dtype} for {read.dtype}"
    yield from _typed("a subscript", read.subscripts, "i64")


def _operation(node: Op) -> Iterator[str]:
    operator = OPERATORS.get(node.name)
    if operator is None and node.name != "cast":
        yield "is no operator"
    elif len(node.operands) != (operator.arity if operator else 1):
        yield f"has {len(node.operands)} operands"
    elif operator:
        taken = node.operands[0].dtype
        yield from _typed("an operand", node.operands, taken)
        if taken not in _TAKES[operator.takes]:
            yield f"has operands of {taken}, but takes {operator.takes}"
        if node.dtype != ("bool" if operator.predicate else taken):
            yield f"claims to give {node.dtype} from {taken}"


def _check(node: Check) -> Iterator[str]:
    yield from _typed("a condition", (node.condition,), "bool")
    yield from _typed("a quoted value", node.quoted, "i64")
    if len(node.quoted) > MAX_FAULT_VALUES:
        yield f"quotes more than {MAX_FAULT_VALUES} values"
    for template in (node.fault.message, node.fault.label, node.fault.help):
        try:
            Formatter().vformat(template, [0] * len(node.quoted), {})
        except (IndexError, KeyError, ValueError):
            yield f"cannot fill {template!r} from {len(node.quoted)} values"
