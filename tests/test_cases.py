"""The source programs in cases/, each with the result or the error that it must give."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import einc

CASES = {
    f"{path.stem}-{name}": case
    for path in sorted((Path(__file__).parent / "cases").glob("*.toml"))
    for name, case in tomllib.loads(path.read_text("utf-8")).items()
}


def kernel_of(case):
    return getattr(einc.compile(case["source"]), case.get("kernel", "main"))


def arguments_of(case):
    given = case.get("args", {})
    return {name: np.array(value) if isinstance(value, list) else value for name, value in given.items()}


def assert_same(got, expected):
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_same(got[name], value)
        return
    assert np.shape(got) == np.shape(expected)
    if np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-9)
    else:
        np.testing.assert_array_equal(got, expected)


def having(field):
    return [pytest.param(case, id=name) for name, case in CASES.items() if field in case]


@pytest.mark.parametrize("case", having("expect"))
def test_result(case):
    assert_same(kernel_of(case)(**arguments_of(case)), case["expect"])


@pytest.mark.parametrize("case", having("error"))
def test_error(case):
    with pytest.raises(einc.EincError) as caught:
        kernel_of(case)(**arguments_of(case))
    assert {field: getattr(caught.value, field) for field in case["error"]} == case["error"]


@pytest.mark.parametrize("case", having("window"))
def test_window(case):
    families = kernel_of(case).explain(**arguments_of(case)).families
    assert {name: families[name].window for name in case["window"]} == case["window"]
