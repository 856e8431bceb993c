"""A vector of steps of a linear recurrence at once.

Each vector is kept only if no gain in it could amplify rounding and its results are finite. Otherwise the
caller runs those steps one by one, as they were written.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from llvmlite import ir

from einc.compiler.cpu.code import Code, Values
from einc.compiler.cpu.instructions import constant, lanes_of, shuffle
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Expr, Reducer
from einc.compiler.ir.loops import Linear
from einc.compiler.ir.operators import is_float
from einc.runtime.signature import DType

# None is zero.
_Matrix = Sequence[Sequence[ir.Value | None]]

# A state of several cells may grow this much for a while, as a resonant filter's does, if it then dies away.
_LARGEST_TRANSIENT = {"f32": 12.0, "f64": 1000.0}
# It must have died away after 2 ** this many vectors. In f64 the rounding of the gains is not corrected.
_SQUARINGS = {"f32": 16, "f64": 7}


@dataclass(frozen=True)
class Gains:
    """For each round, the product of the gains over the lanes that it skips; and over all earlier lanes.

    `correction` is what rounding took from `whole`. `tame` says whether the scan may be used.
    """

    rounds: Sequence[_Matrix]
    whole: _Matrix
    correction: _Matrix | None
    tame: ir.Value


class Scanner:
    def __init__(self, code: Code, part: Linear, value: Callable[[Expr], ir.Value]) -> None:
        self.code, self.part, self.value = code, part, value
        self.dtype = part.state[0].dtype
        self.width = code.lanes.width
        self.distances = [1 << bit for bit in range(self.width.bit_length() - 1)]

    def gains(self, steady: bool) -> Gains:
        """`steady` gains never change. Their rounding would add up, so they are multiplied in f64."""
        operations = self.code.operations
        dtype: DType = "f64" if steady and is_float(self.dtype) else self.dtype
        own = [[gain and self.code.wide(self.value(gain)) for gain in row] for row in self.part.gains]
        products: list[_Matrix] = [_each(own, lambda gain: operations.cast(gain, self.dtype, dtype))]
        for distance in self.distances:
            earlier = [
                [self._moved(gain, distance, int(r == c), dtype) for c, gain in enumerate(row)]
                for r, row in enumerate(products[-1])
            ]
            products.append(self._product(products[-1], earlier, dtype))
        *rounds, whole = (_each(m, lambda gain: operations.cast(gain, dtype, self.dtype)) for m in products)
        correction = None
        if dtype != self.dtype:
            correction = _each(products[-1], self._rounding_error)
        return Gains(rounds, whole, correction, self._tame(products[0], products[-1], dtype))

    def _rounding_error(self, exact: ir.Value) -> ir.Value:
        operations = self.code.operations
        rounded = operations.cast(operations.cast(exact, "f64", "f32"), "f32", "f64")
        return operations.cast(self.code.builder.fsub(exact, rounded), "f64", "f32")

    def _tame(self, own: _Matrix, whole: _Matrix, dtype: DType) -> ir.Value:
        if not is_float(dtype):
            return constant(True, "bool", self.width)
        if len(own) == 1:
            return self._within(own, 1.0, dtype)
        last = constant(self.width - 1, "i32")
        far = _each(whole, lambda gain: self.code.builder.extract_element(gain, last))
        for _ in range(_SQUARINGS[self.dtype]):
            far = self._product(far, far, dtype)
        return self.code.builder.and_(
            self._within(whole, _LARGEST_TRANSIENT[self.dtype], dtype), self._within(far, 0.5, dtype)
        )

    def _within(self, matrix: _Matrix, limit: float, dtype: DType) -> ir.Value:
        operations = self.code.operations
        tests = (
            self.code.wide(
                operations.apply(
                    "le", dtype, [operations.apply("abs", dtype, [g]), constant(limit, dtype, lanes_of(g))]
                )
            )
            for row in matrix
            for g in row
            if g
        )
        return reduce(self.code.builder.and_, tests, constant(True, "bool", self.width))

    def states(self, gains: Gains, incoming: Values) -> tuple[Values, ir.Value]:
        """The state after each lane's step, and the lanes where it is good."""
        code, dtype = self.code, self.dtype
        terms: _Matrix = [[term and code.wide(self.value(term))] for term in self.part.terms]
        if self.part.operator != "add":
            return [self._running_extreme(terms[0][0], incoming[0])], constant(True, "bool", self.width)
        for distance, gain in zip(self.distances, gains.rounds, strict=True):
            terms = self._product(
                gain, [[self._moved(row[0], distance, 0, dtype)] for row in terms], dtype, terms
            )
        for gain in filter(None, (gains.correction, gains.whole)):
            terms = self._product(gain, [[value] for value in incoming], dtype, terms)
        states = [row[0] or constant(0, dtype, self.width) for row in terms]
        return states, code.builder.and_(gains.tame, self._modest(states))

    def no_shares(self) -> ir.Value:
        return constant(self._identity, self.dtype, self.width)

    def shares(self, earlier: ir.Value) -> tuple[Values, ir.Value]:
        """For a gain of 1: each lane's own total after its term, and the lanes where it is good."""
        (term,), operator = self.part.terms, self.part.operator
        terms = self.code.wide(self.value(term)) if term else self.no_shares()
        totals = [self.code.operations.apply(operator, self.dtype, [earlier, terms])]
        return totals, self._modest(totals if operator == "add" else [])

    def _modest(self, vectors: Values) -> ir.Value:
        """The lanes so far from overflow that the order of additions cannot cause or avoid it."""
        largest = 2.0 ** (120 if self.dtype == "f32" else 1000)
        return self._within([vectors if is_float(self.dtype) else []], largest, self.dtype)

    @property
    def _identity(self) -> float:
        reducer: Reducer = (
            "sum" if self.part.operator == "add" else "max" if self.part.operator == "max" else "min"
        )
        identity = build.literal(build.identity(reducer, self.dtype))
        assert identity is not None
        return identity

    def _running_extreme(self, terms: ir.Value, incoming: ir.Value) -> ir.Value:
        operator, operations, identity = self.part.operator, self.code.operations, self._identity
        for distance in self.distances:
            terms = operations.apply(
                operator, self.dtype, [terms, self._moved(terms, distance, identity, self.dtype)]
            )
        return operations.apply(operator, self.dtype, [terms, incoming])

    def _moved(self, vector: ir.Value | None, distance: int, fill: float, dtype: DType) -> ir.Value | None:
        """Each lane takes the value `distance` lanes before it, or `fill`."""
        if vector is None and fill == 0:
            return None
        # LLVM shifts a plain zero in with `vexpand`, which on Zen waits for its register's last value.
        fill = -0.0 if fill == 0 and is_float(dtype) else fill
        filler, zeros = constant(fill, dtype, self.width), constant(0, dtype, self.width)
        return shuffle(
            self.code.builder,
            filler,
            vector or zeros,
            range(self.width - distance, 2 * self.width - distance),
        )

    def _product(self, a: _Matrix, b: _Matrix, dtype: DType, plus: _Matrix | None = None) -> _Matrix:
        operations = self.code.operations

        def entry(row: int, column: int) -> ir.Value | None:
            total = plus[row][column] if plus else None
            for x, y in zip(a[row], (line[column] for line in b), strict=True):
                if x and y and total and is_float(dtype):
                    total = operations.multiply_add(x, y, total)
                elif x and y:
                    term = operations.apply("mul", dtype, [x, y])
                    total = operations.apply("add", dtype, [term, total]) if total else term
            return total

        return [[entry(row, column) for column in range(len(b[0]))] for row in range(len(a))]


def _each(matrix: _Matrix, change: Callable[[ir.Value], ir.Value]) -> _Matrix:
    return [[entry and change(entry) for entry in row] for row in matrix]
