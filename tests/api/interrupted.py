"""The process that `test_interrupts.py` sends Ctrl-C to whenever it prints `now`. It reads cases to run."""

import contextlib
import signal
import sys
import threading
import time
import traceback

import numpy as np

import einc
from benchmarks.workloads import WORKLOADS, agrees
from tests.api.heap import allocated_bytes

FOR_EVER = 10**14

m = einc.compile("""
pub fn logistic(n: int) {
    let h[-1] = 0.25
    let h[t in 0..n] = 3.9 * h[t - 1] * (1.0 - h[t - 1])
    h[n - 1]
}
pub fn scan(n: int) {
    let h[-1] = 0.0
    let h[t in 0..n] = 0.5 * h[t - 1] + (t as f64)
    h[n - 1]
}
pub fn total(n: int) { sum[i in 0..n](sqrt(i as f64)) }
pub fn doubling(n: int, goal: f64) {
    let h[0] = 1.0
    let h[t in 1..=n] = 2.0 * h[t - 1] until h[t] == goal
    h[n]
}
pub fn power(n: int, A: [f32; N, N]) {
    let P[0, i, j] = A[i, j]
    let P[t in 1..=n, i, j] = sum[k](A[i, k] * P[t - 1, k, j]) + 0.0 * P[t - 1, j, i]
    P[n]
}
pub fn count(n: int, start: [f32; B]) {
    let h[0, b] = start[b]
    let h[t in 1..=n, b] = if h[t - 1, b] == 1000.0 { 0.0 } else { h[t - 1, b] + 1.0 }
    h[n]
}
""")
count, START = m.count.options(threads=3), np.arange(999, dtype=np.float32)


def until_stopped(call):
    try:
        print("now", flush=True)
        call()
    except KeyboardInterrupt:
        return
    raise AssertionError("the call ended by itself")


def stops(kernel, short, answer, endless):
    assert agrees(kernel(*short), np.asarray(answer))
    before = allocated_bytes()
    until_stopped(lambda: kernel(*endless))
    assert allocated_bytes() - before < 500_000, "its scratch memory is still there"
    assert np.float64(1e-310) * 1 > 0, "subnormals are still flushed"
    assert agrees(kernel(*short), np.asarray(answer))


def workload(name, sizes, endless):
    chosen = WORKLOADS[name]
    kernel, short = getattr(einc.load(chosen.path), name).options(threads=3), chosen.inputs(*sizes)
    stops(kernel, short, chosen.answer(*short), chosen.inputs(*endless))


def first_compilation():
    """The signal comes from within, so that it is sure to meet Numba half imported."""

    class Interrupter:
        def find_spec(self, name, *_):
            if name == "numba.core.types.functions":
                signal.raise_signal(signal.SIGINT)

    sys.meta_path.insert(0, Interrupter())
    try:
        einc.compile(f"let x = {time.time_ns()}").main()
    except KeyboardInterrupt:
        assert einc.compile(f"let x = {time.time_ns()} * 0 + 7").main() == {"x": 7}
    else:
        raise AssertionError("the compilation went on")


def scalar_loop():
    stops(m.logistic, [1], 3.9 * 0.25 * 0.75, [FOR_EVER])


def scan():
    stops(m.scan, [3], 2.5, [FOR_EVER])


def reduction():
    stops(m.total, [5], np.sqrt(np.arange(5)).sum(), [FOR_EVER])


def until():
    stops(m.doubling, [FOR_EVER, 8.0], 8.0, [FOR_EVER, 7.0])


def contraction():
    swap = np.eye(700, dtype=np.float32)[::-1].copy()
    stops(m.power.options(threads=3), [2, swap], swap, [10**9, swap])


def pipeline():
    workload("align", (37, 53), (2_000_000, 2_000_000))


def barriers():
    workload("heat", (200, 200, 20), (600, 600, 10**9))


def threads():
    stops(count, [10**5, START], (START + 10**5) % 1001, [FOR_EVER, START])


def while_a_handler_does_not_raise():
    """It runs several times during one call, and itself calls a kernel."""
    seen, steps = [], 10**5
    signal.signal(signal.SIGALRM, lambda *_: seen.append((count(5, START)[0], np.float64(1e-310) * 1 > 0)))
    while len(seen) < 3:
        seen, steps = [], 2 * steps
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        result = count(steps, START)
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert np.array_equal(result, (START.astype(int) + steps) % 1001)
    assert set(seen) == {(5, True)}


def among_tiny_calls():
    """Wherever in a call the signal is noticed, it is not taken for another failure."""
    count(1, START)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(200):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1e-4)
            while True:
                count(1, START)


def with_the_users_exception():
    def refuse(*_):
        raise TimeoutError

    signal.signal(signal.SIGINT, refuse)
    try:
        until_stopped(lambda: m.logistic(FOR_EVER))
    except TimeoutError:
        return
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    raise AssertionError("another exception was raised")


def while_another_thread_calls():
    stopped, right = threading.Event(), []

    def keep_calling():
        while not stopped.is_set():
            right.append(np.array_equal(count(10**6, START), (START + 10**6) % 1001))

    other = threading.Thread(target=keep_calling)
    other.start()
    until_stopped(lambda: count(FOR_EVER, START))
    stopped.set()
    other.join()
    assert set(right) == {True}


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits none
    for line in sys.stdin:
        try:
            globals()[line.strip()]()
            print("passed", flush=True)
        except AssertionError:
            print(repr(traceback.format_exc()), flush=True)
