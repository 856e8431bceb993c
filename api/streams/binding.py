"""What the first chunk settles for the rest of a sequence: the code, the fixed inputs and the state."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TypeAlias

import numpy as np

from einc.calls import Argument, Call, Code, Definition
from einc.compiler.transform.stream import StreamForm
from einc.libraries import Framework, framework_of
from einc.runtime.arguments import float_default
from einc.runtime.arrays import Place
from einc.runtime.binding import bind
from einc.runtime.errors import Diagnostic, error
from einc.runtime.foreign import Foreign
from einc.runtime.signature import (
    ArrayKind,
    ConstantKind,
    Declaration,
    DType,
    FunctionKind,
    Kind,
    ListKind,
    Signature,
    TupleKind,
)
from einc.runtime.transforms import Streamed
from einc.streams.forms import empty_chunks, first_state, form_of

# The name of a size, or an axis of each named argument.
Over: TypeAlias = str | Mapping[str, int]


@dataclass(frozen=True)
class Binding:
    """`given` names the first call's own arguments, and `inputs` holds all of its inputs."""

    code: Code
    request: Streamed
    given: tuple[str, ...]
    inputs: tuple[Argument, ...]

    @cached_property
    def form(self) -> StreamForm:
        return form_of(self.code, self.request)

    @cached_property
    def likes(self) -> list[np.ndarray]:
        return empty_chunks(self.form, self.inputs)

    @cached_property
    def _fixed_framework(self) -> Framework | None:
        arrays = (self.inputs[number].array for number in self.request.fixed)
        return next((framework_of(array.value) for array in arrays if isinstance(array, Foreign)), None)

    def first_state(self) -> tuple[np.ndarray, ...]:
        return first_state(self.form, self.inputs)

    def without_the_chunk(self) -> "Binding":
        """Which then need not live as long as the stream."""
        blanks = dict(zip(self.form.axes, self.likes, strict=True))
        inputs = (replace(each, array=blanks.get(n, each.array)) for n, each in enumerate(self.inputs))
        return replace(self, inputs=tuple(inputs))

    def resembles(self, other: "Binding") -> bool:
        """Whether what was prepared for the other serves this one."""
        if (self.code, self.request, self.given) != (other.code, other.request, other.given):
            return False
        return [like.shape for like in self.likes] == [like.shape for like in other.likes]

    def next_call(self, given: Mapping[str, object]) -> Call:
        """For a later chunk, which is converted to the element types of the first."""
        declaration = self.code.declaration
        given = _stated(declaration, given)
        defaults = {each.name: float_default(each) for each in declaration.parameters}
        places = {each.name: Place(each.name, each.span) for each in declaration.parameters}
        for name in [*given, *self.given]:
            if name not in self.given or (name not in given and defaults[name] is None):
                problem = "is missing" if name in self.given else "was not given with the first chunk"
                raise places[name].refusal(problem, "give every chunk the same arguments")
        values = [
            part
            for name, kind in self.code.signature.arguments
            if name in self.given
            for part in _parts(given.get(name, defaults[name]), kind, places[name])
        ]
        call = Call(self.code, (), self._fixed_framework).then(self.request, *values)
        fresh = iter(call.inputs)
        inputs = [first if n in self.request.fixed else next(fresh) for n, first in enumerate(self.inputs)]
        for new, first in zip(inputs, self.inputs, strict=True):
            if new.array.ndim != first.array.ndim:
                problem = f"has rank {new.array.ndim}, but had rank {first.array.ndim} in the first chunk"
                raise new.place.refusal(problem, code="shape-mismatch")
        return Call(self.code, tuple(inputs), call.framework)


def bound(
    kernel: Definition, over: Over, fixed: Mapping[str, object], given: Mapping[str, object]
) -> tuple[Binding, Call]:
    given = _stated(kernel.declaration, given)
    needed = (each.name for each in kernel.declaration.parameters if each.default is None)
    counter = {name: 0 for name in needed if name == over and name not in {*fixed, *given}}
    call = kernel.bind_named({**counter, **fixed, **given})
    ranks = [argument.array.ndim for argument in call.inputs]
    request = _request(kernel, call.code.signature, ranks, over, given)
    if counter:
        request = replace(request, measured=True)
    binding = Binding(call.code, request, tuple(given), call.inputs)
    if counter and not binding.form.axes:
        span = kernel.declaration.span
        raise Place(str(over), span).refusal("is missing", "give the number of steps to take with each call")
    return binding, call


def all_optional(declaration: Declaration) -> Declaration:
    return replace(
        declaration, parameters=tuple(replace(each, default="0") for each in declaration.parameters)
    )


def checked_over(over: object, declaration: Declaration) -> Over:
    if isinstance(over, str):
        return over
    if not (isinstance(over, Mapping) and over and all(isinstance(name, str) for name in over)) or not all(
        isinstance(axis, Integral) and not isinstance(axis, bool) for axis in over.values()
    ):
        message = f'a stream goes over a size, such as "T", or over axes, such as {{"x": 0}}, not {over!r}'
        raise error(Diagnostic("invalid-argument", message))
    axes = bind(all_optional(declaration), (), over)
    return dict(zip(axes, map(int, over.values()), strict=True))


def without(declaration: Declaration, over: Over, fixed: Collection[str]) -> Declaration:
    """What each chunk takes. A parameter that counts the steps may be left to the length of the chunk."""
    rest = (each for each in declaration.parameters if each.name not in fixed)
    parameters = (replace(each, default=each.default or "0") if each.name == over else each for each in rest)
    return replace(declaration, parameters=tuple(parameters))


def _stated(declaration: Declaration, given: Mapping[str, object]) -> dict[str, object]:
    """Passing None for a parameter that defaults to `none` is leaving it out."""
    optional = {each.name for each in declaration.parameters if each.default == "none"}
    return {name: value for name, value in given.items() if value is not None or name not in optional}


def _request(
    kernel: Definition, signature: Signature, ranks: Sequence[int], over: Over, given: Mapping[str, object]
) -> Streamed:
    """`ranks` are those of the inputs."""
    names = [name for name, _ in signature.inputs()]
    fixed = tuple(number for number, name in enumerate(names) if name not in given)
    if isinstance(over, str):
        return Streamed(over, fixed=fixed)
    spans = {each.name: each.span for each in kernel.declaration.parameters}
    axes = []
    for name, axis in over.items():
        if name not in names:
            message = f"`{name}` is no array, so it has no axis to stream over"
            raise error(Diagnostic("type-mismatch", message, spans[name]))
        for number in (number for number, own in enumerate(names) if own == name):
            if not -ranks[number] <= axis < ranks[number]:
                message = f"`{name}` has rank {ranks[number]}, so it has no axis {axis} to stream over"
                raise error(Diagnostic("shape-mismatch", message, spans[name]))
            axes.append((number, axis % ranks[number]))
    return Streamed(None, tuple(sorted(axes)), fixed)


def _parts(value: object, kind: Kind, place: Place) -> Iterator[tuple[object, DType, Place]]:
    match kind:
        case ArrayKind(dtype):
            yield value, dtype, place
        case TupleKind(kinds) | ListKind(kinds):
            items = value.tolist() if isinstance(value, np.ndarray) and isinstance(kind, ListKind) else value
            if not isinstance(items, tuple | list) or len(items) != len(kinds):
                raise place.refusal(f"must hold {len(kinds)} values, as it did in the first chunk")
            for number, (item, own) in enumerate(zip(items, kinds, strict=True)):
                yield from _parts(item, own, Place(f"{place.name}.{number}", place.span))
        case _ if not _is_the_same(value, kind):
            raise place.refusal("cannot change in a stream, since it is fixed when the kernel compiles")


def _is_the_same(value: object, kind: ConstantKind | FunctionKind) -> bool:
    if isinstance(value, Definition):
        return kind == FunctionKind(value.unit.anchored_source, value.declaration.name)
    return (
        isinstance(kind, ConstantKind) and (value is None or np.isscalar(value)) and bool(value == kind.value)
    )
