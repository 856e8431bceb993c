"""The vector part of a time loop that has a `Scan`. It borrows the state from the scalar loop."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain

from llvmlite import ir

from einc.compiler.cpu.code import I64, LANE, Code, Lanes, Values, repeat
from einc.compiler.cpu.instructions import constant, llvm_type, shuffle
from einc.compiler.cpu.scanning import Gains, Scanner
from einc.compiler.cpu.values import Emitter
from einc.compiler.cpu.wide_loops import RunBlock
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Read, Variable
from einc.compiler.ir.loops import Advance, For, Linear, Scan, Store, statements
from einc.compiler.ir.traversal import free_indices, reads

_Locate = Callable[[Expr, Mapping[Variable, Affine]], Expr]


class ScanLoop:
    """Each cell that is read steps back has a vector of history, whose last lane is the latest step.

    A total that only its own next step reads needs no scan. Its lanes hold shares until the end.
    """

    def __init__(
        self, code: Code, emitter: Emitter, loop: For, scan: Scan, at: _Locate, run: RunBlock
    ) -> None:
        self.run_block = run
        self.code, self.emitter, self.loop, self.scan, self.at = code, emitter, loop, scan, at
        self.direction = -1 if loop.order == "reverse" else 1
        self.instance = {Variable(loop.index): Affine(((LANE, self.direction),))}
        self.lagged = [cell for cell, lag in scan.lags.items() if lag]
        self.totals = {part.following[0]: part for part in _totals(scan)}

    def run(self, first: ir.Value) -> ir.Value:
        """Takes whole vectors of steps from `first` on for as long as they are good. Gives the next step."""
        (limit,) = self.emitter.values([self.at(self.scan.limit, {})])
        builder, width = self.code.builder, self.scan.lanes

        def fits(step: ir.Value) -> ir.Value:
            if self.direction > 0:
                return builder.icmp_signed("<=", builder.add(step, I64(width)), limit)
            return builder.icmp_signed(">=", builder.sub(step, I64(width - 1)), limit)

        def vectors() -> Values:
            history = [self._load_history(cell, first) for cell in self.lagged]
            with self.code.scope(Lanes(width)):
                steady = {
                    part: self._scanner(part).gains(True) for part in self.scan.parts if self._is_steady(part)
                }
                reached, _, *history = repeat(
                    builder,
                    [first, constant(True, "bool"), *history],
                    lambda carried: builder.and_(carried[1], fits(carried[0])),
                    lambda carried: self._vector(carried, steady),
                )
            self._store_history(dict(zip(self.lagged, history, strict=True)), reached)
            return [reached]

        return self.code.where(fits(first), vectors, [first])[0]

    def _is_steady(self, part: Store | Linear) -> bool:
        gains = [gain for row in part.gains for gain in row if gain] if isinstance(part, Linear) else None
        return gains is not None and not any(self.loop.index in free_indices(gain) for gain in gains)

    def _scanner(self, part: Store | Linear) -> Scanner:
        assert isinstance(part, Linear)
        return Scanner(self.code, part, lambda expr: self.emitter.values([self._on_lanes(expr)])[0])

    def _on_lanes(self, expr: Expr) -> Expr:
        return self.at(expr, self.instance)

    def _load_history(self, cell: Read, step: ir.Value) -> ir.Value:
        width = self.scan.lanes
        vector = ir.Constant(llvm_type(cell.dtype, width), None)
        if cell in self.totals:
            with self.code.scope(Lanes(width)):
                vector = self._scanner(self.totals[cell]).no_shares()
        with self.code.scope():
            self.code.bind(self.loop.index, step)
            for back in range(1, self.scan.lags[cell] + 1):
                value = self.emitter.value(self.at(self.loop.earlier(cell, back), {}))
                vector = self.code.builder.insert_element(vector, value, constant(width - back, "i32"))
        return vector

    def _store_history(self, history: Mapping[Read, ir.Value], step: ir.Value) -> None:
        """Replays the stores of the last steps."""
        builder, memory = self.code.builder, self.emitter.memory
        for back in range(max(self.scan.lags.values()), 0, -1):
            with self.code.scope():
                self.code.bind(self.loop.index, builder.sub(step, I64(back * self.direction)))
                for cell, vector in history.items():
                    if cell.array in self.scan.local and back <= self.scan.lags[cell]:
                        value = self._step_of(cell, vector, back)
                        memory.store(cell.array, tuple(self.at(at, {}) for at in cell.subscripts), value)
            for statement in self.loop.body:
                if isinstance(statement, Advance):
                    memory.advance(statement.array)

    def _step_of(self, cell: Read, history: ir.Value, back: int) -> ir.Value:
        if cell in self.totals:
            return self.code.operations.horizontal(self.totals[cell].operator, cell.dtype, history)
        return self.code.builder.extract_element(history, constant(self.scan.lanes - back, "i32"))

    def _vector(self, carried: Values, steady: Mapping[Store | Linear, Gains]) -> Values:
        code, builder, width = self.code, self.code.builder, self.scan.lanes
        history = dict(zip(self.lagged, carried[2:], strict=True))
        values: dict[Read, ir.Value] = {}
        good = constant(True, "bool", width)
        incoming = {
            self.loop.earlier(cell, back): shuffle(builder, vector, vector, [width - back] * width)
            for cell, vector in history.items()
            for back in range(1, self.scan.lags[cell] + 1)
        }

        def define(cell: Read, vector: ir.Value) -> None:
            values[cell] = code.made[self._on_lanes(cell)] = vector
            for back in range(1, self.scan.lags[cell] + 1):
                earlier = shuffle(builder, history[cell], vector, range(width - back, 2 * width - back))
                code.made[self._on_lanes(self.loop.earlier(cell, back))] = earlier

        def keep() -> Values:
            for cell, vector in values.items():
                if cell.array not in self.scan.local:
                    self.emitter.memory.store(cell.array, tuple(map(self._on_lanes, cell.subscripts)), vector)
            self.run_block(self.scan.guarded, [self.instance])
            following = builder.add(carried[0], I64(width * self.direction))
            return [following, carried[1], *(values[cell] for cell in self.lagged)]

        with code.scope():
            code.bind(self.loop.index, carried[0])
            for part in self.scan.parts:
                if isinstance(part, Store):
                    (value,) = self.emitter.values([self._on_lanes(part.value)])
                    define(Read(part.array, part.subscripts, part.value.dtype), code.wide(value))
                    continue
                scanner = self._scanner(part)
                if part.following[0] in self.totals:
                    states, fine = scanner.shares(history[part.following[0]])
                else:
                    gains = steady.get(part) or scanner.gains(False)
                    states, fine = scanner.states(gains, [incoming[cell] for cell in part.state])
                good = builder.and_(good, fine)
                for cell, vector in zip(part.following, states, strict=True):
                    if cell in self.scan.lags:
                        define(cell, vector)
            return code.branch(
                code.operations.all_lanes(good),
                keep,
                lambda: [carried[0], constant(False, "bool"), *carried[2:]],
            )


def _totals(scan: Scan) -> Iterator[Linear]:
    copies = (store.value for store in statements(scan.guarded) if isinstance(store, Store))
    arrays = {read.array for read in reads(*copies, *chain(*map(_operands, scan.parts)))}
    for part in scan.parts:
        match part:
            case Linear(_, _, (cell,), ((gain,),)) if gain and build.literal(gain) == 1:
                if cell.array in scan.local and cell.array not in arrays:
                    yield part


def _operands(part: Store | Linear) -> Iterator[Expr]:
    if isinstance(part, Store):
        return iter((part.value,))
    return filter(None, chain(part.terms, *part.gains))
