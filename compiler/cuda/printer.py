"""The code of a kernel as text for people to read."""

from collections.abc import Iterator

from einc.compiler.cuda.code import (
    Barrier,
    Code,
    Jointly,
    Launch,
    Let,
    Loop,
    Memory,
    Prefetch,
    Shuffle,
    Spread,
    Statement,
    When,
)
from einc.compiler.cuda.parameters import used_memories
from einc.compiler.ir.expressions import TRUE, Read, integer
from einc.compiler.ir.intervals import Range
from einc.compiler.ir.loops import Advance, Store
from einc.compiler.ir.printer import show


def kernel_lines(kernel: Launch) -> Iterator[str]:
    for name, memory in used_memories(kernel).items():
        if memory.owner != "all":
            extents = ", ".join(map(show, memory.buffer.extents)) or "1"
            yield f"{name}: [{memory.buffer.dtype}; {extents}] for each {memory.owner}, in {_place(memory)}"
    yield from _lines(kernel.body)


def _place(memory: Memory) -> str:
    if memory.near is None:
        return "registers" if memory.far is None else "device memory"
    return "shared memory" if memory.far is None else "shared memory if it fits"


def _lines(code: Code) -> Iterator[str]:
    for statement in code:
        if isinstance(statement, When) and statement.condition == TRUE:
            yield from _lines(statement.body)
            continue
        yield from _line(statement).splitlines()
        if isinstance(statement, When | Loop | Spread):
            yield from (f"    {line}" for line in _lines(statement.body))


def _line(statement: Statement) -> str:
    match statement:
        case Store(array, subscripts, value):
            return f"{show(Read(array, subscripts, value.dtype))} = {show(value)}"
        case Jointly(store):
            return f"together: {_line(store)}"
        case Advance(array):
            return f"shift the rows of {array}"
        case Let(name, value):
            return f"let {name} = {show(value)}"
        case When(condition):
            return f"if {show(condition)}:"
        case Loop(span, _, step, reverse, unrolled):
            remarks = (
                [f"by {show(step)}"] * (step != integer(1))
                + ["in reverse"] * reverse
                + ["written out"] * unrolled
            )
            return f"for {', '.join([_span(span), *remarks])}:"
        case Spread(spans):
            return f"for {', '.join(map(_span, spans))}, dealt out to the team:"
        case Shuffle(cell, value, source):
            return f"{show(cell)} = {show(value)} of the warp's thread {show(source)}"
        case Barrier():
            return "barrier"
        case Prefetch(cell):
            return f"prefetch {show(cell)}"


def _span(span: Range) -> str:
    return f"{span.name} in {show(span.start)}..{show(span.stop)}"
