"""Short ways to write programs in the IR by hand."""

from einc.compiler.ir.equations import Equation, Family, Input, Origin, Program
from einc.compiler.ir.expressions import Dim, Read, index, integer, size
from einc.runtime.errors import Span

SPAN = Span("test.ein", 3, 5, 1, "let h = 0")
t, i, k = index("t"), index("i"), index("k")
T = size("T")


def affine(value):
    return integer(value) if isinstance(value, int) else value


def read(array, *subscripts, dtype="f64"):
    return Read(array, tuple(map(affine, subscripts)), dtype)


def clause(body, reverse=(), where=None, until=None, **ranges):
    """An equation of no family yet, over `index=(start, stop)`."""
    domain = [(index(name) - start, affine(stop) - index(name) - 1) for name, (start, stop) in ranges.items()]
    return lambda name: Equation(name, sum(domain, ()), body, SPAN, frozenset(reverse), where, until)


def family(name, bounds, *clauses, **flags):
    """A family whose cells lie within `bounds`, which maps each index to its start and stop."""
    equations = tuple(make(name) for make in clauses)
    lower, upper = (tuple(affine(ends[side]) for ends in bounds.values()) for side in (0, 1))
    dtype = equations[0].body.dtype
    return Family(name, dtype, tuple(bounds), lower, upper, upper, equations, Origin(name, SPAN), **flags)


def scalar(name, body, **flags):
    return family(name, {}, clause(body), **flags)


def program(*families, checks=(), result=0, outputs=None, dtype="f64"):
    """A program of one input, `x: [dtype; T]`, that returns its last family."""
    every = [scalar("T", Dim("x", 0)), *families]
    given = Input("x", dtype, (T,), Origin("x", SPAN))
    by_name = {each.name: each for each in every}
    return Program("test", SPAN, (given,), by_name, tuple(checks), outputs or (every[-1].name,), result)
