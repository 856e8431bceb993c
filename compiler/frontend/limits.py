"""How large a program may grow once its functions are inlined."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from einc.runtime.errors import Diagnostic, EincError, Span, error

# The size of a kernel with its calls inlined and its lists unrolled. An operation counts 1.
MAX_OPERATIONS = 20_000
NAME_COST = 0.2
FAMILY_COST = 10
# Beside its clauses, over which it takes a second pass.
RECURRENCE_COST = 15
# The same, with each pass over a recurrence counted.
MAX_EFFORT = 40_000
MAX_NESTED_RECURRENCES = 6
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
    """Room on Python's stack for `MAX_NESTING` levels, however deep the caller is.

    The garbage collector rests meanwhile. Nearly all that is made lives to the end, and looking through it
    takes a fifth of the time, or more as a program grows.
    """
    with _stack_lock:
        usual, was_collecting = sys.getrecursionlimit(), gc.isenabled()
        gc.disable()
        sys.setrecursionlimit(usual + MAX_NESTING * _FRAMES_PER_LEVEL)
        try:
            yield
        except RecursionError:
            # What nests without expressions, such as a chain of imports, has no count of its own.
            raise exceeded("this program is nested too deeply", None) from None
        finally:
            sys.setrecursionlimit(usual)
            if was_collecting:
                gc.enable()
