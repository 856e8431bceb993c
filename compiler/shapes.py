"""The shapes of a program's outputs, from the shapes of its inputs, for frameworks that trace a call."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np

from einc.compiler.ir.equations import Program
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.expressions import Affine, Check, Const, Dim, Expr, Op, Read, Select
from einc.compiler.ir.traversal import reads, sizes_in
from einc.compiler.transform.editing import uses
from einc.runtime.dtypes import NUMPY_TYPES


def _quotient(a: Any, b: Any) -> Any:
    return abs(a) // abs(b) * (1 if (a >= 0) == (b >= 0) else -1)


# In Python's own operators, which symbolic numbers overload.
_SYMBOLIC: dict[str, Callable[..., Any]] = {
    **{name: vars(operator)[name] for name in ("add", "sub", "mul", "neg", "abs", "lt", "le", "eq", "ne")},
    **{name: vars(math)[name] for name in ("floor", "ceil", "trunc")},
    "div": operator.truediv,
    "quot": _quotient,
    "rem": lambda a, b: a - b * _quotient(a, b),
    "mod": lambda a, b: a % abs(b),
    "min": min,
    "max": max,
    "not": operator.not_,
    "sqrt": lambda x: x**0.5,
}
_SYMBOLIC_CASTS: dict[str, Callable[[Any], Any]] = {"i64": math.trunc, "f64": lambda x: x * 1.0}


class Shapes:
    """`scalars` holds the inputs whose values are known, by number. Those and lengths may be symbolic."""

    def __init__(self, program: Program, shapes: Sequence[Sequence[Any]], scalars: Mapping[int, Any]) -> None:
        self._program = program
        self._shapes = {given.name: shape for given, shape in zip(program.inputs, shapes, strict=True)}
        self._scalars = {program.inputs[number].name: value for number, value in scalars.items()}
        numbers = [*scalars.values(), *(length for shape in shapes for length in shape)]
        self._is_concrete = all(isinstance(number, int | float) for number in numbers)
        self._uses = uses(program)
        self._found: dict[Expr, Any] = {}

    def outputs(self) -> list[tuple[Any, ...]]:
        """A length that depends on data is None. Sizes that disagree are an error, unless symbolic."""
        for check in self._program.checks if self._is_concrete else ():
            if not self.needs(check):
                self._evaluator.value(check)
        shapes = [self._program.arrays[name].shape for name in self._program.outputs]
        return [tuple(None if self.needs(each) else self._value(each) for each in shape) for shape in shapes]

    def needs(self, *exprs: Expr) -> list[str]:
        """The inputs that the values depend on, and that are not known."""
        names = {read.array for read in reads(*exprs)}.union(sizes_in(*exprs))
        names = names.union(*(nx.ancestors(self._uses, name) for name in names))
        return [name for name in self._shapes if name in names and name not in self._scalars]

    def _value(self, expr: Expr) -> Any:
        if expr not in self._found:
            self._found[expr] = self._evaluated(expr) if self._is_concrete else self._symbolic(expr)
        return self._found[expr]

    def _symbolic(self, expr: Expr) -> Any:
        """Each choice asks a symbolic number for its truth, and so records the condition that it rests on."""
        match expr:
            case Affine(terms, constant):
                return sum((factor * self._value(Read(v.name, (), "i64")) for v, factor in terms), constant)
            case Const(value):
                return value
            case Dim(name, axis):
                return self._shapes[name][axis]
            case Read(name, ()) if name in self._scalars:
                return self._scalars[name]
            case Read(name, ()):
                equations = self._program.families[name].equations
                return self._value(
                    next(e.body for e in equations if all(self._value(m) >= 0 for m in e.domain))
                )
            case Select(condition, then, otherwise):
                return self._value(then if self._value(condition) else otherwise)
            case Check():
                return self._value(expr.value)
            case Op("cast", (operand,), dtype) if dtype in _SYMBOLIC_CASTS and operand.dtype != "bool":
                return _SYMBOLIC_CASTS[dtype](self._value(operand))
            case Op(name, operands, "i64" | "f64" | "bool") if name in _SYMBOLIC:
                return _SYMBOLIC[name](*map(self._value, operands))
        return self._evaluated(expr)

    def _evaluated(self, expr: Expr) -> Any:
        return self._evaluator.value(expr).item()

    @cached_property
    def _evaluator(self) -> Evaluator:
        """This fixes each symbolic number at the value that it has now."""
        inputs = []
        for given in self._program.inputs:
            value = self._scalars.get(given.name, 0)
            cell = np.array(value if isinstance(value, float) else int(value), NUMPY_TYPES[given.dtype])
            inputs.append(np.broadcast_to(cell, [int(length) for length in self._shapes[given.name]]))
        return Evaluator(self._program, inputs, analysed=True)
