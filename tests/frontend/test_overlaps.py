"""Nothing inside a clause runs at the cells that a later clause takes from it."""

import pytest

from tests.frontend.programs import assert_same, failure, run


@pytest.mark.parametrize(
    ("clauses", "y"),
    [
        ("y[t in 0..3] = { let v[i in 0..2] = x[t - 1] * i; v[1] }; y[0] = 7", [7, 0, 2]),
        ("y[t] = { assert(x[t] > 0); x[t] }; y[0] = 7", [7, 2, 3]),
        ("y[t] = { assert(x[t] > 0); x[t] }; y[s in 0..3] = 7 where s % 2 == 0", [7, 2, 7]),
        ("y[t in 0..3] = same(y[t - 1] * 2); y[0] = x", [[0, 2, 3], [0, 4, 6], [0, 8, 12]]),
        ("y[t in 0..3] = same(x * (t + 1)); y[0, 1] = 7", [[0, 7, 3], [0, 4, 6], [0, 6, 9]]),
        ("y[t in 0..2, i] = same(x * (t + 1))[i]; y[0, 1] = 7", [[0, 7, 3], [0, 4, 6]]),
        ("y[t in 0..4] = same(x * y[t - 1])[1] until same(x * y[t])[1] != 4; y[0] = 2", [2, 4, 4, 4]),
    ],
)
def test_hidden_cells_do_not_run(clauses, y):
    assert_same(run(f"fn same(v) {{ v }}\n{clauses}", x=[0, 2, 3])["y"], y)


def test_the_other_cells_are_still_checked():
    assert failure("y[t] = { assert(x[t] > 0); x[t] }; y[0] = 7", x=[1, 0]).code == "assertion"
