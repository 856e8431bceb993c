"""Finds a file's errors and warnings without generating code."""

from pathlib import Path

from einc.compiler.analysis import analyse
from einc.compiler.frontend import default_signature, elaborate, load_module
from einc.runtime.errors import Diagnostic, EincError, EincWarning
from einc.runtime.signature import Declaration, Parameter
from einc.sources import read_source


def findings(file: Path) -> list[EincError | EincWarning]:
    """The warnings, or the first error, of each kernel. What two kernels share is reported once."""
    try:
        module = load_module(read_source(file))
    except EincError as raised:
        return [raised]
    found: list[EincError | EincWarning] = []
    for name, declaration in module.declarations.items():
        if not waits_for_a_call(declaration):
            try:
                program = analyse(elaborate(module, default_signature(module, name, "f64")))
                found += map(EincWarning, program.warnings)
            except EincError as raised:
                found.append(excuse(declaration, raised) or raised)
    return list({(each.code, each.diagnostic.message, each.diagnostic.span): each for each in found}.values())


def waits_for_a_call(declaration: Declaration) -> bool:
    """Whether the kernel means nothing until it is given a function or a compile-time value."""
    return any(p.default is None and (p.called or p.const) for p in declaration.parameters)


def excuse(declaration: Declaration, raised: EincError) -> EincWarning | None:
    """A warning in place of an error that real arguments, unlike the guessed ones, may not cause."""
    is_generic = declaration.name != "main" and any(map(_is_open, declaration.parameters))
    is_about_types = is_generic and raised.code in ("type-mismatch", "shape-mismatch")
    if not (is_about_types or (raised.code == "assertion" and declaration.parameters)):
        return None
    message = f"`{declaration.name}` fails with the arguments that einc guessed, so it waits for a call"
    notes = ((raised.diagnostic.message, raised.diagnostic.span),)
    return EincWarning(Diagnostic("unchecked", message, declaration.span, notes=notes))


def _is_open(parameter: Parameter) -> bool:
    """Whether its type or its rank has to be guessed."""
    if parameter.fields:
        return any(map(_is_open, parameter.fields))
    return parameter.default is None and not parameter.fixed_rank
