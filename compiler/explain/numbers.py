"""What a call would work out from its sizes before it computes anything."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from einc.compiler.analysis.facts import Facts
from einc.compiler.explain.spelling import in_sizes, without_padding
from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.expressions import Affine, Expr, Variable, integer, size
from einc.compiler.ir.loops import THREADS
from einc.compiler.ir.phases import FIRST_STEP, SEGMENT
from einc.compiler.ir.traversal import sizes_in, substitute
from einc.compiler.lower.routine import Lowered, LoweredStage
from einc.compiler.lower.variants import Variant


class Numbers:
    """Without `inputs`, only literals are known. Inputs whose sizes disagree raise the call's error."""

    def __init__(
        self, source: Program, lowered: Lowered, inputs: Sequence[np.ndarray] | None, threads: int
    ) -> None:
        added = {
            name: f for name, f in lowered.routine.program.families.items() if not f.indices and f.equations
        }
        self.source = program = replace(source, families={**added, **source.families})
        self.facts = Facts(program)
        self._evaluator = None if inputs is None else Evaluator(program, inputs)
        # Every segment has as much memory as the first.
        fixed = {THREADS: threads, SEGMENT: 0, FIRST_STEP: 0}
        self._chosen: dict[Variable, Expr] = {_variable(size(name)): integer(n) for name, n in fixed.items()}
        lengths = (phase.segments.length for phase in lowered.phases if phase.segments)
        self._symbols = {Variable(name, is_size=True): size("segment") for name in sizes_in(*lengths)}
        for check in source.checks:
            self.value(check)

    def value(self, expr: Expr) -> int | None:
        """None where that would take the arguments, or running the program on them."""
        expr = substitute(expr, self._chosen)
        known = build.literal(expr)
        given = all(
            name in self.source.arrays and not self.facts.data_sources(name) for name in sizes_in(expr)
        )
        if known is None and self._evaluator and given:
            known = self._evaluator.value(expr)
        return None if known is None else int(known)

    def shown(self, expr: Expr) -> int | str:
        """The value, or else a formula, which leaves out the padding of rows."""
        value = self.value(expr)
        if value is not None:
            return value
        return in_sizes(without_padding(substitute(expr, self._chosen)), self.source, self._symbols)

    def choose(self, stage: LoweredStage) -> Variant:
        """As a call would; where the sizes are not known, the usual variant with one task."""
        decided = [self.value(store.value) for store in stage.decision]
        if None in decided:
            lengths = {name: span for sharing in stage.variants[0].sharings for name, span, _ in sharing.axes}
            self._chosen |= {_variable(name): build.op("sub", s.stop, s.start) for name, s in lengths.items()}
            return stage.variants[0]
        self._chosen |= {
            _variable(size(s.array)): integer(n or 0) for s, n in zip(stage.decision, decided, strict=True)
        }
        variant = stage.variants[self.value(stage.chosen) or 0]
        for sharing in variant.sharings:
            for store in sharing.tile_lengths(stage.workers):
                self._chosen[_variable(size(store.array))] = integer(self.value(store.value) or 0)
        return variant


def _variable(value: Affine) -> Variable:
    return value.terms[0][0]
