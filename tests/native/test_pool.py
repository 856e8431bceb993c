"""The thread pool: who runs a task, and that it survives threads, forks and the end of the process."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

from einc.compiler.cpu.objects import object_code
from einc.compiler.cpu.pool import pool_object
from einc.compiler.cpu.processor import host
from einc.runtime.abi import Slot
from einc.runtime.loading import load
from einc.runtime.threads import slots

Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)

# `steps` spreads `count` tasks, each of which adds 1 to all 64 cells that follow the counter in the frame.
NATIVE = """
define void @increment(ptr %frame, i64 %worker) {
  br label %take
take:
  %item = atomicrmw add ptr %frame, i64 1 monotonic
  %exists = icmp slt i64 %item, 64
  br i1 %exists, label %work, label %done
work:
  %cell = getelementptr [1 x i64], ptr %frame, i64 1, i64 %item
  %old = load i64, ptr %cell
  %new = add i64 %old, 1
  store i64 %new, ptr %cell
  br label %take
done:
  ret void
}
define void @steps(ptr %spread, ptr %pool, ptr %frame, i64 %workers, i64 %count) {
entry:
  br label %step
step:
  %n = phi i64 [1, %entry], [%next, %step]
  store i64 0, ptr %frame
  call void %spread(ptr %pool, ptr @increment, ptr %frame, i64 %workers)
  %next = add i64 %n, 1
  %more = icmp slt i64 %n, %count
  br i1 %more, label %step, label %done
done:
  ret void
}
define void @flushing(ptr %spread, ptr %pool, ptr %task, i64 %workers) {
  %saved = call i64 @einc.enter_float_mode()
  call void %spread(ptr %pool, ptr %task, ptr null, i64 %workers)
  call void @einc.set_float_mode(i64 %saved)
  ret void
}
declare i64 @einc.enter_float_mode()
declare void @einc.set_float_mode(i64)
"""


@cache
def pool():
    return slots(pool_object(host()))


@cache
def native():
    return load(object_code([NATIVE], host(), ["steps", "flushing"]))


def call(address, *arguments):
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arguments))(address)(*arguments)


def steps(workers, count):
    frame = np.zeros(65, np.int64)
    call(native()["steps"], pool()[Slot.SPREAD], pool()[Slot.POOL], frame.ctypes.data, workers, count)
    return set(frame[1:].tolist())


def spread(task, workers, flushing=False):
    callback = Task(lambda _, worker: task(worker))
    if flushing:
        call(native()["flushing"], pool()[Slot.SPREAD], pool()[Slot.POOL], callback, workers)
    else:
        call(pool()[Slot.SPREAD], pool()[Slot.POOL], callback, None, workers)


def on_every_worker(workers, observe, flushing=False):
    """Holds the caller until all have begun, and gives what each observed, in order of their numbers."""
    barrier, seen = threading.Barrier(workers, timeout=20), {}

    def task(worker):
        barrier.wait()
        time.sleep(0.01 * bool(worker))
        seen[worker] = observe()

    spread(task, workers, flushing)
    assert sorted(seen) == list(range(workers))
    return [seen[worker] for worker in range(workers)]


@pytest.mark.parametrize("workers", [1, 2, 9, 3])
def test_each_worker_is_a_thread_of_its_own_and_is_waited_for(workers):
    threads = on_every_worker(workers, threading.get_ident)
    assert threads[0] == threading.get_ident()
    assert len(set(threads)) == workers


def test_workers_sleep_and_wake():
    before = on_every_worker(4, threading.get_ident)
    time.sleep(0.3)
    clocks = [time.pthread_getcpuclockid(thread) for thread in before[1:]] if sys.platform == "linux" else []
    used = [time.clock_gettime(clock) for clock in clocks]
    time.sleep(0.1)
    assert [time.clock_gettime(clock) for clock in clocks] == pytest.approx(used, abs=0.01)
    assert on_every_worker(4, threading.get_ident) == before


@pytest.mark.parametrize("workers", [0, 2, 16])
def test_back_to_back_steps(workers):
    assert steps(workers, 20000) == {20000}


def test_callers_on_several_threads():
    steps(1, 1)
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(steps, [2, 3, 4, 5], [20000] * 4)) == [{20000}] * 4


def test_a_busy_pool_leaves_the_caller_alone():
    def nested():
        workers = []
        spread(lambda worker: (workers.append(worker), time.sleep(0.02)), 3)
        return workers

    assert on_every_worker(2, nested) == [[0], [0]]


def test_workers_block_signals_and_the_caller_does_not():
    masks = on_every_worker(3, lambda: signal.pthread_sigmask(signal.SIG_BLOCK, []))
    assert [signal.SIGINT in mask for mask in masks] == [False, True, True]


@pytest.mark.skipif(sys.platform != "linux", reason="asks glibc")
def test_workers_have_large_stacks():
    def stack_bytes():
        libc, attributes, size = ctypes.CDLL(None), (ctypes.c_int64 * 16)(), ctypes.c_size_t()
        libc.pthread_getattr_np(ctypes.c_void_p(threading.get_ident()), attributes)
        libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        return size.value

    assert on_every_worker(2, stack_bytes)[1] >= 16 << 20


def test_workers_take_the_float_mode_of_the_caller():
    def keeps_subnormals():
        return sys.float_info.min / 4 > 0

    assert on_every_worker(3, keeps_subnormals, flushing=True) == [False] * 3
    assert on_every_worker(3, keeps_subnormals) == [True] * 3


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_child_forked_while_the_pool_is_busy_starts_its_own_workers():
    # All must have begun: Python 3.11 hangs in a child that is forked while a thread enters a callback.
    begun, forked = threading.Barrier(4, timeout=20), threading.Event()
    holder = threading.Thread(target=spread, args=(lambda _: (begun.wait(), forked.wait(20)), 3))
    holder.start()
    begun.wait()
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = int(len(set(on_every_worker(3, threading.get_ident))) != 3)
        finally:
            os._exit(status)
    forked.set()
    holder.join()
    assert os.waitpid(child, 0)[1] == 0


def test_exit_while_workers_spin_and_without_the_compiler():
    script = """
import atexit, ctypes, sys
from einc.runtime.threads import Slot, slots
pool = slots(sys.stdin.buffer.read())
spread = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(pool[Slot.SPREAD])
atexit.register(spread, pool[Slot.POOL], ctypes.CDLL(None).sched_yield, None, 8)
print("einc.compiler" in sys.modules)
"""
    code = pool_object(host())
    done = subprocess.run([sys.executable, "-c", script], input=code, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"False\n", b"")
