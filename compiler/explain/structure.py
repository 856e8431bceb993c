"""What both kinds of graph show of a program: its values, their recurrences, and where they come from."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile

from einc.compiler.analysis.dependences import circles, dependences
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.wording import source_text
from einc.compiler.explain.axes import axes_as_written
from einc.compiler.explain.drawing import EdgeKind
from einc.compiler.explain.names import Names, is_stop_flag, shortened
from einc.compiler.explain.spelling import defined
from einc.compiler.frontend.modules import in_library
from einc.compiler.ir.equations import Equation, Family, Input, Program
from einc.compiler.ir.expressions import Affine, Expr, Op, Read, Variable, index
from einc.compiler.ir.printer import show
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

    @cached_property
    def reads(self) -> dict[tuple[str, str, EdgeKind], list[Read]]:
        """Those between the values shown, by the array, its reader and their kind."""
        found: dict[tuple[str, str, EdgeKind], list[Read]] = defaultdict(list)
        for equation in (each for each in self.program.equations if each.family in self.shown):
            reader = self.program.families[equation.family]
            # A body holds the integers that it uses as sizes, and not as reads.
            scalars = (Read(name, (), "i64") for name in sizes_in(equation.body))
            for read in (*reads(equation.body), *scalars):
                if self.shows(read, reader):
                    found[read.array, reader.name, self._kind(read, equation)].append(read)
        return dict(found)

    @cached_property
    def folded(self) -> dict[str, Frame]:
        """A call of the library is one node if it gives one array, and shows no earlier step to its parts."""
        families = (array for array in self.shown.values() if isinstance(array, Family) and not self.whole)
        around = {family.name: self._frames(family) for family in families}
        inside: dict[Frame, set[str]] = defaultdict(set)
        for name, frames in around.items():
            for frame in frames:
                inside[frame].add(name)
        carried = {(tail, head) for tail, head, kind in self.reads if kind == "carried"}

        def folds(frame: Frame) -> bool:
            names = inside[frame]
            spans = (self.program.families[name].origin.span for name in names)
            shows_time = any(head in names and (len(names) > 1 or tail == head) for tail, head in carried)
            return len(self.exits(names)) == 1 and all(map(self._is_library, spans)) and not shows_time

        folding = {frame for frame in inside if frame.in_library and folds(frame)}
        outermost = {
            name: next(filter(folding.__contains__, frames), None) for name, frames in around.items()
        }
        return {name: frame for name, frame in outermost.items() if frame}

    def exits(self, names: Collection[str]) -> set[str]:
        """Those of some families that are returned, or that another reads."""
        read = {tail for tail, head, _ in self.reads if head not in names}
        return {name for name in names if name in read or name in self.program.outputs}

    def title(self, array: Input | Family) -> str:
        """Unlike a label, it need not differ from the others."""
        if array.origin.name or array.name in self.program.outputs:
            return array.origin.name or self.names.of(array.name)
        stops = isinstance(array, Family) and is_stop_flag(array)
        return "until" if stops else self.names.text_of(array)

    def extent(self, array: Input | Family) -> tuple[str, ...]:
        shape = (defined(array.shape[axis], self.program) for axis in self.names.own_axes(array))
        lengths = [show(rewrite(length, _if_large)) for length in shape]
        return (f"[{', '.join(lengths)}]",) if lengths else ()

    def source_line(self, span: Span) -> str:
        return f"line {self.names.place(span)}: {span.text.strip()}"

    def shows(self, read: Read, reader: Family) -> bool:
        """One that only keeps a recurrence stopped is left out."""
        return read.array in self.shown and not (is_stop_flag(reader) and read.array == reader.name)

    def open_frames(self, family: Family) -> list[Frame]:
        """The calls around a family, down to any that is folded."""
        return list(takewhile(lambda frame: frame != self.folded.get(family.name), self._frames(family)))

    def _kind(self, read: Read, equation: Equation) -> EdgeKind:
        reader = self.program.families[equation.family]
        recurrence = self.recurrence_of.get(reader.name, ())
        if equation not in self.steps:
            return "start" if recurrence else "read"
        own = {loop: axis for axis, loop in self.axes.times(reader.name).items()}
        earlier = (
            read.subscripts[axis] != index(reader.indices[own[loop]])
            for axis, loop in self.axes.times(read.array).items()
            if loop in own
        )
        return "carried" if read.array in recurrence and any(earlier) else "read"

    def _frames(self, family: Family) -> list[Frame]:
        calls = family.origin.calls
        bodies = [*(site for _, site in calls[1:]), family.origin.span][: len(calls)]
        frames = []
        for depth, ((function, site), body) in enumerate(zip(calls, bodies, strict=True)):
            library = self._is_library(body)
            if function == "lambda":
                # One that the user has named, and calls by that name, is a function like any other.
                function = source_text(site).partition("(")[0].strip()
                if self._is_library(site) or not function.isidentifier():
                    continue
            is_private = library and site.file == body.file and not self.whole
            is_argument = not family.origin.name and (body.file, body.line) == (site.file, site.line)
            if not (is_private or (is_argument and depth == len(calls) - 1)):
                line = site.line if site.file == self._file else 0
                frames.append(Frame(calls[: depth + 1], shortened(function), line, library))
        return frames

    def _is_library(self, span: Span) -> bool:
        return span.file != self._file and in_library(span.file)

    def _without_views(self, program: Program) -> Program:
        views = {
            name: family
            for name, family in program.families.items()
            if in_library(family.origin.span.file) and name not in program.outputs and _is_view(family)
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


def _if_large(node: Expr) -> Expr:
    """`max(1, T)` is T."""
    match node:
        case Op("max", (Affine(()), Affine(terms) as length) | (Affine(terms) as length, Affine(()))):
            return length if all(factor > 0 for _, factor in terms) else node
    return node
