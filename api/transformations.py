"""Kernels made from kernels, and derivatives of one call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from einc.calls import Call
from einc.derivations import differentiated
from einc.frameworks.tracing import traceable
from einc.kernels import Kernel
from einc.libraries import framework_of
from einc.options import Differentiated, Mapped
from einc.runtime.arrays import Place
from einc.runtime.errors import Diagnostic, EincError, error
from einc.runtime.foreign import Foreign
from einc.runtime.signature import DType, Structure
from einc.runtime.structures import leaves, mapped
from einc.runtime.transforms import Backward, Forward, Tangent

_FLOATS = ("f32", "f64")


@traceable
def vmap(kernel: Kernel, axes: Mapping[str, int]) -> Kernel:
    """The kernel over one more axis of the named arguments, as in `vmap(k, {"x": 0})`.

    That axis comes first in each result.
    """
    _check_kernel("vmap", kernel)
    is_dict = isinstance(axes, Mapping) and all(isinstance(name, str) for name in axes)
    given = {name: axis for name, axis in axes.items() if axis is not None} if is_dict else {}
    if not given or not all(isinstance(a, Integral) and not isinstance(a, bool) for a in given.values()):
        raise _invalid(f'`vmap` takes a dict from names to axes, such as `{{"x": 0}}`, not {axes!r}')
    named = {kernel.parameter(name).name: int(axis) for name, axis in given.items()}
    return _derived(kernel, Mapped(tuple(sorted(named.items()))))


@traceable
def grad(kernel: Kernel, wrt: str | Sequence[str] | None = None) -> Kernel:
    """For a kernel with a scalar result, one that gives a dict of its gradients, by the names in `wrt`.

    Without `wrt` there is one for each argument that holds floats.
    """
    return _derived(kernel, Differentiated(_wrt("grad", kernel, wrt), with_value=False))


@traceable
def value_and_grad(kernel: Kernel, wrt: str | Sequence[str] | None = None) -> Kernel:
    """As `grad`, but the kernel gives `(value, gradients)`."""
    return _derived(kernel, Differentiated(_wrt("value_and_grad", kernel, wrt), with_value=True))


def vjp(kernel: Kernel, /, *args: object, **kwargs: object) -> tuple[Any, Callable[[Any], dict[str, Any]]]:
    """`(y, pull)`, where `pull(dy)` is a dict of the gradients of `sum(y * dy)` for the float arguments.

    `dy` has the structure of `y`; a part that is None, or missing from a dict, counts as zero. `pull` may be
    called any number of times. It has its own copy of the arguments.
    """
    _check_kernel("vjp", kernel)
    call = kernel.bind(args, kwargs, differentiable=True).copied()
    wrt, layout = differentiated(call.code.signature, kernel.declaration, None)
    forward = Forward(wrt, kernel.settings.checkpoint)
    result, kept = call.then(forward).run()
    numbers, types = _outputs(call.then(forward))
    held = [(value, types[n], Place("kept", None)) for value, n in zip(kept, numbers[1], strict=True)]
    shapes = {n: np.shape(value) for n, value in zip(leaves(numbers[0]), leaves(result), strict=True)}
    shared = [value for value in kept if framework_of(value) or np.ndim(value)]

    def pull(dy: object) -> dict[str, Any]:
        seeds: dict[int, tuple[Any, DType, Place]] = {}
        for number, value, place in _matched(numbers[0], dy, Place("dy", kernel.declaration.span)):
            if types[number] in _FLOATS:
                value = _checked(call, value, types[number], place, shapes[number], "the result")
                # A value that is returned twice is one output.
                total = seeds[number][0] + value if number in seeds else value
                seeds[number] = total, types[number], place
        if not seeds:
            raise _invalid("`pull` needs a value for at least one result that holds floats")
        backward = Backward(forward, tuple(sorted(seeds)), len(held))
        gradients = call.then(backward, *held, *(seeds[number] for number in backward.seeded)).run()
        return {name: mapped(gradients.__getitem__, positions) for name, positions in layout}

    return mapped(lambda value: _copy(value) if any(value is x for x in shared) else value, result), pull


def jvp(
    kernel: Kernel, args: Sequence[object] | Mapping[str, object], tangents: Mapping[str, object]
) -> tuple[Any, Any]:
    """`(y, dy)`: the result, and how it changes as the named arguments change by their `tangents`.

    `args` is a tuple of the arguments, or a dict of them by name.
    """
    _check_kernel("jvp", kernel)
    if not isinstance(args, tuple | list | Mapping):
        raise _invalid(f"`jvp` takes the arguments as a tuple or a dict, not a `{type(args).__name__}`")
    if not isinstance(tangents, Mapping) or not tangents or not all(isinstance(n, str) for n in tangents):
        raise _invalid('`jvp` takes the tangents as a dict by the names of arguments, such as `{"x": dx}`')
    positional, named_args = ((), args) if isinstance(args, Mapping) else (args, {})
    call = kernel.bind(positional, named_args, differentiable=True)
    named = {kernel.parameter(name).name: value for name, value in tangents.items()}
    wrt, layout = differentiated(call.code.signature, kernel.declaration, tuple(named))
    extra: dict[int, tuple[object, DType, Place]] = {}
    for name, positions in layout:
        for position, value, place in _matched(
            positions, named[name], Place(f"tangents[{name!r}]", kernel.parameter(name).span)
        ):
            argument = call.inputs[wrt[position]]
            value = _checked(call, value, argument.dtype, place, argument.array.shape, "the argument")
            extra[wrt[position]] = value, argument.dtype, place
    if not extra:
        raise _invalid("`jvp` needs at least one tangent that is not None")
    numbers = tuple(sorted(extra))
    result: tuple[Any, Any] = call.then(Tangent(numbers), *(extra[number] for number in numbers)).run()
    return result


def _outputs(call: Call) -> tuple[Any, list[DType]]:
    manifest = call.code.for_target().artifact.manifest
    return manifest.result, [port.dtype for port in manifest.outputs]


def _matched(structure: Structure, given: Any, place: Place) -> Iterator[tuple[int, Any, Place]]:
    """Each number in the structure for which something is given, with that."""
    match structure:
        case _ if given is None:
            return
        case int():
            yield structure, given, place
        case tuple():
            if not isinstance(given, tuple | list) or len(given) != len(structure):
                raise place.refusal(f"must be a tuple of {len(structure)} values")
            for n, item in enumerate(structure):
                yield from _matched(item, given[n], replace(place, name=f"{place.name}.{n}"))
        case dict():
            if not isinstance(given, Mapping) or not given.keys() <= structure.keys():
                raise place.refusal(f"must be a dict with keys among {', '.join(map(repr, structure))}")
            for name, value in given.items():
                yield from _matched(structure[name], value, replace(place, name=f"{place.name}[{name!r}]"))


def _checked(call: Call, value: object, dtype: DType, place: Place, shape: tuple[int, ...], twin: str) -> Any:
    array = call.argument(value, dtype, place).array
    if array.shape != tuple(shape):
        raise place.refusal(
            f"has the shape {array.shape}, but {twin} has {tuple(shape)}", code="shape-mismatch"
        )
    return array.value if isinstance(array, Foreign) else array


def _copy(value: Any) -> Any:
    framework = framework_of(value)
    return framework.copy(value) if framework else value.copy()


def _wrt(function: str, kernel: Kernel, wrt: object) -> tuple[str, ...] | None:
    _check_kernel(function, kernel)
    if wrt is None:
        return None
    names = [wrt] if isinstance(wrt, str) else wrt
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise _invalid(f'`wrt` takes the names of arguments, as in `wrt=("a", "x")`, not {wrt!r}')
    return tuple(dict.fromkeys(kernel.parameter(name).name for name in names))


def _derived(kernel: Kernel, derivation: Mapped | Differentiated) -> Kernel:
    derivations = (*kernel.settings.derivations, derivation)
    return Kernel(kernel.unit, kernel.__name__, replace(kernel.settings, derivations=derivations))


def _check_kernel(function: str, kernel: object) -> None:
    if not isinstance(kernel, Kernel):
        message = f"`{function}` takes an einc kernel, not a `{type(kernel).__name__}`"
        raise error(Diagnostic("type-mismatch", message, help="pass a `pub fn` of a module, such as `m.ema`"))


def _invalid(message: str) -> EincError:
    return error(Diagnostic("invalid-argument", message))
