"""A routine as object code with one entry, and what its caller must know."""

import networkx as nx
from llvmlite import ir

from einc.compiler.cpu.allocation import free
from einc.compiler.cpu.builder import Builder
from einc.compiler.cpu.code import I64, POINTER, offset
from einc.compiler.cpu.driver import driver_source, nests
from einc.compiler.cpu.float_mode import enter_float_mode, leave_float_mode
from einc.compiler.cpu.frame import Frame
from einc.compiler.cpu.functions import Functions
from einc.compiler.cpu.objects import objects
from einc.compiler.cpu.parts import parts
from einc.compiler.cpu.processor import Processor
from einc.compiler.ir.equations import Program
from einc.compiler.ir.loops import Machine, Routine
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import reads, sizes_in
from einc.compiler.transform.editing import uses
from einc.runtime.abi import ENTRY, Artifact, Manifest, Slot
from einc.runtime.loading import bundled
from einc.runtime.postponing import ctrl_c_postponed

with ctrl_c_postponed():
    from einc.compiler.cpu.numba_pipeline import Driver, compile_driver

_BODY = ir.FunctionType(ir.VoidType(), [POINTER])
_GUARD = ir.FunctionType(ir.VoidType(), [_BODY.as_pointer(), POINTER])


def build_artifact(routine: Routine, processor: Processor, machine: Machine) -> Artifact:
    (module, *driver), frame, source = llvm_modules(routine, processor, machine)
    program = routine.program
    manifest = Manifest(
        frame.inputs,
        frame.outputs,
        frame.length,
        program.result,
        program.prints,
        tuple(frame.faults),
        program.warnings,
        _shapes_need_data(program),
    )
    return Artifact(manifest, bundled(objects(parts(module, driver), processor)), source)


def llvm_modules(
    routine: Routine, processor: Processor, machine: Machine
) -> tuple[list[ir.Module | str], Frame, str]:
    frame = Frame(routine.program)
    module = ir.Module("kernel")
    functions = Functions(module, routine.program, frame, processor, machine)
    table = [functions.nest(nest, f"nest{number}") for number, nest in enumerate(nests(routine))]
    source = driver_source(routine, frame)
    with ctrl_c_postponed():
        driver = compile_driver(source)
    _entry(module, frame, _body(module, table, driver, machine.exact))
    return [module, *driver.modules], frame, source


def _body(module: ir.Module, table: list[ir.Function], driver: Driver, exact: bool) -> ir.Function:
    addresses = ir.Constant.literal_array(table)
    variable = ir.GlobalVariable(module, addresses.type, "nests")
    variable.initializer, variable.global_constant = addresses, True
    builder = _cold_function(module, "body", _BODY)
    mode = None if exact else enter_float_mode(builder)
    (slots,) = builder.function.args
    driver.call(builder, slots, variable)
    if mode is not None:
        leave_float_mode(builder, mode)
    builder.ret_void()
    return builder.function


def _entry(module: ir.Module, frame: Frame, body: ir.Function) -> None:
    builder = _cold_function(module, ENTRY, ir.FunctionType(I64, [POINTER]))
    (slots,) = builder.function.args
    guard_slot, status, *allocations = (
        offset(builder, slots, I64(int(n)), I64) for n in (Slot.GUARD, Slot.FAULT, *frame.allocations)
    )
    for slot in (status, *allocations):
        builder.store(I64(0), slot)
    guard = builder.load(guard_slot, typ=_GUARD.as_pointer())
    with builder.if_else(builder.icmp_unsigned("==", guard, guard.type(None))) as (plain, guarded):
        with plain:
            builder.call(body, [slots])
        with guarded:
            builder.call(guard, [body, slots])
    with builder.if_then(builder.icmp_signed("!=", builder.load(status, typ=I64), I64(0))):
        for slot in allocations:
            free(builder, slot)
    builder.ret(builder.load(status, typ=I64))


def _cold_function(module: ir.Module, name: str, signature: ir.FunctionType) -> Builder:
    function = ir.Function(module, signature, name)
    function.attributes.add("cold")
    return Builder(function.append_basic_block())


def _shapes_need_data(program: Program) -> bool:
    graph = uses(program)
    sizes = sizes_in(*(length for name in program.outputs for length in program.arrays[name].shape))
    sources = set(sizes).union(*(nx.ancestors(graph, size) for size in sizes)) & program.families.keys()
    return any(
        read.subscripts or is_float(read.dtype)
        for name in sources
        for equation in program.families[name].equations
        for read in reads(equation.body)
    )
