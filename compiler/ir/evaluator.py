"""What a program means: the oracle that compiled code is held to.

A cell is computed when something asks for it, and remembered. Nothing here knows an order of evaluation,
so the answers owe nothing to the analysis or to a schedule. Each expression is a generator that yields
the work it waits for, and one loop drives them all, so a long recurrence needs no Python recursion.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Check, Const, Dim, Expr, Op, Read, Reduce, Select
from einc.compiler.ir.operators import apply, convert, is_float
from einc.compiler.ir.traversal import free_indices, reads, variables
from einc.compiler.ir.verifier import CompilerBugError
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import Diagnostic, error
from einc.runtime.signature import Structure

Position: TypeAlias = tuple[int, ...]
_Work: TypeAlias = Generator["_Work", Any, Any]

# Steps this close to where a family settles come from its equations, so that a false promise shows.
_SETTLING_MARGIN = 64

_COMBINE = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def evaluate(program: Program, inputs: Sequence[ArrayLike], *, analysed: bool = False) -> Any:
    """The program's result. See `Evaluator` for `analysed`."""
    return Evaluator(program, inputs, analysed=analysed).result()


@dataclass
class _Scope:
    """The values of the indices, and of the nodes whose innermost index is among those that it `binds`."""

    indices: dict[str, int] = field(default_factory=dict)
    binds: tuple[str, ...] = ()
    outer: "_Scope | None" = None
    known: dict[int, tuple[Expr, Any]] = field(default_factory=dict)

    def inner(self, names: tuple[str, ...], position: Position) -> "_Scope":
        return _Scope(self.indices | dict(zip(names, position, strict=True)), names, self)

    def home_of(self, expr: Expr) -> "_Scope":
        scope, needed = self, free_indices(expr)
        while scope.outer and needed.isdisjoint(scope.binds):
            scope = scope.outer
        return scope


class Evaluator:
    """One run of a program on its inputs.

    As the front end leaves them, equations may overlap and leave holes, and a stray read is the user's
    `out-of-bounds`. An `analysed` program is held to more: each of those is then a bug in einc.
    """

    def __init__(self, program: Program, inputs: Sequence[ArrayLike], *, analysed: bool = False) -> None:
        self._program = program
        self._analysed = analysed
        self._inputs = {
            given.name: np.asarray(value, NUMPY_TYPES[given.dtype])
            for given, value in zip(program.inputs, inputs, strict=True)
        }
        self._top = _Scope()
        self._sizes: dict[str, int] = {}
        self._corners: dict[tuple[Affine, ...], Position] = {}
        self._cells: dict[tuple[str, Position], Any] = {}
        self._begun: set[tuple[str, Position]] = set()
        self._steps_unsettled: dict[tuple[str, Position], int] = {}

    def result(self) -> Any:
        """Run the checks and the required families, and give the result."""
        self.check_sizes()
        for family in self._program.families.values():
            for position in self.positions(family) if family.required else ():
                self.cell(family, position)
        return self._assemble(self._program.result, [self.array(name) for name in self._program.outputs])

    def check_sizes(self) -> None:
        for check in sorted(self._program.checks, key=self._arrays_needed):
            self.value(check)

    def value(self, expr: Expr) -> Any:
        """The value of an expression with no free index, as a NumPy scalar."""
        return self._run(self._value(expr, self._top))

    def array(self, name: str) -> NDArray[Any]:
        """An input or family as users see it."""
        if name in self._inputs:
            return self._inputs[name].copy()
        family = self._program.families[name]
        cells = np.empty(self._corner(family.shape), NUMPY_TYPES[family.dtype])
        for position in product(*map(range, cells.shape)):
            cells[position] = self.cell(family, position)
        return cells

    def cell(self, family: Family, position: Position) -> Any:
        return self._run(self._cell(family, position))

    def positions(self, family: Family) -> Iterator[Position]:
        """Where equations define the family, short of the steps at which it has long settled."""
        lower, upper = self._corner(family.lower), self._corner(family.upper)
        ranges = list(map(range, lower, upper))
        if family.settling:
            ranges[family.settling.axis] = self._steps(family, family.settling.axis)[:1]
        for first in product(*ranges):
            for position in self._until_settled(family, first):
                if self._equations_at(family, self._top.inner(family.indices, position)):
                    yield position

    def _assemble(self, structure: Structure, outputs: list[NDArray[Any]]) -> Any:
        match structure:
            case int():
                return outputs[structure][()]
            case tuple():
                return tuple(self._assemble(item, outputs) for item in structure)
            case dict():
                return {key: self._assemble(item, outputs) for key, item in structure.items()}
        return structure

    def _arrays_needed(self, check: Check) -> int:
        """How much data a check waits for. The checks that make that data safe to compute wait for less."""
        needed: set[str] = set()
        pending: list[Expr] = [check]
        while pending:
            expr = pending.pop()
            names = {read.array for read in reads(expr)} | {v.name for v in variables(expr) if v.is_size}
            for name in (names - needed) & self._program.families.keys():
                for equation in self._program.families[name].equations:
                    pending += [equation.body, *equation.domain, *filter(None, [equation.where])]
            needed |= names
        return sum(bool(self._program.arrays[name].shape) for name in needed)

    @staticmethod
    def _run(work: _Work) -> Any:
        stack, value = [work], None
        try:
            while stack:
                try:
                    stack.append(stack[-1].send(value))
                    value = None
                except StopIteration as finished:
                    stack.pop()
                    value = finished.value
        finally:
            # After an error, the cells that were waiting must not count as begun.
            for waiting in stack:
                waiting.close()
        return value

    def _integer(self, expr: Affine, scope: _Scope) -> int:
        total = expr.constant
        for (name, is_size), factor in expr.terms:
            if is_size and name not in self._sizes:
                self._sizes[name] = int(self.value(Read(name, (), "i64")))
            total += factor * (self._sizes if is_size else scope.indices)[name]
        return total

    def _corner(self, exprs: tuple[Affine, ...]) -> Position:
        """A position that is made of sizes."""
        if exprs not in self._corners:
            self._corners[exprs] = tuple([self._integer(expr, self._top) for expr in exprs])
        return self._corners[exprs]

    def _value(self, expr: Expr, scope: _Scope) -> _Work:
        match expr:
            case Affine():
                return np.int64((self._integer(expr, scope) + 2**63) % 2**64 - 2**63)
            case Const():
                return NUMPY_TYPES[expr.dtype].type(expr.value)
            case Dim():
                return np.int64(self._inputs[expr.input].shape[expr.axis])
        known = scope.home_of(expr).known
        if id(expr) not in known:
            # Holding the node keeps its id from being used again.
            known[id(expr)] = expr, (yield from self._compound(expr, scope))
        return known[id(expr)][1]

    def _values(self, exprs: Sequence[Expr], scope: _Scope) -> _Work:
        values = []
        for expr in exprs:
            values.append((yield self._value(expr, scope)))
        return tuple(values)

    def _subscripts(self, read: Read, scope: _Scope) -> _Work:
        position = []
        for subscript in read.subscripts:
            if isinstance(subscript, Affine):
                position.append(self._integer(subscript, scope))
            else:
                position.append(int((yield self._value(subscript, scope))))
        return tuple(position)

    def _compound(self, expr: Read | Op | Select | Reduce | Check, scope: _Scope) -> _Work:
        match expr:
            case Read():
                return (yield from self._read(expr, (yield from self._subscripts(expr, scope))))
            case Op():
                return apply(expr.name, (yield from self._values(expr.operands, scope)), expr.dtype)
            case Select():
                holds = yield self._value(expr.condition, scope)
                return (yield self._value(expr.then if holds else expr.otherwise, scope))
            case Reduce():
                return (yield from self._reduce(expr, scope))
            case Check():
                if (yield self._value(expr.condition, scope)):
                    return (yield self._value(expr.value, scope))
                quoted = yield from self._values(expr.quoted, scope)
                raise error(expr.fault.filled([int(value) for value in quoted]))

    def _reduce(self, expr: Reduce, scope: _Scope) -> _Work:
        start, stop = yield from self._values((expr.start, expr.stop), scope)
        terms: dict[int, Any] = {}
        for at in range(start, stop):
            inner = scope.inner((expr.index,), (at,))
            if (yield self._value(expr.where, inner)):
                terms[at] = yield self._value(expr.body, inner)
        values = list(terms.values())
        match expr.reducer:
            case "any" | "all":
                return np.bool_(any(values) if expr.reducer == "any" else all(values))
            case "argmax" | "argmin":
                best = np.argmax if expr.reducer == "argmax" else np.argmin
                return np.int64(list(terms)[best(values)] if terms else start - 1)
            case "sum" if is_float(expr.dtype):
                return convert(sum(map(float, values)), expr.dtype)
        total = yield self._value(build.identity(expr.reducer, expr.dtype), scope)
        for value in values:
            total = apply(_COMBINE[expr.reducer], (total, value), expr.dtype)
        return total

    def _read(self, read: Read, position: Position) -> _Work:
        if read.array in self._inputs:
            cells = self._inputs[read.array]
            if not _inside(position, cells.shape):
                raise self._stray(read.array, position, read)
            return cells[position]
        family = self._program.families[read.array]
        if read.span and read.span.plain and not _inside(position, self._corner(family.shape)):
            raise self._stray(read.array, position, read)
        if (family.name, position) in self._cells:
            return self._cells[family.name, position]
        return (yield self._cell(family, position, read))

    def _stray(self, array: str, position: Position, read: Read | None) -> Exception:
        if self._analysed:
            return CompilerBugError(f"{array}{list(position)} is read, but is no cell, and no check said so")
        name = self._program.arrays[array].origin.name or array
        span = read.span.whole if read and read.span else None
        return error(Diagnostic("out-of-bounds", f"`{name}` has no cell {list(position)}", span))

    def _equations_at(self, family: Family, scope: _Scope) -> list[Equation]:
        return [e for e in family.equations if all(self._integer(c, scope) >= 0 for c in e.domain)]

    def _cell(self, family: Family, position: Position, read: Read | None = None) -> _Work:
        key = family.name, position
        if key not in self._cells:
            if key in self._begun:
                raise CompilerBugError(f"{family.name}{list(position)} needs itself")
            self._begun.add(key)
            try:
                self._cells[key] = yield from self._define(family, position, read)
            finally:
                self._begun.remove(key)
        return self._cells[key]

    def _define(self, family: Family, position: Position, read: Read | None) -> _Work:
        scope = self._top.inner(family.indices, position)
        equations = self._equations_at(family, scope)
        is_hole = not self._analysed and _inside(position, self._corner(family.shape))
        if not equations and not is_hole:
            raise self._stray(family.name, position, read)
        self._verify_cell(family, position, equations)
        if family.settling and (same := (yield self._settled_cell(family, position))) != position:
            return (yield self._cell(family, same, read))
        for equation in reversed(equations):
            if equation.where is None or (yield self._value(equation.where, scope)):
                return (yield self._value(equation.body, scope))
        return convert(0, family.dtype)

    def _verify_cell(self, family: Family, position: Position, equations: list[Equation]) -> None:
        cell = f"{family.name}{list(position)}"
        lower, upper = self._corner(family.lower), self._corner(family.upper)
        if not all(low <= at < high for low, at, high in zip(lower, position, upper, strict=True)):
            raise CompilerBugError(f"{cell} lies outside its family's bounds, {lower} to {upper}")
        if any(equation.until is not None for equation in equations):
            raise CompilerBugError(f"{cell} has an `until`, which has a meaning only after the analysis")
        if self._analysed and (len(equations) > 1 or equations[0].where is not None):
            raise CompilerBugError(f"{cell} is not defined by exactly one equation")

    def _steps(self, family: Family, axis: int) -> range:
        steps = range(*self._corner((family.lower[axis], family.upper[axis])))
        return steps[::-1] if any(axis in equation.reverse for equation in family.equations) else steps

    def _until_settled(self, family: Family, first: Position) -> Iterator[Position]:
        """The cells from `first` on in time that can differ."""
        if family.settling is None:
            yield first
            return
        for step in self._steps(family, family.settling.axis):
            position = _moved(first, family.settling.axis, step)
            if self._run(self._settled_cell(family, position)) != position:
                return
            yield position

    def _settled_cell(self, family: Family, position: Position) -> _Work:
        """A cell with the same value, found by stepping from the start until the family's flag is true."""
        assert family.settling
        axis = family.settling.axis
        steps = self._steps(family, axis)
        line = family.name, _moved(position, axis, 0)
        for n in range(self._steps_unsettled.get(line, 0), steps.index(position[axis]) - _SETTLING_MARGIN):
            if (yield from self._has_stopped(family, family.settling.flag, _moved(position, axis, steps[n]))):
                return _moved(position, axis, steps[n + _SETTLING_MARGIN])
            self._steps_unsettled[line] = n + 1
        return position

    def _has_stopped(self, family: Family, flag_name: str, position: Position) -> _Work:
        """Whether the flag is true that this cell's equation looks at."""
        scope = self._top.inner(family.indices, position)
        flag = self._program.families[flag_name]
        for read in reads(*(equation.body for equation in self._equations_at(family, scope))):
            if read.array == flag_name and free_indices(read) <= set(family.indices):
                at = yield from self._subscripts(read, scope)
                if self._equations_at(flag, self._top.inner(flag.indices, at)):
                    return (yield self._cell(flag, at, read))
        return False


def _inside(position: Position, shape: Sequence[int]) -> bool:
    return all(0 <= at < length for at, length in zip(position, shape, strict=True))


def _moved(position: Position, axis: int, step: int) -> Position:
    return (*position[:axis], step, *position[axis + 1 :])
