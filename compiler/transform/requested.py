"""Applies the transformations that the source and a signature ask for to a kernel's analysed equations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from einc.compiler.analysis.wording import escape, title
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Input, Program
from einc.compiler.ir.expressions import TRUE, Check, Dim, Expr, Read
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import fresh_name, walk
from einc.compiler.transform.derivative.activity import Activity
from einc.compiler.transform.derivative.keeping import backward_part, forward_part, kept_families
from einc.compiler.transform.derivative.reverse import Seed, adjoints
from einc.compiler.transform.derivative.shortening import shortened
from einc.compiler.transform.derivative.tangent import Direction, tangents
from einc.compiler.transform.derivative.written import expand_derivatives
from einc.compiler.transform.prune import prune
from einc.compiler.transform.stream import streamed
from einc.compiler.transform.vmap import batched
from einc.runtime.errors import Diagnostic, error
from einc.runtime.signature import Signature
from einc.runtime.structures import leaves, mapped
from einc.runtime.transforms import (
    Backward,
    Batched,
    Forward,
    Gradient,
    Pullback,
    Streamed,
    Tangent,
    Transform,
)


def transformed(program: Program, signature: Signature) -> Program:
    program = expand_derivatives(
        program, may_shorten=not any(isinstance(t, Streamed) for t in signature.transforms)
    )
    for transform in signature.transforms:
        program = _applied(program, transform)
    return program


def _applied(program: Program, transform: Transform) -> Program:
    match transform:
        case Streamed():
            return streamed(program, transform)
        case Gradient():
            return _replaying(_gradient(_shortened(program, transform), transform), transform.checkpoint)
        case Pullback(wrt, seeded):
            program = _shortened(_checks_kept(program), transform)
            return _replaying(_pullback(program, wrt, seeded), transform.checkpoint)
        case Forward():
            return forward_part(program, _kept(_shortened(program, transform), transform))
        case Backward(forward, seeded):
            program = _shortened(program, forward)
            joint = replace(_pullback(program, forward.wrt, seeded), warnings=())
            return _replaying(backward_part(program, joint, _kept(program, forward)), forward.checkpoint)
        case Tangent(wrt):
            return _tangent(program, wrt)
        case Batched(axes):
            return batched(program, axes)


def _shortened(program: Program, request: Gradient | Pullback | Forward) -> Program:
    active = Activity(program, _float_inputs(program, request.wrt), program.outputs).arrays
    return shortened(program, active, request.checkpoint)


def _kept(program: Program, request: Forward) -> list[str]:
    """Enough for cotangents of all the outputs, since the forward pass cannot know which will have one."""
    floats = [number for number, name in enumerate(program.outputs) if is_float(program.arrays[name].dtype)]
    return kept_families(program, _pullback(program, request.wrt, floats), request.checkpoint)


def _replaying(program: Program, checkpoint: bool) -> Program:
    return replace(program, replays="all" if checkpoint or program.replays == "all" else "large")


def _gradient(program: Program, request: Gradient) -> Program:
    wrt, seed = _float_inputs(program, request.wrt), Seed(_scalar_result(program))
    if not request.with_value:
        program = _without_result(_checks_kept(program))
    found = adjoints(program, wrt, [seed])
    numbers = range(len(program.outputs), len(program.outputs) + len(wrt))
    by_name = {name: mapped(numbers.__getitem__, layout) for name, layout in request.layout}
    gradients = by_name or tuple(numbers)
    return replace(
        found.program,
        outputs=(*program.outputs, *(found.gradients[name] for name in wrt)),
        result=(program.result, gradients) if request.with_value else gradients,
    )


def _pullback(program: Program, wrt: Sequence[int], seeded: Sequence[int]) -> Program:
    names, seeds = _float_inputs(program, wrt), []
    for output in (program.outputs[number] for number in seeded):
        program = _with_input_like(program, output, "cotangent")
        seeds.append(Seed(output, program.inputs[-1].name))
    found = adjoints(program, names, seeds)
    outputs = tuple(found.gradients[name] for name in names)
    return replace(found.program, outputs=outputs, result=tuple(range(len(outputs))), prints=())


def _tangent(program: Program, wrt: Sequence[int]) -> Program:
    directions: dict[str, Direction] = {}
    for name in _float_inputs(program, wrt):
        program = _with_input_like(program, name, "direction")
        directions[name] = partial(_cell_of, program.inputs[-1])
    returned = {number: program.outputs[number] for number in leaves(program.result)}
    floats = {number: name for number, name in returned.items() if is_float(program.arrays[name].dtype)}
    found = tangents(program, directions, list(floats.values()))
    numbers = {number: place for place, number in enumerate(floats, len(program.outputs))}
    return replace(
        found.program,
        outputs=(*program.outputs, *(found.of[name] for name in floats.values())),
        result=(program.result, mapped(numbers.get, program.result)),
    )


def _cell_of(given: Input, subscripts: Sequence[Expr], _: object) -> Expr:
    return Read(given.name, tuple(subscripts), given.dtype)


def _float_inputs(program: Program, numbers: Sequence[int]) -> list[str]:
    for given in (program.inputs[number] for number in numbers):
        if not is_float(given.dtype):
            message = f"there is no derivative with respect to {title(given)}, which is {given.dtype}"
            raise error(Diagnostic("type-mismatch", message, given.origin.span, help="make it a float"))
    return [program.inputs[number].name for number in numbers]


def _scalar_result(program: Program) -> str:
    """The kernel's one float, which may have observed values beside it."""
    match program.result:
        case int(number) | (int(number), dict()):
            candidates = [number]
        case dict() as named:
            candidates = leaves(named)
        case _:
            candidates = []
    arrays = [program.arrays[program.outputs[number]] for number in candidates]
    scalars = [array for array in arrays if not array.shape and is_float(array.dtype)]
    if len(scalars) == 1:
        return scalars[0].name
    span, found = (arrays[0].origin.span, _kind_of(arrays[0])) if len(arrays) == 1 else (program.span, "")
    message = (
        f"a gradient needs one float as the result, but `{program.name}` gives {found or 'several values'}"
    )
    raise error(Diagnostic("type-mismatch", message, span, help="sum the result, or use `einc.vjp`"))


def _kind_of(array: Input | Family) -> str:
    return "an array" if array.shape else f"a value of type {array.dtype}"


def _with_input_like(program: Program, name: str, role: str) -> Program:
    """One more input, with the type and the shape of that array."""
    array = program.arrays[name]
    subject = f"the {role} of {title(array) if array.origin.name else 'the result'}"
    own = fresh_name(f"{name}.{role}", program.arrays.__contains__)
    origin = replace(array.origin, name=f"{role} of {array.origin.name or 'the result'}", enclosing=0)
    checks = []
    for axis, length in enumerate(array.shape):
        message = f"{escape(subject)} has length {{0}} along axis {axis}, but must have {{1}}"
        fault, actual = Diagnostic("shape-mismatch", message, array.origin.span), Dim(own, axis)
        checks.append(Check(build.op("eq", actual, length), TRUE, fault, (actual, length)))
    given = Input(own, array.dtype, array.shape, origin)
    return replace(program, inputs=(*program.inputs, given), checks=(*program.checks, *checks))


def _checks_kept(program: Program) -> Program:
    """The program that fails as this one does, even if its result is dropped."""
    program = prune(program)
    families = {
        name: replace(family, required=True)
        for name, family in program.families.items()
        if any(isinstance(node, Check) for node in walk(*(equation.body for equation in family.equations)))
    }
    return replace(program, families={**program.families, **families})


def _without_result(program: Program) -> Program:
    printed = list(dict.fromkeys(leaves(program.prints)))
    return replace(
        program,
        outputs=tuple(program.outputs[number] for number in printed),
        result=None,
        prints=mapped(printed.index, program.prints),
    )
