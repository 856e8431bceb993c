"""Matrix products in tiles: a block stages a slice of each operand, and each thread sums 4 x 4 cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from einc.compiler.cuda.code import (
    BLOCK,
    PROCESSORS,
    RANK,
    THREAD,
    Barrier,
    Code,
    Let,
    Loop,
    Statement,
    Steps,
    Team,
    When,
    assign,
    bind,
    written_out,
)
from einc.compiler.cuda.drafts import Draft, plain_buffer
from einc.compiler.cuda.formulas import (
    below,
    clamped,
    largest,
    pieces,
    plus,
    quotient,
    remainder,
    smallest,
    times,
    unflattened,
    volume,
)
from einc.compiler.cuda.sums import Product, runs_along
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, Read, index, integer
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.traversal import reads

_TILE, _SLICE, _OWN = 64, 16, 4
_THREADS = (_TILE // _OWN) ** 2
_LOADS = _TILE * _SLICE // _THREADS
_FEWEST_SLICES = 8
_PART, _SLICE_START, _LOAD = map(index, ("#part", "#slice", "#load"))


@dataclass(frozen=True)
class _Side:
    """An operand, with the axes that only it has and the number of the tile along them."""

    value: Expr
    spans: tuple[Range, ...]
    count: Affine
    tile: str


class TiledProduct:
    """Where there are few tiles, the terms are cut into `parts`, which have a block each."""

    def __init__(self, draft: Draft, product: Product, spans: Sequence[Range]) -> None:
        self.draft, self.product = draft, product
        self.left, self.right = (
            _Side(value, own, draft.size(name, volume(own)), f"#{name}_tile")
            for name, value, axes in (
                ("rows", product.left, product.rows),
                ("columns", product.right, product.columns),
            )
            for own in [tuple(span for span in spans if span.name in axes)]
        )
        self.batch = tuple(span for span in spans if span.name not in product.rows + product.columns)
        self.tiles = tuple(
            Range(side.tile, integer(0), pieces(side.count, _TILE)) for side in (self.left, self.right)
        )
        self.terms = draft.size("terms", volume(product.terms))
        slices, blocks = pieces(self.terms, _SLICE), draft.size("tiles", volume(self.batch + self.tiles))
        wanted = clamped(quotient(PROCESSORS * 2, largest(blocks, 1)), 1, quotient(slices, _FEWEST_SLICES))
        self.share = draft.size("share", largest(pieces(slices, wanted), 1)) * _SLICE
        self.parts = draft.size("parts", largest(pieces(self.terms, self.share), 1))
        self.tasks = draft.size("tasks", times(blocks, self.parts))
        self.blocks = draft.size("blocks", smallest(self.tasks, 2**30))

    def launch(self, finish: Callable[[Affine, Expr], Code]) -> Steps:
        """`finish` gives the statements that store one cell, from the number of the part and its sum."""
        draft, dtype = self.draft, self.product.left.dtype
        r, c, k = index("#r"), index("#c"), index("#k")
        sums, zero = draft.registers("sums", dtype, _OWN, _OWN)(r, c), build.const(0, dtype)
        # The spare cells of a row keep a warp's stores in different banks.
        left, right = (
            draft.shared(plain_buffer(name, dtype, _SLICE, _TILE + _OWN)) for name in ("#left", "#right")
        )
        row, column = (
            plus(times(quotient(RANK, _TILE // _OWN), _OWN), r),
            plus(times(remainder(RANK, _TILE // _OWN), _OWN), c),
        )
        fetches: list[Statement] = []
        stages: list[Statement] = []
        for side, staged in ((self.left, left), (self.right, right)):
            held, (at, term) = draft.registers("held", dtype, _LOADS)(_LOAD), self._loaded(side)
            fetches.append(
                written_out("#load", _LOADS, assign(held, zero), *self._fetch(side, at, term, held))
            )
            stages.append(written_out("#load", _LOADS, assign(staged(term, at), held)))

        def each_sum(*body: Statement) -> Loop:
            return written_out("#r", _OWN, written_out("#c", _OWN, *body))

        first = times(_PART, self.share)
        adding = assign(sums, build.op("add", sums, build.op("mul", left(k, row), right(k, column))))
        slices = Loop(
            Range("#slice", first, smallest(plus(first, self.share), self.terms)),
            (*fetches, Barrier(), *stages, Barrier(), written_out("#k", _SLICE, each_sum(adding))),
            integer(_SLICE),
        )
        stores = each_sum(*self._at(self.left, row, self._at(self.right, column, finish(_PART, sums))))
        point = unflattened(
            index("#task"), (Range("#part", integer(0), self.parts), *self.batch, *self.tiles)
        )
        task = (*bind(point), each_sum(assign(sums, zero)), slices, stores)
        code = (Let("#rank", THREAD), Loop(Range("#task", BLOCK, self.tasks), task, self.blocks))
        return draft.launch(code, Team(integer(_THREADS), "block"), self.blocks, _THREADS, _THREADS)

    def _loaded(self, side: _Side) -> tuple[Expr, Expr]:
        """Which cell of the tile and which term a thread loads. A warp's lie side by side in memory."""
        cells = reads(side.value)
        if runs_along(cells, self.product.terms[-1].name) > runs_along(cells, side.spans[-1].name):
            return plus(quotient(RANK, _SLICE), _LOAD * (_THREADS // _SLICE)), remainder(RANK, _SLICE)
        return remainder(RANK, _TILE), plus(quotient(RANK, _TILE), _LOAD * (_THREADS // _TILE))

    def _fetch(self, side: _Side, at: Expr, term: Expr, held: Read) -> Code:
        number = plus(_SLICE_START, term)
        loading = When(below(number, self.terms), (assign(held, side.value),))
        return *bind(unflattened(number, self.product.terms)), *self._at(side, at, (loading,))

    def _at(self, side: _Side, at: Expr, body: Code) -> Code:
        """Runs the body with the side's axes at a cell of the tile, if there is such a cell."""
        number = plus(index(side.tile) * _TILE, at)
        return *bind(unflattened(number, side.spans)), When(below(number, side.count), body)
