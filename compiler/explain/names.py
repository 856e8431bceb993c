"""What to call each family of a program, and which of them a later pass's array serves."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from einc.compiler.ir.equations import Family, Program
from einc.compiler.ir.expressions import Dim
from einc.compiler.ir.traversal import sizes_in, walk
from einc.compiler.transform.editing import box, uses
from einc.runtime.errors import Span
from einc.runtime.signature import Structure

_LONGEST_QUOTE = 32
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
            family.name: self._distinct(results.get(family.name) or f"`{quoted(family.origin.span)}`")
            for family in families
            if not family.origin.name
        }

    def _label(self, family: Family) -> str:
        name = family.origin.name
        functions = [function for function, _ in family.origin.calls if function != "lambda"]
        return self._distinct(f"{functions[-1]}.{name}" if name in self._taken and functions else name)

    def _distinct(self, name: str) -> str:
        self._taken[name] += 1
        return name if self._taken[name] == 1 else f"{name}#{self._taken[name]}"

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


def is_dimension(family: Family) -> bool:
    return any(isinstance(node, Dim) for equation in family.equations for node in walk(equation.body))


def quoted(span: Span) -> str:
    """The source text at a span, shortened."""
    text = " ".join(span.text[span.column - 1 : span.column - 1 + span.width].split())
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 1] + "…"


def numbered_results(structure: Structure, name: str = "result") -> Iterator[tuple[str, int]]:
    """The number of each output, under the name that `einc run` prints it by."""
    match structure:
        case int():
            yield name, structure
        case dict():
            for key, item in structure.items():
                yield from numbered_results(item, key)
        case tuple():
            for number, item in enumerate(structure):
                yield from numbered_results(item, f"{name}.{number}")
