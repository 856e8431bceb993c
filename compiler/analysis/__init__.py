"""Proves that a program can run: its clauses agree, its recurrences have an order, its reads are safe."""

from dataclasses import replace

from einc.compiler.analysis.base_cases import check_base_cases
from einc.compiler.analysis.batch import check_batches
from einc.compiler.analysis.bounds import check_bounds, warn_of_holes
from einc.compiler.analysis.causality import check_causality
from einc.compiler.analysis.clauses import Coverage, separate_clauses
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.limits import limit_sizes
from einc.compiler.analysis.stopping import expand_until
from einc.compiler.analysis.survey import Survey
from einc.compiler.ir.equations import Program

__all__ = ["analyse", "analyse_again"]


def analyse(program: Program) -> Program:
    """The same program with disjoint equations, no `where` or `until`, and every check that it needs.

    The order of the steps is the precedence of their errors. Fixed sizes hide no error of the source:
    hidden clauses and batches are judged without them.
    """
    general = program.general and _separated(program.general)[0]
    program, coverage = _separated(replace(program, general=None))
    survey, levels = check_causality(Survey(program))
    survey = survey.of(check_base_cases(survey, coverage, levels))
    check_batches(Survey(general) if general else survey)
    survey = survey.of(warn_of_holes(survey, coverage))
    if any(equation.until is not None for equation in program.equations):
        # A condition may read the future too.
        survey, _ = check_causality(expand_until(survey, coverage))
    return check_bounds(survey)


def analyse_again(program: Program) -> Program:
    """An analysed program, changed so that its proofs no longer hold, with the checks that it now needs."""
    return check_bounds(check_causality(Survey(program))[0])


def _separated(program: Program) -> tuple[Program, Coverage]:
    program = limit_sizes(program)
    return separate_clauses(program, Facts(program))
