"""Give a family the equations of one that it only copies, as it does the result of a function.

    next[0] = a; next[i in 1..N] = b[i]; u[t, i] = next[i]      ->      u[t, 0] = a; u[t, i in 1..N] = b[i]

The equations of the copied family cover every cell that may be read, once each.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import Affine, Read, Variable, index
from einc.compiler.ir.traversal import reads, substitute
from einc.compiler.transform.editing import recurrences


def absorb_copies(program: Program) -> Program:
    """Within recurrences, where a copy is made at every step."""
    facts, circles, families = Facts(program), recurrences(program), dict(program.families)
    readers: dict[str, list[Equation]] = defaultdict(list)
    for equation in program.equations:
        for read in reads(equation.body):
            readers[read.array].append(equation)
    for name, source in program.families.items():
        if name not in circles or len(readers[name]) != 1 or source is not families[name]:
            continue
        (copy,) = readers[name]
        if name in program.outputs or source.required or source.settling:
            continue
        target = families.get(copy.family)
        if target and copy in target.equations and target is not source and _is_whole_copy(copy, target):
            pieces = tuple(_pieces(facts, copy, source))
            equations = (new for old in target.equations for new in (pieces if old is copy else (old,)))
            families[target.name] = replace(target, equations=tuple(equations))
            del families[name]
    return replace(program, families=families)


def _is_whole_copy(equation: Equation, family: Family) -> bool:
    return (
        isinstance(equation.body, Read)
        and len(equation.body.subscripts) == len(family.indices) > 0
        and set(equation.body.subscripts) == set(map(index, family.indices))
    )


def _pieces(facts: Facts, copy: Equation, source: Family) -> Iterator[Equation]:
    assert isinstance(copy.body, Read)
    places = zip(source.indices, copy.body.subscripts, strict=True)
    values = {Variable(name): at for name, at in places if isinstance(at, Affine)}
    for equation in source.equations:
        domain = (*copy.domain, *(member.substitute(values) for member in equation.domain))
        if not facts.is_empty(domain):
            yield replace(copy, domain=facts.simplify(domain), body=substitute(equation.body, values))
