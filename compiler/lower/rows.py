"""Put the loops along a row of a table into one, as anti-diagonals need.

That keeps the values only if no read points forward along the row, which the caller must check.
"""

from dataclasses import replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir.expressions import Affine
from einc.compiler.ir.intervals import operands_of
from einc.compiler.ir.loops import For, If, Statement, statements
from einc.compiler.lower.bounds import extreme


def with_one_inner_loop(facts: Facts, rows: For) -> For:
    """`rows` itself, unless it has several innermost loops over one index, and nothing between them."""
    places = [n for n, s in enumerate(rows.body) if any(isinstance(inner, For) for inner in statements([s]))]
    if len(places) < 2:
        return rows
    found = [_guarded_loop(statement, ()) for statement in rows.body[places[0] : places[-1] + 1]]
    parts = list(filter(None, found))
    ordered = [loop for _, loop in parts if loop.in_order]
    alike = (
        len({loop.index for _, loop in parts}) == len({(loop.order, loop.settled) for loop in ordered}) == 1
    )
    if None in found or not alike:
        return rows
    fused = replace(
        ordered[0],
        start=extreme(facts, "min", (loop.start for _, loop in parts)),
        stop=extreme(facts, "max", (loop.stop for _, loop in parts)),
        body=tuple(If((*guard, *loop.range.constraints()), loop.body) for guard, loop in parts),
    )
    return replace(rows, body=(*rows.body[: places[0]], fused, *rows.body[places[-1] + 1 :]))


def _guarded_loop(statement: Statement, guard: tuple[Affine, ...]) -> tuple[tuple[Affine, ...], For] | None:
    match statement:
        case If(domain, (inner,)):
            return _guarded_loop(inner, guard + domain)
        case For(_, start, stop, body, tile=None) if not any(isinstance(s, For) for s in statements(body)):
            ends = *operands_of("max", start), *operands_of("min", stop)
            return (guard, statement) if all(isinstance(end, Affine) for end in ends) else None
    return None
