"""The general schedules: each lane of a stage goes to a thread, to a team within a block, or to the grid.

Between them they run any stage. The sizes at the call say how large a team is.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from einc.compiler.cuda.barriers import with_barriers
from einc.compiler.cuda.code import (
    BLOCK,
    LARGEST_BLOCK,
    PROCESSORS,
    RANK,
    THREAD,
    WARP,
    Code,
    Jointly,
    Let,
    Loop,
    Spread,
    Statement,
    Team,
    When,
    bind,
    expressions,
    name_of,
    statements,
)
from einc.compiler.cuda.drafts import Draft, Schedule, Site
from einc.compiler.cuda.formulas import (
    at_most,
    below,
    both,
    choose,
    clamped,
    largest,
    minus,
    pieces,
    plus,
    power_of_two,
    quotient,
    remainder,
    smallest,
    times,
    unflattened,
    volume,
)
from einc.compiler.cuda.housing import SLOT, TEAM, Housing
from einc.compiler.cuda.lookahead import loads_ahead, prefetches
from einc.compiler.cuda.serial import Lanes
from einc.compiler.cuda.sums import long_reductions, runs_along
from einc.compiler.cuda.translation import Translator
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Reduce, index, integer
from einc.compiler.ir.intervals import Range, of_sizes, upper_bounds
from einc.compiler.ir.traversal import free_indices, reads
from einc.compiler.lower.storage import Kept

# Threads for each multiprocessor that hide its waits, and blocks that even out its load.
BUSY_THREADS, _BLOCKS = 1024, 32
_SMALL_BLOCK, _THREAD_BLOCK = 128, 256
_SECTOR_CELLS = 8
_STATE_FOR_A_THREAD = 256
# A warp takes a step of up to this many cells sooner than two warps that must meet.
_WARP_CELLS = 96
_SCRATCH_BYTES = 2**32
# The meetings of a grid in one step take as long as this many cells of each thread.
_MEETING_CELLS = 40
_LONG = 4096


@dataclass(frozen=True)
class Work:
    """A stage with its storage."""

    site: Site
    lanes: Lanes
    kept: Mapping[str, Kept]


@dataclass(frozen=True)
class Nest:
    """At most how many `cells` are dealt out at once, and how many `terms` a thread adds up for each."""

    cells: Expr
    terms: Expr
    axes: int
    runs_along_memory: bool


def by_threads(work: Work, draft: Draft, only_if: Expr = TRUE) -> Schedule:
    team = Team(integer(1), "thread")
    housing = Housing(draft, work.lanes, work.kept, alone=True)
    body = loads_ahead(draft, Translator(draft, team).code(work.lanes.body))
    count = draft.size("lanes", volume(work.lanes.spans))
    few = power_of_two(quotient(count, PROCESSORS * 2), _THREAD_BLOCK)
    threads = draft.small("threads", largest(few, WARP)) if work.lanes.spans else integer(1)
    blocks = block_count(draft, housing, count, threads, threads)
    placements = housing.settle(blocks, times(blocks, threads), threads)
    code = over_lanes(work.lanes, count, team, blocks, threads, body)
    steps = draft.launch((When(only_if, code),), team, blocks, threads, _THREAD_BLOCK)
    idle = both(below(count, PROCESSORS * WARP), below(_LONG, _steps(body)))
    in_order = any(isinstance(s, Loop) and not s.unrolled for s in statements(body))
    return Schedule(
        "threads",
        "a thread for each lane, with the time loop inside" if in_order else "a thread for each cell",
        "{0:,} in all",
        draft.sizes,
        steps,
        (count,),
        placements,
        drawbacks=((idle, "too few threads have work, and each takes its steps one by one"),),
    )


def by_teams(work: Work, what: str) -> Schedule:
    draft = Draft(work.site, "teams")
    housing = Housing(draft, work.lanes, work.kept, alone=False)
    team = Team(draft.later("team"), "any")
    body = prefetches(work.site, Translator(draft, team).code(work.lanes.body))
    found = nests(work, body)
    count = draft.size("lanes", volume(work.lanes.spans))
    width = draft.size("width", largest(1, *(nest.cells for nest in found)))
    wanted = largest(
        _SECTOR_CELLS if any(nest.runs_along_memory for nest in found) else 1,
        quotient(PROCESSORS * BUSY_THREADS, largest(count, 1)),
        quotient(housing.team_bytes, _STATE_FOR_A_THREAD),
    )
    useful = choose(at_most(width, _WARP_CELLS), smallest(width, WARP), width)
    draft.define(team.size, power_of_two(draft.size("wanted", smallest(wanted, useful)), LARGEST_BLOCK))
    # Warps can meet only as a whole block.
    threads = draft.small("threads", choose(at_most(team.size, WARP), _SMALL_BLOCK, team.size))
    teams = draft.small("teams", quotient(threads, team.size))
    housing.share(team, teams)
    blocks = block_count(draft, housing, count, teams, threads)
    placements = housing.settle(blocks, times(blocks, teams), threads)
    code = with_barriers(over_lanes(work.lanes, count, team, blocks, teams, body), draft.memories)
    steps = draft.launch(code, team, blocks, threads, LARGEST_BLOCK)
    idle = both(
        below(times(count, 8), PROCESSORS), below(_LONG, times(_steps(body), pieces(width, team.size)))
    )
    return Schedule(
        "teams",
        f"a team of threads for each {what}",
        "{0:,} of {1} thread(s)",
        draft.sizes,
        steps,
        (count, team.size),
        placements,
        drawbacks=((idle, "a few blocks do all the work, so most of the GPU is idle"),),
    )


def by_the_grid(work: Work) -> Schedule | None:
    """One block on each multiprocessor, so that all run at once and can wait for each other."""
    draft = Draft(work.site, "grid")
    housing = Housing(draft, work.lanes, work.kept, alone=False)
    team = Team(draft.later("team"), "grid")
    body = Translator(draft, team).code(work.lanes.body)
    found = nests(work, body)
    if work.lanes.spans and not any(nest.axes > 1 or nest.terms != integer(0) for nest in found):
        return None
    count = draft.size("lanes", volume(work.lanes.spans))
    blocks = draft.small(
        "blocks", clamped(pieces(largest(1, *(n.cells for n in found)), WARP * 8), 1, PROCESSORS)
    )
    draft.define(team.size, blocks * LARGEST_BLOCK)
    placements = housing.settle(blocks, integer(1), integer(LARGEST_BLOCK))
    code = with_barriers(over_lanes(work.lanes, count, team, blocks, integer(1), body), draft.memories)

    def rounds(threads: Expr) -> Expr:
        return plus(0, *(times(pieces(n.cells, threads), plus(quotient(n.terms, 8), 1)) for n in found))

    in_a_block = times(rounds(integer(LARGEST_BLOCK)), pieces(count, PROCESSORS))
    return Schedule(
        "grid",
        "the whole grid on each step, with the time loop inside",
        "{0} blocks",
        draft.sizes,
        draft.launch(code, team, blocks, LARGEST_BLOCK, LARGEST_BLOCK),
        (blocks,),
        placements,
        suits=below(times(count, plus(rounds(team.size), _MEETING_CELLS)), in_a_block),
        needs="few lanes, and steps with work for many blocks",
    )


def block_count(draft: Draft, housing: Housing, lanes: Expr, teams: Expr, threads: Expr) -> Affine:
    affordable = quotient(_SCRATCH_BYTES, largest(housing.device_bytes(teams, threads), 1))
    return draft.small("blocks", smallest(pieces(lanes, teams), clamped(affordable, 1, PROCESSORS * _BLOCKS)))


def over_lanes(lanes: Lanes, count: Expr, team: Team, blocks: Expr, teams: Expr, body: Code) -> Code:
    """Each team takes lanes in turn. A block has `teams` of them."""
    places: dict[Affine, Expr]
    stride = times(blocks, teams)
    match team.kind:
        case "grid":
            places, stride = {RANK: plus(times(BLOCK, LARGEST_BLOCK), THREAD), TEAM: integer(0)}, integer(1)
        case "block":
            places = {RANK: THREAD, TEAM: BLOCK}
        case _:
            slot = quotient(THREAD, team.size)
            places = {RANK: remainder(THREAD, team.size), SLOT: slot, TEAM: plus(times(BLOCK, teams), SLOT)}
    lane = (*bind(unflattened(index("#lane"), lanes.spans)), When(build.inside(lanes.guard), body))
    names = (Let(name_of(place), value) for place, value in places.items())
    return *names, Loop(Range("#lane", TEAM, count), lane, stride)


def nests(work: Work, code: Code) -> list[Nest]:
    return list(_nests(work.site, code, work.lanes.spans))


def _nests(site: Site, code: Code, around: Sequence[Range]) -> Iterator[Nest]:
    for statement in code:
        match statement:
            case Spread(spans, body):
                parts = [part for inner in statements(body) for part in expressions(inner)]
                cells = [cell for cell in reads(*parts) if cell.array in site.whole and cell.subscripts]
                terms = (_longest(_span(node), (*around, *spans)) for node in long_reductions(*parts))
                along = runs_along(cells, spans[-1].name) > 0
                yield Nest(times(*(_longest(s, around) for s in spans)), plus(0, *terms), len(spans), along)
            case Jointly(store):
                for node in long_reductions(store.value, exact=site.exact):
                    if node.index != "#member":
                        cells = [
                            cell for cell in reads(node.body) if cell.array in site.whole and cell.subscripts
                        ]
                        along = runs_along(cells, node.index) > 0
                        yield Nest(_longest(_span(node), around), integer(0), 1, along)
            case Loop(span, body):
                yield from _nests(site, body, (*around, span))
            case When(_, body):
                yield from _nests(site, body, around)


def _span(node: Reduce) -> Range:
    return Range(node.index, node.start, node.stop)


def _longest(span: Range, around: Sequence[Range]) -> Expr:
    """A bound on the length of a range that the host can work out, or else a guess."""
    length = minus(span.stop, span.start)
    if not free_indices(length) and not reads(length):
        return largest(length, 0)
    bounds = of_sizes(upper_bounds(length, around))
    return largest(smallest(*bounds), 0) if bounds else integer(_SMALL_BLOCK)


def _steps(code: Sequence[Statement], around: Sequence[Range] = ()) -> Expr:
    """Roughly how many steps are taken one after another."""
    counts: list[Expr] = [integer(1)]
    for statement in code:
        if isinstance(statement, Loop) and not statement.unrolled:
            inner = _steps(statement.body, (*around, statement.span))
            counts.append(times(_longest(statement.span, around), inner))
        elif isinstance(statement, When):
            counts.append(_steps(statement.body, around))
    return largest(*counts)
