"""Matches the arguments of a call to a kernel's parameters."""

import keyword
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from einc.runtime.errors import Diagnostic, EincError, Span, error
from einc.runtime.signature import Declaration


def python_name(name: str) -> str:
    """How Python code spells a name of the program: `lambda` is `lambda_`, and `ϕ` is read as `φ`."""
    normal = unicodedata.normalize("NFKC", name)
    return f"{normal}_" if keyword.iskeyword(normal) else normal


def spellings(names: Iterable[str]) -> dict[str, str]:
    """Each name by every spelling that Python code may use. A name's own spelling comes first."""
    own = {name: name for name in names}
    return {python_name(name): name for name in own} | own


def bind(declaration: Declaration, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
    """The arguments by the name of their parameter, in the order of the call."""
    names = [parameter.name for parameter in declaration.parameters]

    def refusal(problem: str, span: Span = declaration.span) -> EincError:
        takes = f"it takes {_listed(names)}" if names else "it takes no arguments"
        return error(Diagnostic("type-mismatch", f"`{declaration.name}` {problem}", span, help=takes))

    if len(args) > len(names):
        raise refusal(f"was given too many arguments: {len(args)}")
    given = dict(zip(names, args, strict=False))
    for written, value in kwargs.items():
        name = written if written in names else spellings(names).get(written)
        if name is None:
            raise refusal(f"has no parameter `{written}`")
        if name in given:
            raise refusal(f"was given `{name}` twice")
        given[name] = value
    missing = [p for p in declaration.parameters if p.default is None and p.name not in given]
    if missing:
        raise refusal(f"was not given {_listed(p.name for p in missing)}", missing[0].span)
    return given


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
