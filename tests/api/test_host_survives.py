"""Threads and forks. Each case runs in a process of its own, so that a crash or a hang is only a failure."""

import subprocess
import sys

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
    subprocess.run([sys.executable, "-c", PRELUDE + script], check=True, timeout=120)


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
