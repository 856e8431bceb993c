"""A routine as PTX and host code, with what its caller must know."""

from collections.abc import Sequence

from llvmlite import ir

from einc.compiler.cuda.code import Launch, all_steps
from einc.compiler.cuda.emitter import emit
from einc.compiler.cuda.host import HostWriter, Names
from einc.compiler.cuda.parameters import Parameter, parameters
from einc.compiler.cuda.printer import kernel_lines
from einc.compiler.cuda.stages import Routine
from einc.compiler.cuda.toolchain import kernel_ptx
from einc.compiler.ir.equations import Program
from einc.runtime.abi import Artifact, Manifest, Port
from einc.runtime.cuda.bundles import Bundle, Kernel
from einc.runtime.errors import Diagnostic

# Each parameter has a slot of 8 bytes.
_SLOTS = {"f32": "f4x", "f64": "d"}


def build_artifact(routine: Routine, exact: bool) -> Artifact:
    program, names = routine.program, Names()
    launches = dict.fromkeys(step for step in all_steps(routine.steps) if isinstance(step, Launch))
    taken = {launch: (number, parameters(launch)) for number, launch in enumerate(launches)}
    faults: dict[Diagnostic, int] = {}
    host = HostWriter(program, taken, faults, names).source(routine.steps)
    sources = {launch: _source(launch, own) for launch, (_, own) in taken.items()}
    kernels = tuple(
        _compiled(launch, sources[launch], own, exact, faults) for launch, (_, own) in taken.items()
    )
    manifest = Manifest(
        inputs=tuple(_port(program, given.name) for given in program.inputs),
        outputs=tuple(_port(program, name) for name in program.outputs),
        frame_slots=0,
        result=program.result,
        prints=program.prints,
        faults=tuple(faults),
        warnings=program.warnings,
        shapes_need_data=False,
    )
    heading = "# Each `nest` stands for the code in the comment above it, written as LLVM IR.\n"
    return Artifact(
        manifest, Bundle(host, kernels).encoded(), "\n\n".join([heading, *sources.values(), host])
    )


def _source(launch: Launch, taken: Sequence[Parameter]) -> str:
    names = Names()
    arguments = ", ".join(
        names(each.name.removesuffix("#value").removesuffix("#scalar") + " " * n)
        for n, each in enumerate(taken)
    )
    # Only printable text goes into a comment.
    lines = ("".join(c if c.isprintable() else "?" for c in line) for line in kernel_lines(launch))
    return (
        f"def {launch.name}({arguments}):\n"
        + "".join(f"    # {line}\n" for line in lines)
        + f"    nest({arguments})\n"
    )


def _compiled(
    launch: Launch, source: str, taken: Sequence[Parameter], exact: bool, faults: dict[Diagnostic, int]
) -> Kernel:
    def body(builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> None:
        emit(builder, launch, taken, arguments, exact, faults)

    ptx = kernel_ptx(launch.name, source, taken, launch.most_threads, body)
    slots = "".join("Q" if each.value is None else _SLOTS.get(each.dtype, "q") for each in taken)
    return Kernel(launch.name, ptx, slots, cooperative=launch.team.kind == "grid")


def _port(program: Program, name: str) -> Port:
    array = program.arrays[name]
    return Port(array.origin.name or name, array.dtype, len(array.shape), 0, array.origin.span)
