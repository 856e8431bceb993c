"""Keeps index arithmetic from wrapping, which the proofs over true integers take for granted."""

from collections.abc import Iterator
from dataclasses import replace

from einc.compiler.analysis.terms import LARGEST_SIZE
from einc.compiler.analysis.wording import escape, title
from einc.compiler.ir import build, traversal
from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.expressions import TRUE, Affine, Check, Dim, Expr, Op, Read, Reduce, integer, size
from einc.runtime.errors import Diagnostic, error

_LARGEST_SUM = 2**60
_KEEP_MAGNITUDE = ("add", "sub", "neg", "mul", "pow", "quot", "min", "max")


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
        if limit < LARGEST_SIZE or not is_length(program.arrays[name])
    ]
    products = _Products(program)
    checks = [*(check for name in limits for check in products.checks(name)), *checks]
    return replace(program, checks=tuple(dict.fromkeys((*program.checks, *checks))))


class _Products:
    """A product of sizes may wrap to a size that looks harmless. Under `mod` or a mask, wrapping is meant."""

    def __init__(self, program: Program) -> None:
        self._families = program.families
        self._seen: set[Expr] = set()

    def checks(self, name: str) -> Iterator[Check]:
        family = self._families.get(name)
        pending = [family.equations[0].body] if family and len(family.equations) == 1 else []
        while family and pending:
            if (node := pending.pop()) in self._seen:
                continue
            self._seen.add(node)
            if isinstance(node, Affine):
                yield from (check for inner in traversal.sizes_in(node) for check in self.checks(inner))
            elif isinstance(node, Op) and node.name in _KEEP_MAGNITUDE and node.dtype == "i64":
                pending += node.operands
                if node.name in ("mul", "pow") and _is_safe_to_repeat(node):
                    yield _fits(node, family)


def _is_safe_to_repeat(product: Op) -> bool:
    return not any(isinstance(node, Check) for node in traversal.walk(product))


def _fits(product: Op, family: Family) -> Check:
    exact = build.op(product.name, *(build.cast(operand, "f64") for operand in product.operands))
    fault = Diagnostic(
        "limit",
        f"a size is {{0}} {'*' if product.name == 'mul' else '**'} {{1}}, which overflows",
        family.origin.span,
        "this must lie within ±2**48",
    )
    fits = build.op("lt", build.op("abs", exact), build.const(2.0**63, "f64"))
    return Check(fits, TRUE, fault, product.operands)


def _positions(equation: Equation) -> Iterator[Affine]:
    yield from equation.domain
    for node in traversal.walk(*filter(None, (equation.body, equation.where, equation.until))):
        if isinstance(node, Read | Reduce):
            parts = node.subscripts if isinstance(node, Read) else (node.start, node.stop)
            yield from (part for part in parts if isinstance(part, Affine))


def is_length(array: Input | Family) -> bool:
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
