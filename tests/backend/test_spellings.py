"""Other ways to write a program, which must get the schedule of the best one. Nothing here is timed."""

from functools import reduce
from itertools import accumulate

import numpy as np
import pytest

import einc
from einc.compiler.ir.expressions import Reduce, Select
from einc.compiler.ir.loops import Await, For, Store, statements
from einc.compiler.ir.traversal import walk
from einc.compiler.lower.access import accesses
from einc.compiler.lower.partition import main_store
from einc.compiler.pipeline import Settings, plan
from tests.backend.trials import check, noise, program_for, whole


def variants_of(source, *arguments):
    return plan(program_for(source, arguments), Settings()).stages[0].variants


BACK_POINTERS = """pub fn f(step: [float; S, S], emit: [float; T, S]) {
    let best[0, s] = emit[0, s]
    let move[t in 1..T, s in 0..S, r in 0..S] = best[t - 1, r] + step[r, s]
    let best[t in 1..T, s] = emit[t, s] + max[r](move[t, s, r])
    let back[t in 1..T, s] = argmax[r](move[t, s, r]) as TYPE
    let path[T - 1] = argmax[s](best[T - 1, s])
    let path[t in rev(0..T - 1)] = back[t + 1, path[t + 1]]
    path
}"""


def stored(source, *arguments):
    body = plan(program_for(source, arguments), Settings()).routine.body
    return {statement.array for statement in statements(body) if isinstance(statement, Store)}


def test_only_the_back_pointers_on_the_path_are_found():
    def reference(step, emit):
        best, back = emit[0], []
        for row in emit[1:]:
            back.append((best[:, None] + step).argmax(0))
            best = row + (best[:, None] + step).max(0)
        path = [best.argmax()]
        for row in reversed(back):
            path.append(row[path[-1]])
        return path[::-1]

    cases = [(np.round(noise(S, S) * 4), np.round(noise(T, S) * 4)) for T, S in ((1, 3), (2, 1), (30, 21))]
    check(BACK_POINTERS.replace("TYPE", "int"), reference, cases, "time along t")
    assert stored(BACK_POINTERS.replace("TYPE", "int"), *cases[0]).isdisjoint({"back", "move"})


def test_back_pointers_that_are_smaller_than_the_scores_are_kept():
    assert "back" in stored(BACK_POINTERS.replace("TYPE", "u8"), noise(2, 2), noise(3, 2))


def test_a_lookup_on_demand_is_still_checked():
    kernel = einc.compile("""pub fn f(x: [float; T, S], at: [int; T]) {
        let near[t, s] = sum[r](abs(x[t, r] - x[t, s]))
        let y[t] = near[t, at[t]]
        y
    }""").f
    assert kernel([[1.0, 4.0, 6.0]], [1]).tolist() == [5.0]
    with pytest.raises(einc.EincError, match="out-of-bounds"):
        kernel([[1.0, 4.0, 6.0]], [3])


RUNS = """pub fn f(a: [i32; N], b: [i32; M]) {
    let H[i in 0..=N, j in 0..=M]: i32 = 0
    let H[i in 1..=N, j in 1..=M] =
        max(0, H[i - 1, j] - 1, H[i, j - 1] - 1, H[i - 1, j - 1] + if a[i - 1] == b[j - 1] { 2 } else { -2 })
    RESULT
}"""


def runs(a, b):
    H = np.zeros((len(a) + 1, len(b) + 1), int)
    steps = np.arange(len(b) + 1)
    for i, symbol in enumerate(a, 1):
        H[i, 1:] = np.maximum(np.maximum(H[i - 1, 1:] - 1, 0), H[i - 1, :-1] + np.where(symbol == b, 2, -2))
        H[i] = np.maximum.accumulate(H[i] + steps) - steps
    return H


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        ("let top[i] = max[j](H[i, j]); max[i](top[i])", lambda H: H.max()),
        ("let at[i] = argmax[j](H[i, j]); at", lambda H: H.argmax(1)),
    ],
)
def test_the_best_of_each_row_is_found_along_anti_diagonals(result, answer):
    cases = [(whole(N), whole(M)) for N, M in ((0, 0), (3, 0), (1, 7), (70, 9), (200, 2300))]
    check(RUNS.replace("RESULT", result), lambda a, b: answer(runs(a, b)), cases, "anti-diagonals")


def test_a_total_over_a_table_follows_the_strips_and_moves_between_no_lanes():
    found = variants_of(RUNS.replace("RESULT", "max[i, j](H[i, j])"), whole(2), whole(2))
    (waves,) = (variant for variant in found if variant.strategy.antidiagonals)
    assert any(isinstance(statement, Await) for statement in statements(waves.block))
    assert [name for name in waves.buffers if "#edge" in name or "#above" in name] == ["H#edge", "H#above1"]


INSIDE = "0.25 * (u[t - 1, i - 1, j] + u[t - 1, i + 1, j] + u[t - 1, i, j - 1] + u[t - 1, i, j + 1])"
PLATES = {
    "edges first": f"""let u[t in 1..=steps, i in 0..N, j in 0..M] =
        if i == 0 || j == 0 || i == N - 1 || j == M - 1 {{ u[t - 1, i, j] }} else {{ {INSIDE} }}""",
    "inside first": f"""let u[t in 1..=steps, i in 0..N, j in 0..M] = u[t - 1, i, j]
        + if 0 < i && i < N - 1 && 0 < j && j < M - 1 {{ {INSIDE} - u[t - 1, i, j] }} else {{ 0.0 }}""",
    "a family for the mean": f"""let mean[t in 1..=steps, i in 1..N - 1, j in 1..M - 1] = {INSIDE}
        let u[t in 1..=steps, i, j] = start[i, j]
        let u[t in 1..=steps, i in 1..N - 1, j in 1..M - 1] = 2.0 * mean[t, i, j] * 0.5""",
}


@pytest.mark.parametrize("spelling", PLATES)
def test_the_inside_of_a_plate_is_one_plain_sweep(spelling):
    source = f"""pub fn f(start: [float; N, M], steps: int) {{
        let u[0] = start
        {PLATES[spelling]}
        u[steps]
    }}"""

    def reference(u, steps):
        u = u.copy()
        for _ in range(steps):
            u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        return u

    cases = [(noise(N, M), 19) for N, M in ((1, 1), (2, 5), (3, 3), (90, 37))]
    check(source, reference, cases, "tiled in time")
    main = main_store(accesses(variants_of(source, *cases[0])[0].block)).store
    assert main.array == "u" and not any(isinstance(node, Select) for node in walk(main.value))


def test_a_matrix_is_swept_from_where_the_last_step_ended():
    source = """pub fn f(R: [float; H, H], x: [float; T, H]) {
        let h[-1, j in 0..H] = 0.0
        let h[t in 0..T, j] = tanh(x[t, j] + sum[k](R[j, k] * h[t - 1, k]))
        h
    }"""

    def reference(R, x):
        h = [np.zeros(len(R))]
        for row in x:
            h.append(np.tanh(row + R @ h[-1]))
        return np.array(h[1:])

    cases = [(noise(H, H) / H, noise(5, H)) for H in (1, 15, 64, 65, 199)]
    check(source, reference, cases, "R packed")
    loops = [s for s in statements(variants_of(source, *cases[0])[0].block) if isinstance(s, For) and s.turns]
    assert any(isinstance(node, Reduce) for a in accesses(tuple(loops)) for node in walk(a.store.value))


@pytest.mark.parametrize(("series", "threads"), [(20, "1 thread"), (2000, "2 threads")])
def test_threads_do_not_divide_short_rows(series, threads):
    kernel = einc.compile("""pub fn f(x: [float; T, B]) {
        let h[0, b] = x[0, b]
        let h[t in 1..T, b] = 0.5 * h[t - 1, b] + x[t, b]
        h
    }""").f.options(threads=2)
    (stage,) = kernel.explain(np.empty((30_000, series))).stages
    assert stage.schedule.endswith(threads)


@pytest.mark.parametrize(
    ("step", "direction"),
    [
        ("let h[t in 0..T] = if t > 0 { a[t] * h[t - 1] + x[t] } else { x[t] }", 1),
        ("let h[t in 0..T] = x[t] + if t == 0 { 0.0 } else { a[t] * h[t - 1] }", 1),
        ("let h[t in rev(0..T)] = x[t] + if t < T - 1 { a[t] * h[t + 1] } else { 0.0 }", -1),
    ],
)
def test_a_condition_for_the_first_step_is_not_tested_in_a_scan(step, direction):
    source = f"pub fn f(a: [float; T], x: [float; T]) {{\n{step}\nh }}"

    def reference(a, x):
        h = x[::direction].copy()
        for t, gain in enumerate(a[::direction][1:], 1):
            h[t] += gain * h[t - 1]
        return h[::direction]

    cases = [(noise(T, low=0), noise(T)) for T in (0, 1, 2, 300)]
    check(source, reference, cases, "a linear scan")
    loops = [s for s in statements(variants_of(source, *cases[0])[0].block) if isinstance(s, For) and s.scan]
    values = [access.store.value for access in accesses(tuple(loops))]
    assert values and not any(isinstance(node, Select) for node in walk(*values))


def test_rows_that_do_not_fill_a_register_tile_are_updated_once():
    source = """pub fn f(w: [float; K, M], x: [float; T, B, K]) {
        let h[-1, b in 0..B, j in 0..M] = 1.0
        let h[t in 0..T, b, j] = 0.5 * h[t - 1, b, j] + sum[k](x[t, b, k] * w[k, j])
        h[T - 1]
    }"""

    def reference(w, x):
        return reduce(lambda h, step: 0.5 * h + step @ w, x, np.ones((x.shape[1], w.shape[1])))

    check(source, reference, [(noise(9, 35), noise(3, B, 9)) for B in (1, 2, 3, 5, 6, 7)], "tiles over b")


def test_the_term_at_the_best_position_is_a_maximum():
    source = """pub fn f(a: [float; N, K], b: [float; K]) {
        let y[i] = { let k = argmax[r](a[i, r] + b[r]); a[i, k] + b[k] }
        y
    }"""
    spoiled = noise(5, 40)
    spoiled[2, 7] = np.nan
    check(source, lambda a, b: (a + b).max(1), [(noise(3, 1), noise(1)), (spoiled, noise(40))], "lanes")
    values = [access.store.value for access in accesses(variants_of(source, spoiled, noise(40))[0].block)]
    assert {node.reducer for node in walk(*values) if isinstance(node, Reduce)} == {"max"}


def test_a_state_that_a_cell_also_uses_is_written_once():
    source = """pub fn f(x: [float; T, N], w: [float; N, M]) {
        let s[-1] = (w, w[0])
        let s[t in 0..T] = {
            let next[j, i] = 0.5 * s[t - 1].0[i, j] + x[t, i]
            let turned[i, j] = next[j, i]
            let y[j] = sum[i](next[j, i] * x[t, i])
            (turned, y)
        }
        s.1
    }"""

    def reference(x, w):
        return np.array([row @ (w := 0.5 * w + row[:, None]) for row in x])

    cases = [(noise(4, N), noise(N, M)) for N, M in ((1, 1), (5, 37))]
    check(source, reference, cases, "time along t")
    assert "next" not in stored(source, *cases[0])


def test_steps_that_are_counted_from_one_are_not_kept():
    source = """pub fn f(x: [float; T, B]) {
        let h[0, b in 0..B] = 1.0
        let h[t in 1..=T, b] = 0.5 * h[t - 1, b] + x[t - 1, b]
        let twice[t, b] = 2.0 * tanh(h[t, b])
        let y[t in 0..T, b] = h[t + 1, b] + twice[t + 1, b] * twice[t, b]
        y
    }"""

    def reference(x):
        h = np.array(list(accumulate(x, lambda h, row: 0.5 * h + row, initial=np.ones(x.shape[1]))))
        return h[1:] + 4 * np.tanh(h[1:]) * np.tanh(h[:-1])

    check(source, reference, [(noise(T, 19),) for T in (0, 1, 9)], "time along t")
    assert einc.compile(source).f.explain(noise(999, 4)).families["h"].window <= 1


def test_a_table_with_a_first_row_and_column_keeps_one_row():
    source = """pub fn f(x: [float; N], y: [float; M]) {
        let c[i, j] = (x[i] - y[j]) ** 2
        let D[0, 0] = c[0, 0]
        let D[i in 1..N, 0] = c[i, 0] + D[i - 1, 0]
        let D[0, j in 1..M] = c[0, j] + D[0, j - 1]
        let D[i in 1..N, j in 1..M] = c[i, j] + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
        D[N - 1, M - 1]
    }"""

    def reference(x, y):
        D = np.full((len(x) + 1, len(y) + 1), np.inf)
        D[0, 0] = 0
        for i, j in np.ndindex(len(x), len(y)):
            D[i + 1, j + 1] = (x[i] - y[j]) ** 2 + min(D[i, j + 1], D[i + 1, j], D[i, j])
        return D[-1, -1]

    cases = [(noise(N), noise(M, low=0)) for N, M in ((1, 1), (1, 5), (4, 1), (70, 90))]
    check(source, reference, cases, "anti-diagonals")
    families = einc.compile(source).f.explain(noise(5000), noise(5000)).families
    assert families["c"].bytes + families["D"].bytes < 100_000


def test_short_records_are_transposed_many_steps_at_a_time():
    source = """pub fn f(x: [float; B, T, 3]) {
        let h[b in 0..B, -1, i in 0..3] = 0.0
        let h[b, t in 0..T, i] = x[b, t, i] + 0.5 * max[k](h[b, t - 1, k])
        h
    }"""

    def reference(x):
        h = x.copy()
        for t in range(1, h.shape[1]):
            h[:, t] += 0.5 * h[:, t - 1].max(1, keepdims=True)
        return h

    cases = [(noise(B, T, 3),) for B, T in ((1, 1), (5, 0), (19, 64), (37, 150))]
    check(source, reference, cases, "x in transposed tiles")
    (lanes,) = (variant for variant in variants_of(source, *cases[0]) if variant.strategy.lanes)
    assert any(isinstance(loop, For) and loop.index == "t#tile" for loop in statements(lanes.block))


def test_the_layers_of_one_table_run_along_anti_diagonals():
    source = """pub fn f(a: [i32; N], b: [i32; M]) {
        let X[i in 0..=N, j in 0..=M, k in 0..2]: i32 = k
        let X[i in 1..=N, j in 1..=M, 1] = max(X[i - 1, j, 0], X[i, j - 1, 0]) - 1
        let X[i in 1..=N, j in 1..=M, 0] =
            max(0, X[i, j, 1], X[i - 1, j - 1, 0] + if a[i - 1] == b[j - 1] { 2 } else { -2 })
        max[i, j](X[i, j, 0]) + X[0, M, 1]
    }"""
    cases = [(whole(N), whole(M)) for N, M in ((0, 0), (3, 1), (70, 90))]
    check(source, lambda a, b: runs(a, b).max() + 1, cases, "anti-diagonals")
