"""What to call each family of a program, and which of them a later pass's array serves."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import PurePath

import networkx as nx

from einc.compiler.analysis.wording import source_text
from einc.compiler.ir.equations import Family, Input, Program
from einc.compiler.ir.expressions import Dim
from einc.compiler.ir.traversal import sizes_in, walk
from einc.compiler.transform.editing import box, uses
from einc.runtime.errors import Span
from einc.runtime.structures import numbered_results

_LONGEST_QUOTE = 40
_STORED_PART = re.compile(r"\.(part|value)(_\d+)?$")
_LAST_SUFFIX = re.compile(r"[.#][^.#]*$")


class Names:
    """`labels` holds a distinct name for each of the user's definitions, and `all` for the other values too.

    Sizes have none.
    """

    def __init__(self, source: Program) -> None:
        self.source = source
        self._graph = uses(source)
        self._places = {name: place for place, name in enumerate(source.families)}
        self._taken: Counter[str] = Counter()
        extents = set(sizes_in(*(n for a in source.arrays.values() for n in (*a.shape, *sum(box(a), ())))))
        extents |= set(sizes_in(*(member for equation in source.equations for member in equation.domain)))
        # The kernel's own names come first, so that they keep their spelling beside those of its functions.
        families = sorted(source.families.values(), key=lambda family: len(family.origin.calls))
        families = [f for f in families if not (is_dimension(f) or (f.name in extents and not f.origin.name))]
        self.labels = {family.name: self._label(family) for family in families if family.origin.name}
        results = {source.outputs[number]: name for name, number in numbered_results(source.result)}
        self.all = self.labels | {
            family.name: self._distinct(results.get(family.name) or self._described(family))
            for family in families
            if not family.origin.name
        }
        # What a plan lists: the definitions and the results, in the order of the program.
        self.listed = {
            name: self.all[name]
            for name in source.families
            if name in self.labels or (name in results and name in self.all)
        }

    def of(self, array: str) -> str:
        """For any array: an argument, a family, or what a pass has made for one."""
        owner = self.owner(array)
        if owner is None:
            return array
        return self.all.get(owner) or self.source.arrays[owner].origin.name or owner

    def place(self, span: Span) -> str:
        return place(span.file, span.line, self.source.span.file)

    def text_of(self, array: Input | Family) -> str:
        """The source of a value that has no name."""
        if whole := self._whole(array):
            return f"{whole.origin.name or self.text_of(whole)}.part"
        text = shortened(source_text(array.origin.span))
        return f"@({text})" if self._is_adjoint(array.name) else text

    def _whole(self, array: Input | Family) -> Family | None:
        """The family or adjoint of whose body a derivative stores this part."""
        if array.origin.name or self._is_adjoint(array.name):
            return None
        name, found = _STORED_PART.subn("", array.name)
        return self.source.families.get(name) if found else None

    def _is_adjoint(self, name: str) -> bool:
        origin = self.source.arrays[name].origin
        return name.startswith("d.") and (origin.name.startswith("@") or name[2:] in self.source.arrays)

    def _described(self, family: Family) -> str:
        if is_stop_flag(family):
            return "until"
        whole = self._whole(family)
        return self.text_of(family) if whole and whole.origin.name else f"`{self.text_of(family)}`"

    def _label(self, family: Family) -> str:
        name, function = family.origin.name, function_of(family)
        return self._distinct(f"{function}.{name}" if name in self._taken and function else name)

    def _distinct(self, name: str) -> str:
        self._taken[name] += 1
        return name if self._taken[name] == 1 else f"{name}#{self._taken[name]}"

    def own_axes(self, array: Input | Family) -> list[int]:
        """Those that its definition shows, and those of `vmap`, which alone may enclose a result."""
        results = (self.source.arrays[name] for name in self.source.outputs)
        mapped = {length for result in results for length in result.shape[: result.origin.enclosing]}
        return [n for n, length in enumerate(array.shape) if n >= array.origin.enclosing or length in mapped]

    def backward(self) -> set[str]:
        """The adjoints, and all that needs them."""
        adjoints = filter(self._is_adjoint, self.source.families)
        return set(chain(*nx.bfs_layers(self._graph, list(adjoints))))

    def owner(self, array: str) -> str | None:
        """Passes name what they add for an array by a suffix to its name."""
        while array not in self.source.arrays:
            array, found = _LAST_SUFFIX.subn("", array)
            if not found:
                return None
        return array

    def behind(self, computed: Iterable[str], optimised: Program) -> list[str]:
        """The source's families whose work is done by some of `optimised`, the inlined ones included."""
        found = {owner for name in computed if (owner := self.owner(name))}
        pending = list(found)
        while pending:
            read = set(self._graph.predecessors(pending.pop()))
            inlined = read - optimised.arrays.keys() - found
            pending += inlined
            found |= inlined
        return sorted(found & self.all.keys(), key=self._places.__getitem__)


def function_of(family: Family) -> str:
    """The innermost function with a name that it is defined in, unless that is the kernel."""
    return next((function for function, _ in reversed(family.origin.calls) if function != "lambda"), "")


def place(file: str, line: int, kernel_file: str) -> str:
    """A line's number, with the name of its file where that is not the kernel's."""
    return str(line) if file == kernel_file else f"{line} of {shortened(PurePath(file).name)}"


def is_dimension(family: Family) -> bool:
    return any(isinstance(node, Dim) for equation in family.equations for node in walk(equation.body))


def is_stop_flag(family: Family) -> bool:
    return family.settling is not None and family.settling.flag == family.name


def printable(text: str) -> str:
    """On one line, and with nothing in it that would steer a terminal or that XML forbids."""
    return "".join(c if c.isprintable() else "\ufffd" for c in " ".join(text.split()))


def shortened(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 1] + "…"
