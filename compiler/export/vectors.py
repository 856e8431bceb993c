"""From a scalar expression over a grid of indices to whole-array operators."""

from collections.abc import Iterable, Sequence

from einc.compiler.analysis.facts import Facts
from einc.compiler.export import expansions, pieces, reading, reductions
from einc.compiler.export.grids import Array, Axis, Field, Grid, Proofs
from einc.compiler.export.hoisting import grows, slides
from einc.compiler.export.model import Target
from einc.compiler.export.tensors import Graph, Loop, Value, depth, innermost
from einc.compiler.ir.expressions import (
    FALSE,
    TRUE,
    Affine,
    Check,
    Const,
    Dim,
    Expr,
    Op,
    Read,
    Reduce,
    Select,
    Variable,
    index,
    integer,
    size,
)
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import children, free_indices, reads, variables

_ON_NATURALS = {"quot": "floordiv", "rem": "floormod", "mod": "floormod"}


class Vectoriser:
    """Expressions here read `arrays`, from position 0, and their sizes and loop indices are in `scalars`."""

    def __init__(self, graph: Graph, facts: Facts, target: Target) -> None:
        self.graph, self.proofs, self.target = graph, Proofs(facts), target
        self.arrays: dict[str, Array] = {}
        self.scalars: dict[Variable, Value] = {}
        # For the index of each loop: the loop, and its steps as an axis.
        self.loops: dict[str, tuple[Loop, Axis]] = {}
        self._fields: dict[tuple[Expr, tuple[Axis, ...]], Field] = {}
        self._sums: dict[Expr, dict[Expr, int]] = {}
        self._homes: dict[Expr, Loop | None] = {}

    def array(self, value: Value, extents: Sequence[Affine]) -> str:
        name = f"#array{len(self.arrays)}"
        self.arrays[name] = Array(value, tuple(extents))
        return name

    def variable(self, value: Value) -> Affine:
        """An index that stands for an integer of the tensor program."""
        name = f"#number{len(self.scalars)}"
        self.scalars[Variable(name)] = value
        return index(name)

    def size(self, expr: Expr) -> Affine:
        """A size that stands for an expression in other sizes."""
        name = f"#size{len(self.scalars)}"
        self.scalars[Variable(name, is_size=True)] = self.scalar(expr)
        self.proofs.facts.assume(Op("eq", (size(name), expr), "bool"))
        return size(name)

    def scalar(self, expr: Expr) -> Value:
        return self.field(expr, {}).value

    def field(self, expr: Expr, grid: Grid) -> Field:
        key = expr, tuple(axis for name, axis in grid.items() if name in free_indices(expr))
        if key not in self._fields:
            self._fields[key] = self._from_a_sequence(expr, grid) or self._field(expr, grid)
        return self._fields[key]

    def whole(self, field: Field, axes: Sequence[Axis]) -> Value:
        """A tensor with exactly these axes."""
        names = [axis.name for axis in axes]
        value = self.aligned(field, names)
        if len(field.axes) == len(axes):
            return value
        if value.rank and all(axis.count == integer(1) for axis in axes if axis.name not in field.axes):
            ordered = self.aligned(field, [name for name in names if name in field.axes])
            return self.graph.unsqueeze(
                ordered, [k for k, name in enumerate(names) if name not in field.axes]
            )
        return self.graph.make("expand", (value, *self.shape(axes)), value.dtype, len(axes))

    def shape(self, axes: Iterable[Axis]) -> list[Value]:
        return [self.scalar(axis.count) for axis in axes]

    def aligned(self, field: Field, names: Sequence[str]) -> Value:
        """A tensor that broadcasts against one with these axes."""
        value = self.graph.transpose(field.value, [field.axes.index(n) for n in names if n in field.axes])
        first = next((place for place, name in enumerate(names) if name in field.axes), len(names))
        return self.graph.unsqueeze(
            value, [k for k, name in enumerate(names[first:]) if name not in field.axes]
        )

    def together(self, fields: Sequence[Field], grid: Grid) -> tuple[list[Value], tuple[str, ...]]:
        """Tensors that broadcast against each other, and their axes. The largest is not transposed."""
        names = {name for field in fields for name in field.axes}
        in_order = tuple(name for name in grid if name in names)
        orders = [field.axes for field in fields if len(field.axes) == len(names)]
        axes = in_order if in_order in orders or not orders else orders[0]
        return [self.aligned(field, axes) for field in fields], axes

    def combined(self, op: str, fields: Sequence[Field], grid: Grid) -> Field:
        values, axes = self.together(fields, grid)
        return Field(self.graph.elementwise(op, *values), axes)

    def known(self, expr: Expr, grid: Grid) -> list[Affine]:
        """What holds of an expression's indices wherever it is computed, whether or not it counts there."""
        found: list[Affine] = []
        for name in sorted(free_indices(expr)):
            if name in grid:
                found += grid[name].known
            elif name in self.loops:
                found += self.loops[name][1].known
        return found

    def _field(self, expr: Expr, grid: Grid) -> Field:
        graph = self.graph
        match expr:
            case Const(value, dtype):
                return Field(graph.constant(value, dtype))
            case Affine():
                return self._sum(expr, grid)
            case Op("add" | "sub", _, "i64") if not reads(expr):
                return self._sum(expr, grid)
            case Dim(name, axis):
                return Field(graph.make("dim", (self.arrays[name].value,), "i64", 0, axis))
            case Read():
                return reading.read(self, expr, grid)
            case Op("cast", (operand,), dtype):
                field = self.field(operand, grid)
                return Field(expansions.converted(graph, field.value, dtype), field.axes)
            case Op(name, operands):
                values, axes = self.together([self.field(operand, grid) for operand in operands], grid)
                if name in _ON_NATURALS and self._divides_naturals(expr, grid):
                    return Field(graph.elementwise(_ON_NATURALS[name], *values), axes)
                return Field(expansions.apply(graph, self.target.lacks, name, *values), axes)
            case Select(condition, then, otherwise):
                if otherwise == FALSE or then == TRUE:
                    op, other = ("and", then) if otherwise == FALSE else ("or", otherwise)
                    return self.combined(op, [self.field(condition, grid), self.field(other, grid)], grid)
                return pieces.side_by_side(self, expr, grid) or self.combined(
                    "where", [self.field(part, grid) for part in children(expr)], grid
                )
            case Reduce():
                return reductions.reduced(self, expr, grid)
            case Check(_, value):
                return self.field(value, grid)

    def _divides_naturals(self, expr: Op, grid: Grid) -> bool:
        a, b = expr.operands
        least = (0, a), (1, b)
        return expr.dtype == "i64" and all(
            self.proofs.at_most(integer(low), operand, self.known(operand, grid)) for low, operand in least
        )

    def _sum(self, expr: Expr, grid: Grid) -> Field:
        """What is added comes first, and what cancels is left out."""
        factors = self._linear(expr)
        parts = sorted(
            (part for part in factors if factors[part]), key=lambda p: (factors[p] < 0, p == integer(1))
        )
        if parts in ([], [integer(1)]):
            return Field(self.graph.constant(factors.get(integer(1), 0)))
        total, *rest = (self._multiple(part, abs(factors[part]), grid) for part in parts)
        total = self.combined("neg", [total], grid) if factors[parts[0]] < 0 else total
        for part, term in zip(parts[1:], rest, strict=True):
            total = self.combined("add" if factors[part] > 0 else "sub", [total, term], grid)
        return total

    def _linear(self, expr: Expr) -> dict[Expr, int]:
        """An integer as multiples of variables, of 1 and of what is no sum."""
        if expr not in self._sums:
            match expr:
                case Affine(terms, constant):
                    factors: dict[Expr, int] = {Affine(((v, 1),)): factor for v, factor in terms}
                    factors[integer(1)] = constant
                case Op("add" | "sub" as name, (a, b)):
                    factors = dict(self._linear(a))
                    for part, factor in self._linear(b).items():
                        factors[part] = factors.get(part, 0) + (factor if name == "add" else -factor)
                case _:
                    factors = {expr: 1}
            self._sums[expr] = factors
        return self._sums[expr]

    def _multiple(self, part: Expr, factor: int, grid: Grid) -> Field:
        graph = self.graph
        match part:
            case Affine(()):
                return Field(graph.constant(factor))
            case Affine(((Variable(name, False), _),)) if name in grid:
                ends = self.scalar(grid[name].start), self.scalar(grid[name].stop)
                term = Field(
                    graph.named(graph.make("arange", ends, "i64", 1), name.strip("#").partition("#")[0]),
                    (name,),
                )
            case Affine(((variable, _),)):
                term = Field(self.scalars[variable])
            case _:
                term = self.field(part, grid)
        return term if factor == 1 else Field(graph.elementwise("mul", factor, term.value), term.axes)

    def _from_a_sequence(self, expr: Expr, grid: Grid) -> Field | None:
        """Work that does not depend on the state is done before the loop, which takes it step by step."""
        free = free_indices(expr)
        indices = [name for name in free if name in self.loops and name not in grid]
        if not indices or not reads(expr):
            return None
        time = max(indices, key=lambda name: depth(self.loops[name][0]))
        loop, steps = self.loops[time]
        ends = [end for name in free & grid.keys() for end in (grid[name].start, grid[name].stop)]
        if loop.done or any(depth(self._home(part)) >= depth(loop) for part in (expr, *ends)):
            return None
        if self.target.whole_steps and not loop.outer and _is_arithmetic_on_floats(expr):
            return None
        if any(test(expr, time, frozenset([time, *grid])) for test in (grows, slides)):
            return None
        field = self.field(expr, {time: steps, **grid})
        if time not in field.axes:
            return field
        rest = tuple(name for name in field.axes if name != time)
        step = self.graph.step(
            loop, field.value, field.axes.index(time), self.shape(map(grid.__getitem__, rest))
        )
        return Field(step, rest)

    def _home(self, expr: Expr) -> Loop | None:
        """The innermost loop whose state an expression depends on."""
        if expr not in self._homes:
            homes = [self._home(child) for child in children(expr)]
            if isinstance(expr, Read):
                homes.append(self.arrays[expr.array].value.loop)
            elif isinstance(expr, Affine):
                numbers = (v for v in variables(expr) if v in self.scalars and v.name not in self.loops)
                homes += (self.scalars[variable].loop for variable in numbers)
            self._homes[expr] = innermost(homes)
        return self._homes[expr]


def _is_arithmetic_on_floats(expr: Expr) -> bool:
    converts = isinstance(expr, Op) and expr.name == "cast" and not is_float(expr.operands[0].dtype)
    return is_float(expr.dtype) and not isinstance(expr, Read) and not converts
