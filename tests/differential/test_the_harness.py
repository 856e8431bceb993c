"""The differential test must notice faults, survive them and cut them down."""

import os
import time
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from einc.compiler import pipeline
from einc.compiler.analysis import analyse
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Op
from einc.compiler.ir.traversal import rewrite
from tests.differential import compare
from tests.differential.case import Build, Case, Parameter, Run
from tests.differential.examiner import Examiner
from tests.differential.fences import Fenced
from tests.differential.generator import generate
from tests.differential.shrink import shrink

CASE = Case(
    functions=(),
    parameters=(Parameter("x", "float", ("T",), "real"), Parameter("w", "float", ("N",), "grid")),
    lines=("let y[i] = sin(w[i]);", "let h[t] = 0.5 * (tanh(x[t]) + sum[i](y[i]));", "(y, h)"),
    respelled={},
    float_type="f32",
    observed=(),
    runs=(Run({"T": 0, "N": 2}, 1), Run({"T": 17, "N": 3}, 2)),
    builds=(Build(32, False, None),),
)


def without_tanh(node):
    return build.op("sin", *node.operands) if isinstance(node, Op) and node.name == "tanh" else node


def faulty(program):
    families = {
        name: replace(
            each, equations=tuple(replace(e, body=rewrite(e.body, without_tanh)) for e in each.equations)
        )
        for name, each in program.families.items()
    }
    return replace(program, families=families)


def test_wrong_compiled_code_is_found(monkeypatch):
    monkeypatch.setattr(pipeline, "analyse", lambda program: faulty(analyse(program)))
    with pytest.raises(compare.Disagreement, match="backend: wrong result") as caught:
        compare.check_compiled(CASE)
    assert caught.value.case.runs == CASE.runs[1:]


def test_a_fault_in_the_analysis_is_found_and_cut_down(monkeypatch):
    def examine(case):
        try:
            compare.check_analysis(case)
        except compare.Disagreement as failure:
            return failure
        return None

    assert examine(CASE) is None
    monkeypatch.setattr(compare, "analyse", faulty)
    failure = shrink(examine(CASE), examine, seconds=60)
    assert (failure.part, failure.kind) == ("analysis", "wrong result")
    assert failure.case.lines == ("let h[t] = (tanh(x[t]));", "h")
    assert [parameter.name for parameter in failure.case.parameters] == ["x"]
    assert failure.case.runs[0].sizes["T"] == 1


@pytest.mark.parametrize(
    ("got", "agrees"),
    [
        ([100.005, np.nan, -np.inf], True),
        ([100.02, np.nan, -np.inf], False),
        ([100, 0, -np.inf], False),
        ([100, np.nan, np.inf], False),
        ([100, np.nan], False),
    ],
)
def test_agreement(got, agrees):
    expected = np.float32([100, np.nan, -np.inf])
    assert (compare.first_difference((np.float32(got),), (expected,), 1e-4) is None) == agrees


def test_a_write_beside_an_input_is_seen():
    fenced = Fenced(np.arange(3.0), at_end=False)
    assert fenced.is_untouched()
    np.lib.stride_tricks.as_strided(fenced.array, (4,))[3] = 0
    assert not fenced.is_untouched()


def misbehave(case):
    if case.float_type == "f32":
        os._exit(3)
    time.sleep(60)


def test_a_crash_and_a_hang_are_reported_with_their_case():
    crash = Examiner(misbehave, patience=60)(CASE)
    assert (crash.kind, crash.detail, crash.case) == ("crash", "exit status 3", CASE)
    assert Examiner(misbehave, patience=0.1)(replace(CASE, float_type="f64")).kind == "hang"


def test_a_case_is_the_same_after_saving():
    case = generate(Random(5))
    assert Case.from_json(case.to_json()) == case == generate(Random(5))


def test_a_few_hundred_programs_use_the_whole_language():
    text = "".join(generate(Random(seed)).source() for seed in range(300))
    words = [
        "rev(",
        " until ",
        " where ",
        "..rest",
        "|>",
        "pair.1",
        "uniform(",
        "assert(",
        "u8",
        "- P",
        "key1[",
    ]
    reducers = ["sum[", "prod[", "max[", "min[", "argmax[", "argmin[", "logsumexp[", "any[", "all["]
    assert [word for word in words + reducers if word not in text] == []
