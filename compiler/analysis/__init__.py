"""Proves that a program can run: its clauses agree, its recurrences have an order, its reads are safe."""

from einc.compiler.analysis.base_cases import check_base_cases
from einc.compiler.analysis.batch import check_batches
from einc.compiler.analysis.bounds import check_bounds, warn_of_holes
from einc.compiler.analysis.causality import check_causality
from einc.compiler.analysis.clauses import separate_clauses
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.limits import limit_sizes
from einc.compiler.analysis.stopping import expand_until
from einc.compiler.analysis.survey import Survey
from einc.compiler.ir.equations import Program

__all__ = ["analyse"]


def analyse(program: Program) -> Program:
    """The same program with disjoint equations, no `where` or `until`, and every check that it needs.

    The order of the steps is the precedence of their errors.
    """
    program = limit_sizes(program)
    program, coverage = separate_clauses(program, Facts(program))
    survey, levels = check_causality(Survey(program))
    survey = survey.of(check_base_cases(survey, coverage, levels))
    check_batches(survey)
    survey = survey.of(warn_of_holes(survey, coverage))
    if any(equation.until is not None for equation in program.equations):
        # A condition may read the future too.
        survey, _ = check_causality(expand_until(survey, coverage))
    return check_bounds(survey)
