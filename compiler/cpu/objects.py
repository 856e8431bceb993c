"""From LLVM modules to relocatable objects."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from queue import Empty, SimpleQueue

import llvmlite.binding as llvm
from llvmlite import ir

from einc.compiler.cpu import unlocked
from einc.compiler.cpu.float_mode import float_mode_module
from einc.compiler.cpu.parallel import in_parallel
from einc.compiler.cpu.parts import Part
from einc.compiler.cpu.processor import Processor
from einc.compiler.cpu.symbols import undefined_symbols
from einc.runtime.postponing import ctrl_c_postponed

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
        *("pthread_self", "pthread_detach", "pthread_kill", "usleep", "_setjmp", "_longjmp"),
        *("signal", "sigaction", "sigemptyset", "sigaddset"),
        *("pthread_mutex_init", "pthread_mutex_lock", "pthread_mutex_unlock"),
        *("pthread_cond_init", "pthread_cond_wait", "pthread_cond_signal"),
    }
)

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

_idle_machines: dict[tuple[Processor, bool], SimpleQueue[llvm.TargetMachine]] = {}


def object_code(modules: Sequence[ir.Module | str], processor: Processor, exported: Collection[str]) -> bytes:
    """Position-independent machine code, in which only the `exported` names are visible.

    Its sections address each other with 32-bit offsets, so it must be loaded into one block of memory.
    """
    (code,) = objects([Part(tuple(map(str, modules)), frozenset(exported), False)], processor)
    return code


def objects(parts: Sequence[Part], processor: Processor) -> list[bytes]:
    """An object for each part, to be loaded together."""
    codes = in_parallel(partial(_machine_code, processor=processor, as_object=True), parts)
    defined = SYSTEM_SYMBOLS.union(*(part.exported for part in parts))
    if missing := set().union(*map(undefined_symbols, codes)) - defined:
        raise RuntimeError(f"generated code needs symbols that nothing defines: {', '.join(sorted(missing))}")
    return codes


def assembly(modules: Sequence[ir.Module | str], processor: Processor, exported: Collection[str]) -> str:
    """The text of what `object_code` gives."""
    part = Part(tuple(map(str, modules)), frozenset(exported), False)
    return _machine_code(part, processor, as_object=False).decode()


@lru_cache(maxsize=128)
def _machine_code(part: Part, processor: Processor, as_object: bool) -> bytes:
    """Many kernels have the same helpers, such as those that transpose."""
    with (
        ctrl_c_postponed(),
        _target_machine(processor, part.is_cold) as machine,
        _linked([*part.modules, float_mode_module(processor)], machine) as module,
    ):
        _optimise(module, part, machine)
        return unlocked.emit(machine, module, as_object)


@contextmanager
def _target_machine(processor: Processor, is_cold: bool) -> Iterator[llvm.TargetMachine]:
    """A machine serves one thread at a time. It is kept, since it builds large tables on first use."""
    idle = _idle_machines.setdefault((processor, is_cold), SimpleQueue())
    try:
        machine = idle.get_nowait()
    except Empty:
        # The large code model, a JIT's default, spends a register on the address of each constant.
        machine = llvm.Target.from_triple(processor.triple).create_target_machine(
            processor.name, processor.features, opt=0 if is_cold else 2, reloc="pic", codemodel="small"
        )
    yield machine
    idle.put(machine)


def _optimise(module: llvm.ModuleRef, part: Part, machine: llvm.TargetMachine) -> None:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in part.exported:
            value.linkage = llvm.Linkage.internal
    module.verify()

    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    if part.is_cold:
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, _pass_builder(machine))

    # llvmlite offers early CSE and loop-invariant code motion only within a standard pipeline. The one for
    # functions at level 1 adds little else to SROA, instcombine, simplifycfg and loop rotation.
    for function in () if part.is_cold else module.functions:
        if not function.is_declaration:
            builder = _pass_builder(machine)
            unlocked.run_passes(builder.getFunctionPassManager(), function, builder)


@contextmanager
def _linked(modules: Sequence[str], machine: llvm.TargetMachine) -> Iterator[llvm.ModuleRef]:
    """In a context of our own, which keeps types and constants out of the one that Numba uses.

    Modules must be freed before it. After an error, the garbage collector would take them in any order.
    """
    with llvm.create_context() as context, ExitStack() as stack:
        first, *others = (stack.enter_context(llvm.parse_assembly(module, context)) for module in modules)
        for module in (first, *others):
            module.triple = machine.triple
            module.data_layout = str(machine.target_data)
        for module in others:
            first.link_in(module)
        yield first


def _pass_builder(machine: llvm.TargetMachine) -> llvm.PassBuilder:
    """A pass builder serves one run: it keeps callbacks into that run's state."""
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = False
    return llvm.create_pass_builder(machine, options)
