"""The points at which a node is evaluated, and sums over some of their indices."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import gcd

from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.formulas import Formula, all_of
from einc.compiler.ir import build
from einc.compiler.ir.build import op
from einc.compiler.ir.equations import Equation, Family
from einc.compiler.ir.expressions import (
    Affine,
    Expr,
    Reduce,
    Reducer,
    Variable,
    index,
    integer,
)
from einc.compiler.ir.intervals import (
    Range,
    as_constraints,
    greatest,
    least,
    lower_bounds,
    of_sizes,
    operands_of,
    upper_bounds,
)
from einc.compiler.ir.traversal import free_indices, substitute
from einc.compiler.transform.editing import conjuncts


@dataclass(frozen=True)
class Axis:
    """An index. `box` holds sizes that bound it, if any do. `starts` and `stops` are bounds that are not
    affine, which are safe to compute wherever the indices before this one lie in their ranges."""

    name: str
    box: tuple[Affine, Affine] | None
    starts: tuple[Expr, ...] = ()
    stops: tuple[Expr, ...] = ()

    @property
    def conditions(self) -> tuple[Expr, ...]:
        here = index(self.name)
        return (*(op("le", start, here) for start in self.starts), *(op("lt", here, s) for s in self.stops))

    @property
    def needs(self) -> frozenset[str]:
        return frozenset[str]().union(*map(free_indices, self.starts + self.stops))

    @property
    def constraints(self) -> tuple[Affine, ...]:
        return Range(self.name, *self.box).constraints() if self.box else ()


@dataclass(frozen=True)
class Scope:
    """The points of `domain` along `axes` at which all `guards` hold, each safe to test after the earlier."""

    axes: tuple[Axis, ...]
    domain: tuple[Affine, ...]
    guards: tuple[Expr, ...] = ()

    @staticmethod
    def of(family: Family, equation: Equation) -> "Scope":
        boxes = zip(family.lower, family.upper, strict=True)
        return Scope(tuple(map(Axis, family.indices, boxes)), equation.domain)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def condition(self) -> Expr:
        """What the domain leaves to be tested."""
        return build.all_of((*(test for axis in self.axes for test in axis.conditions), *self.guards))

    def formula(self, facts: Facts) -> Formula:
        return all_of((*self.domain, facts.terms.condition(self.condition)))

    def within(self, constraints: Iterable[Affine]) -> "Scope":
        return replace(self, domain=tuple(dict.fromkeys((*self.domain, *constraints))))

    def under(self, condition: Expr) -> "Scope":
        scope = self
        for part in conjuncts(condition):
            constraints = as_constraints(part)
            if constraints is not None:
                scope = scope.within(constraints)
            elif part not in scope.guards:
                scope = replace(scope, guards=(*scope.guards, part))
        return scope

    def inside(self, span: Range) -> "Scope":
        outer = [Range(axis.name, *axis.box) for axis in self.axes if axis.box]
        lower, upper = of_sizes(lower_bounds(span.start, outer)), of_sizes(upper_bounds(span.stop, outer))
        starts, stops = (
            tuple(end for end in ends if not isinstance(end, Affine))
            for ends in (operands_of("max", span.start), operands_of("min", span.stop))
        )
        axis = Axis(span.name, (lower[0], upper[0]) if lower and upper else None, starts, stops)
        return replace(self, axes=(*self.axes, axis)).within(span.constraints())

    def covers(self, other: "Scope") -> bool:
        return (
            set(self.axes) <= set(other.axes)
            and set(self.domain) <= set(other.domain)
            and set(self.guards) <= set(other.guards)
        )

    def unneeded_by(self, node: Expr) -> list[str]:
        """The indices that neither the node nor the range of one of its own indices depends on."""
        needed = set(free_indices(node))
        for axis in reversed(self.axes):
            needed |= axis.needs if axis.name in needed else set()
        return [name for name in self.names if name not in needed]

    def without(self, names: Collection[str]) -> "Scope":
        """The same points, with these indices taken as given."""
        tests = (test for axis in self.axes if axis.name in names for test in axis.conditions)
        axes = tuple(axis for axis in self.axes if axis.name not in names)
        return Scope(axes, self.domain, (*tests, *self.guards))

    def substituted(self, values: Mapping[Variable, Affine]) -> "Scope":
        """An index that is still among the axes can only be renamed."""

        def each(exprs: Iterable[Expr]) -> tuple[Expr, ...]:
            return tuple(substitute(expr, values) for expr in exprs)

        names = (min(free_indices(index(name).substitute(values))) for name in self.names)
        axes = tuple(
            Axis(name, axis.box, each(axis.starts), each(axis.stops))
            for name, axis in zip(names, self.axes, strict=True)
        )
        scope = Scope(axes, ()).within(member.substitute(values) for member in self.domain)
        for guard in each(self.guards):
            scope = scope.under(guard)
        return scope


@dataclass(frozen=True)
class Total:
    """`value` is the sum where `domain` and then `guards` hold, and the sum is zero elsewhere.

    It has no terms outside `shadow`. It has some inside, unless it is `filtered` by those conditions, or
    is not `exact`. Only a `careful` one may be computed outside its shadow.
    """

    value: Expr
    domain: tuple[Affine, ...]
    guards: tuple[Expr, ...]
    shadow: tuple[Affine, ...]
    filters: tuple[Expr, ...]
    exact: bool
    careful: bool


def summed(scope: Scope, names: Collection[str], term: Expr, facts: Facts, reducer: Reducer = "sum") -> Total:
    """Affine conditions become ranges, and each guard goes to the outermost sum that can test it."""
    scope, values = pinned(scope, names)
    levels = [axis for axis in scope.axes if axis.name in names]
    domain, shadow = _useful(scope.domain), list[Affine]()
    spans: list[Range] = []
    exact = not any(axis.conditions for axis in levels)
    for axis in reversed(levels):
        own = [member for member in domain if member.coefficient(axis.name)]
        domain = [member for member in domain if not member.coefficient(axis.name)]
        bounds = facts.simplify(own, domain)
        spans.insert(0, _range(axis, bounds))
        exact &= any(all(m.coefficient(axis.name) * side <= 1 for m in bounds) for side in (1, -1))
        for member in eliminated(bounds, axis.name):
            (shadow if free_indices(member).isdisjoint(names) else domain).append(member)
    tests: list[list[Expr]] = [[] for _ in range(len(levels) + 1)]
    depth = 0 if exact else len(levels)
    for guard in scope.guards:
        depth = max([depth, *(n for n, axis in enumerate(levels, 1) if axis.name in free_indices(guard))])
        tests[depth].append(guard)
    value = substitute(term, values)
    for span, filters in zip(spans[::-1], tests[:0:-1], strict=True):
        value = Reduce(reducer, span.name, span.start, span.stop, value, build.all_of(filters))
    inner = tuple(test for filters in tests[1:] for test in filters)
    careful = not any(tests[:-1]) and not any(axis.conditions for axis in levels)
    return Total(value, tuple(domain), tuple(tests[0]), tuple(_useful(shadow)), inner, exact, careful)


def pinned(scope: Scope, names: Collection[str]) -> tuple[Scope, dict[Variable, Affine]]:
    """The scope without those of the indices that an equality fixes, and their values.

    Outer indices go first: what is left to sum over is then a window, not the positions of a long axis.
    """
    values: dict[Variable, Affine] = {}
    while found := next(_pins(scope, names), None):
        name, value = found
        new = {Variable(name): value}
        scope = scope.without([name]).substituted(new)
        values = {variable: known.substitute(new) for variable, known in values.items()} | new
    return scope, values


def _pins(scope: Scope, names: Collection[str]) -> Iterator[tuple[str, Affine]]:
    members = set(scope.domain)
    equalities = [member for member in scope.domain if member.terms and -member in members]
    for name in scope.names:
        if name in names and not any(name in axis.needs for axis in scope.axes):
            found = (index(name) - member for member in equalities if member.coefficient(name) == 1)
            # An index with a range that comes from data has no other bound to hand on.
            if not any(axis.conditions for axis in scope.axes if axis.name == name) or all(
                len(free_indices(member) & set(names)) <= 1 for member in equalities
            ):
                yield from ((name, value) for value in found)


def eliminated(domain: Sequence[Affine], name: str) -> list[Affine]:
    """What a domain says of the other variables: each lower bound of the index is below each upper one."""
    lower, upper = ([m for m in domain if m.coefficient(name) * side > 0] for side in (1, -1))
    pairs = (a * -b.coefficient(name) + b * a.coefficient(name) for a, b in product(lower, upper))
    return _useful(
        [*(member for member in domain if not member.coefficient(name)), *map(_lowest_terms, pairs)]
    )


def _lowest_terms(member: Affine) -> Affine:
    common = gcd(*(factor for _, factor in member.terms)) or 1
    return Affine(tuple((v, factor // common) for v, factor in member.terms), member.constant // common)


def _useful(domain: Iterable[Affine]) -> list[Affine]:
    return [member for member in dict.fromkeys(domain) if member.terms or member.constant < 0]


def _range(axis: Axis, bounds: Iterable[Affine]) -> Range:
    starts, stops = list(axis.starts), list(axis.stops)
    for member in bounds:
        factor = member.coefficient(axis.name)
        rest = member - index(axis.name) * factor
        if factor > 0:
            starts.append(_floor(-rest + (factor - 1), factor))
        else:
            stops.append(_floor(rest - factor, -factor))
    return Range(axis.name, greatest(starts), least(stops))


def _floor(value: Affine, divisor: int) -> Expr:
    if all(factor % divisor == 0 for _, factor in value.terms):
        return Affine(tuple((v, factor // divisor) for v, factor in value.terms), value.constant // divisor)
    if divisor.bit_count() == 1:
        return op("shr", value, integer(divisor.bit_length() - 1))
    return op("quot", op("sub", value, op("mod", value, integer(divisor))), integer(divisor))
