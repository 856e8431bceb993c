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


def run(script, folder="."):
    script = f"{PRELUDE}import os; os.chdir({str(folder)!r})\n{script}"
    return subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)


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


BUILDING = """
import os, pathlib, sys
from einc.cli import app
def build(factor):
    pathlib.Path(f"{factor}").mkdir(exist_ok=True)
    pathlib.Path(f"{factor}/scale.ein").write_text("pub fn f(x: i32) { x * %d }" % factor)
    assert not app(["build", f"{factor}/scale.ein"], standalone_mode=False)
def built():
    assert os.listdir("build") == ["scale"] and pathlib.Path("build/scale/notes.txt").read_text() == "mine"
    return einc.load("build/scale").f(1)
build(3)
build(2)
pathlib.Path("build/scale/notes.txt").write_text("mine")
"""


def test_a_kill_at_any_point_of_a_build_loses_nothing(tmp_path):
    run(
        f"""{BUILDING}
from einc.installing import check_place
def killed_at(point):
    changes = iter(range(10**6))
    def hook(event, arguments):
        is_change = event in ("os.rename", "os.rmdir") or (event == "open" and ".pyi" in str(arguments[0]))
        if is_change and next(changes) == point:
            os.kill(os.getpid(), 9)
    sys.addaudithook(hook)
    build(3)
seen = []
while len(seen) < 50:
    child = forks.Process(target=killed_at, args=(len(seen),))
    child.start()
    child.join()
    check_place(pathlib.Path("build/scale"))
    seen.append(built())
    if child.exitcode == 0:
        break
    build(2)
assert seen[:3] == [2, 2, 2] and seen[-2:] == [3, 3] and seen == sorted(seen), seen
""",
        tmp_path,
    )


def test_several_processes_build_one_package(tmp_path):
    run(
        f"""{BUILDING}
def again_and_again():
    for _ in range(8):
        assert not app(["build", "3/scale.ein"], standalone_mode=False)
children = [forks.Process(target=again_and_again) for _ in range(3)]
[child.start() for child in children]
[child.join() for child in children]
assert [child.exitcode for child in children] == [0, 0, 0] and built() == 3
""",
        tmp_path,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="changes its user")
def test_a_cache_that_is_full_or_read_only(tmp_path, monkeypatch):
    monkeypatch.setenv("EINC_CACHE_DIR", str(tmp_path))
    run("""
import os, resource
cache = os.environ["EINC_CACHE_DIR"]
assert m.double(1.0) == 2
entries = os.listdir(cache)
most = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (100, most[1]))
assert m.double.options(exact=True)(2.0) == 4
resource.setrlimit(resource.RLIMIT_FSIZE, most)
os.chmod(cache, 0o555)
user = os.geteuid()
os.seteuid(user or 65534)
assert einc.compile("pub fn f(x: float) { 3 * x }").f(2.0) == 6
os.seteuid(user)
os.chmod(cache, 0o755)
assert os.listdir(cache) == entries
""")


def test_awkward_arguments_after_a_plain_call():
    """The first call leaves a route in native code, which must take none of these for a plain array."""
    f = einc.compile("""
    pub fn f(x: [float; T, B], y: [float; T, B]) {
        let h[-1, b in 0..B] = 0.0
        let h[t in 0..T, b] = 0.5 * h[t - 1, b] + x[t, b] * y[T - 1 - t, b]
        (h, x)
    }
    """).f
    x = np.random.default_rng(0).normal(size=(19, 19))
    unaligned = np.zeros(x.nbytes + 1, np.uint8)[1:].view(float).reshape(x.shape)
    unaligned[...] = x
    read_only = np.frombuffer(x.tobytes()).reshape(x.shape)
    strided, backwards = np.repeat(x, 2, 1)[:, ::2], x[::-1].copy()[::-1]
    expected, _ = f(x.copy(), x.copy())
    for same in (x, unaligned, read_only, strided, backwards, np.asfortranarray(x), x.astype(">f8")):
        for _ in range(2):
            h, returned = f(same, same)
            np.testing.assert_array_equal(h, expected)
            assert returned.flags.writeable and not np.shares_memory(returned, same)
            np.testing.assert_array_equal([same, returned], [read_only, read_only])
    np.testing.assert_array_equal(f(x[1:], x[:-1])[0], f(x[1:].copy(), x[:-1].copy())[0])
    for refused, name in ((np.ma.array(x), "masked"), (x.astype(object), "object"), (x + 0j, "complex")):
        with pytest.raises(einc.TypeMismatchError, match=f"`y` is an? {name} array"):
            f(x, refused)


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
