"""A block for each sequence, with the weights of the contractions in its step kept on the chip."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import replace

from einc.compiler.cuda.barriers import with_barriers
from einc.compiler.cuda.code import (
    LARGEST_BLOCK,
    SHARED_BYTES,
    SMALL,
    WARP,
    Code,
    Loop,
    Release,
    Spread,
    Statement,
    Team,
    When,
    statements,
)
from einc.compiler.cuda.drafts import UNIT, Draft, Schedule, Site, allocation
from einc.compiler.cuda.formulas import (
    at_most,
    both,
    clamped,
    largest,
    length,
    pieces,
    plus,
    quotient,
    rounded_up,
    times,
    volume,
)
from einc.compiler.cuda.housing import Housing
from einc.compiler.cuda.lookahead import prefetches
from einc.compiler.cuda.residents import Contraction, Resident
from einc.compiler.cuda.sums import always_needed, is_long
from einc.compiler.cuda.teams import Work, block_count, nests, over_lanes
from einc.compiler.cuda.translation import Translator, written_out_size
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Read, Reduce, integer
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Store
from einc.compiler.ir.traversal import free_indices, reads, replaced, walk

# The weights get half of a thread's registers, and a step that is larger than each of these takes some back.
_REGISTER_BYTES, _FEWER_BYTES, _LARGE_STEPS = 256, 64, (120, 160)
_MOST_OPERANDS = 8
_TERMS_FOR_A_THREAD = 32
_FEWEST_WEIGHTS = 512


def with_resident_weights(work: Work) -> Schedule | None:
    site, draft = work.site, Draft(work.site, "block")
    housing = Housing(draft, work.lanes, work.kept, alone=False)
    threads = draft.later("threads")
    team = Team(threads, "block")
    body = prefetches(site, Translator(draft, team).code(work.lanes.body))
    loops = [s for s in statements(body) if isinstance(s, Loop) and not s.unrolled]
    spreads = [s for loop in loops for s in statements(loop.body) if isinstance(s, Spread)]
    found = list(dict.fromkeys(each for spread in spreads for _, each in _contractions(site, spread)))
    operands = sum(len(each.weights) for each in found)
    if not 0 < operands <= _MOST_OPERANDS:
        return None
    wanted = [nest.cells for nest in nests(work, body)]
    wanted += [
        times(rounded_up(volume(c.rows), WARP), pieces(length(c.terms), _TERMS_FOR_A_THREAD)) for c in found
    ]
    draft.define(threads, clamped(rounded_up(largest(*wanted), WARP), WARP, LARGEST_BLOCK))
    housing.share(team, integer(1))
    budget = _REGISTER_BYTES - _FEWER_BYTES * bisect_left(_LARGE_STEPS, written_out_size(body))
    residents = {each: Resident(draft, each, threads, budget // operands) for each in found}
    needed = draft.size("needed", times(draft.shared_units, UNIT))
    for resident in residents.values():
        resident.cache(quotient(largest(SHARED_BYTES - needed, 0), operands))
    count = draft.size("lanes", volume(work.lanes.spans))
    blocks = block_count(draft, housing, count, integer(1), threads)
    placements = housing.settle(blocks, blocks, threads)
    *places, lanes = over_lanes(
        work.lanes, count, team, blocks, integer(1), _rewritten(site, body, residents)
    )
    code = (*places, *(s for resident in residents.values() for s in resident.load()), lanes)
    copies = [array.buffer for resident in residents.values() for array in resident.packed.values()]
    steps = (
        *(allocation(site, buffer) for buffer in copies),
        *(step for number, resident in enumerate(residents.values()) for step in resident.pack(number)),
        *draft.launch(with_barriers(code, draft.memories), team, blocks, threads, LARGEST_BLOCK),
        *(Release(buffer.name) for buffer in copies),
    )
    weights = plus(0, *(times(volume(each.rows), length(each.terms)) for each in found))
    return Schedule(
        "block",
        "a block for each sequence, with its weights in registers and shared memory",
        "{0:,} of {1} threads",
        draft.sizes,
        steps,
        (count, threads),
        placements,
        possible=both(at_most(needed, SHARED_BYTES), *(at_most(length(c.terms), SMALL) for c in found)),
        suits=at_most(_FEWEST_WEIGHTS, weights),
        needs=f"at least {_FEWEST_WEIGHTS} weights, and a state that fits in shared memory",
        drawbacks=(
            (
                build.any_of(resident.overflows for resident in residents.values()),
                "the weights do not all fit on the chip, so each block reads them again at every step",
            ),
        ),
    )


def _contractions(site: Site, spread: Spread) -> Iterator[tuple[Expr, Contraction]]:
    """Each with the condition under which it is computed, which is the same for all rows."""
    rows = {span.name for span in spread.spans}
    written = {s.array for s in statements(spread.body) if isinstance(s, Store)}
    if not all(map(_is_fixed, spread.spans)):
        return
    for condition, store in _stores(spread.body, TRUE):
        for node in always_needed(store.value) if rows.isdisjoint(free_indices(condition)) else ():
            if not (isinstance(node, Reduce) and is_long(node) and node.may_reorder(site.exact)):
                continue
            weights = tuple(
                cell
                for cell in always_needed(node.body)
                if isinstance(cell, Read)
                and site.is_given(cell)
                and all(isinstance(position, Affine) for position in cell.subscripts)
                and {node.index} < free_indices(cell) <= {node.index, *rows}
            )
            each = Contraction(spread.spans, node, weights)
            is_plain = node.where == TRUE and not any(isinstance(part, Reduce) for part in walk(node.body))
            # The only cells of this nest that it can read are those of its own row.
            is_ready = not any(c.array in written and rows & free_indices(c) for c in reads(node.body))
            if weights and is_plain and is_ready and _is_fixed(each.terms):
                yield from [(condition, each)] if node.reducer in ("sum", "max", "min") else []


def _stores(code: Code, condition: Expr) -> Iterator[tuple[Expr, Store]]:
    for statement in code:
        if isinstance(statement, Store):
            yield condition, statement
        elif isinstance(statement, When):
            yield from _stores(statement.body, both(condition, statement.condition))


def _is_fixed(span: Range) -> bool:
    return not (free_indices(span.start) or free_indices(span.stop) or reads(span.start, span.stop))


def _rewritten(site: Site, code: Code, residents: Mapping[Contraction, Resident]) -> Code:
    result: list[Statement] = []
    for statement in code:
        if isinstance(statement, When | Loop):
            statement = replace(statement, body=_rewritten(site, statement.body, residents))
        elif isinstance(statement, Spread):
            found = [pair for pair in dict.fromkeys(_contractions(site, statement)) if pair[1] in residents]
            result += (When(condition, residents[each].step()) for condition, each in found)
            totals: dict[Expr, dict[Expr, Expr]] = {condition: {} for condition, _ in found}
            for condition, each in found:
                totals[condition][each.node] = residents[each].total
            statement = replace(statement, body=_with_totals(statement.body, TRUE, totals))
        result.append(statement)
    return tuple(result)


def _with_totals(code: Code, condition: Expr, totals: Mapping[Expr, Mapping[Expr, Expr]]) -> Code:
    result: list[Statement] = []
    for statement in code:
        if isinstance(statement, Store):
            statement = replace(statement, value=replaced(statement.value, totals.get(condition, {})))
        elif isinstance(statement, When):
            inner = _with_totals(statement.body, both(condition, statement.condition), totals)
            statement = replace(statement, body=inner)
        result.append(statement)
    return tuple(result)
