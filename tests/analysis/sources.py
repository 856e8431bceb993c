"""From source text to an analysed program, and to its result by the evaluator."""

from textwrap import dedent

import numpy as np
import pytest

from einc.compiler.analysis import analyse
from einc.compiler.frontend import default_signature, elaborate, load_module
from einc.compiler.ir.evaluator import evaluate
from einc.compiler.ir.expressions import Check
from einc.compiler.ir.traversal import walk
from einc.compiler.ir.verifier import verify
from einc.runtime.errors import EincError
from einc.runtime.signature import Source


def elaborated(text, kernel="f"):
    module = load_module(Source(dedent(text).lstrip("\n")))
    return elaborate(module, default_signature(module, kernel))


def analysed(text, kernel="f"):
    program = analyse(elaborated(text, kernel))
    verify(program)
    return program


def run(text, *arguments):
    return np.asarray(evaluate(analysed(text), arguments, analysed=True)).tolist()


def refusal(text):
    """The error that comes before any argument is seen."""
    program = elaborated(text)
    with pytest.raises(EincError) as caught:
        analyse(program)
    return caught.value


def fault(text, *arguments):
    """The error that these arguments cause in a program that is accepted."""
    program = analysed(text)
    with pytest.raises(EincError) as caught:
        evaluate(program, arguments, analysed=True)
    return caught.value


def checks_before_run(program):
    return [c.fault.code for c in program.checks if c.fault.code not in ("limit", "shape-mismatch")]


def checks_in_place(program):
    nodes = walk(*(equation.body for equation in program.equations))
    return [node.fault.code for node in nodes if isinstance(node, Check)]
