"""The values of number and string literals."""

import re

from einc.grammar.remedies import COMPLEX
from einc.grammar.source import syntax_error
from einc.runtime.errors import Diagnostic, EincError, Span, error

MAX_DIGITS = 400

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_DECIMAL = re.compile(rf"(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?{_DIGITS})?")
_BASED = re.compile(r"0[xX](_?[0-9a-fA-F])+|0[bB](_?[01])+|0[oO](_?[0-7])+")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "'": "'", "\\": "\\"}


def number(text: str, span: Span) -> int | float:
    if len(text) > MAX_DIGITS:
        raise error(Diagnostic("limit", f"this number has more than {MAX_DIGITS} digits", span))
    if _BASED.fullmatch(text):
        return int(text, 0)
    if not _DECIMAL.fullmatch(text):
        raise _not_a_number(text, span)
    return int(text) if text.replace("_", "").isdigit() else float(text)


def _not_a_number(text: str, span: Span) -> EincError:
    suffix = _DECIMAL.sub("", text, count=1)
    digits = text.removesuffix(suffix)
    if suffix in ("j", "J", "i"):
        return COMPLEX.at(span)
    remedy = "write a number as 12, 1_000, 0.5, 1e-5 or 0xff"
    if re.fullmatch(r"_?[fiu](8|16|32|64)", suffix):
        remedy = f"write `{digits} as {suffix.lstrip('_')}`"
    elif suffix == "f":
        remedy = f"write `{digits}`: a literal takes the type of what it meets"
    elif suffix[0].isalpha() and suffix not in ("e", "E") and digits != "0":
        remedy = f"for a product, write `{digits} * {suffix}`"
    return syntax_error(f"`{text}` is not a number", span, remedy)


def string(quoted: str) -> str:
    """As in Python, a backslash that starts no escape stands for itself."""
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), quoted[1:-1])
