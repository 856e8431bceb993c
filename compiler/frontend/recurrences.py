"""Definitions that read each other: elaborated again and again, until their types and extents settle.

A clause needs the type and shape of what it reads, and that may be its own family. So each pass works from
what the earlier ones found, and is taken back unless it found nothing new. While they are provisional, a
scalar may stand in for an array or a tuple, and an extent may be unknown.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from einc.compiler.frontend.clauses import Part, Stepping, parts_of
from einc.compiler.frontend.families import Family, as_list
from einc.compiler.frontend.indices import Index
from einc.compiler.frontend.limits import MAX_NESTED_RECURRENCES, RECURRENCE_COST
from einc.compiler.frontend.ordering import Definition, Group
from einc.compiler.frontend.outlines import MOST_PATIENT, Outline
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.sizes import Sizes
from einc.compiler.frontend.storage import needed_indices
from einc.compiler.frontend.values import List, Value, exists_at_run_time, number
from einc.grammar import tree
from einc.runtime.errors import EincError

Defined = dict[Definition, Mapping[str, Value]]
DefineOne = Callable[[Scope, tree.Statement], Mapping[str, Value]]


def seen_by(scope: Scope, definition: Definition, statement: tree.Statement, defined: Defined) -> Scope:
    sees = definition.sees[statement]
    return scope.with_names({name: defined[other][name] for name, other in sees.items() if other in defined})


@dataclass
class _Knowledge:
    outlines: dict[Definition, list[Sequence[Outline] | None]]
    kept: tuple[Index, ...] = ()
    patience: int = MOST_PATIENT

    def resolved(self, sizes: Sizes) -> "_Knowledge":
        outlines: dict[Definition, list[Sequence[Outline] | None]] = {
            definition: [clause and [each.resolved(sizes) for each in clause] for clause in clauses]
            for definition, clauses in self.outlines.items()
        }
        return replace(self, outlines=outlines)


@dataclass
class _Pass:
    scope: Scope
    group: Group
    defined: Defined
    families: dict[Definition, Family]
    lets: Defined = field(default_factory=dict)
    failures: list[EincError] = field(default_factory=list)

    def scope_of(self, definition: Definition, statement: tree.Statement) -> Scope:
        inside: dict[str, Value] = {}
        for name, other in definition.sees[statement].items():
            if other in self.families:
                inside[name] = self.families[other].seen_by(statement)
            elif other in self.group.definitions:
                # A `let` that has failed in this pass is still to be worked out.
                inside[name] = self.lets[other][name] if other in self.lets else number(False)
        return seen_by(self.scope, definition, statement, self.defined).with_names(inside)

    def run(self, define_one: DefineOne) -> None:
        units = [(each, statement) for each in self.group.definitions for statement in each.statements]
        units.sort(key=lambda unit: (unit[1].span.line, unit[1].span.column))
        for definition, statement in units:
            if isinstance(statement, tree.Clause) and statement.type:
                self.families[definition].declare(self.scope_of(definition, statement), statement)
        for definition, statement in units:
            try:
                self._elaborate(definition, statement, define_one)
            except EincError as failure:
                if failure.code == "limit" or not self.group.recursive:
                    raise
                self.failures.append(failure)

    def _elaborate(self, definition: Definition, statement: tree.Statement, define_one: DefineOne) -> None:
        scope = self.scope_of(definition, statement)
        if not isinstance(statement, tree.Clause):
            self.lets[definition] = define_one(scope, statement)
            return
        family = self.families[definition]
        interlocked = frozenset(scope.system.unfinished if self.group.is_interlocked else ())
        steps = Stepping(self.group.tested, family.kept, interlocked)
        parts = parts_of(scope, statement, family.clauses, steps)
        if not self.group.recursive and any(map(_is_compile_time, parts)):
            family.parts[statement] = parts
        else:
            family.record(statement, parts)


def _is_compile_time(part: Part) -> bool:
    return not exists_at_run_time(part.value)


def settle(scope: Scope, group: Group, defined: Defined, define_one: DefineOne) -> Defined:
    """The values of a group that holds a family."""
    system = scope.system
    unfinished, tolerant, patient = set(system.unfinished), system.tolerant, system.patient
    if group.recursive and system.nested_recurrences >= MAX_NESTED_RECURRENCES:
        message = f"recurrences are nested more than {MAX_NESTED_RECURRENCES} deep"
        raise scope.past_limit(
            message, group.definitions[0].statements[0].span, "make two of them one family"
        )
    scope.spend(RECURRENCE_COST * group.recursive, group.definitions[0].statements[0].span)
    system.depth += 1
    system.nested_recurrences += group.recursive
    try:
        return _settle(scope, group, defined, define_one)
    finally:
        system.depth -= 1
        system.nested_recurrences -= group.recursive
        system.unfinished, system.tolerant, system.patient = unfinished, tolerant, patient


def _settle(scope: Scope, group: Group, defined: Defined, define_one: DefineOne) -> Defined:
    system = scope.system
    members = [definition for definition in group.definitions if definition.clauses]
    known = _Knowledge({definition: [None] * len(definition.clauses) for definition in members})
    mark, unfinished, outer_tolerant = system.mark(), set(system.unfinished), system.tolerant
    strict = not group.recursive
    for _ in range(12 + 3 * sum(len(definition.statements) for definition in group.definitions)):
        system.rollback(mark)
        system.unfinished = set(unfinished)
        system.tolerant = outer_tolerant if strict else system.depth
        system.patient = system.patient and known.patience == MOST_PATIENT
        tolerated = system.tolerated
        families = {
            each: Family(scope, each.clauses, known.outlines[each], known.kept, known.patience)
            for each in members
        }
        attempt = _Pass(scope, group, defined, families)
        attempt.run(define_one)
        if not group.recursive and (listed := _listed(scope, families[members[0]])):
            return {members[0]: {families[members[0]].label: listed}}
        expressions = [expr for family in families.values() for expr in family.expressions()]
        found = _Knowledge(
            {definition: family.outlines for definition, family in families.items()},
            needed_indices(scope, [*expressions, *(index.value for index in known.kept)]),
            known.patience,
        )
        if strict and attempt.failures:
            raise _likeliest(attempt.failures)
        # Each pass finds anew which sizes are equal, and may keep another of them than the pass before.
        is_news = found != known and found.resolved(system.sizes) != known.resolved(system.sizes)
        if is_news and (group.recursive or any(family.consulted for family in families.values())):
            known = found
        elif known.patience and not all(family.is_resolved() for family in families.values()):
            known = _Knowledge(found.outlines, found.kept, known.patience - 1)
        elif not strict and not outer_tolerant and system.tolerated > tolerated and not attempt.failures:
            strict = True
        else:
            system.tolerant = outer_tolerant
            return _finish(attempt, found.kept)
    clause = members[0].clauses[-1]
    message = f"the type or shape of `{clause.name.name}` changes from one step to the next"
    raise scope.error(
        "shape-mismatch", message, clause.span, help="every step must give cells of the same shape"
    )


def _likeliest(failures: list[EincError]) -> EincError:
    """A range is often unknown only because of a fault in another clause."""
    return min(failures, key=lambda failure: failure.code == "unknown-range")


def _listed(scope: Scope, family: Family) -> List | None:
    parts = [part for parts in family.parts.values() for part in parts]
    culprit = next(filter(_is_compile_time, parts), None)
    if culprit is None:
        return None
    listed = as_list(parts)
    if listed is None:
        message = f"the cells of `{family.label}` are not numbers, so they exist only at compile time"
        help = "give it one axis and a literal range, to make it a list"
        raise scope.error("unsupported", message, culprit.clause.span, help=help)
    return listed


def _finish(attempt: _Pass, kept: tuple[Index, ...]) -> Defined:
    if attempt.failures:
        raise _likeliest(attempt.failures)
    for family in attempt.families.values():
        family.kept = kept
        family.check_resolved()
    return attempt.lets | {each: {family.label: family.finish()} for each, family in attempt.families.items()}
