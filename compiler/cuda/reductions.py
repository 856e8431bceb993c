"""A stage that is one equation with long reductions, each of which may get a kernel of its own.

That kernel sums parts of the terms. The equation then combines the parts, in a fixed order, so that the
same call gives the same bits.
"""

from dataclasses import dataclass, replace

from einc.compiler.cuda.code import PROCESSORS, WARP, Branch, Code, Release, Steps, When, assign
from einc.compiler.cuda.drafts import Array, Draft, Schedule, Site, allocation, plain_buffer
from einc.compiler.cuda.formulas import (
    below,
    choose,
    clamped,
    equal,
    largest,
    minus,
    numbered,
    pieces,
    quotient,
    smallest,
    times,
    volume,
)
from einc.compiler.cuda.products import TiledProduct
from einc.compiler.cuda.serial import Lanes
from einc.compiler.cuda.sums import Chain, Product, always_needed, is_shared, is_short, runs_along
from einc.compiler.cuda.teams import BUSY_THREADS, Work, by_teams
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Read, Reduce, index, integer
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Buffer, Store
from einc.compiler.ir.traversal import free_indices, reads, replaced
from einc.compiler.transform.editing import arithmetic

_TERMS_FOR_A_THREAD = 32
# So much may be done to each cell of a product by the kernel that sums it.
_LIGHT = 40
_PART = index("#part")


@dataclass(frozen=True)
class _Split:
    """After `steps`, `value` stands for the reduction. If `final`, they have done the whole stage."""

    buffer: Buffer
    sizes: Steps
    steps: Steps
    value: Expr
    parts: Affine
    is_product: bool
    final: Expr | None = None


def in_parts(work: Work) -> Schedule | None:
    site, lanes = work.site, work.lanes
    match lanes.body:
        case (Store() as store,) if store.array in site.whole:
            nodes = [node for node in always_needed(store.value) if is_shared(node, site.exact)]
        case _:
            return None
    splits: dict[Expr, _Split] = {}
    for number, node in enumerate(nodes):
        own = replace(site, name=f"{site.name}_{number}")
        axes = [span.name for span in lanes.spans if not is_short(span.start, span.stop)]
        product = None if any(map(free_indices, lanes.guard)) else Product.of(node, axes)
        if split := _product(own, lanes, store, node, product) if product else _plain(own, lanes, node):
            splits[node] = split
    if not splits:
        return None
    value = replaced(store.value, {node: split.value for node, split in splits.items()})
    whole = {**site.whole, **{split.buffer.name: split.buffer for split in splits.values()}}
    last = by_teams(
        Work(replace(site, whole=whole), replace(lanes, body=(replace(store, value=value),)), {}), "cell"
    )
    first = next(iter(splits.values()))
    steps = (
        *(step for split in splits.values() for step in (allocation(site, split.buffer), *split.steps)),
        *([Branch(first.final, (), last.steps)] if first.final else last.steps),
        *(Release(split.buffer.name) for split in splits.values()),
    )
    is_product = any(split.is_product for split in splits.values())
    return replace(
        last,
        kind="product" if is_product else "parts",
        title="a matrix product in tiles of 64 x 64" if is_product else last.title,
        detail=f"{'' if is_product else f'{last.detail}, '}with the terms in {{2}} part(s)",
        sizes=(*(step for split in splits.values() for step in split.sizes), *last.sizes),
        steps=steps,
        quoted=(*last.quoted, first.parts),
        drawbacks=(),
    )


def _product(site: Site, lanes: Lanes, store: Store, node: Reduce, product: Product) -> _Split:
    draft = Draft(site, "product")
    tiled = TiledProduct(draft, product, lanes.spans)
    rest = replaced(store.value, {node: Read("#sum", (), node.dtype)})
    final = equal(tiled.parts, 1) if arithmetic(rest) <= _LIGHT else None
    kept = choose(final, 0, tiled.parts) if final else tiled.parts
    parts = draft.use(plain_buffer(f"#{site.name}.parts", node.dtype, kept, volume(lanes.spans)))

    def finish(part: Affine, total: Expr) -> Code:
        partly = assign(parts(part, numbered(lanes.spans)), total)
        if not final:
            return (partly,)
        wholly = replace(store, value=replaced(store.value, {node: total}))
        return When(final, (wholly,)), When(below(1, tiled.parts), (partly,))

    steps = (Branch(build.inside(lanes.guard), tiled.launch(finish)),)
    return _Split(
        parts.buffer, draft.sizes, steps, _combined(node, parts, tiled.parts, lanes), tiled.parts, True, final
    )


def _plain(site: Site, lanes: Lanes, node: Reduce) -> _Split | None:
    chain, draft = Chain.of(node), Draft(site, "split")
    ends = [end for span in chain.spans for end in (span.start, span.stop)]
    if node.reducer.startswith("arg") or any(map(free_indices, ends)) or reads(*ends):
        return None
    terms, cells = draft.size("terms", volume(chain.spans)), largest(volume(lanes.spans), 1)
    team = WARP * 8 if not lanes.spans or runs_along(reads(chain.body), chain.spans[-1].name) > 0 else 1
    wanted = quotient(PROCESSORS * BUSY_THREADS, times(cells, team))
    count = draft.size("parts", clamped(wanted, 1, quotient(terms, team * _TERMS_FOR_A_THREAD)))
    share = draft.size("share", pieces(pieces(terms, count), WARP)) * WARP
    is_split = below(1, count)
    parts = Array(plain_buffer(f"#{site.name}.parts", node.dtype, choose(is_split, count, 0), cells))
    first = times(_PART, share)
    some = chain.flat(smallest(minus(terms, first), share), first)
    body = (assign(parts(_PART, numbered(lanes.spans)), some),)
    own = replace(lanes, spans=(Range("#part", integer(0), count), *lanes.spans), body=body)
    summing = by_teams(
        Work(replace(site, whole={**site.whole, parts.buffer.name: parts.buffer}), own, {}), "part"
    )
    steps = (Branch(is_split, (*summing.sizes, *summing.steps)),)
    return _Split(
        parts.buffer,
        draft.sizes,
        steps,
        choose(is_split, _combined(node, parts, count, lanes), node),
        count,
        False,
    )


def _combined(node: Reduce, parts: Array, count: Affine, lanes: Lanes) -> Reduce:
    return Reduce(node.reducer, "#part", integer(0), count, parts(_PART, numbered(lanes.spans)), TRUE)
