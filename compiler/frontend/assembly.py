"""From drafts to a `Program`, once every range is known: domains, extents, sizes and readable index names."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from einc.compiler.frontend.indices import Index, age, by_name, flattened, label_of, projected
from einc.compiler.frontend.integers import unfailing
from einc.compiler.frontend.sizes import ZERO
from einc.compiler.frontend.system import Draft, Piece, System, conjunction
from einc.compiler.ir import build
from einc.compiler.ir.equations import Derivative, Equation, Family, Origin, Program
from einc.compiler.ir.expressions import FALSE, TRUE, Affine, Expr, Op, Reduce, index, size
from einc.compiler.ir.traversal import children, free_indices, fresh_name, rewrite, variables
from einc.runtime.errors import Span
from einc.runtime.signature import Structure


def assemble(
    system: System,
    name: str,
    span: Span,
    outputs: tuple[str, ...],
    result: Structure,
    prints: tuple[tuple[Structure, ...], ...],
) -> Program:
    assembler = _Assembler(system)
    families = {name: assembler.family(name, draft) for name, draft in system.drafts.items()}
    inputs = tuple(
        replace(each, shape=tuple(map(assembler.affine, each.shape))) for each in system.inputs.values()
    )
    batches = tuple(replace(each, size=assembler.affine(each.size)) for each in system.batches)
    checks = tuple(dict.fromkeys(system.checks))
    assembler.note_sizes(checks)
    return Program(
        name=name,
        span=span,
        inputs=inputs,
        families=assembler.size_families() | families,
        checks=checks,
        outputs=outputs,
        result=result,
        prints=prints,
        batch=batches,
        warnings=tuple(dict.fromkeys(system.warnings)),
        derivatives=tuple(_derivative(system, *names) for names in system.derivatives),
    )


def _derivative(system: System, result: str, of: str, by: str) -> Derivative:
    around, kept = (draft.around.binders, draft.kept) if (draft := system.drafts.get(by)) else ((), ())
    inside = (name for name, each in system.drafts.items() if each.around.binders[: len(around)] == around)
    return Derivative(result, of, by, tuple(map(system.drafts[result].kept.index, kept)), frozenset(inside))


class _Assembler:
    def __init__(self, system: System) -> None:
        self._system = system
        self._sizes = system.sizes
        self._used: set[str] = set()
        self._closed = cache(self._close)

    def affine(self, value: Affine, names: Mapping[str, str] | None = None) -> Affine:
        """With one name for equal sizes, and indices renamed."""
        values = {
            variable: self._closed(variable.name) if variable.is_size else index((names or {})[variable.name])
            for variable, _ in value.terms
        }
        final = value.substitute(values)
        self.note_sizes([final])
        return final

    def note_sizes(self, expressions: Iterable[Expr]) -> None:
        self._used.update(
            variable.name for expr in expressions for variable in variables(expr) if variable.is_size
        )

    def _close(self, name: str) -> Affine:
        entry = self._sizes.table[name]
        if entry.definition is not None and free_indices(entry.definition):
            return self._sizes.resolve(self._largest(entry.definition))
        return self._sizes.resolve(size(name))

    def _largest(self, expr: Expr, over: Mapping[str, Index] | None = None) -> Affine:
        """A size that `expr` does not pass, wherever its indices lie."""
        sizes, indices = self._sizes, over or self._system.indices
        match expr:
            case Affine():
                bound = sizes.largest(expr, indices)
                return bound.substitute({v: self._closed(v.name) for v, _ in bound.terms})
            case Op("max" | "min" as name, operands):
                return (sizes.maximum if name == "max" else sizes.minimum)(map(self._largest, operands))
        expr = unfailing(self._system, expr)
        while names := free_indices(expr):
            inner = indices[max(names, key=age)]
            expr = Reduce("max", inner.name, inner.starts[0], inner.stops[0], expr, TRUE)
        # With no terms, the largest is the least i64, which could not be negated or added to.
        return sizes.of(build.op("max", expr, ZERO))

    def size_families(self) -> dict[str, Family]:
        found: dict[str, Family] = {}
        while pending := sorted(self._used.difference(found, self._system.inputs, self._system.drafts)):
            for name in pending:
                entry = self._sizes.table[name]
                assert entry.definition is not None
                if free_indices(entry.definition):
                    body: Expr = self.affine(size(name))
                elif entry.kind == "data":
                    (body,) = self._renamed([entry.definition], {})
                else:
                    # The checks that make sizes equal use these definitions, so they stay as they are.
                    self.note_sizes([body := entry.definition])
                equation = Equation(name, (), body, entry.span)
                found[name] = Family(
                    name, "i64", (), (), (), (), (equation,), Origin(entry.label, entry.span)
                )
        return dict(sorted(found.items(), key=lambda item: self._sizes.table[item[0]].age))

    def family(self, name: str, draft: Draft) -> Family:
        surrounding = flattened(draft.around.binders)
        outer = by_name(surrounding)
        enclosing = [c for c in projected(surrounding, draft.kept) if not self._is_evident(c)]
        lower = [self._lowest([each], outer) for each in draft.kept]
        shape = [self._sizes.extent([self._largest(each.value + 1, outer)]) for each in draft.kept]
        upper = list(shape)
        every = outer | by_name(each for piece in draft.pieces for each in piece.indices)
        for axis, length in enumerate(draft.shape):
            along = [piece.indices[axis] for piece in draft.pieces]
            shape.append(self._sizes.extent([self._largest(length, outer)]))
            upper.append(
                self._sizes.extent([shape[-1], *(self._largest(each.value + 1, every) for each in along)])
            )
            lower.append(self._lowest(along, every))
        own_shape = shape[len(draft.kept) :]
        pieces = list(draft.pieces)
        partial = bool(surrounding)
        if partial and not any(self._covers(piece, own_shape) for piece in pieces):
            box = tuple(self._system.index("", draft.origin.span, length) for length in own_shape)
            pieces.insert(0, Piece(box, build.const(0, draft.dtype), draft.origin.span))
        indices = _index_names(draft)
        return Family(
            name=name,
            dtype=draft.dtype,
            indices=indices,
            lower=tuple(map(self.affine, lower)),
            upper=tuple(map(self.affine, upper)),
            shape=tuple(map(self.affine, shape)),
            equations=tuple(self._equation(name, draft, piece, indices, enclosing) for piece in pieces),
            origin=replace(draft.origin, binders=_binders(draft)),
            partial=partial,
            required=draft.required,
            specialised=draft.specialised,
        )

    def _is_evident(self, constraint: Affine) -> bool:
        return not free_indices(constraint) and self._sizes.never_negative(constraint)

    def _lowest(self, along: Sequence[Index], over: Mapping[str, Index]) -> Affine:
        return self._sizes.minimum([ZERO, *(-self._largest(-each.value, over) for each in along)])

    def _covers(self, piece: Piece, shape: Sequence[Affine]) -> bool:
        sizes = self._sizes
        return piece.where is None and all(
            all(not free_indices(start) and sizes.never_negative(-start) for start in each.starts)
            and all(
                not free_indices(stop) and sizes.extent([stop]) == sizes.resolve(length)
                for stop in each.stops
            )
            for each, length in zip(piece.indices, shape, strict=True)
        )

    def _equation(
        self, name: str, draft: Draft, piece: Piece, indices: tuple[str, ...], enclosing: list[Affine]
    ) -> Equation:
        axes = (*draft.kept, *piece.indices)
        names = {each.name: final for each, final in zip(axes, indices, strict=True)}
        constraints = enclosing + [constraint for each in piece.indices for constraint in each.constraints]
        reached = conjunction([*self._within_lengths(axes), *draft.around.guards])
        zero = build.const(0, draft.dtype)
        body, where, until = self._renamed(
            [
                piece.body if piece.body == zero else build.select(reached, piece.body, zero),
                build.select(reached, piece.where, FALSE) if piece.where else TRUE,
                build.select(reached, piece.until, TRUE) if piece.until else TRUE,
            ],
            names,
        )
        return Equation(
            family=name,
            domain=tuple(dict.fromkeys(self.affine(constraint, names) for constraint in constraints)),
            body=body,
            span=piece.span,
            reverse=frozenset(axis for axis, each in enumerate(axes) if each.reverse),
            where=where if piece.where else None,
            until=until if piece.until else None,
        )

    def _within_lengths(self, axes: Sequence[Index]) -> Iterator[Expr]:
        """An axis whose length varies is stored at its largest. Nothing runs in the cells past its end."""
        for each in axes:
            for stop in () if each.exact else each.stops:
                end = self._sizes.spelled_out(stop)
                if end != stop and free_indices(end) <= by_name(axes).keys():
                    yield build.op("lt", each.value, unfailing(self._system, end))

    def _renamed(self, expressions: list[Expr], names: Mapping[str, str]) -> list[Expr]:
        every = {**names, **_reduction_names(expressions, set(names.values()))}

        def rule(node: Expr) -> Expr:
            if isinstance(node, Affine):
                return self.affine(node, every)
            return replace(node, index=every[node.index]) if isinstance(node, Reduce) else node

        return [rewrite(expr, rule) for expr in expressions]


def _binders(draft: Draft) -> tuple[frozenset[str], ...]:
    own = zip(*(piece.indices for piece in draft.pieces), strict=True)
    return tuple(frozenset(each.name for each in along) for along in (*zip(draft.kept), *own))


def _index_names(draft: Draft) -> tuple[str, ...]:
    labels = [each.label for each in draft.kept]
    for along in zip(*(piece.indices for piece in draft.pieces), strict=True):
        labels.append(next((each.label for each in reversed(along) if each.label), ""))
    names: list[str] = []
    for label in labels:
        spare = next((letter for letter in "ijkl" if letter not in labels and letter not in names), "i")
        names.append(fresh_name(label or spare, names.__contains__))
    return tuple(names)


def _reduction_names(expressions: list[Expr], taken: set[str]) -> dict[str, str]:
    """The user's name for each reduction's index, unless the family or a reduction inside it has it."""
    inside: dict[str, set[str]] = {}
    bound: dict[int, frozenset[str]] = {}

    def indices_bound_in(node: Expr) -> frozenset[str]:
        if id(node) not in bound:
            found = frozenset[str]().union(*map(indices_bound_in, children(node)))
            if isinstance(node, Reduce):
                inside.setdefault(node.index, set()).update(found)
                found |= {node.index}
            bound[id(node)] = found
        return bound[id(node)]

    for expr in expressions:
        indices_bound_in(expr)
    names: dict[str, str] = {}
    for name, inner in inside.items():
        outer = {other for other in names if name in inside[other]}
        avoided = taken.union(names[each] for each in inner | outer if each in names)
        names[name] = fresh_name(label_of(name), avoided.__contains__)
    return names
