"""Moving parts of bodies into families of their own: the machinery that such passes share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import TRUE, Affine, Check, Expr, Op, Read, Reduce, Select, index
from einc.compiler.ir.intervals import Range, as_constraints, lower_bounds, of_sizes, upper_bounds
from einc.compiler.ir.traversal import children, free_indices, fresh_name, reads, with_children
from einc.compiler.transform.editing import box, cell, recurrences, with_bodies
from einc.compiler.transform.naming import unshadowed


@dataclass(frozen=True)
class Scope:
    """Where a node is evaluated: on `domain`, inside `ranges`, when all `guards` hold."""

    equation: Equation
    ranges: tuple[Range, ...]
    domain: tuple[Affine, ...]
    guards: tuple[Expr, ...] = ()

    def under(self, condition: Expr, holds: bool = True) -> "Scope":
        constraints = as_constraints(condition, holds)
        if constraints is not None:
            return replace(self, domain=self.domain + constraints)
        return replace(self, guards=(*self.guards, condition if holds else build.op("not", condition)))

    def inside(self, reduction: Reduce) -> "Scope":
        span = Range(reduction.index, reduction.start, reduction.stop)
        inner = replace(self, ranges=(*self.ranges, span))
        here = index(reduction.index)
        return inner.under(build.op("le", span.start, here)).under(build.op("lt", here, span.stop))

    def of_children(self, node: Expr) -> tuple["Scope", ...]:
        match node:
            case Select(condition):
                return self, self.under(condition), self.under(condition, False)
            case Reduce():
                inner = self.inside(node)
                return self, self, inner.under(node.where), inner
            case Check(condition):
                # What a check lets through must stay behind it, so it counts as a guard even when affine.
                checked = replace(self, guards=(*self.guards, condition))
                return self, checked, *(self for _ in node.quoted)
        return (self,) * len(children(node))


@dataclass(frozen=True)
class Site:
    """The cells at which a value is needed."""

    indices: tuple[str, ...]
    lower: tuple[Affine, ...]
    upper: tuple[Affine, ...]
    domain: tuple[Affine, ...]
    guard: Expr
    scope: Scope


class Extractor:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.facts = Facts(program)
        self.circles = recurrences(program)
        self.families = dict(program.families)

    def rewritten(self, rule: Callable[[Expr, Scope], Expr | None]) -> Program:
        """The program with `rule` tried at each node, parents first. None leaves the node."""
        for family in self.program.families.values():
            self.families[family.name] = with_bodies(
                family, lambda e: self.visit(e.body, self.scope(e), rule)
            )
        return replace(self.program, families=self.families)

    def scope(self, equation: Equation) -> Scope:
        family = self.families[equation.family]
        return Scope(equation, tuple(map(Range, family.indices, family.lower, family.upper)), equation.domain)

    def visit(self, root: Expr, scope: Scope, rule: Callable[[Expr, Scope], Expr | None]) -> Expr:
        # A node that stands both under a guard and outside it is judged outside, once.
        done: dict[Expr, list[tuple[Scope, Expr]]] = {}

        def go(node: Expr, here: Scope) -> Expr:
            if not children(node):
                return node
            for earlier, result in done.get(node, ()):
                if result is node or _covers(earlier, here):
                    return result
            new = rule(node, here)
            if new is None:
                new = with_children(node, list(map(go, children(node), here.of_children(node))))
            done.setdefault(node, []).append((here, new))
            return new

        return go(root, scope)

    def recurs(self, node: Expr, scope: Scope) -> bool:
        """Whether the node reads the recurrence that its equation is part of."""
        circle = self.circles.get(scope.equation.family, frozenset())
        return any(read.array in circle for read in reads(node))

    def site(self, node: Expr, scope: Scope) -> Site | None:
        """Where `node` would be computed ahead of its reader, or None when that is not safe."""
        names = [span.name for span in scope.ranges]
        if len(set(names)) < len(names):
            return None
        free = free_indices(node)
        lower, upper = [], []
        for depth, span in enumerate(scope.ranges):
            if span.name in free:
                starts = of_sizes(lower_bounds(span.start, scope.ranges[:depth]))
                stops = of_sizes(upper_bounds(span.stop, scope.ranges[:depth]))
                if not starts or not stops:
                    return None
                lower.append(starts[0])
                upper.append(stops[0])
        indices = tuple(name for name in names if name in free)
        domain = self._shadow(scope.domain, free)
        kept = [guard for guard in scope.guards if free_indices(guard) <= free]
        if domain is None:
            return None
        # Where the reader has no cells, its subscripts need not be within bounds.
        if len(free) < len(names) and not cannot_fail(node, domain, self.program, self.facts):
            domain = self.facts.project(scope.domain, free, strictly=True)
        if len(kept) < len(scope.guards):
            harmless = not self.recurs(node, scope) or all(map(_tests_data, scope.guards))
            if not (harmless and cannot_fail(node, domain, self.program, self.facts)):
                return None
            kept = []
        if not all(
            any(member.coefficient(n) * sign > 0 for member in domain) for n in indices for sign in (1, -1)
        ):
            return None
        return Site(indices, tuple(lower), tuple(upper), domain, build.all_of(kept), scope)

    def _shadow(self, domain: tuple[Affine, ...], kept: frozenset[str]) -> tuple[Affine, ...] | None:
        """The exact projection of a domain, which it is when what is dropped has unit coefficients."""
        dropped = [factor for m in domain for v, factor in m.terms if not v.is_size and v.name not in kept]
        if any(abs(factor) > 1 for factor in dropped):
            return None
        return self.facts.project(domain, kept) if dropped else domain

    def name(self, site: Site, role: str) -> str:
        wanted = f"{site.scope.equation.family}.{role}"
        name = fresh_name(wanted, lambda taken: taken in self.families or taken in self.program.arrays)
        self.families[name] = self.families[site.scope.equation.family]
        return name

    def define(self, name: str, site: Site, pieces: Iterable[tuple[tuple[Affine, ...], Expr]]) -> Read:
        """Add a family at `site`; each piece is further constraints and a body."""
        source = site.scope.equation
        parent = self.families[source.family]
        backward = {parent.indices[axis] for axis in source.reverse}
        reverse = frozenset(axis for axis, name in enumerate(site.indices) if name in backward)
        equations = tuple(
            Equation(name, site.domain + more, _guarded(site.guard, body), source.span, reverse)
            for more, body in pieces
        )
        settling = parent.settling
        if settling and parent.indices[settling.axis] in site.indices:
            settling = replace(settling, axis=site.indices.index(parent.indices[settling.axis]))
        else:
            settling = None
        family = Family(
            name,
            equations[0].body.dtype,
            site.indices,
            site.lower,
            site.upper,
            site.upper,
            equations,
            replace(parent.origin, name=""),
            partial=True,
            settling=settling,
        )
        # The guard comes from outside the ranges, so its reductions may have their names.
        self.families[name] = unshadowed(family)
        if source.family in self.circles and any(self.recurs(e.body, site.scope) for e in equations):
            circle = self.circles[source.family] | {name}
            self.circles.update(dict.fromkeys(circle, circle))
        return cell(family, site.indices)


def cannot_fail(root: Expr, domain: tuple[Affine, ...], program: Program, facts: Facts) -> bool:
    """Whether `root` may be evaluated anywhere on `domain`, whatever guards it stood under."""
    seen: set[tuple[Expr, tuple[Affine, ...]]] = set()

    def go(node: Expr, here: tuple[Affine, ...]) -> bool:
        if (node, here) in seen:
            return True
        seen.add((node, here))
        match node:
            case Check():
                return False
            case Read(name, subscripts):
                return not subscripts or (
                    name in program.arrays
                    and all(
                        isinstance(at, Affine)
                        and facts.holds(at - low, here)
                        and facts.holds(high - 1 - at, here)
                        for at, low, high in zip(subscripts, *box(program.arrays[name]), strict=True)
                    )
                )
            case Reduce(_, name, start, stop, body, where):
                if any(member.coefficient(name) for member in here):
                    return False
                inner = here + Range(name, start, stop).constraints()
                # A bound that is read from data could be anything, so the loop might never end.
                return not reads(start, stop) and go(body, inner) and go(where, inner)
        return all(go(child, here) for child in children(node))

    return go(root, domain)


def _guarded(guard: Expr, body: Expr) -> Expr:
    return body if guard == TRUE else build.select(guard, body, build.const(0, body.dtype))


def _covers(outer: Scope, inner: Scope) -> bool:
    return (
        outer.ranges == inner.ranges[: len(outer.ranges)]
        and set(outer.domain) <= set(inner.domain)
        and set(outer.guards) <= set(inner.guards)
    )


def _tests_data(condition: Expr) -> bool:
    """Whether a condition says nothing about indices, so that no proof of order can rest on it."""
    match condition:
        case Op(_, operands) if operands[0].dtype == "i64":
            return False
        case Op("not") | Select():
            return all(map(_tests_data, children(condition)))
    return True
