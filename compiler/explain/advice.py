"""Why a stage does not have a faster schedule, and what in the source would allow it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, starmap

import networkx as nx

from einc.compiler.explain.axes import Placed, placed
from einc.compiler.explain.schedules import working_loops
from einc.compiler.explain.windows import steps_back
from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Affine, Check, Expr, Op, Read, Reduce, Select, index
from einc.compiler.ir.intervals import ends, reads_in_reductions
from einc.compiler.ir.loops import For, statements
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.plan import Independent, Time
from einc.compiler.ir.traversal import children, free_indices, reads, sizes_in, walk
from einc.compiler.lower.access import UNROLLED, is_unrolled, stride
from einc.compiler.lower.routine import LoweredStage
from einc.compiler.lower.variants import Variant

_SCAN_STATE = 4
_TABLE_REACH = 2
_NO_ROOM = "it needs time as the last axis of its results, and base cases in place of an `if` on the step"
_SYMBOLS = {"mul": "a product of two values that depend on it", "div": "a division by it", "pow": "`**`"}


@dataclass(frozen=True)
class Advisor:
    """`quote` gives a read, in an equation of a family, in the user's words and with its line."""

    source: Program
    optimised: Program
    exact: bool
    quote: Callable[[Read, str], str]
    value: Callable[[Expr], int | None]

    def missed(self, lowered: LoweredStage) -> Iterator[str]:
        """What none of the stage's variants does, though a stage of its kind may."""
        step, variants = lowered.step, lowered.variants
        equations = list(placed(step))
        loops = [loop for variant in variants for loop in working_loops(variant)]
        on_lanes = any(loop.lanes > 1 or loop.scan for loop in loops)
        deepest = max(equations, key=lambda each: len(each.times))
        if not deepest.times:
            if self.exact and not on_lanes and any(map(_sums_floats, equations)):
                yield "lanes over the terms of a sum: `exact` keeps them in order; leave it out"
            return
        times = list(deepest.times.values())
        stage = _Recurrence([each for each in equations if times[0] in each.around], times[0], self.quote)
        if not isinstance(step, Independent):
            if not any(_needs_no_batch(variant) for variant in variants):
                yield from stage.without_a_batch(on_lanes)
            if on_lanes and len(times) == 1 and not any(v.strategy.tiled_in_time for v in variants):
                yield from stage.not_tiled(self.optimised)
        if not on_lanes and len(times) == 1:
            yield f"a linear scan: {stage.not_a_scan(self.optimised, self.exact)}"
        elif not on_lanes and any(strategy.antidiagonals for strategy in lowered.possible):
            yield "anti-diagonals: estimated to be no faster"
        elif not on_lanes:
            yield f"anti-diagonals: {stage.not_by_antidiagonals(times)}"
        yield from self._small_sizes(stage)

    def _small_sizes(self, stage: "_Recurrence") -> Iterator[str]:
        """A step that mixes a few cells is unrolled only where their number is known when it compiles."""
        bounds = [
            bound
            for each in stage.equations
            for node in walk(each.compute.body)
            if isinstance(node, Reduce) and stage.reads_state(node)
            for bound in (node.start, node.stop)
        ]
        are_sizes = bounds and all(isinstance(bound, Affine) and not free_indices(bound) for bound in bounds)
        if are_sizes and all((self.value(bound) or UNROLLED + 1) <= UNROLLED for bound in bounds[1::2]):
            named = [self.source.arrays[name] for name in sizes_in(*bounds) if name in self.source.arrays]
            sizes = {n.origin.name: self.value(Read(n.name, (), "i64")) for n in named if n.origin.name}
            if sizes and None not in sizes.values():
                fixed = ", ".join(f'"{name}": {value}' for name, value in sizes.items())
                yield (
                    "an unrolled step with its state in registers: its sizes are not known when it compiles; "
                    f"write them as numbers, or use `options(sizes={{{fixed}}})`"
                )


class _Recurrence:
    """The equations in one time loop."""

    def __init__(self, equations: Sequence[Placed], time: Time, quote: Callable[[Read, str], str]) -> None:
        self.equations, self._time, self._quote = equations, time, quote
        self._indices = {each.compute.family: each.compute.indices for each in equations}
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_edges_from((r.array, e.compute.family) for e in equations for r in reads(e.compute.body))
        circles = nx.strongly_connected_components(graph)
        self._circle = {name: circle for circle in circles for name in circle}
        # The reads by which a family needs itself.
        self._own = [
            (read, each)
            for each in equations
            for read in reads(each.compute.body)
            if each.compute.family in self._circle[read.array]
        ]
        self._own_reads = {read for read, _ in self._own}

    def reads_state(self, expr: Expr) -> bool:
        return any(read.array in self._indices for read in reads(expr))

    def without_a_batch(self, on_lanes: bool) -> Iterator[str]:
        mixing = [
            (read, each)
            for read, each in self._own
            for name, at in self._pairs(read)
            if at != index(name) and name not in {time.index for time in each.times.values()}
        ]
        if any(starmap(self._is_stencil, mixing)):
            return
        wanted = "threads that never wait for each other" if on_lanes else "lanes and threads over a batch"
        why = "each step needs the one before"
        for read, each in mixing[:1]:
            why = f"{self._quote(read, each.compute.family)} mixes the positions within a step"
        yield f"{wanted}: {why}; add a batch axis, or use `einc.vmap`"

    def not_tiled(self, program: Program) -> Iterator[str]:
        """Only what looks like a stencil is told why it is not tiled."""
        stencil = [(read, each) for read, each in self._own if self._is_stencil(read, each)]
        if not stencil:
            return
        why = self._stopped(program)
        for read, each in self._own:
            rows = [(n, at) for n, at in self._pairs(read) if n != self._time.index][:1]
            if any(build.literal(build.op("sub", at, index(name))) is None for name, at in rows):
                quoted = self._quote(read, each.compute.family)
                why = why or f"{quoted} may read any row; read rows a literal distance away"
        yield f"tiling in time: {why or 'it needs forward steps that each sweep the same rows, and no more'}"

    def not_a_scan(self, program: Program, exact: bool) -> str:
        lags: dict[tuple[str, tuple[Expr, ...]], int] = {}
        for read, each in self._own:
            lag = build.literal(steps_back(self._along(read, self._time), self._time))
            if lag is None:
                quoted = self._quote(read, each.compute.family)
                return f"{quoted} must go back a number of steps that is written as a literal"
            cell = read.array, tuple(at for name, at in self._pairs(read) if name != self._time.index)
            lags[cell] = max(lags.get(cell, 0), int(lag))
        if why := self._stopped(program) or self._not_linear():
            return why
        if exact and any(is_float(read.dtype) for read, _ in self._own):
            return "it reorders arithmetic, which `exact` forbids; leave that out"
        if sum(lags.values()) > _SCAN_STATE or not all(map(self._has_few_cells, self.equations)):
            return f"its state must be at most {_SCAN_STATE} numbers, at sizes written as literals"
        return self._checked() or self._strided() or self._changing(sum(lags.values())) or _NO_ROOM

    def _checked(self) -> str:
        checks = (n for each in self.equations for n in walk(each.compute.body) if isinstance(n, Check))
        for fault in (check.fault for check in checks):
            line = f" at line {fault.span.line}" if fault.span else ""
            return f"each step checks for `{fault.code}`{line}; rule that out, as `clamp` does for an index"
        return ""

    def _strided(self) -> str:
        for each in self.equations:
            for read in reads(each.compute.body):
                early = any(stride(at, self._time.index) for at in read.subscripts[:-1])
                if early and read.array not in self._indices:
                    quoted = self._quote(read, each.compute.family)
                    return f"the steps of {quoted} are not neighbours in memory; make time its last axis"
        return ""

    def _changing(self, state: int) -> str:
        for each in self.equations if state > 1 else ():
            products = (n for n in walk(each.compute.body) if isinstance(n, Op) and n.name in ("mul", "div"))
            for one, other in (pair for product in products for pair in permutations(product.operands)):
                changing = [read for read in reads(other) if self._time.index in free_indices(read)]
                if changing and is_float(one.dtype) and self._own_reads & set(reads(one)):
                    quoted = self._quote(changing[0], each.compute.family)
                    return f"the factor {quoted} changes with time, which only a state of one number allows"
        return ""

    def not_by_antidiagonals(self, times: Sequence[Time]) -> str:
        if len(times) > 2:
            return f"they need a table with two time axes, and this has {len(times)}"
        for read, each in self._own:
            if set(times) <= set(each.around) and all(t.index in self._indices[read.array] for t in times):
                reach = [build.literal(steps_back(self._along(read, time), time)) for time in times]
                if not all(steps is not None and 0 <= steps <= _TABLE_REACH for steps in reach):
                    quoted = self._quote(read, each.compute.family)
                    return f"{quoted} is not within {_TABLE_REACH} rows and columns before its cell"
        for each in self.equations:
            for read, around in reads_in_reductions(each.compute.body):
                along_a_row = times[1].index in self._indices.get(read.array, ()) and any(
                    span.name in free_indices(self._along(read, times[1])) for span in around
                )
                if along_a_row:
                    quoted = self._quote(read, each.compute.family)
                    return (
                        f"{quoted} is summed along its row, in a second sweep; sum down the columns instead"
                    )
        if any(len(free_indices(m)) > 1 for each in self.equations for m in each.compute.domain):
            return "the table is a band or a triangle, where most lanes would idle; they need a rectangle"
        return "they need one sweep of each whole row, with no `until`, and other reads only of fixed columns"

    def _pairs(self, read: Read) -> list[tuple[str, Expr]]:
        return list(zip(self._indices[read.array], read.subscripts, strict=True))

    def _along(self, read: Read, time: Time) -> Expr:
        return dict(self._pairs(read))[time.index]

    def _is_stencil(self, read: Read, reader: Placed) -> bool:
        own = set(reader.compute.indices) - {self._time.index}
        return any(at != index(name) and name in own & free_indices(at) for name, at in self._pairs(read))

    def _has_few_cells(self, each: Placed) -> bool:
        inner = each.around[each.around.index(self._time) + 1 :]
        names = (name for loop in inner if isinstance(loop, Independent) for name in loop.indices)
        limits = (ends(each.compute.domain, name) for name in names)
        return all(any(is_unrolled(a, b) for a in starts for b in stops) for starts, stops in limits)

    def _stopped(self, program: Program) -> str:
        stops = any(program.families[name].settling for name in self._indices)
        return "`until` tests each step before the next; run a fixed number of steps" if stops else ""

    def _not_linear(self) -> str:
        for each in self.equations:
            circle = self._circle.get(each.compute.family, set())
            state: dict[int, Read] = {}
            for node in _children_first(each.compute.body):
                inner = [state.get(id(child)) for child in children(node)]
                read = (
                    node
                    if isinstance(node, Read) and node.array in circle
                    else next(filter(None, inner), None)
                )
                if read:
                    state[id(node)] = read
                    if what := _bend(node, [found is not None for found in inner], node is each.compute.body):
                        quoted = self._quote(read, each.compute.family)
                        return (
                            f"{quoted} goes through {what}; the step may only scale the state and add to it"
                        )
        return ""


def _bend(node: Expr, of_state: Sequence[bool], is_whole_step: bool) -> str:
    """What keeps a node from being linear in the state, given which of its children depend on that."""
    match node:
        case Op("add" | "sub" | "neg"):
            return ""
        case Op("mul") if not all(of_state):
            return ""
        case Op("div") if not of_state[1]:
            return ""
        case Op("max" | "min", operands) if is_whole_step and not all(of_state):
            return "" if isinstance(operands[of_state.index(True)], Read) else f"`{node.name}`"
        case Op(name):
            return "a comparison" if node.dtype == "bool" else _SYMBOLS.get(name, f"`{name}`")
        case Select() if of_state[0]:
            return "the condition of an `if`"
        case Reduce(reducer) if reducer != "sum":
            return f"`{reducer}`"
        case Read() if any(of_state):
            return "a subscript"
    return ""


def _children_first(root: Expr) -> Iterator[Expr]:
    graph: nx.DiGraph[int] = nx.DiGraph()
    nodes = {id(node): node for node in walk(root)}
    graph.add_nodes_from(nodes)
    graph.add_edges_from((key, id(child)) for key, node in nodes.items() for child in children(node))
    return (nodes[key] for key in nx.dfs_postorder_nodes(graph, id(root)))


def _needs_no_batch(variant: Variant) -> bool:
    scans = any(isinstance(loop, For) and loop.scan for loop in statements(variant.block))
    return scans or variant.strategy.tiled_in_time or variant.strategy.antidiagonals


def _sums_floats(each: Placed) -> bool:
    reductions = (node for node in walk(each.compute.body) if isinstance(node, Reduce))
    return any(node.reducer == "sum" and is_float(node.dtype) for node in reductions)
