"""The kinds of schedule and storage in a plan, so that a long run can say what it has tested."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

from einc.compiler import pipeline
from einc.compiler.ir.loops import Await, For, Prefetch, statements
from einc.compiler.lower import variants


def _loops(variant):
    return [statement for statement in statements(variant.block) if isinstance(statement, For)]


def _has_scan(variant):
    return any(loop.scan for loop in _loops(variant))


def _has(kind):
    return lambda variant: any(isinstance(statement, kind) for statement in statements(variant.block))


def _keeps(way):
    return lambda variant: any(kept.way == way for kept in variant.kept.values())


def _adds(*roles):
    return lambda variant: any(
        name.rpartition(".")[2].startswith(roles) for name in variant.kept if "." in name
    )


_IN_A_VARIANT = {
    "a scan": _has_scan,
    "a scan that threads can share": lambda v: _has_scan(v) and any(s.in_a_step for s in v.sharings),
    "a cascade by sections": lambda v: v.strategy.by_sections,
    "anti-diagonals": lambda v: v.strategy.antidiagonals,
    "strips that follow each other": _has(Await),
    "tiles in time": lambda v: v.strategy.tiled_in_time,
    "blocks of steps": lambda v: v.strategy.in_blocks,
    "threads within a step": lambda v: v.strategy.threads_in_a_step,
    "lanes round the time loop": lambda v: v.strategy.lanes,
    "register tiles": lambda v: any(loop.copies > 1 and loop.lanes == 1 for loop in _loops(v)),
    "packed operands": lambda v: any(".packed" in name for name in v.buffers),
    "transposed tiles": lambda v: v.strategy.lanes and v.buffers.keys() - v.kept.keys(),
    "prefetched rows": _has(Prefetch),
    "a scatter": lambda v: any(loop.order == "scattered" for loop in _loops(v)),
    "a skip after `until`": lambda v: any(loop.settled for loop in _loops(v)),
    "a ring": _keeps("ring"),
    "storage in place": _keeps("in place"),
    "a running reduction": _adds("sum", "prod", "max", "min", "any", "all", "best"),
    "a copy of single steps": _adds("seen"),
}
# These leave no mark on the loops.
_PASSES = {
    "a band alone": "narrow_to_bands",
    "an interior apart from its edges": "split_interiors",
    "a filter as a range": "filters_to_ranges",
    "a shifted producer": "shift_producers",
}
_THRESHOLDS = "a stretch without checks"
SCHEDULES = (*_IN_A_VARIANT, _THRESHOLDS, *_PASSES)


class Reach:
    """Watches plans being made. `reached` names what they have."""

    def __init__(self):
        self.reached, self._split = set(), []

    @contextmanager
    def watching(self):
        passes = {
            function: self._noting(name, getattr(pipeline, function)) for name, function in _PASSES.items()
        }
        splitting = partial(self._splitting, variants.split_at_thresholds)
        with (
            mock.patch.multiple(pipeline, **passes),
            mock.patch.object(variants, "split_at_thresholds", splitting),
        ):
            yield

    def note(self, lowered):
        """Only the stages that have one variant count: of several, some may never run."""
        for variant in (stage.variants[0] for stage in lowered.stages if len(stage.variants) == 1):
            self.reached.update(name for name, is_in in _IN_A_VARIANT.items() if is_in(variant))
            self.reached.update(_THRESHOLDS for block in self._split if block is variant.block)

    def _noting(self, name, run):
        def noted(program, *others):
            after = run(program, *others)
            old, new = ({(e.domain, e.body) for e in each.equations} for each in (program, after))
            self.reached.update([name] * (old != new))
            return after

        return noted

    def _splitting(self, split, block, *others):
        after = split(block, *others)
        self._split += [after] * (len(list(statements(after))) > len(list(statements(block))))
        return after
