"""How the lanes and steps of a linear recurrence are dealt out to blocks, warps and threads."""

from collections.abc import Iterable
from dataclasses import dataclass

from einc.compiler.cuda.code import (
    PROCESSORS,
    WARP,
)
from einc.compiler.cuda.drafts import Draft
from einc.compiler.cuda.formulas import (
    at_most,
    below,
    both,
    choose,
    clamped,
    largest,
    length,
    pieces,
    power_of_two,
    quotient,
    smallest,
    times,
    volume,
)
from einc.compiler.cuda.linear import Maps, Recurrence
from einc.compiler.cuda.lookahead import streams
from einc.compiler.cuda.serial import Lanes
from einc.compiler.cuda.sums import always_needed, runs_along
from einc.compiler.ir.expressions import Affine, Expr, Read
from einc.compiler.ir.traversal import reads
from einc.compiler.transform.editing import arithmetic
from einc.runtime.signature import ITEM_BYTES

WARPS = 8
# A thread's steps are written out, and their cells are held in its registers or its part of shared memory.
_MOST_TURNS, _BYTES_FOR_A_THREAD, _OPERATIONS_FOR_A_THREAD = 16, 192, 250
_BLOCKS, _FEWEST_TILES = 6, 4


@dataclass(frozen=True)
class Layout:
    """A block takes `width` lanes and one `segment` of their steps, a `tile` at a time.

    A thread takes `turns` steps in a row. Memory runs `across` the lanes, or else along time. The cells
    that it holds for its steps are those that the map `needs`, the `others` that it reads, and the `results`.
    """

    across: bool
    needs: tuple[Read, ...]
    others: tuple[Read, ...]
    results: tuple[Read, ...]
    turns: int
    lanes: Affine
    steps: Affine
    width: Affine
    warps: Affine
    tile: Affine
    whole: Affine
    groups: Affine
    segments: Affine
    segment: Affine


def layout_of(draft: Draft, lanes: Lanes, recurrence: Recurrence) -> Layout:
    site, time, maps, usual = draft.site, recurrence.loop.index, Maps(recurrence), recurrence.usual

    def loaded(values: Iterable[Expr]) -> tuple[Read, ...]:
        return tuple(c for c in always_needed(*values) if isinstance(c, Read) and streams(site, c, time))

    cells = [c for each in usual for c in (each.cell, *reads(each.value)) if c.array in site.whole]
    across = bool(lanes.spans) and runs_along(cells, lanes.spans[-1].name) > runs_along(cells, time)
    needs = loaded(maps.step)
    others = tuple(c for c in loaded(each.value for each in usual if not each.guard) if c not in needs)
    results = () if across else tuple(dict.fromkeys(c.cell for c in usual if c.cell.array in site.whole))
    held = sum(max(ITEM_BYTES[cell.dtype], 4) for cell in (*needs, *others, *results))
    operations = maps.length * maps.order + sum(arithmetic(each.value) for each in usual)
    most = min(_MOST_TURNS, _BYTES_FOR_A_THREAD // max(held, 1), _OPERATIONS_FOR_A_THREAD // operations)
    turns = 1 << max(most.bit_length() - 1, 0)

    count, steps = draft.size("lanes", volume(lanes.spans)), draft.size("steps", length(recurrence.main))
    # One block on most multiprocessors keeps the memory busy. Half a line is still read at full speed.
    enough = largest(quotient(PROCESSORS * 2, 3), 1)
    is_half = both(at_most(times(enough, WARP // 2), count), below(count, times(enough, WARP)))
    width = draft.small("width", choose(is_half, WARP // 2, power_of_two(count, WARP)) if across else 1)
    in_a_warp = times(quotient(WARP, width), turns)
    warps = draft.small("warps", clamped(pieces(steps, in_a_warp), 1, WARPS))
    tile, groups = draft.small("tile", times(warps, in_a_warp)), draft.size("groups", pieces(count, width))
    tiles = pieces(steps, tile)
    filling = choose(below(groups, enough), quotient(PROCESSORS * _BLOCKS, largest(groups, 1)), 1)
    at_least = smallest(quotient(PROCESSORS, largest(groups, 1)), quotient(tiles, 2))
    cuts = clamped(filling, 1, largest(quotient(tiles, _FEWEST_TILES), at_least))
    segment = draft.size("segment", times(largest(pieces(tiles, cuts), 1), tile))
    segments = draft.small("segments", pieces(steps, segment))
    whole = draft.size("whole", times(quotient(steps, tile), tile))
    return Layout(
        across,
        needs,
        others,
        results,
        turns,
        count,
        steps,
        width,
        warps,
        tile,
        whole,
        groups,
        segments,
        segment,
    )
