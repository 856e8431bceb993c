"""The kinds of schedule and storage in a plan, so that a long run can say what it has tested."""

from einc.compiler.ir.loops import For, statements


def _loops(variant):
    return [statement for statement in statements(variant.block) if isinstance(statement, For)]


def _has_scan(variant):
    return any(loop.scan for loop in _loops(variant))


def _keeps(way):
    return lambda variant: any(kept.way == way for kept in variant.kept.values())


def _adds(*roles):
    return lambda variant: any(
        name.rpartition(".")[2].startswith(roles) for name in variant.kept if "." in name
    )


SCHEDULES = {
    "a scan": _has_scan,
    "a scan that threads can share": lambda v: _has_scan(v) and any(s.in_a_step for s in v.sharings),
    "anti-diagonals": lambda v: v.strategy.antidiagonals,
    "tiles in time": lambda v: v.strategy.tiled_in_time,
    "blocks of steps": lambda v: v.strategy.in_blocks,
    "threads within a step": lambda v: v.strategy.threads_in_a_step,
    "lanes round the time loop": lambda v: v.strategy.lanes,
    "packed operands": lambda v: any("#packed" in name for name in v.buffers),
    "transposed tiles": lambda v: v.strategy.lanes and v.buffers.keys() - v.kept.keys(),
    "a skip after `until`": lambda v: any(loop.settled for loop in _loops(v)),
    "a ring": _keeps("ring"),
    "storage in place": _keeps("in place"),
    "a running reduction": _adds("sum", "prod", "max", "min", "any", "all", "best"),
    "a copy of single steps": _adds("seen"),
}


def schedules(lowered):
    variants = [variant for stage in lowered.stages for variant in stage.variants]
    return {name for name, is_in in SCHEDULES.items() if any(map(is_in, variants))}
