"""Loops as text for people to read."""

from collections.abc import Iterator

from einc.compiler.ir.loops import (
    Advance,
    Allocate,
    Await,
    Block,
    Buffer,
    ClaimOutputs,
    Evaluate,
    For,
    If,
    Nest,
    Prefetch,
    Release,
    Report,
    Store,
    statements,
)
from einc.compiler.ir.printer import show

_LONGEST_BOOKKEEPING = 100


def show_nest(nest: Nest) -> str:
    written = dict.fromkeys(s.array for s in statements(nest.body) if isinstance(s, Store))
    local = [
        nest.buffers[name] for name in written if name in nest.buffers and nest.buffers[name].home == "stack"
    ]
    return "\n".join([*(f"local {_buffer(buffer)}" for buffer in local), *_lines(nest.body)])


def _lines(block: Block) -> Iterator[str]:
    for statement in block:
        match statement:
            case Store(array, subscripts, value):
                cell = f"{array}[{', '.join(map(show, subscripts))}]" if subscripts else array
                text = show(value)
                is_long_bookkeeping = array.startswith("#") and len(text) > _LONGEST_BOOKKEEPING
                text = "(chosen from the sizes)" if is_long_bookkeeping else text
                yield from f"{cell} = {text}".splitlines()
            case Evaluate(value):
                yield from show(value).splitlines()
            case If(domain, body):
                yield f"if {' and '.join(f'{show(member)} >= 0' for member in domain)}:"
                yield from (f"    {line}" for line in _lines(body))
            case For():
                yield _heading(statement)
                yield from (f"    {line}" for line in _lines(statement.body))
            case Advance(array):
                yield f"shift the rows of {array}"
            case Prefetch(array, subscripts):
                yield f"prefetch {array}[{', '.join(map(show, subscripts))}]"
            case Report(cell, value):
                yield f"report {show(cell)} = {show(value)}"
            case Await(cell, value):
                yield f"wait until {show(cell)} >= {show(value)}"
            case Allocate(buffer):
                yield f"allocate {_buffer(buffer)}{' for each thread' if buffer.home == 'worker' else ''}"
            case Release(buffer):
                yield f"free {buffer.name}"
            case ClaimOutputs():
                yield "take the outputs from the caller"


def _heading(loop: For) -> str:
    span = f"{show(loop.start)}..{show(loop.stop)}"
    remarks = [
        *([f"in tiles of {show(loop.tile)}"] if loop.tile else []),
        *(["on threads"] if loop.order == "threads" else []),
        *([f"{loop.copies} x {loop.lanes} lanes"] if loop.lanes > 1 else []),
        *([f"{loop.copies} at a time"] if loop.lanes == 1 and loop.copies > 1 else []),
        *([f"as a scan on {loop.scan.lanes} lanes"] if loop.scan else []),
        *([f"turning with {loop.turns}"] if loop.turns else []),
        *(["transposing"] if loop.order == "transposed" else []),
        *(["skipping ahead once stopped"] if loop.settled else []),
    ]
    return (
        f"for {loop.index} in {', '.join([f'rev({span})' if loop.order == 'reverse' else span, *remarks])}:"
    )


def _buffer(buffer: Buffer) -> str:
    return f"{buffer.name}: [{buffer.dtype}; {', '.join(map(show, buffer.extents)) or '1'}]"
