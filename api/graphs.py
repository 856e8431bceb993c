"""The dependency graph of a kernel, as a picture or as text for Graphviz or Mermaid."""

import os
import subprocess
import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from einc.compiler.explain.drawing import Drawing
from einc.compiler.explain.overview import overview
from einc.compiler.explain.structure import Structure
from einc.compiler.explain.unrolled import unrolled
from einc.drafts import replacing
from einc.formats.dot import to_dot
from einc.formats.mermaid import to_mermaid
from einc.options import checked_path
from einc.runtime.errors import Diagnostic, error
from einc.subjects import Subject

SUFFIXES = (".svg", ".png", ".dot", ".mmd")
_CAPTION_WIDTH = 90
_LAYOUT_SECONDS = 30
_PNG_DPI = 120


@dataclass(frozen=True, repr=False)
class Graph:
    """Families as nodes and reads as edges. It shows in a notebook."""

    _subject: Subject
    _steps: int | None = None
    _expanded: bool = False

    def unroll(self, steps: int) -> "Graph":
        """The graph of the first steps, cell by cell."""
        if isinstance(steps, bool) or not isinstance(steps, int) or steps < 1:
            raise error(Diagnostic("invalid-argument", f"`unroll` takes a positive integer, not {steps!r}"))
        return replace(self, _steps=steps)

    def expand(self) -> "Graph":
        """The graph with all that is inside the library's functions too."""
        return replace(self, _expanded=True)

    def to_dot(self) -> str:
        doc = self._subject.unit.declarations[self._subject.signature.kernel].doc
        summary = doc.strip().partition("\n\n")[0]
        return to_dot(
            self._drawing,
            textwrap.wrap(summary, _CAPTION_WIDTH, break_on_hyphens=False, max_lines=3, placeholder=" …"),
        )

    def to_mermaid(self) -> str:
        return to_mermaid(self._drawing)

    def to_svg(self) -> str:
        return _laid_out(self.to_dot(), "-Tsvg").decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """In the format that the name ends with: `.svg`, `.png`, `.dot` or `.mmd`."""
        path = checked_path("save", path)
        match Path(path).suffix.lower():
            case ".svg":
                contents = self.to_svg().encode()
            case ".png":
                contents = _laid_out(self.to_dot(), "-Tpng", f"-Gdpi={_PNG_DPI}")
            case ".dot":
                contents = self.to_dot().encode()
            case ".mmd":
                contents = self.to_mermaid().encode()
            case _:
                message = (
                    f"the name of a graph's file ends with one of {', '.join(SUFFIXES)}, unlike `{path}`"
                )
                raise error(Diagnostic("invalid-argument", message))
        with replacing(Path(path)) as draft:
            draft.write_bytes(contents)

    def __repr__(self) -> str:
        return f"<einc graph of {self._subject.signature.kernel}>"

    def _repr_svg_(self) -> str:
        return self.to_svg()

    @cached_property
    def _drawing(self) -> Drawing:
        with self._subject.compiling() as (program, _):
            structure = Structure(program, self._expanded)
            return overview(structure) if self._steps is None else unrolled(structure, self._steps)


def _laid_out(dot: str, *options: str) -> bytes:
    try:
        done = subprocess.run(
            ["dot", *options], input=dot.encode(), capture_output=True, timeout=_LAYOUT_SECONDS
        )
    except OSError:
        hint = (
            "install it with `apt install graphviz`, `brew install graphviz` or `conda install graphviz`; "
            "`.dot` and `.mmd` files need nothing"
        )
        raise error(
            Diagnostic("unsupported", "a picture needs Graphviz's `dot`, which cannot be run", help=hint)
        ) from None
    except subprocess.TimeoutExpired:
        message = f"Graphviz takes more than {_LAYOUT_SECONDS} seconds to lay this graph out"
        raise error(
            Diagnostic("limit", message, help="write a `.dot` file, or draw a smaller part")
        ) from None
    if done.returncode:
        message = f"Graphviz could not draw this graph: {done.stderr.decode(errors='replace').strip()}"
        raise error(Diagnostic("unsupported", message, help="write a `.dot` or `.mmd` file"))
    return done.stdout
