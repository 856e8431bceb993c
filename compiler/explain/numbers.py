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
from einc.compiler.ir.traversal import sizes_in, substitute


class Numbers:
    """Without `inputs`, only literals are known. Inputs whose sizes disagree raise the call's error."""

    def __init__(self, source: Program, optimised: Program, inputs: Sequence[np.ndarray] | None) -> None:
        added = {name: f for name, f in optimised.families.items() if not f.indices and f.equations}
        self.source = program = replace(source, families={**added, **source.families})
        self.facts = Facts(program)
        self._evaluator = None if inputs is None else Evaluator(program, inputs)
        self._chosen: dict[Variable, Expr] = {}
        self._symbols: dict[Variable, Expr] = {}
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

    def define(self, name: Affine, value: Expr) -> None:
        """Gives a size that the program itself does not define."""
        known = self.value(value)
        self._chosen[_variable(name)] = substitute(value, self._chosen) if known is None else integer(known)

    def abbreviate(self, name: Affine, symbol: str) -> None:
        """Has formulas show a size by that word, and not by its definition."""
        self._symbols[_variable(name)] = size(symbol)


def _variable(value: Affine) -> Variable:
    return value.terms[0][0]
