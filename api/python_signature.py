"""A kernel's parameters as Python shows them, in `help` and in type stubs."""

import ast
import inspect
from dataclasses import dataclass

from einc.runtime.binding import python_name
from einc.runtime.signature import Declaration

_WORDS = {"none": None, "true": True, "false": False}


@dataclass(frozen=True)
class SourceText:
    """Shows as the program wrote it."""

    text: str

    def __repr__(self) -> str:
        return self.text


def python_signature(declaration: Declaration) -> inspect.Signature:
    shown: dict[str, inspect.Parameter] = {}
    kind: inspect._ParameterKind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    has_default = False
    for parameter in declaration.parameters:
        # Python has no other way to write a required parameter after an optional one.
        if has_default and parameter.default is None:
            kind = inspect.Parameter.KEYWORD_ONLY
        has_default |= parameter.default is not None
        name = python_name(parameter.name)
        while name in shown:
            name += "_"
        shown[name] = inspect.Parameter(
            name,
            kind,
            default=inspect.Parameter.empty
            if parameter.default is None
            else default_value(parameter.default),
            annotation=SourceText(parameter.type_text) if parameter.type_text else inspect.Parameter.empty,
        )
    return inspect.Signature(list(shown.values()))


def default_value(default: str) -> object:
    """The Python value of a literal; any other expression stays source text."""
    if default in _WORDS:
        return _WORDS[default]
    try:
        return ast.literal_eval(default)
    except (ValueError, SyntaxError, TypeError):
        return SourceText(default)
