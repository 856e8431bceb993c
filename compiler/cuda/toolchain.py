"""A numba-cuda kernel whose body is LLVM IR, compiled to PTX without a GPU.

As on the CPU, Numba would take milliseconds for each statement, and ever more as a kernel grows.
"""

# mypy: allow-untyped-calls

import re
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np
from llvmlite import ir

from einc.compiler.cuda.parameters import Parameter
from einc.compiler.ir.operators import is_float
from einc.runtime.cuda.errors import missing_extra
from einc.runtime.dtypes import NUMPY_TYPES

# The oldest that CUDA 13 has. The driver compiles the PTX for the GPU that it finds.
_CAPABILITY = (7, 5)


def kernel_ptx(
    name: str,
    source: str,
    parameters: Sequence[Parameter],
    most_threads: int,
    body: Callable[[ir.IRBuilder, Sequence[ir.Value]], None],
) -> str:
    """`source` defines the function `name`, which hands its arguments to `nest`. `body` emits that."""
    cuda = _numba_cuda()
    from numba import from_dtype, types
    from numba.cuda.extending import intrinsic

    def nest(_: object, *arguments: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> Any:
            body(builder, [builder.extract_value(values[0], number) for number in range(len(parameters))])
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(arguments)), generate

    def kind(parameter: Parameter) -> Any:
        cell = from_dtype(NUMPY_TYPES["u8" if parameter.dtype == "bool" else parameter.dtype])
        return (
            types.CPointer(cell)
            if parameter.value is None
            else cell
            if is_float(parameter.dtype)
            else types.int64
        )

    scope = {"nest": intrinsic(nest), "__name__": "einc"}
    exec(source, scope)
    kinds = tuple(map(kind, parameters))
    ptx, _ = cuda.compile_ptx(
        scope[name], kinds, debug=False, opt=True, cc=_CAPABILITY, launch_bounds=(most_threads, 1)
    )
    mangled = re.findall(r"\.entry (\w+)", ptx)[0]
    return re.sub(r"(?m)^.*\.common .*\n", "", str(ptx)).replace(mangled, name) + "\n"


@cache
def _numba_cuda() -> ModuleType:
    try:
        # numba-cuda names `row_stack` as it loads, which NumPy 2.5 no longer has.
        with (
            mock.patch.object(np, "row_stack", lambda arrays: np.vstack(arrays), create=True),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            import numba_cuda  # type: ignore[import-untyped]  # noqa: F401
            from numba import cuda
            from numba.cuda.cudadrv import nvvm
            from numba.cuda.descriptor import cuda_target

            cuda_target.target_context.refresh()
    except ImportError as cause:
        raise missing_extra(f"compiling for it needs numba-cuda ({cause})") from None
    if not nvvm.is_available():
        raise missing_extra("compiling for it needs NVIDIA's NVVM library")
    return cuda
