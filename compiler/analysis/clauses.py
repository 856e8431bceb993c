"""Makes each family's clauses disjoint, and total over its extent.

    u[i in 0..N] = a                   u[i in 0..1] = a
    u[i in 1..N] = b where c    =>     u[i in 1..N] = if c { b } else { a }

A cell of the extent that no clause defines gets a clause of zero.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.regions import Boxes, Domain, Regions, own_extent
from einc.compiler.analysis.wording import diagnostic, title
from einc.compiler.ir import build, traversal
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Expr, Reduce, Variable, index
from einc.runtime.errors import Diagnostic, error

# How many more pieces than clauses one family may have.
MOST_EXTRA_PIECES = 256


@dataclass(frozen=True)
class Coverage:
    """For each family, the domains that the user wrote, and those of the cells that were filled with zero."""

    written: Mapping[str, Sequence[Domain]]
    holes: Mapping[str, Sequence[Domain]]


@dataclass(frozen=True)
class _Layer:
    """The cells at which `clauses` count: the first, and each of the others where the filters before fail."""

    clauses: tuple[Equation, ...]
    pieces: Sequence[Domain]


def separate_clauses(program: Program, facts: Facts) -> tuple[Program, Coverage]:
    families, written, holes = {}, {}, {}
    for name, family in program.families.items():
        background, clauses = _split_background(family)
        own = replace(family, equations=clauses)
        regions = Regions(family.indices, facts)
        layers = _layers(own, regions)
        if not family.specialised:
            _refuse_hidden(own, layers, facts)
        written[name] = [clause.domain for clause in clauses]
        holes[name] = _holes(own, background, regions, facts)
        zero = build.const(0, family.dtype)
        equations = [Equation(name, hole, zero, family.origin.span) for hole in holes[name]]
        equations += (equation for layer in layers for equation in _equations(family, layer, regions))
        families[name] = replace(family, equations=tuple(equations))
    return replace(program, families=families), Coverage(written, holes)


def _split_background(family: Family) -> tuple[Domain | None, tuple[Equation, ...]]:
    """The cells that are zero unless a clause defines them, and the clauses."""
    # A size is tested before the run, so it needs a value even where its surroundings do not run.
    if not family.partial or (family.dtype == "i64" and not family.indices):
        return own_extent(family), family.equations
    match family.equations:
        case (first, *rest) if rest and first.span == family.origin.span and build.literal(first.body) == 0:
            return first.domain, tuple(rest)
    return None, family.equations


def _layers(family: Family, regions: Regions) -> list[_Layer]:
    boxes = Boxes(family)
    layers: dict[Equation, list[_Layer]] = {}
    extra = 0
    for clause in family.equations:
        above, bare = [], [clause.domain]
        for earlier in boxes.near(clause.domain):
            for place, layer in enumerate(layers.get(earlier, ())):
                if clause.where is not None:
                    shared = [piece for piece in layer.pieces if regions.overlap(piece, clause.domain)]
                    pieces = [regions.tidy((*piece, *clause.domain)) for piece in shared]
                    above += [_Layer((clause, *layer.clauses), pieces)] if pieces else []
                    for piece in shared:
                        bare = regions.subtract(bare, piece)
                    extra += len(pieces)
                rest = regions.subtract(layer.pieces, clause.domain)
                layers[earlier][place] = _Layer(layer.clauses, rest)
                extra += len(rest) - len(layer.pieces)
                _limit_pieces(family, extra + len(bare))
        layers[clause] = [*above, _Layer((clause,), bare)]
    return [layer for group in layers.values() for layer in group if layer.pieces]


def _holes(family: Family, background: Domain | None, regions: Regions, facts: Facts) -> list[Domain]:
    holes = [] if background is None or facts.is_empty(background) else [background]
    for clause in family.equations:
        holes = regions.subtract(holes, clause.domain)
        _limit_pieces(family, len(holes))
    return regions.join(holes)


def _limit_pieces(family: Family, count: int) -> None:
    if count > MOST_EXTRA_PIECES:
        raise error(
            Diagnostic(
                "limit",
                f"the clauses of {title(family)} cut it into more than {MOST_EXTRA_PIECES} extra pieces",
                family.origin.span,
                help="write one clause, and choose among the cases with `if`",
            )
        )


def _refuse_hidden(family: Family, layers: Sequence[_Layer], facts: Facts) -> None:
    # A clause that is unrolled has an equation for each step, and counts if any of them does.
    visible = {clause.span for layer in layers for clause in layer.clauses}
    for place, clause in enumerate(family.equations):
        if clause.span not in visible:
            later = [other for other in family.equations[place + 1 :] if other.where is None]
            hiding = [other for other in later if not facts.is_empty((*clause.domain, *other.domain))]
            notes = [("this later clause takes its place", other.span) for other in hiding[:3]]
            raise error(
                diagnostic(
                    family,
                    "hidden-clause",
                    f"this clause of {title(family)} never counts",
                    clause.span,
                    "all of its cells are defined again",
                    "where clauses overlap the later one wins: move this one below, or narrow the other",
                    notes,
                )
            )


def _equations(family: Family, layer: _Layer, regions: Regions) -> list[Equation]:
    body = build.const(0, family.dtype)
    for clause in reversed(layer.clauses):
        body = clause.body if clause.where is None else build.select(clause.where, clause.body, body)
    stops = [clause.until for clause in layer.clauses if clause.until is not None]
    until = _unshadowed(build.any_of(stops), family) if stops else None
    reverse = frozenset[int]().union(*(clause.reverse for clause in layer.clauses))
    body, span = _unshadowed(body, family), layer.clauses[0].span
    return [
        Equation(family.name, piece, body, span, reverse, None, until) for piece in regions.join(layer.pieces)
    ]


def _unshadowed(body: Expr, family: Family) -> Expr:
    """Rename reduction indices that hide the family's, which a check inside them may need."""

    def rename(node: Expr) -> Expr:
        if not isinstance(node, Reduce) or node.index not in family.indices:
            return node
        taken = traversal.free_indices(node).union(family.indices)
        name = traversal.fresh_name(node.index, taken.__contains__)
        new = {Variable(node.index): index(name)}
        term, where = (traversal.substitute(part, new) for part in (node.body, node.where))
        return replace(node, index=name, body=term, where=where)

    return traversal.rewrite(body, rename)
