"""A stage as plain loops in the order of one thread, with the storage that this order needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from einc.compiler.cuda.sums import runs_along
from einc.compiler.ir.expressions import Affine, Read, index
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Block, For, If, Store
from einc.compiler.ir.plan import Compute, Independent, Step, Time, computes
from einc.compiler.ir.traversal import reads
from einc.compiler.lower.bounds import Known, hull, shared_guard
from einc.compiler.lower.context import Context
from einc.compiler.lower.settling import settled_in
from einc.compiler.lower.storage import Kept, assign_storage


@dataclass(frozen=True)
class Lanes:
    """Each point of the box `spans` at which `guard` holds runs `body` on its own. There, `known` holds."""

    spans: tuple[Range, ...]
    guard: tuple[Affine, ...]
    known: Known
    body: Block


def lanes_of(context: Context, step: Step) -> Lanes:
    members = list(computes(step))
    axes, body = (step.indices, step.body) if isinstance(step, Independent) else ((), (step,))
    spans, known = _box(context, axes, members, Known())
    guard = shared_guard(context, members, known)
    return Lanes(spans, guard, known.given(guard), _steps(context, body, known.given(guard)))


def with_storage(context: Context, lanes: Lanes) -> tuple[Lanes, Mapping[str, Kept]]:
    block, kept = assign_storage(context, _nested(lanes.spans, lanes.body))
    for _ in lanes.spans:
        (loop,) = block
        assert isinstance(loop, For)
        block = loop.body
    return replace(lanes, body=block), kept


def whole_cells(context: Context, members: Sequence[Compute]) -> list[Read]:
    """The reads and writes of arrays that are stored whole."""
    stored = (Read(c.family, tuple(map(index, c.indices)), c.body.dtype) for c in members)
    cells = (*stored, *reads(*(compute.body for compute in members)))
    return [cell for cell in cells if cell.array not in context.internal]


def _box(
    context: Context, axes: Sequence[str], members: Sequence[Compute], known: Known
) -> tuple[tuple[Range, ...], Known]:
    """The axis that runs along memory comes last, so that neighbouring threads touch neighbouring cells."""
    cells = whole_cells(context, members)
    ordered = sorted(axes, key=lambda axis: runs_along(cells, axis) > 0)
    spans = tuple(hull(context, members, axis, known) for axis in ordered)
    for span in spans:
        known = known.inside(span)
    return spans, known


def _nested(spans: Sequence[Range], body: Block) -> Block:
    for span in reversed(spans):
        body = (For(*span, body),)
    return body


def _steps(context: Context, steps: Sequence[Step], known: Known) -> Block:
    return tuple(
        statement
        for step in steps
        for statement in _guarded(context, step, known, lambda inner: _step(context, step, inner))  # noqa: B023
    )


def _step(context: Context, step: Step, known: Known) -> Block:
    members = list(computes(step))
    match step:
        case Compute():
            return (Store(step.family, tuple(map(index, step.indices)), step.body),)
        case Time(name, reverse, body):
            span = hull(context, members, name, known)
            steps = _steps(context, body, known.inside(span))
            settled = settled_in(context, step, known)
            return (For(*span, steps, "reverse" if reverse else "forward", settled=settled),)
        case Independent(indices, body):
            spans, known = _box(context, indices, members, known)
            return _nested(spans, _guarded(context, step, known, lambda inner: _steps(context, body, inner)))


def _guarded(context: Context, step: Step, known: Known, body: Callable[[Known], Block]) -> Block:
    guard = shared_guard(context, list(computes(step)), known)
    return (If(guard, body(known.given(guard))),) if guard else body(known)
