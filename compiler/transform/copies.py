"""Give a family the equations of one that it only copies, as it does the result of a function.

    next[0] = a; next[i in 1..N] = b[i]; u[t, i] = next[i]      ->      u[t, 0] = a; u[t, i in 1..N] = b[i]

The equations of the copied family cover every cell that may be read, once each. Its other readers
take the copy in its place.
"""

from collections.abc import Iterator
from dataclasses import replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Read, Variable, index
from einc.compiler.ir.traversal import reads, substitute
from einc.compiler.transform.editing import recurrences, uses, with_reads
from einc.compiler.transform.naming import unshadowed


def absorb_copies(program: Program) -> Program:
    """Where a copy is made at every step."""
    facts, circles, families = Facts(program), recurrences(program), dict(program.families)
    if not circles:
        return program
    graph = uses(program)
    for name in program.families:
        source = families[name]
        if name in program.outputs or source.required or source.settling or not source.indices:
            continue
        readers = [families[reader] for reader in graph.successors(name)]
        for target, copy in ((reader, e) for reader in readers for e in reader.equations):
            if target is source or not _is_whole_copy(copy, target, name):
                continue
            is_field = len(target.equations) > 1 and target.name not in program.outputs
            others = [r for r in readers for e in r.equations if e is not copy and _reads(e, name)]
            if not (name in circles or is_field) or (
                others and not _may_stand_in(facts, target, copy, source)
            ):
                continue
            pieces = tuple(_pieces(facts, copy, source))
            equations = (new for old in target.equations for new in (pieces if old is copy else (old,)))
            families[target.name] = unshadowed(replace(target, equations=tuple(equations)))
            for reader in {target.name if other is source else other.name for other in others}:
                families[reader] = _redirected(families[reader], copy, target)
                graph.add_edge(target.name, reader)
            graph.add_edges_from([(before, target.name) for before in graph.predecessors(name)])
            graph.remove_node(name)
            del families[name]
            break
    return replace(program, families=families)


def _reads(equation: Equation, name: str) -> bool:
    return any(read.array == name for read in reads(equation.body))


def _may_stand_in(facts: Facts, target: Family, copy: Equation, source: Family) -> bool:
    """Whether the copy is part of a state, and has every cell."""
    values = _renaming(copy, source)
    domains = ([member.substitute(values) for member in equation.domain] for equation in source.equations)
    return (
        len(target.equations) > 1
        and not target.settling
        and all(facts.holds(member, domain) for domain in domains for member in copy.domain)
    )


def _redirected(reader: Family, copy: Equation, target: Family) -> Family:
    copied = copy.body
    assert isinstance(copied, Read)
    order = [copied.subscripts.index(index(name)) for name in target.indices]

    def from_the_copy(read: Read) -> Read:
        return replace(read, array=target.name, subscripts=tuple(read.subscripts[axis] for axis in order))

    return with_reads(reader, {copied.array}, from_the_copy)


def _renaming(copy: Equation, source: Family) -> dict[Variable, Affine]:
    assert isinstance(copy.body, Read)
    places = zip(source.indices, copy.body.subscripts, strict=True)
    return {Variable(name): at for name, at in places if isinstance(at, Affine)}


def _is_whole_copy(equation: Equation, family: Family, source: str) -> bool:
    return (
        isinstance(equation.body, Read)
        and equation.body.array == source
        and len(equation.body.subscripts) == len(family.indices) > 0
        and set(equation.body.subscripts) == set(map(index, family.indices))
    )


def _pieces(facts: Facts, copy: Equation, source: Family) -> Iterator[Equation]:
    values = _renaming(copy, source)
    for equation in source.equations:
        domain = (*copy.domain, *(member.substitute(values) for member in equation.domain))
        if not facts.is_empty(domain):
            yield replace(copy, domain=facts.simplify(domain), body=substitute(equation.body, values))
