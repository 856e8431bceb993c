"""Names for the families that a transformation adds, and for their indices."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from einc.compiler.ir.equations import Family
from einc.compiler.ir.expressions import Expr, Reduce, Variable, index
from einc.compiler.ir.traversal import free_indices, fresh_name, rewrite, substitute, walk
from einc.compiler.transform.editing import with_bodies, with_reads


def index_names(families: Iterable[Family]) -> set[str]:
    """Those of the families and of the reductions in them."""
    names: set[str] = set()
    for family in families:
        names.update(family.indices, _reduced_in(*(equation.body for equation in family.equations)))
    return names


def with_index(node: Reduce, name: str) -> Reduce:
    new = {Variable(node.index): index(name)}
    return replace(node, index=name, body=substitute(node.body, new), where=substitute(node.where, new))


def unshadowed(family: Family) -> Family:
    """Proofs know an index by its name, so a pass that moves a reduction among other indices needs this."""
    return with_bodies(family, lambda equation: apart_from(equation.body, family.indices))


def apart_from(body: Expr, indices: Collection[str]) -> Expr:
    """No reduction has one of these indices, or that of a reduction inside it."""

    def rename(node: Expr) -> Expr:
        if not isinstance(node, Reduce):
            return node
        taken = free_indices(node).union(_reduced_in(node.body, node.where), indices)
        return with_index(node, fresh_name(node.index, taken.__contains__)) if node.index in taken else node

    return rewrite(body, rename)


def _reduced_in(*roots: Expr) -> set[str]:
    return {node.index for node in walk(*roots) if isinstance(node, Reduce)}


def redirected(family: Family, names: Mapping[str, str]) -> Family:
    """The family reading other arrays in place of some."""
    return with_reads(family, names, lambda read: replace(read, array=names[read.array]))
