"""What a plan does with each of the user's families and stages, at given sizes or in terms of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.expressions import Affine, Dim, Expr, Op, Variable, integer, size
from einc.compiler.ir.intervals import Range, ends, greatest, lower_bounds, of_sizes
from einc.compiler.ir.loops import THREADS, Buffer, For, statements
from einc.compiler.ir.plan import Compute, Independent, Step, Time, computes
from einc.compiler.ir.printer import show
from einc.compiler.ir.traversal import free_indices, substitute, walk
from einc.compiler.lower.access import reads_in_reductions
from einc.compiler.lower.routine import Lowered, LoweredStage
from einc.compiler.lower.storage import Kept
from einc.compiler.lower.variants import Variant
from einc.compiler.schedule.report import FamilyReport, PlanReport, StageReport
from einc.runtime.signature import ITEM_BYTES

_WAYS = {"step": "this step only", "in place": "in place", "ring": "ring", "full": "full history"}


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
        self.evaluator = None
        if inputs is not None:
            self.evaluator = Evaluator(
                replace(source, families={**source.families, **self.program.families}), inputs
            )
            for check in source.checks:
                self.evaluator.value(check)
        self.chosen: dict[Variable, Expr] = {_variable(size(THREADS)): integer(threads)}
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
        if self.evaluator is None:
            return stage.variants[0]
        for store in stage.decision:
            self._settle(store.array, store.value)
        variant = stage.variants[int(self._number(stage.chosen))]
        for sharing in variant.sharings:
            for store in sharing.tile_lengths(stage.workers):
                self._settle(store.array, store.value)
        return variant

    def _settle(self, name: str, value: Expr) -> None:
        self.chosen[_variable(size(name))] = integer(int(self._number(value)))

    def _number(self, expr: Expr) -> int | str:
        expr = substitute(expr, self.chosen)
        known = build.literal(expr) if self.evaluator is None else self.evaluator.value(expr)
        return self._text(expr) if known is None else int(known)

    def _text(self, expr: Expr) -> str:
        """In the user's own sizes."""
        for node in walk(expr):
            for variable, _ in node.terms if isinstance(node, Affine) else ():
                family = self.source.families.get(variable.name)
                if variable.is_size and family and not family.origin.name and not self._is_size(family):
                    return self._text(substitute(expr, {variable: family.equations[0].body}))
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
                reach = greatest([kept.window, *self._reaches_from_the_end(family)])
                known = build.literal(reach)
                window = self._text(_without_floor(reach)) if known is None else int(known)
        if returned:
            whole = Buffer(name, family.dtype, "output", family.shape)
            storage, memory, window = "the result", _bytes(whole), "full"
        shape = tuple(map(self._number, family.shape[family.origin.enclosing :]))
        roles = tuple(self._roles(family))[family.origin.enclosing :]
        return FamilyReport(
            name, family.origin.span.line, family.dtype, shape, roles, window, storage, self._number(memory)
        )

    def _kept(self, name: str) -> tuple[Kept | None, Expr]:
        """How a family is stored, and how many times over."""
        if name in self.lowered.shared:
            return Kept(self.lowered.shared[name]), integer(1)
        for stage, variant in zip(self.lowered.stages, self.variants, strict=True):
            if name in variant.kept:
                private = variant.kept[name].buffer.home != "heap" and self.evaluator is not None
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
                if read.array != family.name:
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
        yield from ("inlined" for _ in family.indices)

    def _stage(self, stage: LoweredStage, variant: Variant) -> StageReport:
        names = (self.program.families[compute.family].origin.name for compute in computes(stage.step))
        schedule = _description(variant)
        if variant.sharings:
            workers = self._number(stage.workers) if self.evaluator else None
            schedule += (
                "; threads by size" if workers is None else f"; {workers} thread{'s' * (workers != 1)}"
            )
        reason = "slower at these sizes" if self.evaluator else "used at other sizes"
        declined = [f"{_description(other)}: {reason}" for other in stage.variants if other is not variant]
        if isinstance(stage.step, Time) and not any(
            isinstance(s, For) and (s.lanes > 1 or s.scan) for s in statements(variant.block)
        ):
            declined.append(
                "lanes and threads: each step needs the one before; an independent batch axis would allow them"
            )
        return StageReport(tuple(dict.fromkeys(filter(None, names))), schedule, tuple(declined))


def _variable(value: Affine) -> Variable:
    return value.terms[0][0]


def _bytes(buffer: Buffer) -> Expr:
    total: Expr = integer(ITEM_BYTES[buffer.dtype])
    for extent in buffer.extents:
        total = build.op("mul", total, extent)
    return total


def _without_floor(window: Expr) -> Expr:
    """`P` for `max(0, P)`."""
    match window:
        case Op("max", (Affine((), 0), rest)):
            return rest
    return window


def _with_loops(step: Step, around: tuple[Step, ...]) -> Iterator[tuple[Compute, tuple[Step, ...]]]:
    if isinstance(step, Compute):
        yield step, around
    else:
        for inner in step.body:
            yield from _with_loops(inner, (*around, step))


def _description(variant: Variant) -> str:
    loops = [s for s in statements(variant.block) if isinstance(s, For) and "#" not in s.index]
    times = dict.fromkeys(
        f"{loop.index}{' reversed' * (loop.order == 'reverse')}" for loop in loops if loop.in_order
    )
    lanes = dict.fromkeys(loop.index for loop in loops if loop.lanes > 1)
    rows = dict.fromkeys(loop.index for loop in loops if loop.lanes == 1 and loop.copies > 1)
    copies = {
        name.partition("#")[0]: "packed" in name for name in variant.buffers if name not in variant.kept
    }
    parts = [
        *([f"time along {', then '.join(times)}"] if times else []),
        *([f"lanes over {', '.join(lanes)}"] if lanes else ["no loop on lanes"]),
        *([f"register tiles over {', '.join(rows)}"] if rows else []),
        *(f"a linear scan along {name}" for name in dict.fromkeys(loop.index for loop in loops if loop.scan)),
        *(["tiled in time"] if variant.strategy.tiled_in_time else []),
        *(["by anti-diagonals"] if variant.strategy.antidiagonals else []),
        *(["work off the state in blocks of steps"] if variant.strategy.in_blocks else []),
        *(f"{name} {'packed' if packed else 'in transposed tiles'}" for name, packed in copies.items()),
        *(["each step shared out"] if variant.strategy.threads_in_a_step else []),
    ]
    return "; ".join(parts)
