"""A block for each sequence, with the weights of its step kept on the chip.

    z[t, g] = sum[k](R[g, k] * h[t - 1, k])

A thread takes one row, or one part of a row, at every step, so its weights never change. The first are in
its registers and the next in shared memory. The rest come from a copy in which a warp's lie side by side.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from einc.compiler.cuda.barriers import with_barriers
from einc.compiler.cuda.code import (
    BLOCK,
    LARGEST_BLOCK,
    PROCESSORS,
    RANK,
    SHARED_BYTES,
    SMALL,
    THREAD,
    WARP,
    Code,
    Let,
    Loop,
    Memory,
    Release,
    Spread,
    Statement,
    Steps,
    Team,
    When,
    assign,
    bind,
    statements,
    written_out,
)
from einc.compiler.cuda.drafts import UNIT, Array, Draft, Schedule, Site, allocation, plain_buffer, units
from einc.compiler.cuda.formulas import (
    at_most,
    below,
    both,
    clamped,
    largest,
    length,
    minus,
    numbered,
    pieces,
    plus,
    quotient,
    remainder,
    rounded_up,
    smallest,
    times,
    unflattened,
    volume,
)
from einc.compiler.cuda.housing import Housing
from einc.compiler.cuda.lookahead import prefetches
from einc.compiler.cuda.sums import always_needed, combined, is_long, may_reorder
from einc.compiler.cuda.teams import Work, block_count, nests, over_lanes
from einc.compiler.cuda.translation import Translator, written_out_size
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Read, Reduce, index, integer
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Store
from einc.compiler.ir.traversal import free_indices, reads, replaced, walk
from einc.compiler.transform.editing import box
from einc.runtime.signature import ITEM_BYTES

# The weights get half of a thread's registers, or fewer where the rest of the step is large.
_REGISTER_BYTES, _FEWER_BYTES, _LARGE_STEP = 256, 192, 120
_MOST_OPERANDS = 8
# Terms go in groups with no test between them, and into several totals that do not wait for each other.
_GROUP, _QUAD = 8, 4
_TERMS_FOR_A_THREAD = 32
_FEWEST_WEIGHTS = 512
_WORKER, _TERM = index("#worker"), index("#term")


@dataclass(frozen=True)
class _Contraction:
    rows: tuple[Range, ...]
    node: Reduce
    weights: tuple[Read, ...]

    @property
    def terms(self) -> Range:
        return Range(self.node.index, self.node.start, self.node.stop)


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
    budget = _REGISTER_BYTES if written_out_size(body) <= _LARGE_STEP else _FEWER_BYTES
    residents = {each: _Resident(draft, each, threads, budget // operands) for each in found}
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


def _contractions(site: Site, spread: Spread) -> Iterator[tuple[Expr, _Contraction]]:
    """Each with the condition under which it is computed, which is the same for all rows."""
    rows = {span.name for span in spread.spans}
    written = {s.array for s in statements(spread.body) if isinstance(s, Store)}
    if not all(map(_is_fixed, spread.spans)):
        return
    for condition, store in _stores(spread.body, TRUE):
        for node in always_needed(store.value) if rows.isdisjoint(free_indices(condition)) else ():
            if not (isinstance(node, Reduce) and is_long(node) and may_reorder(node, site.exact)):
                continue
            weights = tuple(
                cell
                for cell in always_needed(node.body)
                if isinstance(cell, Read)
                and site.is_given(cell)
                and all(isinstance(position, Affine) for position in cell.subscripts)
                and {node.index} < free_indices(cell) <= {node.index, *rows}
            )
            each = _Contraction(spread.spans, node, weights)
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


def _rewritten(site: Site, code: Code, residents: Mapping[_Contraction, "_Resident"]) -> Code:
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


class _Resident:
    """A contraction, dealt out to *workers*: each has `share` terms of one row. A thread is one or more."""

    def __init__(self, draft: Draft, contraction: _Contraction, threads: Affine, budget: int) -> None:
        """Each operand may take `budget` bytes of registers."""
        self.draft, self.contraction, self.threads = draft, contraction, threads
        node, weights = contraction.node, contraction.weights
        terms = length(contraction.terms)
        self.rows = draft.small("rows", largest(pieces(volume(contraction.rows), WARP), 1)) * WARP
        self.parts = draft.small("parts", clamped(quotient(threads, self.rows), 1, pieces(terms, _GROUP)))
        self.share = draft.small("share", pieces(pieces(terms, self.parts), _GROUP)) * _GROUP
        self.workers = draft.small("workers", times(self.parts, self.rows))
        self.item_bytes = max(4, *(ITEM_BYTES[cell.dtype] for cell in weights))
        self.held = max(budget // (self.item_bytes * _GROUP), 1) * _GROUP
        self.registers = {cell: draft.registers(cell.array, cell.dtype, self.held) for cell in weights}
        self.packed = {
            cell: draft.use(plain_buffer(f"{held.buffer.name}.packed", cell.dtype, self.share, self.workers))
            for cell, held in self.registers.items()
        }
        self.totals = draft.registers("totals", node.dtype, _QUAD)
        self.done = draft.registers("done", "i64")()
        self.partial = draft.shared(
            plain_buffer(f"{self.totals.buffer.name}.parts", node.dtype, self.workers)
        )
        self.own = f"{self.totals.buffer.name}.row", f"{self.totals.buffer.name}.first"
        self.quads: Expr = integer(0)
        self.cached: dict[Read, Array] = {}

    def cache(self, room: Expr) -> None:
        """Takes up to that many bytes of shared memory for each operand."""
        fitting = quotient(room, self.threads * (_QUAD * self.item_bytes))
        self.quads = self.draft.small("quads", clamped(quotient(self.share - self.held, _QUAD), 0, fitting))
        for cell, held in self.registers.items():
            buffer = plain_buffer(f"{held.buffer.name}.cached", cell.dtype, self.quads, self.threads, _QUAD)
            self.draft.memories[buffer.name] = Memory(
                buffer, "thread", near=self.draft.reserve(units(buffer))
            )
            self.cached[cell] = Array(buffer)

    @property
    def overflows(self) -> Expr:
        on_chip = plus(times(self.quads, _QUAD), self.held)
        return build.any_of([below(self.threads, self.workers), below(on_chip, self.share)])

    @property
    def total(self) -> Expr:
        node = self.contraction.node
        part = self.partial(plus(times(index("#part"), self.rows), numbered(self.contraction.rows)))
        return Reduce(node.reducer, "#part", integer(0), self.parts, part, TRUE)

    def pack(self, number: int) -> Steps:
        draft = Draft(self.draft.site, f"pack{number}")
        copies: list[Statement] = []
        for cell, packed in self.packed.items():
            # With no step to take, the sizes need not agree.
            lower, upper = box(draft.site.context.program.arrays[cell.array])
            corners = zip(lower, cell.subscripts, upper, strict=True)
            exists = both(*(both(at_most(low, at), below(at, high)) for low, at, high in corners))
            value = build.select(exists, cell, build.const(0, cell.dtype))
            copies.append(assign(draft.use(packed.buffer)(_TERM, _WORKER), value))
        point = unflattened(index("#cell"), [_upto("#term", self.share), _upto("#worker", self.workers)])
        body = (*bind(point), *self._place(*self._row_and_first(_WORKER)), self._position(_TERM), *copies)
        cells, blocks = times(self.share, self.workers), PROCESSORS * 2
        first, stride = plus(BLOCK * LARGEST_BLOCK, THREAD), blocks * LARGEST_BLOCK
        code = (Loop(Range("#cell", first, cells), body, stride),)
        return draft.launch(code, Team(integer(1), "thread"), blocks, LARGEST_BLOCK, LARGEST_BLOCK)

    def load(self) -> Iterator[Statement]:
        """Before the first step."""
        quad, offset = index("#quad"), index("#offset")
        yield from bind(dict(zip(self.own, self._row_and_first(RANK), strict=True)))
        for cell, packed in self.packed.items():
            exists = both(below(RANK, self.workers), below(_TERM, self.share))
            value = build.select(exists, packed(_TERM, RANK), build.const(0, cell.dtype))
            yield written_out("#term", self.held, assign(self.registers[cell](_TERM), value))
            term = Let("#term", quad * _QUAD + offset + self.held)
            four = written_out("#offset", _QUAD, term, assign(self.cached[cell](quad, RANK, offset), value))
            yield Loop(_upto("#quad", self.quads), (four,))

    def step(self) -> Code:
        group, quad, offset, count = map(index, ("#group", "#quad", "#offset", "#count"))
        held = {cell: array(group * _GROUP + offset) for cell, array in self.registers.items()}
        from_registers = When(
            at_most((group + 1) * _GROUP, count),
            (
                written_out("#offset", _GROUP, *self._add(group * _GROUP + offset, offset, held)),
                assign(self.done, (group + 1) * _GROUP),
            ),
        )
        cached = {cell: array(quad, RANK, offset) for cell, array in self.cached.items()}
        quads = clamped(quotient(count - self.held, _QUAD), 0, self.quads)
        four = written_out("#offset", _QUAD, *self._add(quad * _QUAD + offset + self.held, offset, cached))
        on_chip = (
            written_out("#group", self.held // _GROUP, from_registers),
            Loop(_upto("#quad", quads), (four,)),
            assign(self.done, plus(self.done, times(quads, _QUAD))),
        )
        others = Loop(
            Range("#worker", RANK + self.threads, self.workers),
            self._work(self._row_and_first(_WORKER), ()),
            self.threads,
        )
        return (
            When(
                below(RANK, self.workers),
                (Let("#worker", RANK), *self._work(tuple(map(index, self.own)), on_chip), others),
            ),
        )

    def _work(self, place: Sequence[Expr], on_chip: Code) -> Code:
        node, terms = self.contraction.node, self.contraction.terms
        packed = {cell: array(_TERM, _WORKER) for cell, array in self.packed.items()}
        totals = [self.totals(n) for n in range(_QUAD)]
        body = (
            Let("#count", clamped(minus(terms.stop, index("#first")), 0, self.share)),
            assign(self.done, integer(0)),
            *(assign(total, build.identity(node.reducer, node.dtype)) for total in totals),
            *on_chip,
            Loop(Range("#term", self.done, index("#count")), self._add(_TERM, integer(0), packed)),
            assign(
                self.partial(_WORKER),
                reduce(lambda a, b: combined(node.reducer, a, b), list[Expr](totals)),
            ),
        )
        return *self._place(*place), When(below(index("#row"), volume(self.contraction.rows)), body)

    def _row_and_first(self, worker: Affine) -> tuple[Expr, Expr]:
        first = plus(times(quotient(worker, self.rows), self.share), self.contraction.terms.start)
        return remainder(worker, self.rows), first

    def _place(self, row: Expr, first: Expr) -> Code:
        return (
            Let("#row", row),
            Let("#first", first),
            *bind(unflattened(index("#row"), self.contraction.rows)),
        )

    def _position(self, term: Affine) -> Let:
        return Let(self.contraction.node.index, index("#first") + term)

    def _add(self, term: Affine, turn: Affine, weights: Mapping[Read, Read]) -> Code:
        node, total = self.contraction.node, self.totals(remainder(turn, _QUAD))
        value = replaced(node.body, dict[Expr, Expr](weights.items()))
        return self._position(term), assign(total, combined(node.reducer, total, value))


def _upto(name: str, stop: Expr) -> Range:
    return Range(name, integer(0), stop)
