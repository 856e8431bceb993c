"""What both kinds of graph show of a program: its values, their recurrences, and where they come from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from einc.compiler.analysis.dependences import circles, dependences
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.wording import source_text
from einc.compiler.explain.axes import axes_as_written
from einc.compiler.explain.names import Names, is_stop_flag, shortened
from einc.compiler.explain.spelling import in_sizes
from einc.compiler.frontend.modules import in_library
from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.expressions import Affine, Expr, Read, Variable
from einc.compiler.ir.traversal import reads, rewrite, sizes_in, substitute
from einc.compiler.transform.editing import with_bodies
from einc.runtime.errors import Span
from einc.runtime.structures import numbered_results


@dataclass(frozen=True)
class Frame:
    """A call around a family. `path` is all the calls down to it."""

    path: tuple[tuple[str, Span], ...]
    function: str
    line: int
    in_library: bool


class Structure:
    """Unless `whole`, the library's plumbing is left out: its views of arrays, and its private functions."""

    def __init__(self, source: Program, whole: bool) -> None:
        self.whole, self._file = whole, source.span.file
        self.program = program = source if whole else self._without_views(source)
        self.facts, self.names = Facts(program), Names(program)
        self.axes = axes_as_written(program, self.facts)
        self.results = [(name, program.outputs[number]) for name, number in numbered_results(program.result)]
        found = [members for members, _ in circles(program.equations, dependences(program, self.facts))]
        self.steps: set[Equation] = {equation for members in found for equation in members}
        self.recurrences = [tuple(dict.fromkeys(e.family for e in members)) for members in found]
        self.recurrence_of = {name: members for members in self.recurrences for name in members}

    @cached_property
    def shown(self) -> dict[str, Input | Family]:
        """Everything but the sizes, and the values that only an `assert` needs."""
        program = self.program
        used = {read.array for equation in program.equations for read in reads(equation.body)}
        return {
            name: array
            for name, array in program.arrays.items()
            if isinstance(array, Input)
            or name in program.outputs
            or name in self.names.labels
            or (name in self.names.all and name in used)
        }

    def title(self, array: Input | Family) -> str:
        """Unlike a label, it need not differ from the others."""
        if array.origin.name or array.name in self.program.outputs:
            return array.origin.name or self.names.of(array.name)
        stops = isinstance(array, Family) and is_stop_flag(array)
        return "until" if stops else self.names.text_of(array)

    def extent(self, array: Input | Family) -> tuple[str, ...]:
        lengths = [in_sizes(array.shape[axis], self.program) for axis in self.names.own_axes(array)]
        return (f"[{', '.join(lengths)}]",) if lengths else ()

    def source_line(self, span: Span) -> str:
        return f"line {self.names.place(span)}: {span.text.strip()}"

    def scalars(self, equation: Equation) -> Iterator[Read]:
        """The integers that a body uses, which it holds as sizes and not as reads."""
        return (Read(name, (), "i64") for name in sizes_in(equation.body) if name in self.shown)

    def frames(self, family: Family) -> list[Frame]:
        calls = family.origin.calls
        bodies = [*(site for _, site in calls[1:]), family.origin.span][: len(calls)]
        frames = []
        for depth, ((function, site), body) in enumerate(zip(calls, bodies, strict=True)):
            library = self.is_library(body)
            if function == "lambda":
                # One that the user has named, and calls by that name, is a function like any other.
                function = source_text(site).partition("(")[0].strip()
                if self.is_library(site) or not function.isidentifier():
                    continue
            is_private = library and site.file == body.file and not self.whole
            is_argument = not family.origin.name and (body.file, body.line) == (site.file, site.line)
            if not (is_private or (is_argument and depth == len(calls) - 1)):
                line = site.line if site.file == self._file else 0
                frames.append(Frame(calls[: depth + 1], shortened(function), line, library))
        return frames

    def is_library(self, span: Span) -> bool:
        return span.file != self._file and in_library(span.file)

    def is_noise(self, read: Read, reader: Family) -> bool:
        """Whether a read only keeps a recurrence stopped."""
        return is_stop_flag(reader) and read.array == reader.name

    def _without_views(self, program: Program) -> Program:
        views = {
            name: family
            for name, family in program.families.items()
            if self.is_library(family.origin.span) and name not in program.outputs and _is_view(family)
        }

        def rule(node: Expr) -> Expr:
            if not isinstance(node, Read) or node.array not in views:
                return node
            view = views[node.array]
            values = dict(zip(map(Variable, view.indices), node.subscripts, strict=True))
            return rewrite(substitute(view.equations[0].body, values), rule)

        families = {
            name: with_bodies(family, lambda equation: rewrite(equation.body, rule))
            for name, family in program.families.items()
            if name not in views
        }
        return replace(program, families=families)


def _is_view(family: Family) -> bool:
    match family.equations:
        case (Equation(body=Read(array, subscripts)),) if family.indices and array != family.name:
            return all(isinstance(at, Affine) for at in subscripts)
    return False
