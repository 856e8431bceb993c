"""Where each read happens: the points of an equation's domain, its reductions and its branches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from einc.compiler.analysis.formulas import ALWAYS, Formula, all_of, any_of, conjuncts, negate
from einc.compiler.analysis.terms import LARGEST_INDEX, Terms
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Check, Const, Expr, Op, Read, Reduce, Select, Variable, index

# The variables that stand for reduction indices which cannot go by their own names.
_Renaming: TypeAlias = frozenset[tuple[Variable, Affine]]


@dataclass(frozen=True, eq=False)
class Site:
    """`read` takes the cell at `position` wherever `guard` holds.

    Both are over the indices of the family and of the reductions around the read, so the reader's own
    position is its family's indices.
    """

    family: Family
    equation: Equation
    read: Read
    guard: Formula
    position: tuple[Affine, ...]

    def cell_of(self, family: Family) -> dict[Variable, Affine]:
        """What the indices of the family that is read stand for here."""
        return dict(zip(map(Variable, family.indices), self.position, strict=True))

    @property
    def own_position(self) -> tuple[Affine, ...]:
        return tuple(map(index, self.family.indices))

    def steps_back(self, read_axis: int, own_axis: int, reverse: bool) -> Affine:
        distance = index(self.family.indices[own_axis]) - self.position[read_axis]
        return -distance if reverse else distance


@dataclass(frozen=True)
class _Path:
    guard: Formula
    bound: frozenset[str]

    def given(self, condition: Formula) -> "_Path":
        return _Path(all_of((self.guard, condition)), self.bound)


def all_sites(program: Program, terms: Terms) -> list[Site]:
    return [
        site
        for family in program.families.values()
        for equation in family.equations
        for site in sites(family, equation, terms)
    ]


def until_sites(program: Program, terms: Terms) -> list[Site]:
    return [
        site
        for equation in program.equations
        if equation.until is not None
        for site in sites(program.families[equation.family], equation, terms, equation.until)
    ]


def sites(family: Family, equation: Equation, terms: Terms, root: Expr | None = None) -> list[Site]:
    """The reads of the equation's body, or of another expression over its domain."""
    root = equation.body if root is None else root
    start = _Path(all_of(equation.domain), frozenset(family.indices))
    arrivals: dict[int, dict[_Renaming, list[_Path]]] = {id(root): {frozenset(): [start]}}
    found = []
    for node in _parents_first(root):
        # These hold no read, and are shared by so many that merging their paths would be dear.
        for renaming, paths in () if isinstance(node, Affine | Const) else arrivals.pop(id(node)).items():
            path = _merge(paths)
            if isinstance(node, Read):
                subscripts = [_renamed(subscript, renaming) for subscript in node.subscripts]
                guard = all_of((path.guard, *(_passed(subscript, terms) for subscript in subscripts)))
                position = tuple(_position(subscript, terms) for subscript in subscripts)
                found.append(Site(family, equation, node, guard, position))
            for child, names, onward in _steps(node, renaming, path, terms):
                used = frozenset(pair for pair in names if pair[0] in traversal.variables(child))
                arrivals.setdefault(id(child), {}).setdefault(used, []).append(onward)
    return found


def _parents_first(root: Expr) -> list[Expr]:
    """Each node after all of its parents, and otherwise from left to right."""
    order: list[Expr] = []
    seen = {id(root)}
    stack = [(root, reversed(traversal.children(root)))]
    while stack:
        child = next((child for child in stack[-1][1] if id(child) not in seen), None)
        if child is None:
            order.append(stack.pop()[0])
        else:
            seen.add(id(child))
            stack.append((child, reversed(traversal.children(child))))
    return order[::-1]


def _merge(paths: Sequence[_Path]) -> _Path:
    """A shared node is evaluated where any of the paths to it is taken."""
    first = paths[0]
    if all(path is first for path in paths):
        return first
    guards = [conjuncts(path.guard) for path in paths]
    shared = set(guards[0]).intersection(*guards)
    bound = first.bound.union(*(path.bound for path in paths))
    # As when a condition and its branches read the same cell.
    if widest := next((p for p, guard in zip(paths, guards, strict=True) if len(guard) == len(shared)), None):
        return _Path(widest.guard, bound)
    rests = dict.fromkeys(all_of(part for part in guard if part not in shared) for guard in guards)
    either = ALWAYS if any(negate(rest) in rests for rest in rests) else any_of(rests)
    guard = all_of((*(part for part in guards[0] if part in shared), either))
    return _Path(guard, bound)


def _steps(
    node: Expr, renaming: _Renaming, path: _Path, terms: Terms
) -> Iterator[tuple[Expr, _Renaming, _Path]]:
    match node:
        case Select(condition, then, otherwise):
            taken = terms.condition(_renamed(condition, renaming))
            yield condition, renaming, path
            yield then, renaming, path.given(taken)
            yield otherwise, renaming, path.given(negate(taken))
        case Check(condition, value):
            passed = terms.condition(_renamed(condition, renaming))
            yield condition, renaming, path
            yield value, renaming, path.given(passed)
            yield from ((quoted, renaming, path.given(negate(passed))) for quoted in node.quoted)
        case Reduce():
            yield node.start, renaming, path
            yield node.stop, renaming, path
            renaming, path = _enter(node, renaming, path, terms)
            yield node.where, renaming, path
            yield node.body, renaming, path.given(terms.condition(_renamed(node.where, renaming)))
        case _:
            yield from ((child, renaming, path) for child in traversal.children(node))


def _enter(node: Reduce, renaming: _Renaming, path: _Path, terms: Terms) -> tuple[_Renaming, _Path]:
    start, stop = (_position(_renamed(bound, renaming), terms) for bound in (node.start, node.stop))
    name = traversal.fresh_name(node.index, path.bound.__contains__)
    is_modest = all(_is_modest_bound(_renamed(bound, renaming), terms) for bound in (node.start, node.stop))
    own = index(name) if is_modest else terms.wide_index(name)
    inner = {variable: value for variable, value in renaming if variable != Variable(node.index)}
    if own != index(node.index):
        inner[Variable(node.index)] = own
    guard = all_of((path.guard, own - start, stop - own - 1))
    return frozenset(inner.items()), _Path(guard, path.bound | {name})


def _renamed(expr: Expr, renaming: _Renaming) -> Expr:
    return traversal.substitute(expr, dict(renaming)) if renaming else expr


def _is_modest(value: Affine, terms: Terms) -> bool:
    return all(terms.meaning(variable).magnitude <= LARGEST_INDEX for variable, _ in value.terms)


def _is_modest_bound(bound: Expr, terms: Terms) -> bool:
    if isinstance(bound, Op) and bound.name in ("min", "max"):
        return all(_is_modest_bound(operand, terms) for operand in bound.operands)
    return _is_modest(_position(bound, terms), terms)


def _position(expr: Expr, terms: Terms) -> Affine:
    # An affine position that is shown to lie in an array is right even if its terms wrap on the way.
    return expr if isinstance(expr, Affine) and _is_modest(expr, terms) else terms.value(expr)


def _passed(subscript: Expr, terms: Terms) -> Formula:
    """The conditions of the checks that a subscript cannot be computed without."""
    conditions, seen, stack = [], set[int](), [subscript]
    while stack:
        node = stack.pop()
        if id(node) not in seen and node.dtype == "i64":
            seen.add(id(node))
            if isinstance(node, Check):
                conditions.append(terms.condition(node.condition))
                stack.append(node.value)
            elif isinstance(node, Op):
                stack += node.operands
    return all_of(conditions)
