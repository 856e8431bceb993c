"""Finds a file's errors and warnings without generating code."""

from collections.abc import Iterator
from pathlib import Path

from einc.compiler.analysis import analyse
from einc.compiler.frontend import Guess, Module, Parts, elaborate, guess, load_module, spoiled_by
from einc.compiler.frontend.limits import deep_stack
from einc.compiler.transform.derivative.written import expand_derivatives
from einc.runtime.errors import Diagnostic, EincError, EincWarning
from einc.runtime.locking import TOOLCHAIN
from einc.runtime.signature import Declaration
from einc.sources import read_source

# Each error costs one more pass over its kernel.
MOST_ERRORS_IN_A_KERNEL = 20


def findings(file: Path) -> list[EincError | EincWarning]:
    try:
        module = load_module(read_source(file))
    except EincError as raised:
        return [raised]
    return findings_in(module)


def findings_in(module: Module) -> list[EincError | EincWarning]:
    """The errors and warnings of each kernel. What two kernels share is reported once."""
    with TOOLCHAIN:
        found = [
            finding
            for declaration in module.declarations.values()
            if not waits_for_a_call(declaration)
            for finding in sorted(_of_kernel(module, declaration), key=lambda each: each.line or 0)
        ]
    return list({(each.code, each.diagnostic.message, each.diagnostic.span): each for each in found}.values())


def _of_kernel(module: Module, declaration: Declaration) -> Iterator[EincError | EincWarning]:
    """After an error, the kernel is checked again without the statements that it spoils."""
    without: Parts = frozenset()
    for _ in range(MOST_ERRORS_IN_A_KERNEL):
        guessed = guess(module, declaration.name, "f64", without)
        try:
            with deep_stack():
                program = expand_derivatives(analyse(elaborate(module, guessed.signature, without)))
        except EincError as raised:
            warning = excuse(declaration, guessed, raised)
            yield warning or raised
            spoiled = spoiled_by(raised.diagnostic, module, declaration.name, without)
            if warning or not spoiled or raised.code == "limit":
                return
            without |= spoiled
        else:
            yield from map(EincWarning, program.warnings)
            return


def waits_for_a_call(declaration: Declaration) -> bool:
    """Whether the kernel means nothing until it is given a function or a compile-time value."""
    return any(p.default is None and (p.called or p.const) for p in declaration.parameters)


def excuse(declaration: Declaration, guessed: Guess, raised: EincError) -> EincWarning | None:
    """A warning in place of an error that arguments of a kind which cannot be guessed may not cause."""
    has_choices = any(p.default is not None or not p.fixed_rank for p in declaration.parameters)
    is_about_types = guessed.needs_constant and raised.code == "type-mismatch"
    if not (is_about_types or (raised.code == "assertion" and has_choices)):
        return None
    message = f"`{declaration.name}` fails with the arguments that einc guessed, so it waits for a call"
    notes = ((raised.diagnostic.message, raised.diagnostic.span),)
    return EincWarning(Diagnostic("unchecked", message, declaration.span, notes=notes))
