"""Find the time loops whose steps can go on the lanes, because their state is linear.

    h[t] = a[t] * h[t - 1] + x[t]

is the map (a[t], x[t]) applied to the state. Such maps compose, so a vector of them takes log2(lanes)
rounds. Everything else in the loop is plain vector code along time.
"""

from collections.abc import Iterator, Mapping, Sequence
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

_LARGEST_STATE = 4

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
    if is_unrolled(loop.start, loop.stop) or any(isinstance(s, For) for s in statements(loop.body)):
        return None
    stores = {statement.array: statement for statement in loop.body if isinstance(statement, Store)}
    if not stores or any(
        isinstance(node, Check) for node in walk(*(store.value for store in stores.values()))
    ):
        return None
    lanes = lanes_for(context.machine, *(store.value for store in stores.values()))
    local = frozenset(name for name in stores if name in kept and loop.index in kept[name].rows)
    lags = _lags(loop, stores)
    limit = _limit(loop, greatest([integer(1), *(kept[name].rows[loop.index] for name in sorted(local))]))
    if lags is None or limit is None or not 0 < max(lags.values()) < lanes:
        return None
    cells = [*reads(*(s.value for s in stores.values())), *(_earlier(loop, s, 0) for s in stores.values())]
    for cell in cells:
        unit_axis = buffers[cell.array].unit_axis if cell.array in buffers else context.last_axis(cell.array)
        strided = all(stride(at, loop.index) is not None for at in cell.subscripts) or cell.array in stores
        if (
            cell.array not in local
            and strided
            and pattern(cell.subscripts, loop.index, unit_axis) == "scattered"
        ):
            return None
    if not all(
        _has_room(context, loop, stores[name], lag) for name, lag in lags.items() if name not in local
    ):
        return None
    parts = list(_parts(context, loop, stores, lags))
    if None in parts or not any(isinstance(part, Linear) for part in parts):
        return None
    return Scan(lanes, tuple(filter(None, parts)), lags, local, limit)


def _earlier(loop: For, store: Store, steps: int) -> Read:
    moved = index(loop.index) + (steps if loop.order == "reverse" else -steps)
    subscripts = tuple(moved if at == index(loop.index) else at for at in store.subscripts)
    return Read(store.array, subscripts, store.value.dtype)


def _lags(loop: For, stores: Mapping[str, Store]) -> dict[str, int] | None:
    """How many steps back each family of the loop is read, if all such reads are a few literal steps back."""
    lags = dict.fromkeys(stores, 0)
    guarded = {s.array for s in statements(loop.body) if isinstance(s, Store) and s not in loop.body}
    for read in reads(*(store.value for store in stores.values())):
        if read.array in guarded:
            return None
        if read.array in stores:
            back = [n for n in range(2 * _LARGEST_STATE) if read == _earlier(loop, stores[read.array], n)]
            if not back:
                return None
            lags[read.array] = max(lags[read.array], back[0])
    return lags


def _limit(loop: For, rows: Expr) -> Expr | None:
    """Where vectors must end: `rows` steps, which fill the rings, before the end or any guarded statement."""
    backward = loop.order == "reverse"
    limits = [loop.start if backward else loop.stop]
    for statement in loop.body:
        if isinstance(statement, If):
            begins = ends(statement.domain, loop.index)[backward]
            if not begins:
                return None
            limits.append(begins[0])
    return build.op("add", greatest(limits), rows) if backward else build.op("sub", least(limits), rows)


def _has_room(context: Context, loop: For, store: Store, lag: int) -> bool:
    """Whether the steps before the first can be loaded, even where the source guards against reading them."""
    family, axis = context.program.families[store.array], store.subscripts.index(index(loop.index))
    if loop.order == "reverse":
        return any(context.facts.holds(family.upper[axis] - stop - lag) for stop in upper_bounds(loop.stop))
    return any(context.facts.holds(start - lag - family.lower[axis]) for start in lower_bounds(loop.start))


def _parts(
    context: Context, loop: For, stores: Mapping[str, Store], lags: Mapping[str, int]
) -> Iterator[Store | Linear | None]:
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(stores)
    graph.add_edges_from(
        (r.array, name) for name, s in stores.items() for r in reads(s.value) if r.array in stores
    )
    components = nx.condensation(graph)
    for node in nx.topological_sort(components):
        members = [store for name, store in stores.items() if name in components.nodes[node]["members"]]
        if len(members) > 1 or graph.has_edge(members[0].array, members[0].array):
            yield _linear(context, loop, members, lags)
            members = [store for store in members if not lags[store.array]]
        yield from members


def _linear(context: Context, loop: For, members: Sequence[Store], lags: Mapping[str, int]) -> Linear | None:
    dtype = members[0].value.dtype
    cells = [(store, steps) for store in members for steps in range(1, lags[store.array] + 1)]
    state = tuple(_earlier(loop, store, steps) for store, steps in cells)
    if len(state) > _LARGEST_STATE or dtype == "bool" or any(store.value.dtype != dtype for store in members):
        return None
    one, names = build.const(1, dtype), {store.array for store in members}
    following = tuple(_earlier(loop, store, steps - 1) for store, steps in cells)
    match members[0].value:
        case Op("max" | "min" as operator, operands) if (
            len(members) == len(state) == 1 and state[0] in operands
        ):
            term = operands[1 - operands.index(state[0])]
            is_free = names.isdisjoint(read.array for read in reads(term))
            return Linear(operator, state, following, ((one,),), (term,)) if is_free else None
    if is_float(dtype) and context.machine.exact:
        return None
    forms: dict[Expr, _Form | None] = {cell: {cell: one} for cell in state}
    for store in members:
        forms[_earlier(loop, store, 0)] = _form(store.value, forms, names)
    rows = [forms[cell] for cell in following]
    if None in rows:
        return None
    gains = tuple(tuple(row.get(cell) for cell in state) for row in rows if row is not None)
    varies = any(gain and loop.index in free_indices(gain) for row in gains for gain in row)
    if len(state) > 1 and varies and is_float(dtype):
        return None  # no cheap test says that such a product of matrices stays small
    return Linear("add", state, following, gains, tuple(row.get(None) for row in rows if row is not None))


def _form(expr: Expr, forms: dict[Expr, _Form | None], state: set[str]) -> _Form | None:
    if expr not in forms:
        parts = [_form(child, forms, state) for child in children(expr)]
        if (isinstance(expr, Read) and expr.array in state) or None in parts:
            forms[expr] = None
        elif all(part and part.keys() == {None} for part in parts):
            forms[expr] = {None: expr}
        else:
            forms[expr] = _combined(expr, [part for part in parts if part is not None])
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
