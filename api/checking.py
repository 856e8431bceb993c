"""Finds a file's errors and warnings without generating code."""

from pathlib import Path

from einc.compiler.analysis import analyse
from einc.compiler.frontend import default_signature, elaborate, load_module
from einc.runtime.errors import EincError, EincWarning
from einc.runtime.signature import Declaration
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
                found.append(raised)
    return list({(each.code, each.diagnostic.message, each.diagnostic.span): each for each in found}.values())


def waits_for_a_call(declaration: Declaration) -> bool:
    """Whether the kernel means nothing until it is given a function or a compile-time value."""
    return any(p.default is None and (p.called or p.const) for p in declaration.parameters)
