"""The programs of `tests.differential`, exported."""

from random import Random

import numpy as np
import pytest

from einc.compiler.analysis import analyse
from einc.compiler.export import export
from einc.compiler.frontend import elaborate, load_module
from einc.compiler.ir.evaluator import evaluate
from einc.runtime.errors import EincError
from einc.runtime.signature import Source
from einc.runtime.structures import leaves
from tests.differential.generator import generate
from tests.export.models import assert_agree, labelled, runner


def compare(seed, targets=("onnx", "torch")):
    """Gives the number of runs compared. One that fails a check has no result to compare."""
    case = generate(Random(seed))
    try:
        program = analyse(elaborate(load_module(Source(case.source())), case.signature()))
    except EincError:
        pytest.skip("the generator has written a program that the language forbids")
    models = {to: runner(export(program, to), to) for to in targets}
    compared = 0
    for run in (run for run in case.runs if not run.large):
        inputs = case.arguments(run)
        try:
            expected = leaves(evaluate(program, inputs, analysed=True))
        except EincError:
            continue
        for to, model in models.items():
            print(f"seed {seed}, {to}, {run}\n{case.source()}")
            with np.errstate(all="ignore"):
                assert_agree(model(labelled(program, inputs)), expected)
        compared += 1
    return compared


def test_a_few_agree_with_the_evaluator():
    assert sum(map(compare, range(8))) > 16


@pytest.mark.long
@pytest.mark.parametrize("seed", range(8, 400))
def test_many_agree_with_the_evaluator(seed):
    compare(seed)
