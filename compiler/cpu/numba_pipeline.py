"""Has Numba compile a driver's source to LLVM text.

A driver has only integers, loops and one kind of call, so it needs few of Numba's passes. And it is optimised
and made into machine code with its nests, so Numba's own optimiser and JIT are left out.
"""

# Most of Numba has no annotations.
# mypy: allow-untyped-calls

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from llvmlite import ir
from numba.core import compiler, imputils, typed_passes, types, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.cpu import CPUContext
from numba.core.typing import templates
from numba.core.typing.context import BaseContext

from einc.compiler.cpu.code import I64, POINTER
from einc.compiler.cpu.instructions import intrinsic
from einc.runtime.abi import Slot

_SLOTS = types.CPointer(types.int64)
_TYPING, _LOWERING = templates.Registry(), imputils.Registry()
_BUILTINS = templates.Registry()
_BUILTINS.functions, _BUILTINS.globals = (
    templates.builtin_registry.functions,
    templates.builtin_registry.globals,
)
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
    """LLVM text that defines `void kernel(int64 *frame, int64 *nests)` as `name`."""

    modules: tuple[str, ...]
    name: str

    def call(self, builder: ir.IRBuilder, frame: ir.Value, nests: ir.Value) -> None:
        """In Numba's convention, with places for a result and an exception, of which we need neither."""
        result, exception = builder.alloca(POINTER), builder.alloca(POINTER)
        intrinsic(builder, self.name, ir.IntType(32), [result, exception, frame, nests])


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
        target = _target()
        library = _Texts(target.codegen())
        pipeline = _Pipeline(target.typing_context, target, library, (_SLOTS, _SLOTS), types.none, flags, {})
        compiled = pipeline.compile_extra(namespace["kernel"])
    return Driver(tuple(library.texts), compiled.fndesc.llvm_func_name)


@cache
def _target() -> CPUContext:
    return _Target(_Typing())


class _Typing(BaseContext):
    """Knows Python's operators, but no attributes: any of those would have all of Numba loaded."""

    def refresh(self) -> None:
        from numba.core.typing import builtins  # noqa: F401

        self.install_registry(_BUILTINS)
        self.install_registry(_TYPING)


class _Target(CPUContext):
    """Loads only what drivers use. All of Numba's support for Python and NumPy takes half a second."""

    def load_additional_registries(self) -> None:
        from numba.cpython import builtins, iterators, numbers, rangeobj  # noqa: F401

        self.install_registry(_LOWERING)

    def post_lowering(self, mod: ir.Module, library: Any) -> None:
        """A driver allocates nothing, so Numba's runtime is not linked in."""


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


def _run(nests: object, number: int, frame: object) -> None:
    """Calls a nest, unless the call has a status already. It exists only in compiled code."""
    raise NotImplementedError


@_TYPING.register_global(_run)
class _RunTyping(templates.ConcreteTemplate):
    cases = (types.none(_SLOTS, types.int64, _SLOTS),)


@_LOWERING.lower(_run, _SLOTS, types.int64, _SLOTS)  # type: ignore[untyped-decorator]
def _emit_run(context: Any, builder: ir.IRBuilder, signature: Any, arguments: list[ir.Value]) -> ir.Value:
    nests, number, frame = arguments
    status = builder.load(builder.gep(frame, [I64(int(Slot.FAULT))]))
    with builder.if_then(builder.icmp_signed("==", status, I64(0))):
        address = builder.load(builder.gep(nests, [number]))
        nest = ir.FunctionType(ir.VoidType(), [frame.type])
        builder.call(builder.inttoptr(address, nest.as_pointer()), [frame])
    return context.get_dummy_value()
