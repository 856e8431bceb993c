"""A family: how it looks to its readers, and its equations once its clauses have settled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from einc.compiler.frontend.annotations import Subject, as_element, declared_lengths, element_type
from einc.compiler.frontend.checks import agree
from einc.compiler.frontend.clauses import Part
from einc.compiler.frontend.elementwise import numeric
from einc.compiler.frontend.indices import Index, Pack, by_name, flattened
from einc.compiler.frontend.mentions import mentions
from einc.compiler.frontend.outlines import (
    MOST_PATIENT,
    Declared,
    Field,
    Outline,
    Reach,
    Survey,
    assembled,
    leaves,
)
from einc.compiler.frontend.overlaps import skip_hidden_cells
from einc.compiler.frontend.ranges import unresolved
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.sizes import ZERO, doubt
from einc.compiler.frontend.storage import check_rank
from einc.compiler.frontend.system import Draft, Piece
from einc.compiler.frontend.values import List, Numeric, Scalar, Type, Value, View, counted, describe
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Affine, Expr
from einc.compiler.ir.traversal import free_indices
from einc.grammar import tree

_FEW_CLAUSES = 32


class Family:
    """A family in one pass over its recurrence. `outlines` has what the passes so far have shown."""

    def __init__(
        self,
        scope: Scope,
        clauses: Sequence[tree.Clause],
        outlines: Sequence[Sequence[Outline] | None],
        kept: tuple[Index, ...],
        patience: int,
    ) -> None:
        self.scope = scope
        self.clauses = clauses
        self.outlines = list(outlines)
        self.kept = kept
        self.patience = patience
        self.declared: Mapping[Field, Declared] = {}
        self.parts: dict[tree.Clause, list[Part]] = {}
        self.names: dict[Field, str] = {}
        # Whether a clause took a range from the others.
        self.consulted = False
        self._first_sight: Value | None = None

    @property
    def label(self) -> str:
        return self.clauses[0].name.name

    def survey(self) -> Survey:
        system = self.scope.system
        return Survey(
            self.label, tuple(self.outlines), self.declared, system.sizes, system.depth, self.patience
        )

    def seen_by(self, reader: tree.Statement) -> Value:
        """Among very many clauses, what one of them adds is left for the next pass to see."""
        if len(self.clauses) <= _FEW_CLAUSES:
            return self._value(reader)
        self._first_sight = self._first_sight or self._value()
        return self._first_sight

    def _value(self, reader: tree.Statement | None = None) -> Value:
        survey = self.survey()
        own = next((n for n, clause in enumerate(self.clauses) if clause is reader), None)
        return assembled({field: self._view(survey, field, own) for field in survey.fields})

    def _view(self, survey: Survey, field: Field, own: int | None) -> Value:
        axes = survey.axes(field)
        shape = tuple(axis.extent for axis in axes)
        if own is not None:
            others = survey.axes(field, without=own)
            shape = tuple(min(a.extent, b.extent, key=doubt) for a, b in zip(axes, others, strict=True))
            axes = tuple(
                replace(b, extent=min(b.extent, a.extent, key=doubt), overhanging=a.overhanging)
                for a, b in zip(axes, others, strict=True)
            )
        type = survey.type(field)
        view = View(
            array=self._name(field),
            label=self._label(field),
            stored=type.dtype,
            type=type,
            shape=shape,
            axes=axes,
            span=self.clauses[0].name.span,
            leading=tuple(index.value for index in self.kept),
            spans=(None,) * len(self.kept),
        )
        return view if shape else Scalar(view.at(()), type.weak)

    def _label(self, field: Field) -> str:
        return ".".join([self.label, *map(str, field)])

    def _name(self, field: Field) -> str:
        if field not in self.names:
            system = self.scope.system
            self.names[field] = system.name(self._label(field), self.scope.outermost)
            system.unfinished.add(self.names[field])
        return self.names[field]

    def declare(self, scope: Scope, clause: tree.Clause) -> None:
        assert clause.type
        declared = dict(_declared(scope, clause.type, ()))
        if self.declared and declared != self.declared:
            raise scope.error("type-mismatch", f"`{self.label}` is declared with two types", clause.type.span)
        self.declared = declared

    def record(self, clause: tree.Clause, parts: list[Part]) -> None:
        number = self.clauses.index(clause)
        self.parts[clause] = parts
        for part in parts:
            self._borrow_ranges(part, number)
        outlines = [self._outline(part) for part in parts if _has_rank(part)]
        self.outlines[number] = outlines if len(outlines) == len(parts) else None

    def _borrow_ranges(self, part: Part, number: int) -> None:
        """An index that the body says nothing of takes the same axis of the other clauses."""
        if _has_rank(part) and all(index.stops for index in part.indices):
            return
        self.consulted = True
        survey = self.survey()
        first = survey.fields[0]
        axes = survey.axes(first, without=number)
        others = replace(survey, clauses=[each for n, each in enumerate(survey.clauses) if n != number])
        packs = [each for each in part.binders if isinstance(each, Pack) and each.indices is None]
        if len(packs) == 1 and (others.outlines or self.declared):
            _, body = next(leaves(part.value))
            count = (
                others.rank(first) - len(part.indices) - len(body.shape if isinstance(body, Numeric) else ())
            )
            self.scope.system.fill(packs[0], [None] * count)
        for index, axis in zip(part.indices, axes if _has_rank(part) else (), strict=False):
            only_base_cases = axis.pointwise and axis.extent == ZERO
            if index.name in part.stepping:
                only_base_cases = axis.pointwise or axis.extent == ZERO
            if not (index.stops or only_base_cases):
                index.stops = [axis.extent]

    def _outline(self, part: Part) -> Outline:
        sizes, depth = self.scope.sizes, self.scope.system.depth
        own = by_name(part.indices)

        def known(end: Affine) -> Affine | None:
            return None if doubt(end) >= depth else end

        def reach(index: Index) -> Reach:
            early = not any(map(sizes.never_negative, index.starts))
            needed = [own[name] for name in own if own[name] is index or _leads_to(name, index, own)]
            if not all(each.stops for each in needed):
                return Reach(None, early)
            return Reach(known(sizes.largest(index.value + 1, own)), early, pointwise=not index.label)

        fields = []
        for field, value in leaves(part.value):
            body = self._body(part, value)
            if any(name in own for length in body.shape for name in free_indices(length)):
                help = "give every row the same length, and leave the unused cells zero"
                message = f"the rows of `{self.label}` differ in length"
                raise part.scope.error("unsupported", message, part.clause.span, help=help)
            fields.append((field, body.type, tuple(Reach(known(length)) for length in body.shape)))
        return Outline(tuple(map(reach, part.indices)), tuple(fields))

    def _body(self, part: Part, value: Value) -> Numeric:
        return numeric(part.scope, value, f"a cell of `{self.label}`", part.clause.body.span)

    def expressions(self) -> Iterator[Expr]:
        """All that the family depends on."""
        for part in self._all_parts():
            yield from (part.where or TRUE, part.until or TRUE)
            yield from (bound for index in part.indices for bound in index.starts + index.stops)
            for _, value in leaves(part.value):
                body = self._body(part, value)
                yield from (body.at(tuple(index.value for index in self._fresh(body.shape))), *body.shape)
        yield from (n for each in self.declared.values() for n in each.extents or () if n is not None)

    def _fresh(self, shape: Sequence[Affine]) -> tuple[Index, ...]:
        return tuple(self.scope.system.index("", self.clauses[0].span, length) for length in shape)

    def _all_parts(self) -> list[Part]:
        return [part for clause in self.clauses for part in self.parts.get(clause, ())]

    def is_resolved(self) -> bool:
        survey = replace(self.survey(), patience=MOST_PATIENT)
        return all(
            doubt(axis.extent) < survey.depth for field in survey.fields for axis in survey.axes(field)
        ) and (None not in self.outlines)

    def check_resolved(self) -> None:
        depth = self.scope.system.depth
        for part in self._all_parts():
            for binder in part.binders:
                if isinstance(binder, Pack) and binder.indices is None:
                    raise unresolved(part.scope, f"..{binder.label}", binder.span)
            for index in part.indices:
                if not index.stops or max(map(doubt, index.starts + index.stops)) >= depth:
                    raise unresolved(part.scope, index.label or self.label, index.span)
        if not self.is_resolved():
            help = "start it from an array of that shape, or declare its type"
            message = f"cannot tell the shape of the cells of `{self.label}`"
            raise self.scope.error("unknown-range", message, self.clauses[0].span, help=help)

    def finish(self) -> Value:
        """Add the equations to the program."""
        scope, survey = self.scope, self.survey()
        if not survey.outlines:
            raise scope.error("unknown-range", f"`{self.label}` has no cells", self.clauses[0].span)
        for field in survey.fields:
            bodies = [(part, self._field_of(part, field)) for part in self._all_parts()]
            self._check_axes(survey, field, bodies)
            shape = tuple(axis.extent for axis in survey.axes(field))
            check_rank(len(self.kept) + len(shape), self.clauses[0].span)
            type = survey.type(field)
            pieces = tuple(self._piece(type, field, part, body, shape) for part, body in bodies)
            origin = scope.origin(self._label(field), self.clauses[0].name.span, len(self.kept))
            scope.system.drafts[self._name(field)] = Draft(
                type.dtype, origin, scope.around, self.kept, shape, pieces, specialised=self._is_specialised()
            )
        skip_hidden_cells(scope.system, self._all_parts())
        return self._value()

    def _is_specialised(self) -> bool:
        """Whether a caller has left fewer sizes in the ranges than their text has."""
        scope = self.scope
        if not (scope.around.calls or scope.system.specialised):
            return False
        written, left = set[object](), set[object]()
        for part in self._all_parts():
            labels = {binder.label for binder in part.binders}
            for slot, binder in zip(part.clause.slots, part.binders, strict=True):
                bounds = [bound for index in flattened([binder]) for bound in index.starts + index.stops]
                sizes = {v for bound in bounds for v, _ in scope.sizes.resolve(bound).terms if v.is_size}
                left |= sizes
                if binder.label and not isinstance(slot, tree.Ranged):
                    written.add(slot)
                else:
                    named = {mention.name for mention in mentions(slot)} - labels
                    written |= {name for name in named if scope.names.find(name)}
        return len(written) > len(left)

    def _field_of(self, part: Part, field: Field) -> Numeric:
        for own, value in leaves(part.value):
            if own == field or (field[: len(own)] == own and isinstance(value, Scalar)):
                return self._body(part, value)
        self.scope.system.blame(part.value, 1 + max(each[0] for each in self.survey().fields))
        message = f"this clause gives {describe(part.value)}, but another gives `{self._label(field)}`"
        raise part.scope.error("type-mismatch", message, part.clause.body.span)

    def _check_axes(self, survey: Survey, field: Field, bodies: list[tuple[Part, Numeric]]) -> None:
        """Every clause must have the family's rank, and bodies that are arrays must agree in shape."""
        scope, rank, declared = self.scope, survey.rank(field), survey.declaration(field)
        lengths = {axis: declared.extent(axis, rank) if declared else None for axis in range(rank)}
        if declared and declared.extents is not None and declared.open_rank is None:
            rank = len(declared.extents)
        for part, body in bodies:
            own = len(part.indices) + len(body.shape)
            if (own > rank or (body.shape and own < rank)) and not scope.system.tolerate():
                scope.system.blame(body, "axis")
                message = (
                    f"this clause gives `{self._label(field)}` {counted(own, 'axis')}, but it has {rank}"
                )
                raise scope.error("shape-mismatch", message, part.clause.span)
            for axis, length in enumerate(body.shape, len(part.indices)):
                message = (
                    f"this clause gives `{self._label(field)}` {{1}} along axis {axis}, but it has {{0}}"
                )
                fault = scope.diagnostic("shape-mismatch", message, part.clause.span)
                lengths[axis] = agree(scope, lengths[axis] or length, length, fault)

    def _piece(self, type: Type, field: Field, part: Part, body: Numeric, shape: tuple[Affine, ...]) -> Piece:
        clause = part.clause
        trailing = self._fresh(shape[len(part.indices) :])
        body = as_element(part.scope, body, type, Subject(f"`{self._label(field)}`", clause.body.span))
        expr = body.at(tuple(index.value for index in trailing[: len(body.shape)]))
        return Piece((*part.indices, *trailing), expr, clause.span, part.where, part.until)


def as_list(parts: Sequence[Part]) -> List | None:
    """A family of strings or functions, with one axis and each position defined, is a compile-time list."""
    items = {}
    for part in parts:
        if isinstance(part.value, Numeric) or len(part.indices) != 1 or part.where not in (None, TRUE):
            return None
        (index,) = part.indices
        if not index.stops or index.stops[0] - index.starts[0] != ZERO + 1:
            return None
        items[build.literal(index.starts[0])] = part.value
    return List(tuple(items[n] for n in range(len(items)))) if set(items) == set(range(len(items))) else None


def _has_rank(part: Part) -> bool:
    return not any(isinstance(binder, Pack) and binder.indices is None for binder in part.binders)


def _leads_to(name: str, index: Index, own: Mapping[str, Index]) -> bool:
    """Whether the range of `index` depends on the index `name`."""
    inner = {each for bound in index.starts + index.stops for each in free_indices(bound) if each in own}
    return name in inner or any(_leads_to(name, own[each], own) for each in inner)


def _declared(scope: Scope, node: tree.Type, field: Field) -> Iterator[tuple[Field, Declared]]:
    if isinstance(node, tree.TupleType):
        for number, item in enumerate(node.items):
            yield from _declared(scope, item, (*field, number))
    elif isinstance(node, tree.NamedType) or node.axes is None:
        yield field, Declared(element_type(scope, node if isinstance(node, tree.NamedType) else node.element))
    else:
        extents: list[Affine | None] = []
        open_rank = None
        for axis in node.axes:
            if isinstance(axis, tree.AnySize):
                extents.append(None)
            elif (lengths := declared_lengths(scope, axis)) is None:
                open_rank = len(extents)
            else:
                extents += [scope.sizes.extent([length]) for length in lengths]
        yield field, Declared(element_type(scope, node.element), tuple(extents), open_rank)
