"""Ctrl-C, as a real signal to another process. Each call that it stops would take hours."""

import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "tests.api.interrupted"]
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def child():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(COMMAND, cwd=ROOT, text=True, bufsize=1, **pipes) as process:
        yield process
    assert process.returncode == 0


@pytest.mark.parametrize(
    "case",
    [
        *("scalar_loop", "scan", "reduction", "until", "contraction", "pipeline", "barriers", "threads"),
        *("while_a_handler_does_not_raise", "with_the_users_exception", "while_another_thread_calls"),
        "among_tiny_calls",
    ],
)
def test_a_call_is_interrupted(child, case):
    patience = threading.Timer(60, child.kill)
    patience.start()
    print(case, file=child.stdin)
    while (line := child.stdout.readline()) == "now\n":
        time.sleep(0.1)
        child.send_signal(signal.SIGINT)
    patience.cancel()
    assert line == "passed\n"


def test_the_first_compilation_is_interrupted():
    done = subprocess.run(
        COMMAND, cwd=ROOT, input="first_compilation", text=True, capture_output=True, timeout=60
    )
    assert done.stdout == "passed\n", done.stderr
