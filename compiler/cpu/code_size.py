"""How much code a block makes, which decides what is written out."""

from einc.compiler.cpu.reductions import written_out_size
from einc.compiler.ir.expressions import integer
from einc.compiler.ir.loops import Block, For, If, Store
from einc.compiler.lower.access import is_unrolled, literal_count

_LARGEST_UNROLLED = 1200


def is_written_out(loop: For, count: int, instances: int) -> bool:
    plain = loop.tile is None and loop.settled is None and loop.order != "scattered"
    small = (
        is_unrolled(integer(0), integer(count))
        and count * instances * code_size(loop.body) <= _LARGEST_UNROLLED
    )
    return plain and (count <= 1 or small)


def code_size(block: Block) -> int:
    total = 0
    for statement in block:
        if isinstance(statement, Store):
            total += written_out_size(statement.value) + 1
        elif isinstance(statement, If):
            total += code_size(statement.body)
        elif isinstance(statement, For):
            count, body = literal_count(statement.start, statement.stop), code_size(statement.body)
            written_out = count is not None and is_unrolled(statement.start, statement.stop)
            total += (
                body * (count or 0)
                if written_out and body * (count or 0) <= _LARGEST_UNROLLED
                else body * 2 * statement.copies
            )
    return total
