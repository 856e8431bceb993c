"""What the scheduler asks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from einc.compiler.analysis.dependences import circles, dependences
from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.order import time_axes
from einc.compiler.ir.expressions import index
from tests.analysis.sources import analysed


def recurrence(source):
    program = analysed(source)
    ((component, edges),) = circles(program.equations, dependences(program, Facts(program)))
    return program, component, edges


def choices(source):
    program, component, edges = recurrence(source)
    free = {name: range(len(family.indices)) for name, family in program.families.items()}
    return [(dict(time.axes), time.reverse) for time in time_axes(component, edges, free)]


def test_sizes_are_known_by_their_definitions():
    program = analysed(
        "pub fn f(x: [float; N], n: int) { let y[i in 0..N / 2, j in 0..min(n, N)] = 1; (y, x) }"
    )
    facts, (length,), (half, least) = Facts(program), program.arrays["x"].shape, program.arrays["y"].shape
    i, j = index("i"), index("j")
    assert facts.holds(length - half * 2) and facts.holds(half * 2 + 1 - length)
    assert facts.holds(length - least) and not facts.holds(least - length)
    assert facts.holds(length - i * 2 - 2, (i, half - i - 1))
    assert facts.is_empty((i - length, half - i - 1)) and not facts.is_empty((i, half - i - 1))
    assert facts.simplify((i, length - i, half - i), given=(i - 1,)) == (half - i,)
    assert set(facts.project((j - i, i - 2, length - j), ["j"])) == {j - 2, length - j}


@pytest.mark.parametrize(
    "read",
    [
        "y[t - 1]",
        "sum[k in 1..=5](y[t - k])",
        "sum[k](a[k] * y[t - 1 - k])",
        "y[t - P]",
        "sum[k in max(0, t - P)..t](y[k])",
        "sum[k in 0..t](y[k])",
    ],
)
def test_a_read_of_earlier_steps_has_one_direction(read):
    source = f"""
    pub fn f(a: [float; P], x: [float; T]) {{
        let y[t in -P - 5..0] = 0.0
        let y[t in 0..T] = {read}
        y
    }}
    """
    _, _, (edge,) = recurrence(source)
    assert edge.never_forward(0, 0, False) and not edge.never_forward(0, 0, True)
    assert edge.same_step(0, 0) is None


def test_the_same_step_keeps_part_of_a_dependence():
    source = "pub fn f(n: int) { let y[i in 0..n, j in 0..n] = 1 + sum[a in 0..=i, b in 0..j](y[a, b]); y }"
    _, _, (edge,) = recurrence(source)
    assert not edge.always_same(0, 0)
    assert edge.same_step(0, 0).always_same(0, 0)


def test_every_legal_time_axis_is_offered_in_order():
    table = """
    pub fn f(n: int) {{
        let a[i in -1..=n, j in -1..=n] = 0
        let b[j in 0..n, i in 0..n] = {}
        let a[i in {}, j in 0..n] = b[j, i] + 1
        a
    }}
    """
    rows, columns = {"a": 0, "b": 1}, {"a": 1, "b": 0}
    both = choices(table.format("a[i - 1, j] + a[i, j - 1]", "0..n"))
    assert both in ([(rows, False), (columns, False)], [(columns, False), (rows, False)])
    assert choices(table.format("a[i - 1, j + 1] + a[i, j - 1]", "0..n")) == [(rows, False)]
    assert choices(table.format("a[i + 1, j]", "rev(0..n)")) == [(rows, True)]


def test_threads_get_the_answers_of_one():
    def run(offset):
        program = analysed(f"pub fn f(x: [float; N], T: int) {{ let y[t in 0..T] = x[3 * t + {offset}]; y }}")
        return [check.condition for check in program.checks]

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, range(16)))
    assert together == list(map(run, range(16)))
    assert len(set(map(tuple, together))) == 16
