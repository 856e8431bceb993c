"""Threads, forks and exits. Most run in a process of their own, where a crash or a hang is only a failure."""

import subprocess
import sys

import numpy as np
import pytest

import einc
from tests.api.heap import allocated_bytes

PRELUDE = '''
import multiprocessing, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import einc

SOURCE = """
pub fn wave(x: [float; T, B]) {
    let h[-1, b in 0..B] = 0.0
    let h[t in 0..T, b] = tanh(0.9 * h[t - 1, b] + x[t, b])
    h[T - 1]
}
pub fn double(x: float) { 2 * x }
"""
m = einc.compile(SOURCE)
forks = multiprocessing.get_context("fork")
'''


def run(script):
    return subprocess.check_output([sys.executable, "-c", PRELUDE + script], text=True, timeout=120)


def test_calls_from_four_threads_then_from_a_forked_pool():
    run("""
inputs = [np.random.default_rng(n).normal(size=(1500 + n, 256)) for n in range(8)]
wave = m.wave.options(threads=2)
with ThreadPoolExecutor(4) as pool:
    threaded = list(pool.map(wave, inputs * 4))
def inherited(n):
    return wave(inputs[n])
with forks.Pool(2) as pool:
    forked = pool.map(inherited, range(8)) + pool.map(wave, inputs)
serial = [m.wave.options(threads=1)(x) for x in inputs]
h = np.zeros(256)
for row in inputs[0]:
    h = np.tanh(0.9 * h + row)
np.testing.assert_allclose(serial[0], h, atol=1e-10)
np.testing.assert_allclose(threaded + forked, serial * 6, atol=1e-12)
""")


def test_a_fork_while_another_thread_compiles():
    run("""
from einc.compiler import pipeline
compiling, compile_kernel = threading.Event(), pipeline.compile_kernel
def announced(*args):
    compiling.set()
    return compile_kernel(*args)
pipeline.compile_kernel = announced
threading.Thread(target=m.wave, args=(np.ones((2, 2), np.float32),)).start()
assert compiling.wait(60)
with forks.Pool(1) as pool:
    assert pool.apply(m.double, (4.0,)) == 8
""")


def test_spawned_processes_compile_one_kernel_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("EINC_CACHE_DIR", str(tmp_path))
    run("""
with multiprocessing.get_context("spawn").Pool(2) as pool:
    assert pool.map(m.double, [1.0, 2.0, 3.0, 4.0], chunksize=1) == [2, 4, 6, 8]
import sys
assert m.double(5.0) == 10 and "numba" not in sys.modules
""")
    assert not list(tmp_path.glob(".*"))


def test_compiling_and_running_while_the_interpreter_exits(tmp_path, monkeypatch):
    monkeypatch.setenv("EINC_CACHE_DIR", str(tmp_path))
    printed = run("""
import atexit
spin = einc.compile("pub fn f(n: int) { sum[i in 0..n](sqrt(i as f64)) }").f
def after_the_main_thread():
    threading.main_thread().join()
    print(spin(2))
threading.Thread(target=after_the_main_thread).start()
atexit.register(lambda: print(m.wave(np.zeros((3, 2)))))
threading.Thread(target=spin, args=(10**15,), daemon=True).start()
""")
    assert printed == "1.0\n[0. 0.]\n"


def test_a_kill_during_a_build_leaves_the_earlier_one(tmp_path):
    run(f"""
import os, pathlib
from einc.cli import app
os.chdir({str(tmp_path)!r})
def build(factor):
    pathlib.Path("scale.ein").write_text("pub fn f(x: i32) {{ x * %d }}" % factor)
    app(["build", "scale.ein"], standalone_mode=False)
def killed_while_writing():
    write = pathlib.Path.write_bytes
    def or_die(path, content):
        return os.kill(os.getpid(), 9) if path.suffix == ".pyi" else write(path, content)
    pathlib.Path.write_bytes = or_die
    build(3)
build(2)
child = forks.Process(target=killed_while_writing)
child.start()
child.join()
assert child.exitcode == -9 and einc.load("build/scale").f(1) == 2
build(4)
assert einc.load("build/scale").f(1) == 4
""")


@pytest.mark.skipif(sys.platform != "linux", reason="asks glibc")
def test_100_000_calls_leave_no_scratch_memory():
    share = einc.compile("""
    pub fn f(x: [float; N], at: [int; N]) { let e[i] = exp(x[i]); let y[i] = e[at[i]] / sum[k](e[k]); y }
    """).f
    x, good, bad = np.zeros(4), np.arange(4), np.arange(1, 5)
    assert "allocate" in share.source(x, good) and share(x, good).tolist() == [0.25] * 4
    before = allocated_bytes()
    for _ in range(2000):
        for _ in range(50):
            share(x, good)
        with pytest.raises(IndexError):
            share(x, bad)
    assert allocated_bytes() - before < 100_000


def test_the_exit_waits_for_a_daemon_thread_to_leave_llvm(tmp_path, monkeypatch):
    monkeypatch.setenv("EINC_CACHE_DIR", str(tmp_path))
    printed = run("""
import time
from einc.compiler.cpu import unlocked
emitting, emit = threading.Event(), unlocked.emit
def slowly(*args):
    emitting.set()
    time.sleep(0.5)
    print("left", flush=True)
    unlocked.emit = emit
    return emit(*args)
unlocked.emit = slowly
threading.Thread(target=m.double, args=(1.0,), daemon=True).start()
assert emitting.wait(60)
""")
    assert printed.startswith("left")
