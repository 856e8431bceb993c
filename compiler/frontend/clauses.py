"""One clause of a family: its indices, its body, and its `where` and `until`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from einc.compiler.frontend.elementwise import condition
from einc.compiler.frontend.filters import filtered
from einc.compiler.frontend.indices import Index, Pack, flattened
from einc.compiler.frontend.integers import fixed_extent
from einc.compiler.frontend.limits import FAMILY_COST
from einc.compiler.frontend.mentions import mentions, sole_reduction, until_bindings
from einc.compiler.frontend.ranges import Pins, declare, infer, unroll_over, unrolled, value_of
from einc.compiler.frontend.scope import Scope
from einc.compiler.frontend.system import Stoppable
from einc.compiler.frontend.values import Tuple, Value, exists_at_run_time, is_integer
from einc.compiler.frontend.vocabulary import BUILTINS
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Affine, Expr
from einc.compiler.ir.traversal import free_indices
from einc.grammar import tree
from einc.runtime.errors import Diagnostic


@dataclass(frozen=True)
class Part:
    """A clause, or one step of a clause that is unrolled. `scope` is that of its body.

    `stepping` names the indices with which it reads its recurrence at an offset. `inner` names the families
    that are defined inside its body, for some of its indices.
    """

    clause: tree.Clause
    binders: tuple[Index | Pack, ...]
    scope: Scope
    value: Value
    where: Expr | None
    until: Expr | None
    stepping: frozenset[str]
    inner: tuple[str, ...]

    @property
    def indices(self) -> list[Index]:
        return flattened(self.binders)


@dataclass(frozen=True)
class Stepping:
    """Of the recurrence round a clause: the names in each `until`, and its `outer` indices.

    `packs` has the number of axes of each `..rest` among those names, once that is known. Other clauses
    take turns with this one in defining the `interlocked` arrays.
    """

    names: frozenset[str]
    outer: tuple[Index, ...]
    interlocked: frozenset[str]
    packs: Mapping[str, int] = field(default_factory=dict)


def parts_of(scope: Scope, clause: tree.Clause, family: Sequence[tree.Clause], steps: Stepping) -> list[Part]:
    """Indices whose range nothing in the body gives are left without one."""
    mark = scope.system.mark()
    parts = unrolled(scope, lambda pins: _part(scope, clause, family, steps, pins))
    packs = {
        each.label: len(each.indices)
        for part in parts
        for each in part.binders
        if isinstance(each, Pack) and each.indices and each.label in steps.names
    }
    if not packs or steps.packs:
        return parts
    # What the step defined before it first used the pack needs those axes too.
    scope.system.rollback(mark)
    return parts_of(scope, clause, family, replace(steps, packs=packs))


def _part(
    outer: Scope, clause: tree.Clause, family: Sequence[tree.Clause], steps: Stepping, pins: Pins
) -> Part:
    outer.spend(FAMILY_COST, clause.span)
    system = outer.system
    first_use, first_draft = len(system.uses), len(system.drafts)
    scope, binders = outer, list[Index | Pack]()
    for slot in clause.slots:
        if isinstance(slot, tree.Ranged | tree.Rest) or (
            isinstance(slot, tree.Name) and not _is_position(scope, slot)
        ):
            scope, binder = declare(scope, slot, pins, reduced=False, earlier=flattened(binders))
            _check_new_index(scope, slot, binder, binders)
        else:
            binder = _position(scope, slot, family)
        binders.append(binder)
    for index in flattened(binders):
        if index.unrolled:
            index.orders = steps.interlocked
    if steps.names:
        scope = _stoppable(scope, clause, binders, steps)
    # The part of a range that is not affine filters the cells.
    exact = build.all_of(scope.around.guards[len(outer.around.guards) :])
    unfiltered = replace(scope, around=replace(scope.around, guards=outer.around.guards))
    body = clause.body
    where = None
    if isinstance(body, tree.Where) and not sole_reduction(body.body):
        (scope, where), body = filtered(scope, body.items), body.body
    value = scope.evaluate(body)
    for binder in binders:
        if isinstance(binder, Pack) and binder.indices is None and binder.may_be_empty:
            binder.indices = []
    indices = flattened(binders)
    if not exists_at_run_time(value):
        for index in indices:
            unroll_over(scope, index.value, None)
    infer(outer, indices, first_use, pins, reduced=False)
    added = islice(reversed(system.drafts.items()), len(system.drafts) - first_draft)
    inner = tuple(name for name, draft in added if len(draft.around.binders) > len(outer.around.binders))
    until = _until(unfiltered, clause, indices)
    offsets = [
        use.subscript for use in system.uses[first_use:] if use.array in system.unfinished and not use.bare
    ]
    for slot, binder in zip(clause.slots, binders, strict=True):
        if isinstance(slot, tree.Ranged) and isinstance(binder, Index):
            _refuse_counting_down(scope, slot, binder, offsets)
    stepping = frozenset[str]().union(*map(free_indices, offsets))
    # A filter that holds for these arguments is still one, so the clauses under it are not hidden.
    where = where if exact == TRUE else build.all_of([exact, where or TRUE])
    return Part(clause, tuple(binders), scope, value, where, until, stepping, inner)


def _until(scope: Scope, clause: tree.Clause, indices: Sequence[Index]) -> Expr | None:
    """The condition is tested whatever the filters say, and at the step before the clause's first too.

    So it shares no value with the body, and takes neither an unrolled index nor a range for granted.
    """
    if clause.until is None:
        return None
    named = [each for each in indices if each.label]
    scope = scope.with_names({each.label: value_of(each) for each in named if each.unrolled})
    for index in named:
        index.early_steps = 1
    scope, _ = filtered(scope, until_bindings(clause))
    test = condition(scope, scope.evaluate(clause.until), clause.until.span)
    for index in named:
        index.early_steps = 0
    return test


def _stoppable(scope: Scope, clause: tree.Clause, binders: Sequence[Index | Pack], steps: Stepping) -> Scope:
    for each in binders:
        if isinstance(each, Pack) and each.indices is None and each.label in steps.packs:
            scope.system.fill(each, [None] * steps.packs[each.label])
    ranged = [each for each, slot in zip(binders, clause.slots, strict=True) if isinstance(slot, tree.Ranged)]
    named = [each for each in binders if each.label]
    tested = [each for each in named if each.label in steps.names]
    own = Stoppable(tuple(ranged or named), (*steps.outer, *tested))
    return replace(scope, around=replace(scope.around, stoppable=(*scope.around.stoppable, own)))


def _is_position(scope: Scope, slot: tree.Name) -> bool:
    value = scope.names.find(slot.name)
    if value is None:
        return scope.home.has_const(slot.name) and is_integer(scope.evaluate(slot))
    # The length of a tuple of arrays is a tuple.
    integers = all(map(is_integer, value.fields)) if isinstance(value, Tuple) else is_integer(value)
    return (
        integers
        and next(level for level in scope.names if slot.name in level) is not scope.system.loose_inputs
    )


def _check_new_index(scope: Scope, slot: tree.Node, new: Index | Pack, earlier: list[Index | Pack]) -> None:
    if any(each.label == new.label for each in earlier):
        raise scope.error("duplicate-name", f"this clause names the index `{new.label}` twice", slot.span)
    if not (isinstance(slot, tree.Ranged) and isinstance(new, Index)) or mentions(slot.stop):
        return
    # A constant or a fixed size may well make a range empty, so only the literal text counts.
    start, stop = new.starts[0], new.stops[0]
    if (start.terms or not mentions(slot.start)) and new.owner and scope.sizes.never_negative(start - stop):
        help = f"to go backwards, write `{new.label} in rev(low..high)`"
        raise scope.error(
            "unknown-range", f"the range of `{new.label}` is always empty", slot.span, help=help
        )


def _refuse_counting_down(scope: Scope, slot: tree.Ranged, index: Index, offsets: Sequence[Affine]) -> None:
    """`g[t in T - 1..0] = f(g[t + 1])` has a cell when T is 0, so it is not quite always empty."""
    looks_ahead = any(each.terms == index.value.terms and each.constant > 0 for each in offsets)
    if not looks_ahead or mentions(slot.stop):
        return
    start, stop = index.starts[0], index.stops[0]
    from_a_size = start.terms and all(variable.is_size and factor > 0 for variable, factor in start.terms)
    # The last step of a backward pass is 0 or 1.
    if from_a_size and stop.constant <= 2:
        message = f"the range of `{index.label}` is empty, since a range counts upwards"
        help = f"to go backwards, write `{index.label} in rev(low..high)`"
        raise scope.error("unknown-range", message, slot.span, help=help)


def _position(scope: Scope, slot: tree.Expression, family: Sequence[tree.Clause]) -> Index:
    for mention in mentions(slot) if isinstance(slot, tree.Chain) else ():
        if not (scope.names.find(mention.name) or scope.home.find(mention.name) or mention.name in BUILTINS):
            message = f"`{mention.name}` is not defined here"
            help = "a new index stands alone in its slot, as in `h[t in 1..T] = f(h[t - 1])`"
            raise scope.error("unknown-name", message, mention.span, help=help)
    at = fixed_extent(scope, scope.evaluate(slot), "a position", slot.span)
    index = scope.system.index("", slot.span, at + 1)
    index.starts = [at]
    if (
        isinstance(slot, tree.Name)
        and slot.name not in scope.argument_sizes
        and not _bounds(slot.name, family)
    ):
        message = f"`{slot.name}` already names an integer, so this is one position, not an index"
        help = f"rename the index, or write `({slot.name})` if one position is meant"
        scope.system.warnings.append(Diagnostic("name-as-position", message, slot.span, help=help))
    return index


def _bounds(name: str, family: Sequence[tree.Clause]) -> bool:
    ranges = [slot for clause in family for slot in clause.slots if isinstance(slot, tree.Ranged)]
    return any(
        mention.name == name for slot in ranges for mention in mentions(slot.start) + mentions(slot.stop)
    )
