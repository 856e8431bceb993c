"""`#[batch(B)]`: no value at one position along B depends on another position.

A value with no such axis, such as a loss, may gather from all positions, as long as none of them reads it.
"""

from collections.abc import Mapping, Sequence

import networkx as nx

from einc.compiler.analysis import wording
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.formulas import equal, negate
from einc.compiler.analysis.sites import Site, until_sites
from einc.compiler.analysis.survey import Survey
from einc.compiler.analysis.wording import title
from einc.compiler.ir import traversal
from einc.compiler.ir.equations import Batch, Family, Program
from einc.runtime.errors import EincError, error


def check_batches(survey: Survey) -> None:
    # A size that is fixed to a number cannot be told from other axes of that length.
    for batch in (batch for batch in survey.program.batch if batch.size.terms):
        reads = [*survey.sites, *until_sites(survey.program, survey.facts.terms)]
        _check(batch, [site for site in reads if site.family.name in batch.families], survey)


def _check(batch: Batch, sites: Sequence[Site], survey: Survey) -> None:
    program, facts = survey.program, survey.facts
    axes = _batch_axes(batch, sites, program, facts)
    reached = _reached_from_batch(batch, sites, axes, program)
    for site in sites:
        for axis in axes[site.read.array]:
            position = site.position[axis]
            for own_axis in axes[site.family.name]:
                same = equal(position, site.own_position[own_axis])
                if not facts.holds(same, (site.guard,)):
                    label = wording.sample_pair(site, (negate(same), site.guard), facts, program)
                    raise _mixing(batch, site, axis, site.family, label, program)
            if site.family.name in reached:
                user = reached[site.family.name]
                label = f"every position of {title(user)} depends on this"
                raise _mixing(batch, site, axis, user, label, program)


def _batch_axes(
    batch: Batch, sites: Sequence[Site], program: Program, facts: Facts
) -> Mapping[str, list[int]]:
    """The axes of that length, and in a family that has none, those that run along part of one."""
    axes = {
        name: [axis for axis, length in enumerate(array.shape) if facts.holds(equal(length, batch.size))]
        for name, array in program.arrays.items()
    }
    readers: dict[str, list[Site]] = {}
    for site in sites:
        readers.setdefault(site.read.array, []).append(site)
    pending = [name for name in axes if axes[name]]
    for name in pending:
        for site in readers.get(name, ()):
            along = [site.position[axis] for axis in axes[name]]
            bare = [axis for axis, own in enumerate(site.own_position) if own in along]
            if bare and not axes[site.family.name]:
                axes[site.family.name] = bare
                pending.append(site.family.name)
    return axes


def _reached_from_batch(
    batch: Batch, sites: Sequence[Site], axes: Mapping[str, list[int]], program: Program
) -> Mapping[str, Family]:
    """The families with no batch axis that one with such an axis depends on, each with that one."""
    uses: nx.DiGraph[str] = nx.DiGraph()
    uses.add_edges_from((site.family.name, site.read.array) for site in sites)
    for equation in program.equations:
        if equation.family in batch.families:
            sizes = sorted(
                variable.name for variable in traversal.variables(equation.body) if variable.is_size
            )
            uses.add_edges_from((equation.family, name) for name in sizes)
    users = {name: program.families[name] for name in uses if axes[name] and name in program.families}
    pending = list(users)
    for name in pending:
        for used in uses.successors(name):
            if used not in users and not axes[used]:
                users[used] = users[name]
                pending.append(used)
    return {name: user for name, user in users.items() if not axes[name]}


def _mixing(batch: Batch, site: Site, axis: int, user: Family, label: str, program: Program) -> EincError:
    return error(
        wording.diagnostic(
            site.family,
            "batch-mixing",
            f"{title(user if user.origin.name else program.arrays[site.read.array])} mixes positions "
            f"along the batch `{batch.name}`",
            wording.read_span(site, axis),
            label,
            f"read each position of the batch at its own index, or remove `#[batch({batch.name})]`",
        )
    )
