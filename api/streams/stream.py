"""A kernel with a state that lasts between calls."""

import os
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np

from einc.calls import Call, Definition
from einc.frameworks.precision import narrow_type
from einc.libraries import JAX, TORCH, Framework, framework_of, wrapped
from einc.options import checked_path
from einc.runtime.arrays import Place, real_array
from einc.runtime.binding import bind
from einc.runtime.foreign import Foreign
from einc.runtime.routes import NativeCall
from einc.runtime.shortcuts import ConversionKey, conversion_key, with_dtypes
from einc.runtime.signature import DType
from einc.streams import saving
from einc.streams.binding import Binding, Over, all_optional, bound, checked_over, without
from einc.streams.fingerprints import fingerprint
from einc.streams.forms import form_of
from einc.streams.host import Host
from einc.streams.stepping import State, advanced, on_host

_NOT_BEGUN: State = (np.int64(0),)


class Stream:
    """Each call takes the next chunk of the arguments that have the streamed axis.

    It returns that piece of each result which has the axis, and the value so far of each which has not.
    A call that fails leaves the stream as it was.
    """

    def __init__(self, kernel: Definition, over: Over, fixed: Mapping[str, object]) -> None:
        declaration = kernel.declaration
        self._kernel, self._over = kernel, checked_over(over, declaration)
        self._places = {each.name: Place(each.name, each.span) for each in declaration.parameters}
        given = bind(all_optional(declaration), (), fixed)
        self._fixed = {name: _private(value, self._places[name]) for name, value in given.items()}
        # Nothing is kept of these, since an optimiser changes them between chunks, frozen for a while or not.
        self._shares_fixed = any(map(_is_trained, self._fixed.values()))
        self._parameters = without(declaration, self._over, self._fixed)
        self._binding: Binding | None = None
        self._host: Host | None = None
        self._framework: Framework | None = None
        self._state = _NOT_BEGUN
        # By the keywords of a call.
        self._routes: dict[tuple[str, ...], NativeCall] = {}
        self._conversions: dict[ConversionKey, Mapping[str, DType]] = {}
        self._refuse_early()

    def __repr__(self) -> str:
        return (
            f"<einc stream of {self._kernel.declaration.name} over {self._over!r}, after {self.steps} steps>"
        )

    def __getstate__(self) -> dict[str, object]:
        """A copy goes on by itself from the same state. It leaves behind all that holds an address."""
        binding = self._binding and replace(self._binding)
        return {**vars(self), "_binding": binding, "_host": None, "_routes": {}, "_conversions": {}}

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if (route := self._routes.get(tuple(kwargs))) and (host := self._host):
            outcome = route(((*args, *kwargs.values()), host.constants, self._state))
            if outcome is None:
                outcome = self._converted(route, host, args, kwargs)
            if isinstance(outcome, list) or (outcome and not host.copy_wanted(outcome)):
                result, self._state = host.executable.finish(outcome)
                return result
        return self._convert_and_call(bind(self._parameters, args, kwargs), tuple(kwargs))

    @property
    def steps(self) -> int:
        """The number of steps so far."""
        return int(self._state[0])

    @property
    def state(self) -> dict[str, Any]:
        """A copy of what the stream carries, by the names that the source has for it. It begins empty."""
        arrays = self._arrays_on_host()
        return wrapped(arrays, self._framework, Place("state", None)) if self._framework else arrays

    def reset(self) -> None:
        """Begin a new sequence, whose other sizes and element types may differ."""
        self._state, self._routes = _NOT_BEGUN, {}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to an `.npz` file, which replaces any earlier one only when it is whole."""
        path = checked_path("save", path)
        chunk = saving.described(self._binding) if self._binding and self.steps else {}
        saving.write(path, saving.Saved(self._program(), self.steps, chunk, self._arrays_on_host()))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Go on from a saved state. That of another program, or a damaged file, is refused."""
        path = checked_path("load", path)
        saved = saving.read(path, self._program())
        if not saved.steps:
            self.reset()
            return
        with saving.blaming(path):
            chunk = bind(self._parameters, (), saving.empty_chunk(saved))
            binding, _ = bound(self._kernel, self._over, self._fixed, chunk)
        self._state = (np.int64(saved.steps), *saving.state_for(binding, saved, path))
        self._adopt(binding)

    def _converted(
        self, route: NativeCall, host: Host, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> Any:
        """For a chunk that needs only another layout or element type, such as a column of an array."""
        names = [each.name for each in self._parameters.parameters[: len(args)]]
        given = dict(zip(names, args, strict=False)) | kwargs
        if len(names) == len(args) and (dtypes := self._conversions.get(conversion_key(given))):
            return route((tuple(with_dtypes(given, dtypes, self._places)), host.constants, self._state))
        return None

    def _convert_and_call(self, given: dict[str, object], keywords: tuple[str, ...]) -> Any:
        if self._binding and self.steps:
            binding, state = self._binding, self._state
            call = binding.next_call(given)
        else:
            binding, call = bound(self._kernel, self._over, self._fixed, given)
            binding, state = self._adopt(binding), (*_NOT_BEGUN, *binding.first_state())
        if self._shares_fixed or not _can_run_on_host(call):
            result, state = advanced(call, binding.request, state)
        else:
            result, state = self._run_on_host(binding, call, state, given, keywords)
        self._state, self._framework = state, call.framework
        return result

    def _run_on_host(
        self, binding: Binding, call: Call, state: State, given: dict[str, object], keywords: tuple[str, ...]
    ) -> tuple[Any, State]:
        state = state[0], *map(on_host, state[1:])
        self._host = host = self._host or Host(binding, call.arrays(), state)
        inputs = [each.on_host() for n, each in enumerate(call.inputs) if n not in binding.request.fixed]
        result, state = host.run(inputs, state)
        if call.framework:
            return wrapped(result, call.framework, Place(call.code.declaration.name, None)), state
        # Until there has been a step, the next chunk may still settle the element types.
        key = conversion_key(given)
        is_known = keywords in self._routes and key in self._conversions
        if state[0] and not is_known and (found := host.shortcut(given, inputs)):
            self._routes[keywords], self._conversions[key] = found[0], found[1].dtypes
        return result, state

    def _adopt(self, binding: Binding) -> Binding:
        """The packed weights outlast a reset."""
        if not (self._binding and binding.resembles(self._binding)):
            self._host = None
        self._binding, self._routes, self._conversions = binding.without_the_chunk(), {}, {}
        return self._binding

    def _refuse_early(self) -> None:
        """Where no chunk could change the equations, a program that cannot stream is refused at once."""
        rest = self._parameters.parameters
        if not self._kernel.settings.derivations and all(
            each.fixed_rank and each.dtype and not each.const and each.default != "none" for each in rest
        ):
            needed = (each for each in rest if each.default is None or each.name == self._over)
            blank = {each.name: np.zeros((0,) * each.rank, bool) for each in needed}
            binding, _ = bound(self._kernel, self._over, self._fixed, blank)
            form_of(binding.code, binding.request)

    def _arrays_on_host(self) -> dict[str, np.ndarray]:
        names = [name for name, _ in self._binding.form.state] if self._binding and self.steps else []
        return {name: on_host(array).copy() for name, array in zip(names, self._state[1:], strict=False)}

    def _program(self) -> str:
        return fingerprint(self._kernel, self._fixed)


def _private(value: Any, place: Place) -> object:
    """A copy, which the caller cannot change. A parameter that is being trained stays the caller's."""
    if value is None or isinstance(value, Number | str | np.generic | Definition):
        return value
    if isinstance(value, tuple | list | deque):
        return (tuple if isinstance(value, tuple) else list)(_private(item, place) for item in value)
    if framework := framework_of(value):
        return value if _is_trained(value) else framework.copy(value)
    return real_array(value, place, floats_wanted=False).copy()


def _is_trained(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_is_trained, value))
    return framework_of(value) is TORCH and bool(value.requires_grad)


def _can_run_on_host(call: Call) -> bool:
    """Whether the library of the arrays has no more to do than to hand over their cells."""
    values = [each.array.value for each in call.inputs if isinstance(each.array, Foreign)]
    if call.framework is TORCH and any(_is_trained(value) or not value.is_cpu for value in values):
        return False
    is_known = call.framework in (None, TORCH, JAX)
    return is_known and call.code.options.target == "cpu" and not (values and narrow_type(call))
