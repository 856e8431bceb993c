"""The derivative of each kind of node with respect to its operands, for both modes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, TypeAlias

from einc.compiler.ir import build
from einc.compiler.ir.build import op
from einc.compiler.ir.expressions import TRUE, Check, Expr, Op, Reduce, Select, index
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import free_indices, fresh_name
from einc.compiler.transform.contractions import nested_sums
from einc.compiler.transform.naming import with_index

# The operators whose derivative can be infinite or NaN at finite operands.
SINGULAR = frozenset({"div", "pow", "sqrt", "log", "log1p", "log2", "atan2", "lgamma"})

_DIGAMMA_SHIFT = 10
# B(2n) / 2n, for the Bernoulli numbers B.
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


class Branch(NamedTuple):
    """The operand counts only where `condition` holds. If it is a `contest`, it is computed elsewhere too."""

    condition: Expr
    contest: bool = False


@dataclass(frozen=True)
class Link:
    """A node changes by the change of `operand` times `factor` over `divisor`, summed along `path`."""

    operand: Expr
    factor: Expr | None = None
    divisor: Expr | None = None
    path: tuple[Range | Branch, ...] = ()

    def scaled(self, change: Expr) -> Expr:
        if self.factor is not None:
            change = op("neg", change) if build.literal(self.factor) == -1 else op("mul", change, self.factor)
        return change if self.divisor is None else op("div", change, self.divisor)


def links(node: Expr, value: Expr | None = None) -> list[Link]:
    """`value` is a cheaper way to the node's own value, if there is one."""
    if not is_float(node.dtype):
        return []
    match node:
        case Op("cast", (operand,)):
            return [Link(operand)] if is_float(operand.dtype) else []
        case Op(name, operands):
            return _log_sum(node) or _RULES[name](node if value is None else value, *operands)
        case Select(condition, then, otherwise):
            taken = (then, condition), (otherwise, op("not", condition))
            return [Link(branch, path=(Branch(test),)) for branch, test in taken]
        case Check(condition, checked):
            return [Link(checked, path=(Branch(condition),))]
        case Reduce("sum"):
            return [Link(node.body, path=_terms(node))]
        case Reduce("max" | "min"):
            best = replace(node, reducer="argmax" if node.reducer == "max" else "argmin")
            span = Range(node.index, node.start, node.stop)
            return [Link(node.body, path=(span, Branch(op("eq", index(node.index), best), contest=True)))]
        case Reduce("prod"):
            return [Link(node.body, _other_factors(node), path=_terms(node))]
    return []


def _terms(node: Reduce) -> tuple[Range | Branch, ...]:
    return Range(node.index, node.start, node.stop), Branch(node.where)


def _like(value: float, other: Expr) -> Expr:
    return build.const(value, other.dtype)


def _square(x: Expr) -> Expr:
    return op("mul", x, x)


def _from_one(x: Expr) -> Expr:
    return op("sub", _like(1, x), x)


def _is_zero(x: Expr) -> Expr:
    return op("eq", x, _like(0, x))


def _possible(logarithm: Expr) -> Branch:
    return Branch(op("ne", logarithm, _like(-math.inf, logarithm)), contest=True)


def _contest(first: Expr, second: Expr, second_wins: Expr) -> list[Link]:
    wins = (first, op("not", second_wins)), (second, second_wins)
    return [Link(operand, path=(Branch(test, contest=True),)) for operand, test in wins]


def _power(y: Expr, base: Expr, exponent: Expr) -> list[Link]:
    slope = op("mul", exponent, op("pow", base, op("sub", exponent, _like(1, y))))
    flat = build.all_of((_is_zero(exponent), _is_zero(base)))
    return [
        Link(base, build.select(flat, _like(0, y), slope)),
        Link(exponent, build.select(_is_zero(base), _like(0, y), op("mul", y, op("log", base)))),
    ]


def _remainder(y: Expr, a: Expr, b: Expr) -> list[Link]:
    return [Link(a), Link(b, op("round", op("div", op("sub", y, a), b)))]


def _angle(_: Expr, a: Expr, b: Expr) -> list[Link]:
    norm = op("add", _square(a), _square(b))
    return [Link(a, op("div", b, norm)), Link(b, op("neg", op("div", a, norm)))]


def _digamma(x: Expr) -> Expr:
    """Reflected to the right of 1/2, and shifted from there to where the asymptotic series is exact."""
    is_left = op("lt", x, _like(0.5, x))
    right = build.select(is_left, _from_one(x), x)
    steps = (op("div", _like(1, x), op("add", right, _like(n, x))) for n in range(_DIGAMMA_SHIFT))
    far = op("add", right, _like(_DIGAMMA_SHIFT, x))
    small = op("div", _like(1, x), _square(far))
    series = _like(0, x)
    for coefficient in reversed(_DIGAMMA_SERIES):
        series = op("mul", small, op("add", _like(coefficient, x), series))
    terms = (op("log", far), op("div", _like(0.5, x), far), series, *steps)
    value = reduce(lambda a, b: op("sub", a, b), terms)
    reflection = op("div", _like(math.pi, x), op("tan", op("mul", _like(math.pi, x), x)))
    return build.select(is_left, op("sub", value, reflection), value)


_Rule: TypeAlias = Callable[..., list[Link]]

# Each takes the result and the operands.
_RULES: dict[str, _Rule] = {
    "add": lambda y, a, b: [Link(a), Link(b)],
    "sub": lambda y, a, b: [Link(a), Link(b, _like(-1, y))],
    "mul": lambda y, a, b: [Link(a, op("add", a, a))] if a == b else [Link(a, b), Link(b, a)],
    "div": lambda y, a, b: [Link(a, divisor=b), Link(b, op("neg", y), b)],
    "rem": _remainder,
    "mod": _remainder,
    "pow": _power,
    "neg": lambda y, x: [Link(x, _like(-1, y))],
    "abs": lambda y, x: [Link(x, op("sign", x))],
    "min": lambda y, a, b: _contest(a, b, op("lt", b, a)),
    "max": lambda y, a, b: _contest(a, b, op("lt", a, b)),
    "sqrt": lambda y, x: [Link(x, divisor=op("add", y, y))],
    "exp": lambda y, x: [Link(x, y)],
    "expm1": lambda y, x: [Link(x, op("exp", x))],
    "log": lambda y, x: [Link(x, divisor=x)],
    "log1p": lambda y, x: [Link(x, divisor=op("add", _like(1, y), x))],
    "log2": lambda y, x: [Link(x, divisor=op("mul", _like(math.log(2), y), x))],
    "sin": lambda y, x: [Link(x, op("cos", x))],
    "cos": lambda y, x: [Link(x, op("neg", op("sin", x)))],
    "tan": lambda y, x: [Link(x, op("add", _like(1, y), _square(y)))],
    "atan2": _angle,
    "tanh": lambda y, x: [Link(x, _from_one(_square(y)))],
    "erf": lambda y, x: [
        Link(x, op("mul", _like(2 / math.sqrt(math.pi), y), op("exp", op("neg", _square(x)))))
    ],
    "lgamma": lambda y, x: [Link(x, _digamma(x))],
    "sigmoid": lambda y, x: [Link(x, op("mul", y, _from_one(y)))],
    "softplus": lambda y, x: [Link(x, op("sigmoid", x))],
    "logaddexp": lambda y, a, b: [
        Link(own, op("sigmoid", op("sub", own, other)), path=(_possible(own),))
        for own, other in ((a, b), (b, a))
    ],
    **dict.fromkeys(("sign", "floor", "ceil", "trunc", "round"), lambda y, x: []),
}


def _log_sum(node: Op) -> list[Link]:
    """`log(sum(exp(x - shift))) + shift` does not change with the shift, nor with a term of `-inf`."""
    match node:
        case Op("add", (Op("log", (Reduce("sum") as total,)), shift)):
            levels = nested_sums(total)
            match levels[-1].body:
                case Op("exp", (Op("sub", (term, same)),)) as weight if same == shift:
                    if free_indices(shift).isdisjoint(level.index for level in levels):
                        path = (*(step for level in levels for step in _terms(level)), _possible(term))
                        return [Link(term, op("mul", weight, op("div", _like(1, node), total)), path=path)]
    return []


def _other_factors(node: Reduce) -> Expr:
    """The product of all terms but the one at the reduction's index.

    The two terms nearest to zero are never divided by, so two derivatives are right at any zeros.
    """
    here, term = index(node.index), node.body
    others = replace(node, reducer="argmin", body=op("abs", term))
    pivots: list[Expr] = []
    for _ in range(2):
        pivots.append(_under_new_index(others))
        others = replace(others, where=build.all_of((others.where, op("ne", here, pivots[-1]))))
    rest = _under_new_index(replace(node, where=others.where))
    is_pivot = build.any_of(op("eq", here, pivot) for pivot in pivots)
    product = build.select(is_pivot, rest, build.select(_is_zero(term), term, op("div", rest, term)))
    for pivot in pivots:
        small = _under_new_index(replace(node, where=op("eq", here, pivot)))
        product = op("mul", product, build.select(op("eq", here, pivot), _like(1, node), small))
    return product


def _under_new_index(node: Reduce) -> Reduce:
    return with_index(node, fresh_name(node.index, (free_indices(node) | {node.index}).__contains__))


def along(path: tuple[Range | Branch, ...], value: Expr) -> Expr:
    """The sum of `value` over a link's path."""
    where: Expr = TRUE
    for step in reversed(path):
        if isinstance(step, Branch):
            where = build.all_of((step.condition, where))
        else:
            value, where = Reduce("sum", step.name, step.start, step.stop, value, where), TRUE
    return build.select(where, value, _like(0, value))
