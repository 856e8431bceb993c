"""Run a table along its anti-diagonals, whose cells do not depend on each other.

    for i { for j { D[i, j] = f(D[i - 1, j], D[i, j - 1]) } }

    for w { par j { D[w, j] = f(D[w - 1, j], D[w - 1, j - 1]) } }

Only the stage's own tables are indexed anew. Their storage then folds to the last few diagonals.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from einc.compiler.cuda.formulas import apply
from einc.compiler.cuda.serial import Lanes
from einc.compiler.cuda.sums import is_short
from einc.compiler.ir.equations import Family
from einc.compiler.ir.expressions import Affine, Expr, Read, Variable, index
from einc.compiler.ir.intervals import Range, greatest, least, lower_bounds, of_sizes, upper_bounds
from einc.compiler.ir.loops import Block, For, If, Statement, Store, statements
from einc.compiler.ir.traversal import rewrite, substitute
from einc.compiler.lower.access import Access, accesses
from einc.compiler.lower.context import Context
from einc.compiler.lower.rows import with_one_inner_loop


@dataclass(frozen=True)
class _Part:
    """Statements of a row, and the column at which they happen."""

    body: Block
    column: Affine


def by_diagonals(context: Context, lanes: Lanes) -> tuple[Context, Lanes] | None:
    """The stage as a loop over diagonals, and a context in which its tables have their new shape."""
    match lanes.body:
        case (For(settled=None) as rows,):
            rows = with_one_inner_loop(context.facts, rows)
        case _:
            return None
    long = [
        s
        for s in statements(rows.body)
        if isinstance(s, For) and (s.in_order or not is_short(s.start, s.stop))
    ]
    if len(long) != 1 or not long[0].in_order or long[0].settled:
        return None
    columns = long[0]
    for place, statement in enumerate(rows.body):
        guard, inner = (statement.domain, statement.body) if isinstance(statement, If) else ((), (statement,))
        if inner == (columns,):
            return _Table(context, lanes, rows, columns).skewed(
                rows.body[:place], guard, rows.body[place + 1 :]
            )
    return None


class _Table:
    def __init__(self, context: Context, lanes: Lanes, rows: For, columns: For) -> None:
        self.context, self.lanes, self.rows, self.columns = context, lanes, rows, columns
        self.down, self.across = (-1 if loop.order == "reverse" else 1 for loop in (rows, columns))
        self.row, self.column = index(rows.index), index(columns.index)
        self.name = f"{rows.index}+{columns.index}"
        # The axes of the rows and of the columns in each family that has both.
        self.axes = {
            name: (indices.index(rows.index), indices.index(columns.index))
            for name, indices in context.indices.items()
            if rows.index in indices and columns.index in indices
        }

    def skewed(self, before: Block, guard: tuple[Affine, ...], after: Block) -> tuple[Context, Lanes] | None:
        around = (*self.lanes.spans, self.rows.range)
        corners = [
            of_sizes(bounds(end, around))
            for loop in (self.rows, self.columns)
            for bounds, end in ((lower_bounds, loop.start), (upper_bounds, loop.stop))
        ]
        if not all(corners):
            return None
        top, bottom, left, right = (bounds[0] for bounds in corners)
        first, last = (left - 1, right)[:: self.across]
        inside = (*guard, *self.columns.range.constraints(), self.column - left, right - 1 - self.column)
        parts = _Part(before, first), _Part((If(inside, self.columns.body),), self.column), _Part(after, last)
        if not all(self._follows(access, part, parts) for part in parts for access in accesses(part.body)):
            return None
        start, stop = self._waves((top, left - 1), (bottom, right + 1))
        body = tuple(statement for part in parts if part.body for statement in self._on_a_wave(part))
        program = self.context.program
        families = {name: self._reshaped(family) for name, family in program.families.items()}
        context = replace(self.context, program=replace(program, families=families))
        return context, replace(self.lanes, body=(For(self.name, start, stop, body, "forward"),))

    def _wave(self, row: Affine, column: Affine) -> Affine:
        return row * self.down + column * self.across

    def _waves(self, lower: tuple[Affine, Affine], upper: tuple[Affine, Affine]) -> tuple[Affine, Affine]:
        (top, bottom), (left, right) = (
            (low, high - 1)[::sign]
            for low, high, sign in zip(lower, upper, (self.down, self.across), strict=True)
        )
        return self._wave(top, left), self._wave(bottom, right) + 1

    def _follows(self, access: Access, part: _Part, parts: tuple[_Part, ...]) -> bool:
        """Whether a read is of its own cell of the table, or of an earlier diagonal."""
        if access.read is None or access.array not in self.context.written:
            return True
        indices = self.context.indices[access.array]
        row = access.subscripts[indices.index(self.rows.index)]
        domain = (
            *self.lanes.known.domain,
            *self.rows.range.constraints(),
            *(member for around in access.path if isinstance(around, If) for member in around.domain),
            *(member for span in access.ranges() for member in span.constraints()),
        )
        for writer in parts:
            if not any(isinstance(s, Store) and s.array == access.array for s in statements(writer.body)):
                continue
            column: Expr = writer.column
            if access.array in self.axes:
                column = access.subscripts[self.axes[access.array][1]]
            if not (isinstance(row, Affine) and isinstance(column, Affine)):
                return False
            is_own = writer is part and (row, column) == (self.row, part.column)
            gap = self._wave(self.row - row, part.column - column)
            if not (is_own or self.context.facts.holds(gap - 1, domain)):
                return False
        return True

    def _on_a_wave(self, part: _Part) -> Block:
        row = {Variable(self.rows.index): (index(self.name) - part.column * self.across) * self.down}
        body = tuple(self._moved((If(self.rows.range.constraints(), part.body),), row))
        if part.column != self.column:
            return body
        members = [m for s in statements(body) if isinstance(s, If) for m in s.domain]
        limits = members[: len(self.rows.range.constraints()) + len(_domain(part.body[0]))]
        return (For(*self._crossing(limits), body),)

    def _crossing(self, domain: list[Affine]) -> Range:
        """The columns at which a diagonal is inside the table. The edges of a band slope by two."""
        starts, stops = list[Expr](), list[Expr]()
        for member in domain:
            factor = member.coefficient(self.columns.index)
            rest = member - self.column * factor
            if factor in (1, 2):
                starts.append(-rest if factor == 1 else apply("shr", -rest + 1, 1))
            elif factor in (-1, -2):
                stops.append(rest + 1 if factor == -1 else apply("shr", rest + 2, 1))
        return Range(self.columns.index, greatest(starts), least(stops))

    def _moved(self, block: Block, row: Mapping[Variable, Affine]) -> Iterator[Statement]:
        def moved(expr: Expr) -> Expr:
            return substitute(rewrite(expr, self._cell), row)

        for statement in block:
            match statement:
                case Store(array, subscripts, value):
                    cell = moved(Read(array, subscripts, value.dtype))
                    assert isinstance(cell, Read)
                    yield Store(array, cell.subscripts, moved(value))
                case If(domain, body):
                    yield If(
                        tuple(member.substitute(row) for member in domain), tuple(self._moved(body, row))
                    )
                case For(_, start, stop, body):
                    yield replace(
                        statement, start=moved(start), stop=moved(stop), body=tuple(self._moved(body, row))
                    )

    def _cell(self, node: Expr) -> Expr:
        if not (isinstance(node, Read) and self._is_own_table(node.array)):
            return node
        subscripts, (along, across) = list(node.subscripts), self.axes[node.array]
        row, column = subscripts[along], subscripts[across]
        assert isinstance(row, Affine) and isinstance(column, Affine)
        subscripts[along] = self._wave(row, column)
        return replace(node, subscripts=tuple(subscripts))

    def _reshaped(self, family: Family) -> Family:
        if not self._is_own_table(family.name):
            return family
        lower, upper, (along, across) = list(family.lower), list(family.upper), self.axes[family.name]
        lower[along], upper[along] = self._waves((lower[along], lower[across]), (upper[along], upper[across]))
        return replace(family, lower=tuple(lower), upper=tuple(upper))

    def _is_own_table(self, array: str) -> bool:
        return array in self.axes and array in self.context.internal


def _domain(statement: Statement) -> tuple[Affine, ...]:
    return statement.domain if isinstance(statement, If) else ()
