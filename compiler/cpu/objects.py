"""From LLVM modules to one relocatable object."""

from collections.abc import Collection, Sequence
from functools import cache

import llvmlite.binding as llvm
from llvmlite import ir

from einc.compiler.cpu.float_mode import float_mode_module
from einc.compiler.cpu.processor import Processor
from einc.compiler.cpu.symbols import undefined_symbols

_MATHS = ("atan2", "ceil", "cos", "floor", "fmod", "pow", "rint", "sin", "sqrt", "tan", "trunc")

# What every Linux and macOS process has. An object that needs anything else would load, and then crash.
SYSTEM_SYMBOLS = frozenset(
    {
        *_MATHS,
        *(f"{name}f" for name in _MATHS),
        "lgamma_r",
        *("malloc", "calloc", "realloc", "aligned_alloc", "posix_memalign", "free", "madvise"),
        *("memcpy", "memmove", "memset", "memset_pattern16", "bzero", "__bzero"),
        *("pthread_attr_init", "pthread_attr_setstacksize", "pthread_attr_destroy"),
        *("pthread_create", "pthread_sigmask", "sigfillset", "sched_yield", "clock_gettime"),
        *("pthread_mutex_init", "pthread_mutex_lock", "pthread_mutex_unlock"),
        *("pthread_cond_init", "pthread_cond_wait", "pthread_cond_signal"),
    }
)


def object_code(modules: Sequence[ir.Module | str], processor: Processor, exported: Collection[str]) -> bytes:
    """Position-independent machine code, in which only the `exported` names are visible.

    Its sections address each other with 32-bit offsets, so it must be loaded into one block of memory.
    """
    machine = _target_machine(processor)
    code: bytes = machine.emit_object(_optimised(modules, processor, machine, exported))
    if missing := undefined_symbols(code) - SYSTEM_SYMBOLS:
        raise RuntimeError(f"generated code needs symbols that nothing defines: {', '.join(sorted(missing))}")
    return code


def assembly(modules: Sequence[ir.Module | str], processor: Processor, exported: Collection[str]) -> str:
    """The text of what `object_code` gives."""
    machine = _target_machine(processor)
    return str(machine.emit_assembly(_optimised(modules, processor, machine, exported)))


@cache
def _target_machine(processor: Processor) -> llvm.TargetMachine:
    """A machine builds its tables on first use, which takes as long as a small kernel does."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(processor.triple)
    # The large code model, a JIT's default, spends a register on the address of each constant.
    return target.create_target_machine(processor.name, processor.features, reloc="pic", codemodel="small")


def _optimised(
    modules: Sequence[ir.Module | str],
    processor: Processor,
    machine: llvm.TargetMachine,
    exported: Collection[str],
) -> llvm.ModuleRef:
    module = _linked([*modules, float_mode_module(processor)], machine)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exported:
            value.linkage = llvm.Linkage.internal
    module.verify()

    inlining = llvm.create_new_module_pass_manager()
    inlining.add_always_inliner_pass()
    inlining.add_global_dead_code_eliminate_pass()
    inlining.run(module, _pass_builder(machine))

    # llvmlite offers early CSE and loop-invariant code motion only within a standard pipeline. The one for
    # functions at level 1 adds little else to SROA, instcombine, simplifycfg and loop rotation.
    for function in module.functions:
        if not function.is_declaration:
            builder = _pass_builder(machine)
            builder.getFunctionPassManager().run(function, builder)
    return module


def _linked(modules: Sequence[ir.Module | str], machine: llvm.TargetMachine) -> llvm.ModuleRef:
    # A context of our own keeps types and constants out of the one that Numba uses, and frees them.
    context = llvm.create_context()
    first, *others = (llvm.parse_assembly(str(module), context) for module in modules)
    for module in (first, *others):
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
    for module in others:
        first.link_in(module)
    return first


def _pass_builder(machine: llvm.TargetMachine) -> llvm.PassBuilder:
    """A pass builder serves one run: it keeps callbacks into that run's state."""
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = False
    return llvm.create_pass_builder(machine, options)
