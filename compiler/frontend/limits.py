"""How large a program may grow once its functions are inlined."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from einc.runtime.errors import Diagnostic, EincError, Span, error

# Expressions evaluated, counting each inlined call, unrolled step and pass over a recurrence.
MAX_STEPS = 100_000
# Expressions inside each other, through calls.
MAX_NESTING = 400
MAX_RANK = 32
# A deeper expression is cut into families, so that every later pass can recurse over it.
MAX_EXPRESSION_DEPTH = 100

_FRAMES_PER_LEVEL = 16
_stack_lock = threading.RLock()


def exceeded(message: str, span: Span | None, help: str = "") -> EincError:
    return error(Diagnostic("limit", message, span, help=help))


@contextmanager
def deep_stack() -> Iterator[None]:
    """Room on Python's stack for `MAX_NESTING` levels, however deep the caller is."""
    with _stack_lock:
        usual = sys.getrecursionlimit()
        sys.setrecursionlimit(usual + MAX_NESTING * _FRAMES_PER_LEVEL)
        try:
            yield
        finally:
            sys.setrecursionlimit(usual)
