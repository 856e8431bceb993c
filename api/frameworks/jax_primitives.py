# mypy: allow-untyped-calls
"""The two primitives through which every kernel runs under JAX's transformations.

`einc_call` runs an operation. Its derivative is `einc_linear`, which is linear in the tangents: evaluated, it
is the operation's `Tangent`, and transposed, its backward pass. The parameter `known` holds the value of each
input that is a scalar known while tracing, and None for the others, since shapes may depend on them.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from einc.compiler.shapes import Shapes
from einc.frameworks.jax_ffi import through_xla
from einc.frameworks.jax_values import from_numpy, held_type
from einc.operations import Operation, output_types, tangent_outputs
from einc.runtime.arrays import Place, converted
from einc.runtime.errors import Diagnostic, error
from einc.runtime.transforms import Batched, Tangent

Known: TypeAlias = tuple[int | float | None, ...]

_call = Primitive("einc_call")
_linear = Primitive("einc_linear")
_call.multiple_results = _linear.multiple_results = True


def applied(operation: Operation, inputs: Sequence[Any], known: Known) -> list[Any]:
    """`known` may stop short of the last inputs."""
    known = (*known, *[None] * (len(inputs) - len(known)))
    return list(_call.bind(*inputs, operation=operation, known=known))


def _on_host(*inputs: Any, operation: Operation, known: Known) -> list[Any]:
    manifest = operation.manifest
    arrays = [
        converted(np.asarray(array), port.dtype, Place(port.name, port.span))
        for array, port in zip(inputs, manifest.inputs, strict=True)
    ]
    outputs = operation.executable.outputs(arrays, operation.threads)
    return [from_numpy(x, Place(p.name, p.span)) for x, p in zip(outputs, manifest.outputs, strict=True)]


def _abstract(*inputs: Any, operation: Operation, known: Known) -> list[Any]:
    shapes = _shapes(operation, tuple(tuple(map(int, array.shape)) for array in inputs), known)
    types = map(held_type, output_types(operation.program))
    return [jax.core.ShapedArray(shape, dtype) for shape, dtype in zip(shapes, types, strict=True)]


@lru_cache(maxsize=1024)
def _shapes(operation: Operation, given: tuple[tuple[int, ...], ...], known: Known) -> list[tuple[int, ...]]:
    program = operation.program
    shapes = Shapes(program, given, {n: value for n, value in enumerate(known) if value is not None})
    outputs = shapes.outputs()
    for name, shape in zip(program.outputs, outputs, strict=True):
        if None in shape:
            output = program.arrays[name]
            needed = ", ".join(
                f"`{program.arrays[each].origin.name}`" for each in shapes.needs(*output.shape)
            )
            what = f"`{output.origin.name}`" if output.origin.name else "a result"
            message = f"the shape of {what} depends on the values in {needed}, which JAX is tracing"
            hint = (
                "pass a size as a Python number, with `static_argnums`, or call the kernel outside `jax.jit`"
            )
            raise error(Diagnostic("unsupported", message, output.origin.span, help=hint))
    return outputs


def _lowered(context: Any, *inputs: Any, operation: Operation, known: Known) -> Any:
    results = [jax.ShapeDtypeStruct(output.shape, output.dtype) for output in context.avals_out]
    return mlir.lower_fun(partial(through_xla, operation, results))(context, *inputs)


def _refused(context: Any, *inputs: Any, operation: Operation, known: Known) -> Any:
    message = "JAX can compile a kernel only for the CPU"
    hint = 'call it outside `jax.jit`, or under `with jax.default_device(jax.devices("cpu")[0])`'
    raise error(Diagnostic("unsupported", message, operation.code.declaration.span, help=hint))


def _batched(
    inputs: Sequence[Any], axes: Sequence[int | None], *, operation: Operation, known: Known
) -> tuple[list[Any], list[int]]:
    outputs = applied(operation.then(Batched(tuple(axes))), inputs, known)[: len(operation.program.outputs)]
    return outputs, [0] * len(outputs)


def _differentiated(
    inputs: Sequence[Any], tangents: Sequence[Any], *, operation: Operation, known: Known
) -> tuple[list[Any], list[Any]]:
    given = {n: each for n, each in enumerate(operation.own(tangents)) if _is_given(each)}
    running = operation.keeping(tuple(given))
    outputs = applied(running, inputs, known)
    result = running.program.result
    returned = running.returned(result)
    floats = tuple(n for n in returned if outputs[n].dtype.kind == "f") if given else ()
    found = []
    if floats:
        found = _linear.bind(
            *operation.own(inputs),
            *(outputs[number] for number in running.kept(result)),
            *given.values(),
            operation=running,
            known=tuple(operation.own(known)),
            wrt=tuple(given),
            floats=floats,
            results=tuple(jax.typeof(outputs[number]) for number in floats),
        )
    count = len(outputs if running is operation else operation.program.outputs)
    by_output = dict(zip(floats, found, strict=True))
    zeros = [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs[:count]]
    return outputs[:count], [by_output.get(number, zero) for number, zero in enumerate(zeros)]


def _is_given(tangent: Any) -> bool:
    return not isinstance(tangent, ad.Zero) and tangent.dtype != jax.dtypes.float0


def _tangents(
    *operands: Any,
    operation: Operation,
    known: Known,
    wrt: tuple[int, ...],
    floats: tuple[int, ...],
    results: Any,
) -> list[Any]:
    tangent = operation.plain.then(Tangent(wrt))
    outputs = applied(tangent, [*operands[: len(known)], *operands[-len(wrt) :]], known)
    numbers = tangent_outputs(tangent.program.result)
    return [outputs[numbers[number]] for number in floats]


def _transposed(
    cotangents: Sequence[Any],
    *operands: Any,
    operation: Operation,
    known: Known,
    wrt: tuple[int, ...],
    floats: tuple[int, ...],
    results: Any,
) -> list[Any]:
    inputs, kept, tangents = operands[: len(known)], operands[len(known) : -len(wrt)], operands[-len(wrt) :]
    seeds = {number: each for number, each in zip(floats, cotangents, strict=True) if _is_given(each)}
    if not seeds:
        return [None] * len(operands)
    pullback, taken, numbers = operation.pullback(wrt, inputs, kept, seeds)
    gradients = dict(zip(numbers, applied(pullback, taken, known), strict=False))
    found = [
        gradients[number].astype(tangent.aval.dtype) if ad.is_undefined_primal(tangent) else None
        for number, tangent in zip(wrt, tangents, strict=True)
    ]
    return [*[None] * (len(inputs) + len(kept)), *found]


def _tangents_batched(operands: Sequence[Any], axes: Sequence[int | None], **parameters: Any) -> Any:
    outputs = jax.vmap(partial(_tangents, **parameters), tuple(axes))(*operands)
    return outputs, [0] * len(outputs)


def _tangents_differentiated(operands: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> Any:
    given = {number: each for number, each in enumerate(tangents) if _is_given(each)}

    def of_given(values: dict[int, Any]) -> list[Any]:
        return _tangents(*(values.get(number, each) for number, each in enumerate(operands)), **parameters)

    return jax.jvp(of_given, [{number: jnp.asarray(operands[number]) for number in given}], [given])


_call.def_impl(_on_host)
_call.def_abstract_eval(_abstract)
mlir.register_lowering(_call, _refused)
mlir.register_lowering(_call, _lowered, platform="cpu")
batching.primitive_batchers[_call] = _batched
ad.primitive_jvps[_call] = _differentiated

_linear.def_impl(_tangents)
_linear.def_abstract_eval(lambda *operands, results, **parameters: results)
mlir.register_lowering(_linear, mlir.lower_fun(_tangents))
batching.primitive_batchers[_linear] = _tangents_batched
ad.primitive_jvps[_linear] = _tangents_differentiated
ad.primitive_transposes[_linear] = _transposed
