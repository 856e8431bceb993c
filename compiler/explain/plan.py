"""What a plan does with each of the user's families and stages, at given sizes or in terms of them."""

from collections.abc import Iterator, Sequence

import numpy as np

from einc.compiler.analysis.facts import Facts
from einc.compiler.explain.schedules import description
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.expressions import Affine, Dim, Expr, Variable, integer, size
from einc.compiler.ir.intervals import Range, ends, lower_bounds, of_sizes, operands_of
from einc.compiler.ir.loops import THREADS, Buffer, For, statements
from einc.compiler.ir.plan import Compute, Independent, Step, Time, computes
from einc.compiler.ir.printer import show
from einc.compiler.ir.traversal import free_indices, reads, sizes_in, substitute, walk
from einc.compiler.lower.access import reads_in_reductions
from einc.compiler.lower.bounds import extreme
from einc.compiler.lower.routine import Lowered, LoweredStage
from einc.compiler.lower.storage import Kept
from einc.compiler.lower.variants import Variant
from einc.compiler.schedule.report import FamilyReport, PlanReport, StageReport
from einc.compiler.transform.snapshots import sampling_of
from einc.runtime.signature import ITEM_BYTES

_WAYS = {"step": "this step only", "in place": "in place", "ring": "ring", "full": "full history"}
_NO_BATCH = "lanes and threads: each step needs the one before; a batch axis would allow them"
_NO_SCAN = (
    "a linear scan: it needs a state of at most 4 scalars, read a literal number of steps back, that the "
    "step only scales and adds to; contiguous steps; no run-time checks; and, for floats, no `exact`"
)
_NO_ANTIDIAGONALS = (
    "anti-diagonals: they need a rectangular table whose cells read at most 2 rows and 2 columns back"
)


def explain(
    source: Program, lowered: Lowered, inputs: Sequence[np.ndarray] | None, threads: int
) -> PlanReport:
    """`source` is the program before it was optimised."""
    return _Explainer(source, lowered, inputs, threads).report()


class _Explainer:
    def __init__(
        self, source: Program, lowered: Lowered, inputs: Sequence[np.ndarray] | None, threads: int
    ) -> None:
        self.source, self.lowered, self.program = source, lowered, lowered.routine.program
        self.facts = Facts(source)
        self.evaluator = None if inputs is None else Evaluator(source, inputs)
        self.chosen: dict[Variable, Expr] = {_variable(size(THREADS)): integer(threads)}
        for check in source.checks:
            self._value(check)
        self.variants = [self._choose(stage) for stage in lowered.stages]

    def report(self) -> PlanReport:
        families: dict[str, FamilyReport] = {}
        # The kernel's own names come first, so that they keep their spelling beside those of its functions.
        for family in sorted(self.source.families.values(), key=lambda family: len(family.origin.calls)):
            if family.origin.name and not self._is_size(family):
                name = family.origin.name
                if name in families:
                    name = ".".join([*(function for function, _ in family.origin.calls), name])
                families.setdefault(name, self._family(name, family))
        stages = [
            self._stage(stage, variant)
            for stage, variant in zip(self.lowered.stages, self.variants, strict=True)
        ]
        return PlanReport(self.source.name, families, tuple(stage for stage in stages if stage.families))

    def _is_size(self, family: Family) -> bool:
        return any(isinstance(node, Dim) for equation in family.equations for node in walk(equation.body))

    def _choose(self, stage: LoweredStage) -> Variant:
        """As a call would; where the sizes are not known, the usual variant with one task."""
        decided = [self._value(store.value) for store in stage.decision]
        if None in decided:
            lengths = {name: span for sharing in stage.variants[0].sharings for name, span, _ in sharing.axes}
            self.chosen |= {_variable(name): build.op("sub", s.stop, s.start) for name, s in lengths.items()}
            return stage.variants[0]
        self.chosen |= {
            _variable(size(s.array)): integer(n or 0) for s, n in zip(stage.decision, decided, strict=True)
        }
        variant = stage.variants[self._value(stage.chosen) or 0]
        for sharing in variant.sharings:
            for store in sharing.tile_lengths(stage.workers):
                self.chosen[_variable(size(store.array))] = integer(self._value(store.value) or 0)
        return variant

    def _value(self, expr: Expr) -> int | None:
        """None where that would take the arguments, or running the program on them."""
        expr = substitute(expr, self.chosen)
        known = build.literal(expr)
        given = all(
            name in self.source.arrays and not self.facts.data_sources(name) for name in sizes_in(expr)
        )
        if known is None and self.evaluator and given:
            known = self.evaluator.value(expr)
        return None if known is None else int(known)

    def _number(self, expr: Expr) -> int | str:
        value = self._value(expr)
        return self._text(substitute(expr, self.chosen)) if value is None else value

    def _text(self, expr: Expr) -> str:
        """In the user's own sizes."""
        for name in sizes_in(expr):
            family = self.source.families.get(name)
            if family and not family.origin.name and not self._is_size(family):
                body = family.equations[0].body
                if len(family.equations) == 1 and not any(read.subscripts for read in reads(body)):
                    return self._text(substitute(expr, {_variable(size(name)): body}))
        return show(expr)

    def _family(self, name: str, family: Family) -> FamilyReport:
        kept, workers = self._kept(family.name)
        returned = family.name in self.source.outputs
        window: int | str = "full"
        memory: Expr
        if kept is None:
            storage, memory = "not stored", integer(0)
            window = 0
        else:
            storage, memory = self._storage(kept), build.op("mul", _bytes(kept.buffer), workers)
            if kept.window is not None:
                window = self._window([kept.window, *self._reaches_from_the_end(family)])
        if returned:
            whole = Buffer(name, family.dtype, "output", family.shape)
            storage, memory, window = "the result", _bytes(whole), "full"
        shape = tuple(map(self._number, family.shape[family.origin.enclosing :]))
        roles = tuple(self._roles(family))[family.origin.enclosing :]
        return FamilyReport(
            name, family.origin.span.line, family.dtype, shape, roles, window, storage, self._number(memory)
        )

    def _window(self, reaches: Sequence[Expr]) -> int | str:
        terms = [term for reach in reaches for term in operands_of("max", reach)]
        reach = extreme(self.facts, "max", [term for term in terms if term != integer(0)] or [integer(0)])
        known = build.literal(reach)
        return self._text(reach) if known is None else int(known)

    def _kept(self, name: str) -> tuple[Kept | None, Expr]:
        """How a family is stored, and how many times over."""
        if name in self.lowered.shared:
            return Kept(self.lowered.shared[name]), integer(1)
        for stage, variant in zip(self.lowered.stages, self.variants, strict=True):
            if name in variant.kept:
                private = variant.kept[name].buffer.home != "heap" and self._value(stage.workers)
                return variant.kept[name], stage.workers if private else integer(1)
        return None, integer(1)

    def _storage(self, kept: Kept) -> str:
        buffer = kept.buffer
        if not buffer.extents and buffer.home == "frame":
            return "a scalar"
        in_registers = (
            buffer.home == "stack" and kept.way != "full" and len(buffer.extents) <= 1 + (kept.way == "ring")
        )
        return "registers" if in_registers else _WAYS[kept.way]

    def _reaches_from_the_end(self, family: Family) -> Iterator[Expr]:
        """How far before the last step the reads at fixed positions are, where that does not grow."""
        found = self._time_of(family.name)
        if found is None:
            return
        axis, reverse = found
        limits = [ends(equation.domain, family.indices[axis]) for equation in family.equations]
        lasts = [
            end for starts, stops in limits for end in (starts if reverse else (stop - 1 for stop in stops))
        ]
        for equation in self.source.equations:
            reader = self.source.families[equation.family]
            for read, around in reads_in_reductions(equation.body):
                if read.array != family.name or sampling_of(axis, read.subscripts[axis]):
                    continue
                at = build.op("mul", read.subscripts[axis], integer(-1 if reverse else 1))
                own = list(map(Range, reader.indices, reader.lower, reader.upper))
                for earliest in of_sizes(lower_bounds(at, [*own, *around])):
                    for last in of_sizes(lasts):
                        last = -last if reverse else last
                        counted_from_it = set(last.terms) <= set(earliest.terms) and (last.terms or reverse)
                        if counted_from_it and (last.terms or not free_indices(at)):
                            yield last - earliest

    def _time_of(self, name: str) -> tuple[int, bool] | None:
        for stage in self.lowered.stages:
            for compute, around in _with_loops(stage.step, ()):
                times = [step for step in around if isinstance(step, Time)]
                if compute.family == name and times:
                    return compute.indices.index(times[0].index), times[0].reverse
        return None

    def _roles(self, family: Family) -> Iterator[str]:
        for stage in self.lowered.stages:
            for compute, around in _with_loops(stage.step, ()):
                if compute.family == family.name:
                    times = {step.index: step for step in around if isinstance(step, Time)}
                    batch = stage.step.indices if isinstance(stage.step, Independent) else ()
                    for name in compute.indices:
                        if name in times:
                            yield "time, reversed" if times[name].reverse else "time"
                        else:
                            yield "independent" if name in batch else "mixed"
                    return
        yield from ("independent" for _ in family.indices)

    def _stage(self, stage: LoweredStage, variant: Variant) -> StageReport:
        results = dict(zip(self.program.outputs, self.source.outputs, strict=True))
        families = (results.get(compute.family, compute.family) for compute in computes(stage.step))
        names = (self.source.arrays[name].origin.name for name in families if name in self.source.arrays)
        schedule = description(variant)
        if variant.sharings:
            workers = self._value(stage.workers)
            schedule += (
                "; threads by size" if workers is None else f"; {workers} thread{'s' * (workers != 1)}"
            )
        reason = "used at other sizes" if self._value(stage.chosen) is None else "slower at these sizes"
        declined = [f"{description(other)}: {reason}" for other in stage.variants if other is not variant]
        declined += _missed(stage.step, variant)
        return StageReport(tuple(dict.fromkeys(filter(None, names))), schedule, tuple(declined))


def _variable(value: Affine) -> Variable:
    return value.terms[0][0]


def _bytes(buffer: Buffer) -> Expr:
    total: Expr = integer(ITEM_BYTES[buffer.dtype])
    for extent in buffer.extents:
        total = build.op("mul", total, extent)
    return total


def _with_loops(step: Step, around: tuple[Step, ...]) -> Iterator[tuple[Compute, tuple[Step, ...]]]:
    if isinstance(step, Compute):
        yield step, around
    else:
        for inner in step.body:
            yield from _with_loops(inner, (*around, step))


def _missed(step: Step, variant: Variant) -> list[str]:
    """What would put a recurrence on the lanes, when it is not."""
    if any(isinstance(s, For) and (s.lanes > 1 or s.scan) for s in statements(variant.block)):
        return []
    depth = max(sum(isinstance(loop, Time) for loop in around) for _, around in _with_loops(step, ()))
    if depth == 0:
        return []
    batch = [] if isinstance(step, Independent) else [_NO_BATCH]
    return [*batch, _NO_SCAN if depth == 1 else _NO_ANTIDIAGONALS]
