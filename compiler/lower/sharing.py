"""How many threads a stage takes in a call, and how its axes are cut into their tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Expr, integer, size
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import THREADS, Store

# In the estimate's instructions: waking a thread, and one more hand-off to a thread that is awake.
_WAKING = 600_000.0
_HAND_OFF = 12_000.0
_CALL = 200.0
_SHARED_LINE = 40.0
# Spare tasks let the threads even out; tiles that share operands are better left large.
_TASKS_FOR_A_THREAD = 4


@dataclass(frozen=True)
class Cut:
    """Tiles should be multiples of `lanes * copies`, must be of `lanes`, and lie in `least..=most`."""

    lanes: int = 1
    copies: int = 1
    most: Expr | None = None
    least: int = 1


@dataclass(frozen=True)
class Sharing:
    """The tile loops of one parallel nest: for each, the size that holds its length."""

    axes: tuple[tuple[Affine, Range, Cut], ...]
    in_a_step: bool
    most_workers: int = 2**16

    def most_tasks(self) -> Expr:
        counts = (
            build.cast(_divided(_length(span), integer(max(cut.lanes, cut.least))), "f64")
            for _, span, cut in self.axes
        )
        tasks = reduce(lambda a, b: build.op("mul", a, b), counts)
        return build.op("min", tasks, build.const(self.most_workers, "f64"))

    def tile_lengths(self, workers: Affine) -> list[Store]:
        spare = 1 if self.in_a_step or any(cut.most for _, _, cut in self.axes) else _TASKS_FOR_A_THREAD
        needed: Expr = workers
        wanted: Expr = build.select(build.op("lt", integer(1), workers), workers * spare, integer(1))
        stores = []
        for name, span, cut in self.axes:
            length = _length(span)
            tile = build.op(
                "min",
                _rounded(_divided(length, wanted), cut.lanes * cut.copies),
                _rounded(_divided(length, needed), cut.lanes),
            )
            if cut.most:
                # Within the limit, as even a share for each thread as the cut allows.
                most = build.op("max", cut.most, integer(cut.least))
                count = build.op("mul", _divided(_divided(length, most), needed), needed)
                even = _rounded(_divided(length, count), cut.lanes * cut.copies)
                tile = build.op("min", tile, build.op("min", even, most))
            stores.append(Store(name.terms[0][0].name, (), build.op("max", tile, integer(cut.least))))
            pieces = _divided(length, name)
            needed, wanted = _divided(needed, pieces), _divided(wanted, pieces)
        return stores


def workers_and_time(
    work: Expr, hand_offs: Expr, shared_lines: Expr, sharings: Sequence[Sharing], eager: bool
) -> tuple[Expr, Expr]:
    """The threads worth using, and the time that the stage then takes.

    `shared_lines` counts the times that two of them would write to one cache line.
    """
    if not sharings:
        return integer(1), work
    one = build.const(1, "f64")
    overhead = build.op(
        "add", build.const(_WAKING, "f64"), build.op("mul", hand_offs, build.const(_HAND_OFF, "f64"))
    )
    overhead = build.op("add", overhead, build.op("mul", shared_lines, build.const(_SHARED_LINE, "f64")))
    tasks = reduce(lambda a, b: build.op("max", a, b), (sharing.most_tasks() for sharing in sharings))
    workers = build.op("min", build.cast(size(THREADS), "f64"), tasks)
    if not eager:
        workers = build.op("min", workers, build.op("floor", build.op("div", work, overhead)))
    workers = build.op("max", workers, one)
    paid = build.select(build.op("lt", one, workers), build.op("mul", overhead, build.const(0.5, "f64")), one)
    paid = build.op("add", paid, build.op("mul", hand_offs, build.const(_CALL, "f64")))
    return build.cast(workers, "i64"), build.op("add", build.op("div", work, workers), paid)


def _length(span: Range) -> Expr:
    return build.op("max", build.op("sub", span.stop, span.start), integer(1))


def _divided(a: Expr, b: Expr) -> Expr:
    """Rounded up."""
    return build.op("quot", build.op("add", a, build.op("sub", b, integer(1))), b)


def _rounded(value: Expr, multiple: int) -> Expr:
    return build.op("mul", _divided(value, integer(multiple)), integer(multiple))
