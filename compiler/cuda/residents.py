"""A contraction whose weights stay with the threads of a block.

    z[t, g] = sum[k](R[g, k] * h[t - 1, k])

A thread takes the same terms of the same few rows at every step, so its weights never change, and each cell
of `h` that it loads serves several of them. The first weights are in its registers and the next in shared
memory. The rest come from a copy in which a warp's lie side by side.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from einc.compiler.cuda.code import (
    BLOCK,
    LARGEST_BLOCK,
    PROCESSORS,
    RANK,
    THREAD,
    WARP,
    Code,
    Let,
    Loop,
    Memory,
    Statement,
    Steps,
    Team,
    When,
    assign,
    bind,
    written_out,
)
from einc.compiler.cuda.drafts import Array, Draft, plain_buffer, units
from einc.compiler.cuda.formulas import (
    apply,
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
    smallest,
    times,
    unflattened,
    volume,
)
from einc.compiler.cuda.sums import combined
from einc.compiler.ir import build
from einc.compiler.ir.expressions import TRUE, Affine, Expr, Read, Reduce, index, integer
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.traversal import replaced
from einc.compiler.transform.editing import cell_or_zero
from einc.runtime.signature import ITEM_BYTES

# The widest load takes this many cells.
_QUAD = 4
_MOST_BANDS, _FEWEST_HELD, _FEWEST_TERMS = 4, 8, 8
_WORKER, _TERM, _BAND, _COUNT = map(index, ("#worker", "#term", "#band", "#count"))
_QUAD_START = index("#quad") * _QUAD


@dataclass(frozen=True)
class Contraction:
    rows: tuple[Range, ...]
    node: Reduce
    weights: tuple[Read, ...]

    @property
    def terms(self) -> Range:
        return Range(self.node.index, self.node.start, self.node.stop)


class Resident:
    """Dealt out to *workers*: each has `share` terms of one row in every band. A thread is one or more."""

    def __init__(self, draft: Draft, contraction: Contraction, threads: Affine, budget: int) -> None:
        """Each operand may take `budget` bytes of registers."""
        self.draft, self.contraction, self.threads = draft, contraction, threads
        node, weights = contraction.node, contraction.weights
        self.item_bytes = max(4, *(ITEM_BYTES[cell.dtype] for cell in weights))
        room = budget // self.item_bytes
        self.bands = _MOST_BANDS if room >= _MOST_BANDS * _FEWEST_HELD else 1
        self.held = max(room // (self.bands * _QUAD), 1) * _QUAD
        terms, self.rows = length(contraction.terms), volume(contraction.rows)
        self.band = draft.small("band", largest(pieces(self.rows, self.bands * 8), 1)) * 8
        parts = clamped(quotient(threads, self.band), 1, pieces(terms, _FEWEST_TERMS))
        self.parts = draft.small("parts", parts)
        self.share = draft.small("share", pieces(pieces(terms, self.parts), _QUAD)) * _QUAD
        self.workers = draft.small("workers", times(self.parts, self.band))
        self.registers = {
            cell: draft.registers(cell.array, cell.dtype, self.held, self.bands) for cell in weights
        }
        # A worker's bands are a fixed distance apart, so that one address serves them all.
        shape = self.share, draft.small("warps", pieces(self.workers, WARP)), self.bands, WARP
        self.packed = {
            cell: draft.use(plain_buffer(f"{held.buffer.name}.packed", cell.dtype, *shape))
            for cell, held in self.registers.items()
        }
        self.totals = draft.registers("totals", node.dtype, self.bands)
        self.done = draft.registers("done", "i64")()
        name = self.totals.buffer.name
        self.partial = draft.shared(
            plain_buffer(f"{name}.parts", node.dtype, self.parts, self.band * self.bands)
        )
        self.own = f"{name}.row", f"{name}.part"
        self.quads: Expr = integer(0)
        self.cached: dict[Read, Read] = {}

    def cache(self, room: Expr) -> None:
        """Takes up to that many bytes of shared memory for each operand."""
        fitting = quotient(room, self.threads * (_QUAD * self.bands * self.item_bytes))
        self.quads = self.draft.small("quads", clamped(quotient(self.share - self.held, _QUAD), 0, fitting))
        number = index("#offset") * self.bands + _BAND
        for cell, held in self.registers.items():
            shape = self.quads, self.bands, self.threads, _QUAD
            buffer = plain_buffer(f"{held.buffer.name}.cached", cell.dtype, *shape)
            self.draft.memories[buffer.name] = Memory(
                buffer, "thread", near=self.draft.reserve(units(buffer))
            )
            self.cached[cell] = Array(buffer)(
                index("#quad"), quotient(number, _QUAD), RANK, remainder(number, _QUAD)
            )

    @property
    def overflows(self) -> Expr:
        on_chip = plus(times(self.quads, _QUAD), self.held)
        return build.any_of([below(self.threads, self.workers), below(on_chip, self.share)])

    @property
    def total(self) -> Expr:
        part = self.partial(index("#part"), numbered(self.contraction.rows))
        return Reduce(self.contraction.node.reducer, "#part", integer(0), self.parts, part, TRUE)

    def pack(self, number: int) -> Steps:
        draft = Draft(self.draft.site, f"pack{number}")
        copies: list[Statement] = []
        for cell, packed in self.packed.items():
            # With no step to take, the sizes need not agree.
            value = cell_or_zero(draft.site.context.program, cell)
            copies.append(assign(_packed(draft.use(packed.buffer), _WORKER), value))
        spans = [
            _upto("#term", self.share),
            _upto("#band", integer(self.bands)),
            _upto("#worker", self.workers),
        ]
        point = bind(unflattened(index("#cell"), spans))
        body = (*point, *self._place(*self._row_and_part(_WORKER)), *self._position(), *copies)
        blocks = PROCESSORS * 2
        first, stride = plus(BLOCK * LARGEST_BLOCK, THREAD), blocks * LARGEST_BLOCK
        code = (Loop(Range("#cell", first, volume(spans)), body, stride),)
        return draft.launch(code, Team(integer(1), "thread"), blocks, LARGEST_BLOCK, LARGEST_BLOCK)

    def load(self) -> Iterator[Statement]:
        """Before the first step."""
        yield from bind(dict(zip(self.own, self._row_and_part(RANK), strict=True)))
        for cell, packed in self.packed.items():
            exists = both(below(RANK, self.workers), below(_TERM, self.share))
            value = build.select(exists, _packed(packed, RANK), build.const(0, cell.dtype))
            yield written_out(
                "#term", self.held, self._in_bands(assign(self.registers[cell](_TERM, _BAND), value))
            )
            yield Loop(
                _upto("#quad", self.quads),
                (self._four(_QUAD_START + self.held, assign(self.cached[cell], value)),),
            )

    def step(self) -> Code:
        held = self._four(
            _QUAD_START, *self._add({cell: array(_TERM, _BAND) for cell, array in self.registers.items()})
        )
        some = When(at_most(_QUAD_START + _QUAD, _COUNT), (held,))
        quads = clamped(quotient(_COUNT - self.held, _QUAD), 0, self.quads)
        # With no test between them, the loads of all terms can start at once.
        on_chip = (
            When(
                at_most(self.held, _COUNT),
                (
                    written_out("#quad", self.held // _QUAD, held),
                    Loop(
                        _upto("#quad", quads), (self._four(_QUAD_START + self.held, *self._add(self.cached)),)
                    ),
                    assign(self.done, plus(times(quads, _QUAD), self.held)),
                ),
            ),
            When(
                below(_COUNT, self.held),
                (
                    written_out("#quad", self.held // _QUAD - 1, some),
                    assign(self.done, apply("bitand", _COUNT, -_QUAD)),
                ),
            ),
        )
        others = Loop(
            Range("#worker", RANK + self.threads, self.workers),
            self._work(self._row_and_part(_WORKER), ()),
            self.threads,
        )
        own = Let("#worker", RANK), *self._work(tuple(map(index, self.own)), on_chip)
        return (When(below(RANK, self.workers), (*own, others)),)

    def _work(self, place: Sequence[Expr], on_chip: Code) -> Code:
        node, terms, total = self.contraction.node, self.contraction.terms, self.totals(_BAND)
        packed = {cell: _packed(array, _WORKER) for cell, array in self.packed.items()}
        adding, whole = self._add(packed), apply("bitand", _COUNT, -_QUAD)
        rest = When(below(_TERM, _COUNT), (self._in_bands(*adding),))
        body = (
            Let("#count", clamped(minus(terms.stop, index("#first")), 0, self.share)),
            assign(self.done, integer(0)),
            self._in_bands(assign(total, build.identity(node.reducer, node.dtype))),
            *on_chip,
            Loop(Range("#next", self.done, whole), (self._four(index("#next"), *adding),), integer(_QUAD)),
            written_out("#offset", _QUAD - 1, Let("#term", plus(whole, index("#offset"))), rest),
            self._in_bands(assign(self.partial(index("#share"), self._row), total)),
        )
        return *self._place(*place), When(below(index("#row"), self.rows), body)

    def _row_and_part(self, worker: Affine) -> tuple[Expr, Expr]:
        return remainder(worker, self.band), quotient(worker, self.band)

    def _place(self, row: Expr, part: Expr) -> Code:
        first = plus(times(index("#share"), self.share), self.contraction.terms.start)
        return Let("#row", row), Let("#share", part), Let("#first", first)

    @property
    def _row(self) -> Expr:
        return plus(times(_BAND, self.band), index("#row"))

    def _position(self) -> Code:
        """Past the last row, a worker does that one again."""
        row = smallest(self._row, largest(minus(self.rows, 1), 0))
        term = Let(self.contraction.node.index, index("#first") + _TERM)
        return *bind(unflattened(row, self.contraction.rows)), term

    def _add(self, weights: Mapping[Read, Read]) -> Code:
        node, total = self.contraction.node, self.totals(_BAND)
        value = replaced(node.body, dict[Expr, Expr](weights.items()))
        return *self._position(), assign(total, combined(node.reducer, total, value))

    def _in_bands(self, *body: Statement) -> Loop:
        return written_out("#band", self.bands, *body)

    def _four(self, first: Affine, *body: Statement) -> Loop:
        term = Let("#term", first + index("#offset"))
        return written_out("#offset", _QUAD, term, self._in_bands(*body))


def _packed(copy: Array, worker: Affine) -> Read:
    return copy(_TERM, apply("shr", worker, 5), _BAND, apply("bitand", worker, WARP - 1))


def _upto(name: str, stop: Expr) -> Range:
    return Range(name, integer(0), stop)
