"""Tells when `torch.compile` is reading the code that calls einc, with no import of PyTorch."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_traced() -> bool:
    """True only as the compiler reads it, and never when it runs."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def traceable(derive: _Function) -> _Function:
    """For a function that makes a kernel from a kernel and constants."""

    @wraps(derive)
    def either(kernel: object, *args: object, **kwargs: object) -> Any:
        if is_traced():
            from einc.frameworks.torch_compile import traced_derivation

            return traced_derivation(derive, kernel, args, kwargs)
        return derive(kernel, *args, **kwargs)

    return cast(_Function, either)
