"""Give each output a family of its own.

    h[t] = f(h[t - 1]); return h      ->      h[t] = f(h[t - 1]); h.out[t] = h[t]; return h.out

The recurrence then runs in registers or a ring, and the caller's array is written once and never read.
"""

from collections.abc import Collection
from dataclasses import replace

import networkx as nx

from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import integer
from einc.compiler.ir.traversal import fresh_name, sizes_in
from einc.compiler.transform.editing import cell, indices_of, uses, whole


def separate_outputs(program: Program, kept_whole: Collection[str] = ()) -> Program:
    """Families in `kept_whole` would be stored in full anyway, so they serve as outputs where they can."""
    graph = uses(program)
    shapes = sizes_in(*(extent for name in program.outputs for extent in program.arrays[name].shape))
    before_allocation = set(shapes).union(*(nx.ancestors(graph, size) for size in shapes))
    families = dict(program.families)
    outputs: list[str] = []
    for name in program.outputs:
        array = program.arrays[name]
        zeros = (integer(0),) * len(array.shape)
        fits = isinstance(array, Family) and (array.lower, array.upper) == (zeros, array.shape)
        unread = not graph.out_degree(name) and name not in sizes_in(*program.checks)
        direct = unread or (name in kept_whole and name not in before_allocation and bool(zeros))
        if not (fits and direct and name not in outputs):
            name = fresh_name(f"{name}.out", lambda taken: taken in families or taken in program.arrays)
            copy = whole(name, array, array.shape, cell(array, indices_of(array)))
            families[name] = replace(copy, origin=replace(array.origin, name=""))
        outputs.append(name)
    return replace(program, families=families, outputs=tuple(outputs))
