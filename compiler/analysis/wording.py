"""Cells, sizes and ranges in the user's terms, for diagnostics."""

from collections.abc import Iterable, Sequence

from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.formulas import Formula, all_of, equal, value_at, variables
from einc.compiler.analysis.sites import Site
from einc.compiler.analysis.solver import Point
from einc.compiler.frontend.modules import in_library
from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.expressions import Affine, Op, Variable, index, size
from einc.runtime.abi import MAX_FAULT_VALUES
from einc.runtime.errors import Diagnostic, Span

_PLEASANT_SIZES = (4, 5, 8, 3, 2, 1, 0)
_PLEASANT_POSITIONS = (*range(9), -1)


class Template:
    """Collects the integers that a diagnostic quotes. Its other text must pass through `escape`."""

    def __init__(self) -> None:
        self.values: list[Affine] = []

    def number(self, value: Affine | None) -> str:
        """The text that stands for a value, or `_` for one that is not known or finds no room."""
        if value is not None and not value.terms:
            return str(value.constant)
        if value is None or (value not in self.values and len(self.values) == MAX_FAULT_VALUES):
            return "_"
        if value not in self.values:
            self.values.append(value)
        return f"{{{self.values.index(value)}}}"

    def cell(self, array: Input | Family, position: Sequence[Affine | None]) -> str:
        shown = ", ".join(map(self.number, position[array.origin.enclosing :]))
        if array.origin.name:
            return escape(array.origin.name) + (f"[{shown}]" if shown else "")
        return f"the value at [{shown}]" if shown else "the value"


def needs(site: Site, position: Sequence[Affine | None], template: Template, program: Program) -> str:
    """Such as "h[1] needs h[2]". Indices that the reader's name does not show are given by theirs."""
    family, needed = site.family, template.cell(program.arrays[site.read.array], position)
    hidden = family.indices[: family.origin.enclosing] if family.origin.name else family.indices
    at = ", ".join(f"{escape(name)} = {template.number(index(name))}" for name in hidden)
    reader = template.cell(family, site.own_position) if family.origin.name else "this"
    return f"{f'at {at}, ' if at else ''}{reader} needs {needed}"


def sample_pair(site: Site, domain: Iterable[Formula], facts: Facts, program: Program) -> str:
    """What `needs` says at a point of the domain."""
    template = Template()
    text = needs(site, site.position, template, program)
    point = example(domain, (*site.own_position, *site.position), facts)
    return text.format(*(value_at(value, point) for value in template.values))


def escape(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def title(array: Input | Family) -> str:
    return f"`{array.origin.name}`" if array.origin.name else "a value with no name"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def read_span(site: Site, axis: int | None = None) -> Span:
    """Where a subscript stands, or failing that its read, or failing that its clause."""
    spans = site.read.span
    if spans is None:
        return site.equation.span
    return (axis is not None and axis < len(spans.subscripts) and spans.subscripts[axis]) or spans.whole


def diagnostic(
    family: Family,
    code: str,
    message: str,
    span: Span,
    label: str = "",
    help: str = "",
    notes: Sequence[tuple[str, Span]] = (),
) -> Diagnostic:
    """A fault in a clause of the family. One inside the library is shown at the user's call."""
    calls = family.origin.calls
    if not in_library(span.file):
        called = [(f"in this call of `{name}`", call) for name, call in calls[:1]]
        return Diagnostic(code, message, span, label, help, (*notes, *called))
    for name, call in (("", family.origin.span), *reversed(calls)):
        if not in_library(call.file):
            named = f"in `{name}`, {message}" if name else message
            return Diagnostic(code, named, call, label, notes=(("here in the library", span),))
    return Diagnostic(code, message, span, label, help, tuple(notes))


def source_text(span: Span) -> str:
    return span.text[span.column - 1 : span.column - 1 + span.width]


def with_subscript(site: Site, axis: int, subscript: str) -> str | None:
    """The read as it is written, with another subscript on one axis."""
    whole, part = read_span(site), read_span(site, axis)
    start = part.column - whole.column
    if part is whole or part.line != whole.line or not 0 < start <= whole.width - part.width:
        return None
    text = source_text(whole)
    return text[:start] + subscript + text[start + part.width :]


def spell(value: Affine, program: Program) -> str | None:
    """The value as source text, unless it uses a size that has no name."""
    words = []
    for variable, factor in sorted(value.terms, key=lambda term: (term[1] < 0, term[0].is_size)):
        name = _size_text(variable.name, program) if variable.is_size else variable.name
        if not name:
            return None
        words += ["-" if factor < 0 else "+", name if abs(factor) == 1 else f"{abs(factor)} * {name}"]
    if value.constant or not words:
        words += ["-" if value.constant < 0 else "+", str(abs(value.constant))]
    return words[0].strip("+") + " ".join(words[1:])


def _size_text(name: str, program: Program) -> str:
    """Its name, or for a length without one such as `len(x)` or `max(1, T)`; otherwise nothing."""
    if (own := program.arrays[name].origin.name).isidentifier():
        return own
    for given in program.inputs:
        if size(name) in given.shape:
            axis = given.shape.index(size(name))
            return f"shape({given.origin.name})[{axis}]" if axis else f"len({given.origin.name})"
    match program.arrays[name]:
        case Family(equations=(Equation(body=Op("max" | "min" as extreme, (Affine() as a, Affine() as b))),)):
            first, second = spell(a, program), spell(b, program)
            return f"{extreme}({first}, {second})" if first and second else ""
    return ""


def example(domain: Iterable[Formula], values: Sequence[Affine], facts: Facts) -> Point:
    """A point of the domain at which the sizes and the values are small, as far as it allows."""
    chosen = all_of(domain)
    used = variables(chosen).union(*map(variables, values))
    sizes = [Affine(((variable, 1),)) for variable in sorted(used) if variable.is_size]
    for value in (*sizes, *values):
        pleasant = _PLEASANT_SIZES if value in sizes else _PLEASANT_POSITIONS
        narrower = (all_of((chosen, equal(value, number))) for number in pleasant)
        chosen = next((option for option in narrower if facts.find_point((option,)) is not None), chosen)
    return facts.find_point((chosen,)) or {}


def sizes_at(point: Point, among: Iterable[Variable], program: Program) -> str:
    """Such as "N = 4 and T = 2"; empty when none has a name."""
    sizes = (variable for variable in sorted(among) if variable.is_size)
    names = {_size_text(variable.name, program): point.get(variable, 0) for variable in sizes}
    stated = [f"{name} = {value}" for name, value in names.items() if name]
    return listed(stated) if stated else ""
