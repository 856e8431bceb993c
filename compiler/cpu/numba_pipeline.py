"""Has Numba compile a driver's source to LLVM text.

A driver has only integers, loops and one intrinsic, so it needs few of Numba's passes. And it is optimised
and made into machine code with its nests, so Numba's own optimiser and JIT are left out.
"""

# Most of Numba has no annotations.
# mypy: allow-untyped-calls

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from llvmlite import ir
from numba.core import compiler, typed_passes, types, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from einc.compiler.cpu.code import I64, POINTER
from einc.compiler.cpu.instructions import intrinsic as call_external
from einc.runtime.abi import Slot

_SLOTS = types.CPointer(types.int64)
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    typed_passes.NopythonTypeInference,
    typed_passes.IRLegalization,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


@dataclass(frozen=True)
class Driver:
    """LLVM text that defines `int64 kernel(int64 *frame, int64 *nests)` as `name`."""

    modules: tuple[str, ...]
    name: str

    def call(self, builder: ir.IRBuilder, frame: ir.Value, nests: ir.Value) -> ir.Value:
        """In Numba's convention: the result and an exception come back through pointers. None is raised."""
        result, exception = builder.alloca(I64), builder.alloca(POINTER)
        call_external(builder, self.name, ir.IntType(32), [result, exception, frame, nests])
        return builder.load(result)


def compile_driver(source: str) -> Driver:
    """Many kernels have the same driver but for its comments."""
    return _compiled("\n".join(line for line in source.splitlines() if line.partition("#")[0].strip()))


@lru_cache(maxsize=256)
def _compiled(source: str) -> Driver:
    namespace: dict[str, Any] = {"run": _run, "__name__": "einc_kernel"}
    exec(compile(source, "<einc kernel>", "exec"), namespace)
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.debuginfo = "numpy", False
    with global_compiler_lock:
        typing, target = cpu_target.typing_context, cpu_target.target_context
        library = _Texts(target.codegen())
        pipeline = _Pipeline(typing, target, library, (_SLOTS, _SLOTS), types.int64, flags, {})
        compiled = pipeline.compile_extra(namespace["kernel"])
    return Driver(tuple(library.texts), compiled.fndesc.llvm_func_name)


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("einc")
        for each in _PASSES:
            manager.add_pass(each)
        manager.finalize()
        return [manager]


class _Texts(JITCodeLibrary):
    """Keeps the modules that Numba would optimise and load."""

    def __init__(self, codegen: Any) -> None:
        super().__init__(codegen, "einc_kernel")
        self.texts: list[str] = []

    def add_ir_module(self, ir_module: ir.Module) -> None:
        self.texts.append(str(ir_module))


@intrinsic
def _run(typing: Any, table: Any, number: Any, frame: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
        address = builder.load(builder.gep(arguments[0], [arguments[1]]))
        nest = builder.inttoptr(address, ir.FunctionType(ir.VoidType(), [arguments[2].type]).as_pointer())
        builder.call(nest, [arguments[2]])
        return builder.load(builder.gep(arguments[2], [I64(int(Slot.FAULT))]))

    return types.int64(_SLOTS, types.int64, _SLOTS), emit
