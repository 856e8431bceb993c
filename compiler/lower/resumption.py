"""Find the families that a stage goes on with, where an earlier stage left off."""

from collections.abc import Iterator
from dataclasses import replace

from einc.compiler.analysis.formulas import all_of, any_of
from einc.compiler.analysis.sites import Site, sites
from einc.compiler.ir.equations import Equation, Family
from einc.compiler.ir.plan import Compute, Step, computes
from einc.compiler.lower.context import Context


def is_resumed(context: Context, step: Step, name: str) -> bool:
    """Whether the stage may read cells of a family that it writes, but which it has not written itself."""
    if name in context.internal:
        return False
    writers = [compute for compute in computes(step) if compute.family == name]

    def is_own(site: Site) -> bool:
        cells = ((writer.domain, site.cell_of(_family(context, writer))) for writer in writers)
        domains = (all_of(member.substitute(cell) for member in domain) for domain, cell in cells)
        return context.facts.holds(any_of(domains), (site.guard,))

    return not all(is_own(site) for site in _sites(context, step) if site.read.array == name)


def _family(context: Context, compute: Compute) -> Family:
    """With the names that the plan gives its indices."""
    return replace(context.program.families[compute.family], indices=compute.indices)


def _sites(context: Context, step: Step) -> Iterator[Site]:
    for compute in computes(step):
        family = _family(context, compute)
        equation = Equation(family.name, compute.domain, compute.body, family.origin.span)
        yield from sites(family, equation, context.facts.terms)
