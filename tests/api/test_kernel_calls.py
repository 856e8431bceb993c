"""Kernels and modules as Python sees them."""

import gc
import inspect
import io
import json
import pickle
import sys
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pytest

import einc
from einc.options import Options
from einc.runtime.threads import available_cores

SOURCE = """\
/// Leaky sum.
pub fn leaky(x: [float; T], keep: float = 0.5) {
    let h[-1] = 0.0
    let h[t in 0..T] = keep * h[t - 1] + x[t]
    h
}
pub fn last(x: [float; T]) {
    let h[-1] = 0.0
    let h[t in 0..T] = 0.5 * h[t - 1] + x[t]
    h[T - 1]
}
pub fn count(n: int) {
    let c[i in 0..n] = i
    c
}
pub fn pick(table: [float; N], key: i32) { table[key] }
pub fn swap(pair) { (pair.1, pair.0) }
pub fn choose(x: float, how = "same", extra = none) {
    let y = if how == "same" { x } else { -x }
    if typeof(extra) == "none" { y } else { y + extra }
}
pub fn times(x: float, const n: int) { x * n }
pub fn twice(f, x: float) { f(f(x)) }
pub fn square(x) { x * x }
pub fn halve(x) { x / 2 }
pub fn odd(lambda: float, self: float = 1.0, ϕ: float) { lambda + 10 * self + 100 * ϕ }
fn hidden(x) { x }
"""


@pytest.fixture(scope="module")
def m():
    return einc.compile(SOURCE)


def test_public_attributes_are_the_kernels(m):
    public = {name for name in dir(m) if not name.startswith("_")}
    assert {"leaky", "odd"} <= public and "hidden" not in public
    assert all(isinstance(getattr(m, name), einc.Kernel) for name in public)
    with pytest.raises(AttributeError, match="`hidden` is not a `pub fn`"):
        m.hidden  # noqa: B018


def test_signature_and_docstring(m):
    assert str(inspect.signature(m.leaky)) == "(x: [float; T], keep: float = 0.5)"
    assert (m.leaky.__name__, inspect.getdoc(m.leaky)) == ("leaky", "Leaky sum.")
    assert str(inspect.signature(m.odd)) == "(lambda_: float, self: float = 1.0, *, φ: float)"
    assert m.odd(lambda_=1, self=2, ϕ=3) == 321


def test_every_way_to_call_gives_the_same_twice(m):
    x = np.array([4.0, 0.0, 0.0])
    spaced = np.array([4.0, 9.0, 0.0, 9.0, 0.0])[::2]
    for _ in range(2):
        assert m.leaky(x).tolist() == [4, 2, 1]
        assert m.leaky(x, 0.25).tolist() == [4, 1, 0.25]
        assert m.leaky(keep=2, x=x).tolist() == [4, 8, 16]
        assert m.leaky(x, np.float32(1)).tolist() == [4, 4, 4]
        assert m.leaky(x[:2]).tolist() == [4, 2]
        assert m.leaky(spaced).tolist() == [4, 2, 1]
        assert m.leaky(x.astype(">f8")).tolist() == [4, 2, 1]
        assert m.leaky(x.astype(np.int64)).tolist() == [4, 2, 1]
        assert m.leaky([]).shape == (0,)
        with pytest.raises(einc.TypeMismatchError, match="masked"):
            m.leaky(np.ma.array(x))
        with pytest.raises(einc.ShapeError):
            m.leaky(x.reshape(3, 1))


def test_a_repeated_call_converts_nothing_in_python(m, monkeypatch):
    calls = [
        lambda: m.leaky(np.ones(3), keep=np.float64(0.5)).tolist(),
        lambda: m.swap((1, 2.0)),
        lambda: m.choose(1.0, "other", None),
        lambda: m.twice(m.square, 3.0),
    ]
    first = [call() for call in calls]
    monkeypatch.setattr("einc.calls.convert", None)
    assert [call() for call in calls] == first


def test_results_are_fresh_and_inputs_unchanged(m):
    x = np.ones(3, np.float32)
    x.flags.writeable = False
    a, b = m.leaky(x), m.leaky(x)
    assert a.dtype == np.float32 and a.flags.c_contiguous and a.flags.writeable and a.flags.owndata
    assert not np.shares_memory(a, b) and x.tolist() == [1, 1, 1]
    assert type(m.last(x)) is np.float32


def test_compile_time_values_select_their_own_code(m):
    for _ in range(2):
        assert [m.choose(2.0), m.choose(2.0, "same"), m.choose(2.0, "minus")] == [2, 2, -2]
        assert [m.choose(2.0, extra=None), m.choose(2.0, extra=1.0)] == [2, 3]
        assert [m.times(2.0, 3), m.times(2.0, 4)] == [6, 8]
        assert [m.twice(m.square, 3.0), m.twice(m.halve, 3.0)] == [81, 0.75]
        assert m.swap((1, 2.0)) == (2.0, 1)


def test_a_known_route_still_checks_integers(m):
    table = np.array([5.0, 6.0])
    assert m.pick(table, 1) == m.pick(table, 1) == 6
    for key in (2**32 + 1, 2**70):
        with pytest.raises(einc.TypeMismatchError, match="does not fit"):
            m.pick(table, key)
    with pytest.raises(IndexError) as caught:
        m.pick(table, 17)
    assert caught.value.line == 16 and "17" in str(caught.value)


@pytest.mark.parametrize(("n", "line"), [(2**45, 13), (2**62, 12)])
def test_an_impossible_result_names_its_line(m, n, line):
    with pytest.raises(MemoryError) as caught:
        m.count(n)
    assert (caught.value.code, caught.value.line) == ("limit", line)
    assert m.count(3).tolist() == [0, 1, 2]


def test_calls_leak_nothing(m):
    table = np.ones(2)

    def calls():
        for _ in range(500):
            m.leaky(table), m.pick(table, 1), m.leaky(table, 1)
            with pytest.raises(IndexError):
                m.pick(table, 2)

    calls()
    references = sys.getrefcount(table)
    tracemalloc.start()
    calls()
    gc.collect()
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 4000 and sys.getrefcount(table) <= references


def test_main_returns_a_dict_and_prints_after_the_run(capsys):
    main = einc.compile('let y[i] = 2 * x[i]\nlet z = sum[i](y[i])\nlet w = z + 1\nprint("total", z)').main
    assert main(x=[1, 2])["w"] == 7
    assert capsys.readouterr().out == "total 6\n"
    assert main.observe("y")(x=[1, 2])["y"].tolist() == [2, 4]


def test_a_warning_comes_at_the_call_and_from_the_cache_too():
    text = "let y[0] = 1.0\nlet y[2] = 2.0\nlet z = y[1]"
    for _ in range(2):
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert einc.compile(text).main()["z"] == 0
        [warning] = caught
        assert (warning.message.code, warning.message.line, warning.filename) == (
            "undefined-cell",
            3,
            __file__,
        )


def test_observe_explain_and_source(m):
    result, inner = m.last.observe("h")([4.0, 0.0])
    assert result == 2 and inner["h"].tolist() == [4, 2]
    assert m.last.explain(np.zeros(1000)).families["h"].window == 1
    plan = m.leaky.explain(np.zeros(1000))
    assert (plan.families["h"].window, plan.families["h"].bytes) == ("full", 8000)
    assert "8,000" in str(plan) and "<td>8,000</td>" in plan._repr_html_()
    assert json.loads(m.leaky.explain().to_json())["families"]["h"]["shape"] == ["T"]
    assert "keep" in m.leaky.source([1.0])


def test_a_plan_shows_text_as_text(m):
    plan = replace(m.last.explain(), kernel="<b>[red]")
    assert "<b>[red]" in str(plan) and "&lt;b&gt;[red]" in plan._repr_html_()


def test_options_add_up_and_pickle(m):
    kernel = pickle.loads(pickle.dumps(m.leaky.options(sizes={"T": 2}).options(threads=3, exact=True)))
    assert kernel([4.0, 0.0]).tolist() == [4, 2]
    with pytest.raises(einc.ShapeError):
        kernel([4.0, 0.0, 0.0])
    assert pickle.loads(pickle.dumps(m)).last([4.0, 0.0]) == 2


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"checkpoint": "yes"}, "invalid-argument"),
        ({"target": "tpu"}, "invalid-argument"),
        ({"threads": 0}, "invalid-argument"),
        ({"threads": 1.5}, "invalid-argument"),
        ({"exact": "no"}, "invalid-argument"),
        ({"exact": np.ones(2)}, "invalid-argument"),
        ({"sizes": {"T": -1}}, "invalid-argument"),
    ],
)
def test_wrong_options(m, options, code):
    with pytest.raises(einc.EincError) as caught:
        m.leaky.options(**options)
    assert caught.value.code == code


def test_the_default_thread_count_stays_within_the_cores(monkeypatch):
    assert Options().thread_count() == available_cores()
    for setting, threads in (("1", 1), ("9999", available_cores())):
        monkeypatch.setenv("EINC_NUM_THREADS", setting)
        assert Options().thread_count() == threads
    assert Options(threads=99).thread_count() == 99
    monkeypatch.setenv("EINC_NUM_THREADS", "many")
    with pytest.raises(einc.ArgumentError, match="EINC_NUM_THREADS"):
        Options().thread_count()


def test_files_that_cannot_be_loaded(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.ein"):
        einc.load(tmp_path / "absent.ein")
    with pytest.raises(einc.FileError, match="no package"):
        einc.load(tmp_path)
    (tmp_path / "latin.ein").write_bytes(b"let a = 1\nlet \xe9 = 2")
    with pytest.raises(einc.CompileError, match="UTF-8") as caught:
        einc.load(tmp_path / "latin.ein")
    assert (caught.value.line, caught.value.column) == (2, 5)


def test_the_library_exposes_its_kernels():
    from einc.stdlib.signal import lfilter

    assert pickle.loads(pickle.dumps(lfilter))([1.0], [1.0, -0.5], [1.0, 0.0, 0.0]).tolist() == [1, 0.5, 0.25]


@pytest.mark.parametrize(("path", "code"), [(io.BytesIO(), "type-mismatch"), ("a\0.dot", "invalid-argument")])
def test_what_is_no_path_is_refused(path, code):
    kernel = einc.compile("pub fn f(x: [float; T]) { x }").f
    stream = kernel.stream("T")
    assert isinstance(stream, einc.Stream)
    for function in (einc.load, stream.save, stream.load, kernel.graph().save):
        with pytest.raises(einc.EincError) as caught:
            function(path)
        assert caught.value.code == code


def test_a_default_that_python_would_read_as_a_set_shows_as_written():
    assert str(inspect.signature(einc.compile("pub fn f(x = {[1.0]}) { x }").f)) == "(x={[1.0]})"
