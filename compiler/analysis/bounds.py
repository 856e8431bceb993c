"""No read leaves its array."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, pairwise

from einc.compiler.analysis import formulas, wording
from einc.compiler.analysis.clauses import Coverage
from einc.compiler.analysis.demands import Demand, Demands, at_site, subscript
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.formulas import Formula, all_of, any_of, between
from einc.compiler.analysis.limits import is_length
from einc.compiler.analysis.regions import extent, own_extent
from einc.compiler.analysis.sites import Site
from einc.compiler.analysis.survey import Survey
from einc.compiler.analysis.wording import Template, escape, title
from einc.compiler.ir.equations import Family, Input, Program
from einc.compiler.ir.expressions import Affine, Check, Expr, Op, Variable, index, integer, size
from einc.runtime.errors import Diagnostic


def check_bounds(survey: Survey) -> Program:
    """The program in which every read is proved, or checked, to take a cell that exists."""
    program, facts = survey.program, survey.facts
    demands = Demands(survey)
    defined = cache(lambda name: _defined_cells(program.families[name], facts))
    for site in _furthest_first(survey.sites):
        array = program.arrays[site.read.array]
        is_total = isinstance(array, Input) or not array.partial
        if is_total and facts.holds(all_of(extent(site.position, array.shape)), (site.guard,)):
            continue
        ends = _ends(site, array)
        inside = [between(low, subscript(axis), high - 1) for axis, (low, high) in enumerate(ends)]
        for axis, (low, high) in enumerate(ends):
            if not facts.holds(at_site(inside[axis], site), (site.guard,)):
                fault, quoted = _outside(site, axis, low, high, demands, program)
                demands.require(Demand(site, inside[axis], fault, quoted))
        if isinstance(array, Family):
            fault, quoted = _undefined(site, array, demands)
            demands.require(Demand(site, defined(array.name), fault, quoted, given=all_of(inside)))
    return demands.checked_program()


def warn_of_holes(survey: Survey, coverage: Coverage) -> Program:
    """Add a warning for each read that reaches a cell which no clause defines."""
    found: dict[object, Diagnostic] = {}
    for site in survey.sites:
        if site.read.span is not None and site.read.span.whole not in found:
            for reaching in _reaching_holes(site, survey, coverage):
                found[site.read.span.whole] = _hole_warning(site, reaching, survey)
                break
    warnings = (*survey.program.warnings, *found.values())
    return replace(survey.program, warnings=warnings) if found else survey.program


def _furthest_first(sites: Sequence[Site]) -> Iterator[Site]:
    """Within an equation, the check for `x[t + 9]` then serves for `x[t + 1]` too."""
    for _, own in groupby(sites, lambda site: site.equation):
        yield from sorted(own, key=lambda site: -sum(abs(at.constant) for at in site.position))


def _ends(site: Site, array: Input | Family) -> list[tuple[Affine, Affine]]:
    """The positions that the read may see along each axis."""
    visible = [(integer(0), length) for length in array.shape]
    if isinstance(array, Input):
        return visible
    hidden = array.origin.enclosing if site.read.span and site.read.span.plain else len(visible)
    return [*list(zip(array.lower, array.upper, strict=True))[:hidden], *visible[hidden:]]


def _defined_cells(family: Family, facts: Facts) -> Formula:
    domains = [equation.domain for equation in family.equations]
    if not family.partial:
        whole = own_extent(family)
        domains = [whole, *(domain for domain in domains if not facts.holds(all_of(whole), domain))]
    cell = {Variable(name): subscript(axis) for axis, name in enumerate(family.indices)}
    return formulas.substitute(any_of(map(all_of, domains)), cell)


def _outside(
    site: Site, axis: int, low: Affine, high: Affine, demands: Demands, program: Program
) -> tuple[Diagnostic, Sequence[Affine]]:
    array, template = program.arrays[site.read.array], Template()
    own_axis = axis - array.origin.enclosing
    where = f"axis {own_axis} of " if len(array.shape) - array.origin.enclosing > 1 else ""
    position = template.number(subscript(axis))
    if low == integer(0):
        span = f"whose length is {template.number(high)}"
    else:
        span = f"which runs from {template.number(low)} to {template.number(high - 1)}"
    message = f"index {position} is outside {where}{escape(title(array))}, {span}"
    label = f"this reads {template.cell(array, demands.shown_position(site, axis))}"
    remedy = ""
    if not site.position[axis].terms and site.position[axis].constant < 0 and low == integer(0):
        length = f"len({array.origin.name})" if own_axis == 0 else f"shape({array.origin.name})[{own_axis}]"
        from_end = site.position[axis].constant
        named = wording.spell(array.shape[axis], program) or ""
        last = f"{named if named.isidentifier() else length} - {-from_end}"
        written = wording.with_subscript(site, axis, last) or last
        remedy = escape(f"a negative position never wraps around; to count from the end, write {written}")
    elif limit := _limit_for_index(site, site.position[axis], low, high, program):
        remedy = escape(limit)
    elif _is_remainder(site.read.subscripts[axis]):
        remedy = "`%` keeps the sign of its left side; `mod(a, n)` is never negative"
    return wording.diagnostic(
        site.family, "out-of-bounds", message, wording.read_span(site, axis), label, remedy
    ), template.values


def _is_remainder(at: Expr) -> bool:
    return _is_remainder(at.value) if isinstance(at, Check) else isinstance(at, Op) and at.name == "rem"


def _limit_for_index(site: Site, at: Affine, low: Affine, high: Affine, program: Program) -> str:
    """How far the clause's index may go, where the subscript is that index and an offset."""
    for name in site.family.indices[site.family.origin.enclosing :]:
        if site.family.origin.name and at.constant and at == index(name) + at.constant:
            limit = wording.spell((high if at.constant > 0 else low) - at.constant, program)
            side = "ends at" if at.constant > 0 else "starts at"
            return f"give `{name}` a range that {side} {limit}, or read this under an `if`" if limit else ""
    return ""


def _undefined(site: Site, family: Family, demands: Demands) -> tuple[Diagnostic, Sequence[Affine]]:
    template = Template()
    cell = template.cell(family, demands.shown_position(site))
    fault = wording.diagnostic(
        site.family,
        "out-of-bounds",
        f"{cell} is outside {escape(title(family))}, and no clause defines it",
        wording.read_span(site),
        f"this reads {cell}",
    )
    return fault, template.values


def _reaching_holes(site: Site, survey: Survey, coverage: Coverage) -> Iterator[Formula]:
    holes, facts = coverage.holes.get(site.read.array), survey.facts
    if not holes or not facts.terms.is_exact(all_of((site.guard, *site.position))):
        return
    cell = site.cell_of(survey.program.families[site.read.array])
    for hole in holes:
        reaching = all_of((*(member.substitute(cell) for member in hole), site.guard))
        # A hole that opens only when some array is all but empty is not worth a warning.
        ordinary = facts.with_sizes_from(2, reaching)
        if facts.find_point((ordinary,)) is not None:
            yield ordinary


def _hole_warning(site: Site, reaching: Formula, survey: Survey) -> Diagnostic:
    family, template = survey.program.families[site.read.array], Template()
    fault = wording.diagnostic(
        site.family,
        "undefined-cell",
        f"no clause of {escape(title(family))} defines a cell that is read here",
        wording.read_span(site),
        f"{template.cell(family, site.position)} is taken as zero",
        "if the lengths of the arguments must agree, give them one name in their types, as in `[float; N, N]`"
        if _needs_unequal_lengths(reaching, survey)
        else "if zero is meant, say so with a first clause over the whole extent",
    )
    point = wording.example((reaching,), site.position, survey.facts)
    return fault.filled([formulas.value_at(value, point) for value in template.values])


def _needs_unequal_lengths(reaching: Formula, survey: Survey) -> bool:
    """Whether the hole closes once the lengths that no type names are all the same."""
    behind = survey.facts.terms.closure(formulas.variables(reaching))
    families = (survey.program.families.get(variable.name) for variable in behind if variable.is_size)
    lengths = [size(each.name) for each in families if each and is_length(each) and not each.origin.name]
    return survey.facts.is_empty((reaching, *(formulas.equal(a, b) for a, b in pairwise(lengths))))
