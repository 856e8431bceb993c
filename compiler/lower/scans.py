"""Find the time loops whose steps can go on the lanes, because their state is linear.

    h[t] = a[t] * h[t - 1] + x[t]

is the map (a[t], x[t]) applied to the state. Such maps compose, so a vector of them takes log2(lanes)
rounds. Everything else in the loop is plain vector code along time.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import networkx as nx

from einc.compiler.ir import build
from einc.compiler.ir.expressions import Check, Expr, Op, Read, Select, index, integer
from einc.compiler.ir.intervals import ends, greatest, least, lower_bounds, upper_bounds
from einc.compiler.ir.loops import Block, Buffer, For, If, Linear, Scan, Statement, Store, statements
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import children, free_indices, reads, walk
from einc.compiler.lower.access import is_unrolled, lanes_for, pattern, stride
from einc.compiler.lower.context import Context
from einc.compiler.lower.storage import Kept
from einc.compiler.lower.unrolling import written_out
from einc.compiler.transform.editing import arithmetic

_LARGEST_STATE = 4
_MOST_CELLS = 64
_LIGHT_BODY = 12

# A sum of cells of the state, each with a factor, and under None a term that is free of the state.
_Form = dict[Read | None, Expr]


def find_scans(
    context: Context, block: Block, buffers: Mapping[str, Buffer], kept: Mapping[str, Kept]
) -> Block:
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, For) and statement.width == 1:
            statement = replace(statement, body=find_scans(context, statement.body, buffers, kept))
            if statement.in_order and not (statement.tile or statement.settled):
                statement = replace(statement, scan=_scan(context, statement, buffers, kept))
        elif isinstance(statement, If):
            statement = replace(statement, body=find_scans(context, statement.body, buffers, kept))
        result.append(statement)
    return tuple(result)


def _scan(
    context: Context, loop: For, buffers: Mapping[str, Buffer], kept: Mapping[str, Kept]
) -> Scan | None:
    if is_unrolled(loop.start, loop.stop) or any(
        isinstance(s, For) and s.in_order for s in statements(loop.body)
    ):
        return None
    body = tuple(written_out(loop.body, {}))
    values = {Read(s.array, s.subscripts, s.value.dtype): s.value for s in body if isinstance(s, Store)}
    if not 0 < len(values) <= _MOST_CELLS or any(isinstance(s, For) for s in body):
        return None
    lanes, arrays = lanes_for(context.machine, *values.values()), {cell.array for cell in values}
    local = frozenset(name for name in arrays if name in kept and loop.index in kept[name].rows)
    written = {s.array for s in statements(body) if isinstance(s, Store)}
    # The cell of this step, and how many steps before it, that each read of the loop's own results is.
    sources = {
        loop.earlier(cell, steps): (cell, steps) for cell in values for steps in range(2 * _LARGEST_STATE)
    }
    lags = dict.fromkeys(values, 0)
    for read in reads(*values.values()):
        if read in sources:
            lags[sources[read][0]] = max(lags[sources[read][0]], sources[read][1])
        elif read.array in written and not _is_of_another_row(loop, read, values, body):
            return None
    guarded = tuple(s for s in body if isinstance(s, If) and _copies_out(loop, s, values))
    copies = [Read(s.array, s.subscripts, s.value.dtype) for s in statements(guarded) if isinstance(s, Store)]
    limit = _limit(
        loop,
        tuple(s for s in body if s not in guarded),
        greatest([integer(1), *(kept[name].rows[loop.index] for name in sorted(local))]),
    )
    if (
        limit is None
        or not 0 < max(lags.values()) < lanes
        or any(isinstance(n, Check) for n in walk(*values.values()))
    ):
        return None
    if any(cell.array in kept and loop.index in kept[cell.array].rows for cell in copies):
        return None
    for cell in (*values, *copies, *reads(*values.values())):
        unit_axis = buffers[cell.array].unit_axis if cell.array in buffers else context.last_axis(cell.array)
        is_lookup = any(stride(at, loop.index) is None for at in cell.subscripts)
        if (
            cell.array not in local
            and not is_lookup
            and pattern(cell.subscripts, loop.index, unit_axis) == "scattered"
        ):
            return None
    if not all(cell.array in local or _has_room(context, loop, cell, lag) for cell, lag in lags.items()):
        return None
    parts = list(_parts(context, loop, values, sources, lags))
    if None in parts or not any(isinstance(part, Linear) for part in parts):
        return None
    linear = [part for part in parts if isinstance(part, Linear)]
    return Scan(
        lanes * _vectors(loop, linear, values), tuple(filter(None, parts)), lags, local, limit, guarded
    )


def _copies_out(loop: For, guard: If, cells: Collection[Read]) -> bool:
    """Whether a statement only copies cells of the step, under a condition that no step changes."""
    return not any(member.coefficient(loop.index) for member in guard.domain) and all(
        isinstance(store, Store) and store.value in cells for store in guard.body
    )


def _is_of_another_row(loop: For, read: Read, cells: Iterable[Read], body: Block) -> bool:
    """Whether a read is of what an outer time loop wrote earlier, so that no step of this one changes it."""
    if any(isinstance(s, Store) and s.array == read.array and s not in body for s in statements(body)):
        return False
    return all(
        any(
            free_indices(own) - {loop.index} and build.literal(build.op("sub", own, at))
            for own, at in zip(cell.subscripts, read.subscripts, strict=True)
        )
        for cell in cells
        if cell.array == read.array
    )


def _vectors(loop: For, linear: Sequence[Linear], values: Mapping[Read, Expr]) -> int:
    """The rounds of a scan wait for each other, so a light one takes several vectors at a time."""
    if sum(len(part.state) for part in linear) > 1 or sum(map(arithmetic, values.values())) > _LIGHT_BODY:
        return 1
    ((gain,),) = linear[0].gains
    return 2 if gain and loop.index in free_indices(gain) else 4


def _limit(loop: For, body: Block, rows: Expr) -> Expr | None:
    """Where vectors must end: `rows` steps, which fill the rings, before the end or any guarded statement."""
    backward = loop.order == "reverse"
    limits = [loop.start if backward else loop.stop]
    for statement in body:
        if isinstance(statement, If):
            begins = ends(statement.domain, loop.index)[backward]
            if not begins:
                return None
            limits.append(begins[0])
    return build.op("add", greatest(limits), rows) if backward else build.op("sub", least(limits), rows)


def _has_room(context: Context, loop: For, cell: Read, lag: int) -> bool:
    """Whether the steps before the first can be loaded, even where the source guards against reading them."""
    family, axis = context.program.families[cell.array], cell.subscripts.index(index(loop.index))
    if loop.order == "reverse":
        return any(context.facts.holds(family.upper[axis] - stop - lag) for stop in upper_bounds(loop.stop))
    return any(context.facts.holds(start - lag - family.lower[axis]) for start in lower_bounds(loop.start))


def _parts(
    context: Context,
    loop: For,
    values: Mapping[Read, Expr],
    sources: Mapping[Read, tuple[Read, int]],
    lags: Mapping[Read, int],
) -> Iterator[Store | Linear | None]:
    graph: nx.DiGraph[Read] = nx.DiGraph()
    graph.add_nodes_from(values)
    graph.add_edges_from(
        (sources[r][0], cell) for cell, value in values.items() for r in reads(value) if r in sources
    )
    components = nx.condensation(graph)
    for node in nx.topological_sort(components):
        members = [cell for cell in values if cell in components.nodes[node]["members"]]
        if len(members) > 1 or graph.has_edge(members[0], members[0]):
            yield linear_map(context, loop, {cell: values[cell] for cell in members}, lags)
            members = [cell for cell in members if not lags[cell]]
        yield from (Store(cell.array, cell.subscripts, values[cell]) for cell in members)


def linear_map(
    context: Context, loop: For, values: Mapping[Read, Expr], lags: Mapping[Read, int]
) -> Linear | None:
    """`values` holds cells that need each other, each after those of the same step that it reads."""
    places = [(cell, steps) for cell in values for steps in range(1, lags[cell] + 1)]
    state = tuple(loop.earlier(cell, steps) for cell, steps in places)
    following = tuple(loop.earlier(cell, steps - 1) for cell, steps in places)
    dtype = state[0].dtype
    if len(state) > _LARGEST_STATE or dtype == "bool" or any(cell.dtype != dtype for cell in values):
        return None
    one = build.const(1, dtype)
    match list(values.values()):
        case [Op("max" | "min" as operator, operands)] if len(state) == 1 and state[0] in operands:
            term = operands[1 - operands.index(state[0])]
            return None if state[0] in reads(term) else Linear(operator, state, following, ((one,),), (term,))
    if is_float(dtype) and context.machine.exact:
        return None
    forms: dict[Expr, _Form | None] = {cell: {cell: one} for cell in state}
    for cell, value in values.items():
        forms[cell] = _form(value, forms)
    rows = list(filter(None, (forms[cell] for cell in following)))
    gains = tuple(tuple(row.get(cell) for cell in state) for row in rows)
    varies = any(gain and loop.index in free_indices(gain) for row in gains for gain in row)
    # No cheap test says that a product of changing matrices stays small.
    if len(rows) < len(following) or (len(state) > 1 and varies and is_float(dtype)):
        return None
    return Linear("add", state, following, gains, tuple(row.get(None) for row in rows))


def _form(expr: Expr, forms: dict[Expr, _Form | None]) -> _Form | None:
    if expr not in forms:
        parts = [_form(child, forms) for child in children(expr)]
        if None in parts:
            forms[expr] = None
        elif all(part and part.keys() == {None} for part in parts):
            forms[expr] = {None: expr}
        else:
            forms[expr] = _combined(expr, list(filter(None, parts)))
    return forms[expr]


def _combined(expr: Expr, parts: Sequence[_Form]) -> _Form | None:
    free = [part.keys() == {None} for part in parts]
    zero = build.const(0, expr.dtype)
    match expr:
        case Op("add" | "sub" as name):
            a, b = parts
            lone = {cell: build.op("neg", factor) if name == "sub" else factor for cell, factor in b.items()}
            return {**lone, **{c: build.op(name, f, b[c]) if c in b else f for c, f in a.items()}}
        case Op("neg"):
            return {cell: build.op("neg", factor) for cell, factor in parts[0].items()}
        case Op("mul" | "div" as name, (_, by)) if free[1]:
            return {cell: build.op(name, factor, by) for cell, factor in parts[0].items()}
        case Op("mul", (by, _)) if free[0]:
            return {cell: build.op("mul", by, factor) for cell, factor in parts[1].items()}
        case Select() if free[0]:
            _, a, b = parts
            return {
                cell: replace(expr, then=a.get(cell, zero), otherwise=b.get(cell, zero))
                for cell in {**a, **b}
            }
    return None
