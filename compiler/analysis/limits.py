"""Keeps index arithmetic from wrapping, which the proofs over true integers take for granted."""

from collections.abc import Iterator
from dataclasses import replace

from einc.compiler.analysis.terms import LARGEST_SIZE
from einc.compiler.analysis.wording import escape, title
from einc.compiler.ir import build, traversal
from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.expressions import TRUE, Affine, Check, Dim, Read, Reduce, integer, size
from einc.runtime.errors import Diagnostic, error

_LARGEST_SUM = 2**60


def limit_sizes(program: Program) -> Program:
    """Add a check on each size that a range or a subscript uses."""
    limits: dict[str, int] = {}
    for equation in program.equations:
        if any(abs(member.constant) > 2 * LARGEST_SIZE for member in equation.domain):
            message = f"{title(program.families[equation.family])} has a position beyond 2**48"
            raise error(Diagnostic("limit", message, equation.span))
        for position in _positions(equation):
            weight = sum(abs(factor) for variable, factor in position.terms if variable.is_size)
            for name in (variable.name for variable, _ in position.terms if variable.is_size):
                limits[name] = min(limits.get(name, LARGEST_SIZE), _LARGEST_SUM // weight)
    checks = [
        _check(program.arrays[name], limit)
        for name, limit in limits.items()
        if limit < LARGEST_SIZE or not _is_length(program.arrays[name])
    ]
    return replace(program, checks=tuple(dict.fromkeys((*program.checks, *checks))))


def _positions(equation: Equation) -> Iterator[Affine]:
    yield from equation.domain
    for node in traversal.walk(*filter(None, (equation.body, equation.where, equation.until))):
        if isinstance(node, Read | Reduce):
            parts = node.subscripts if isinstance(node, Read) else (node.start, node.stop)
            yield from (part for part in parts if isinstance(part, Affine))


def _is_length(array: Input | Family) -> bool:
    return isinstance(array, Family) and all(isinstance(equation.body, Dim) for equation in array.equations)


def _check(array: Input | Family, limit: int) -> Check:
    value = size(array.name)
    condition = build.all_of((build.op("le", integer(-limit), value), build.op("le", value, integer(limit))))
    subject = escape(title(array)) if array.origin.name else "a size"
    fault = Diagnostic(
        "limit",
        f"{subject} is {{0}}, which is too large for a range or a subscript",
        array.origin.span,
        f"this must lie within ±{'2**48' if limit == LARGEST_SIZE else limit}",
    )
    return Check(condition, TRUE, fault, (value,))
