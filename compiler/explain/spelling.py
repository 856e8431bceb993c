"""Expressions as the user would write them: in their names and sizes, without what einc has added."""

from collections.abc import Mapping
from dataclasses import dataclass

from einc.compiler.analysis.wording import source_text, spell
from einc.compiler.explain.names import Names, is_dimension, shortened
from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Affine, Check, Expr, Op, Read, Variable, index, size
from einc.compiler.ir.printer import show
from einc.compiler.ir.traversal import reads, rewrite, sizes_in, substitute, walk

_MOST_NODES = 12


def in_sizes(expr: Expr, source: Program, symbols: Mapping[Variable, Expr] | None = None) -> str:
    return show(defined(expr, source, symbols))


def defined(expr: Expr, source: Program, symbols: Mapping[Variable, Expr] | None = None) -> Expr:
    """With each size that has no name as its definition, or as the length that it is."""
    expr = substitute(expr, symbols or {})
    for name in sizes_in(expr):
        family = source.families.get(name)
        if family is None or family.origin.name:
            continue
        variable, body = Variable(name, is_size=True), family.equations[0].body
        if is_dimension(family) and (length := spell(size(name), source)):
            expr = substitute(expr, {variable: size(length)})
        elif len(family.equations) == 1 and not any(read.subscripts for read in reads(body)):
            return defined(substitute(expr, {variable: body}), source, symbols)
    return expr


def without_padding(expr: Expr) -> Expr:
    """An extent before it was rounded up to whole cache lines, an odd number or a power of two."""

    def rule(node: Expr) -> Expr:
        match node:
            case Op("bitand", (Affine() as padded, Affine((), mask))) if mask < 0:
                return padded + mask + 1
            case Op("bitand", (Op("add", (plain, _)), Affine((), mask))) if mask < 0:
                return plain
            case Op("bitor", (plain, _)):
                return plain
        return node

    return rewrite(expr, rule)


def subscript(at: Expr, source: Program) -> str:
    """One that takes a long computation is `…`."""

    def rule(node: Expr) -> Expr:
        match node:
            case Check(_, value) | Op("cast", (value,)):
                return value
            case Read(array, subscripts, dtype) if array in source.arrays:
                return Read(source.arrays[array].origin.name or array, subscripts, dtype)
        return node

    plain = rewrite(at, rule)
    return in_sizes(plain, source) if sum(1 for _ in walk(plain)) <= _MOST_NODES else "…"


@dataclass(frozen=True)
class Quoter:
    names: Names
    optimised: Program

    def cell(self, read: Read) -> str:
        subscripts = ", ".join(subscript(at, self.names.source) for at in read.subscripts)
        return self.names.of(read.array) + (f"[{subscripts}]" if subscripts else "")

    def quote(self, read: Read, reader: str) -> str:
        """A read in an equation of `reader`, as it is written if it is, with its line."""
        if read.span:
            text, span = shortened(source_text(read.span.whole)), read.span.whole
        else:
            family = self.names.source.arrays.get(reader) or self.optimised.arrays[reader]
            text, span = self.cell(read), family.origin.span
        return f"`{text}` at line {self.names.place(span)}"


def is_bare(at: Expr) -> bool:
    """Whether a subscript is an index and nothing more."""
    return isinstance(at, Affine) and len(at.terms) == 1 and at == index(at.terms[0][0].name)


def is_shifted(read: Read, reader: Family) -> bool:
    """Whether a read moves with an index of its reader, but is not at it."""
    own = set(map(Variable, reader.indices))
    return any(
        not is_bare(at) and any(isinstance(n, Affine) and own & dict(n.terms).keys() for n in walk(at))
        for at in read.subscripts
    )
