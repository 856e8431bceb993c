"""Kernels: the functions of a module, as Python calls them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from einc.calls import Call, Code, Definition
from einc.frameworks.tracing import is_traced, traceable
from einc.libraries import TORCH
from einc.options import Options, checked_flag, checked_names, checked_sizes, checked_target, checked_threads
from einc.python_signature import python_signature
from einc.runtime.arrays import Place
from einc.runtime.binding import bind
from einc.runtime.calls import Executable
from einc.runtime.routes import NativeCall
from einc.runtime.shortcuts import ConversionKey, conversion_key, shortcut, with_dtypes
from einc.runtime.signature import DType
from einc.subjects import Subject
from einc.units import Unit

if TYPE_CHECKING:
    from einc.graphs import Graph
    from einc.plans import Plan
    from einc.profiles import Profile
    from einc.streams.stream import Stream

# Routes are tried in turn, so a kernel that is called in very many ways keeps only the latest.
_MAX_ROUTES = 16

_TensorRoute: TypeAlias = Callable[[tuple[object, ...]], tuple[Any] | None]


class Kernel(Definition):
    """A `pub fn` of a module, or its `main`. It compiles on first use for each kind of arguments."""

    def __init__(self, unit: Unit, name: str, options: Options) -> None:
        super().__init__(unit, name, options)
        # By the keywords of a call.
        self._routes: dict[tuple[str, ...], tuple[tuple[NativeCall, Executable], ...]] = {}
        self._tensor_routes: dict[tuple[str, ...], tuple[_TensorRoute, ...]] = {}
        self._conversions: dict[ConversionKey, Mapping[str, DType]] = {}
        self._places = {each.name: Place(each.name, each.span) for each in self.declaration.parameters}
        self.__name__ = self.__qualname__ = name
        self.__doc__ = self.declaration.doc or None

    @property
    def __signature__(self) -> inspect.Signature:
        return python_signature(self.declaration)

    def __repr__(self) -> str:
        return f"<einc kernel {self.__name__}{self.__signature__}>"

    def __reduce__(self) -> tuple[object, ...]:
        return Kernel, (self.unit, self.__name__, self.settings)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        if is_traced():
            from einc.frameworks.torch_compile import traced_call

            return traced_call(self, args, kwargs)
        values = (*args, *kwargs.values()) if kwargs else args
        for route, executable in self._routes.get(tuple(kwargs), ()):
            outcome = route(values)
            if outcome is not None:
                return executable.finish(outcome)
        for tensor_route in self._tensor_routes.get(tuple(kwargs), ()):
            if found := tensor_route(values):
                return found[0]
        return self._convert_and_call(args, kwargs)

    @traceable
    def options(
        self,
        *,
        target: str | None = None,
        threads: int | None = None,
        exact: bool | None = None,
        checkpoint: bool | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> "Kernel":
        """The kernel with other settings; those left out stay as they are.

        `exact` forbids reordering floating-point arithmetic. With `checkpoint` the memory of a gradient grows
        as the root of the number of steps. `sizes` fixes sizes at compile time.
        """
        options = self.settings
        if target is not None:
            options = replace(options, target=checked_target(target))
        if threads is not None:
            options = replace(options, threads=checked_threads(threads))
        if exact is not None:
            options = replace(options, exact=checked_flag("exact", exact))
        if checkpoint is not None:
            options = replace(options, checkpoint=checked_flag("checkpoint", checkpoint))
        if sizes is not None:
            fixed = dict(options.sizes) | checked_sizes(sizes)
            options = replace(options, sizes=tuple(sorted(fixed.items())))
        return Kernel(self.unit, self.__name__, options)

    @traceable
    def observe(self, *names: str) -> "Kernel":
        """A kernel that returns `(result, {name: value})`; for `main`, more keys in its dict."""
        observed = tuple(dict.fromkeys([*self.settings.observed, *checked_names(names)]))
        return Kernel(self.unit, self.__name__, replace(self.settings, observed=observed))

    def stream(self, over: str | Mapping[str, int], /, **fixed: object) -> "Stream":
        """The kernel a chunk at a time, along the size `over`, or an axis of each named argument."""
        from einc.streams.stream import Stream

        return Stream(self, over, fixed)

    def explain(self, /, *args: object, **kwargs: object) -> "Plan":
        """The plan for these arguments. Without any, sizes stay symbolic and `float` is f64."""
        from einc.plans import plan_of

        code, call = self.inspect(args, kwargs)
        # A plan needs no array's cells, which may lie on a disk or a GPU.
        inputs = (
            [each.blank() if each.array.ndim else each.inspected() for each in call.inputs] if call else None
        )
        return plan_of(self._subject(code, inputs))

    def profile(self, /, *args: object, **kwargs: object) -> "Profile":
        """Calls the kernel a few times, and measures the time and memory of each source definition."""
        from einc.profiles import profile_of

        call = self.bind(args, kwargs)
        return profile_of(self._subject(call.code, [each.inspected() for each in call.inputs]))

    def graph(self, /, *args: object, **kwargs: object) -> "Graph":
        """The dependency graph, which needs no arguments. It shows in a notebook, and `save`s to a file."""
        from einc.graphs import Graph

        return Graph(self._subject(self.inspect(args, kwargs)[0], None))

    def source(self, /, *args: object, **kwargs: object) -> str:
        """The generated source for these arguments, with each vector nest shown as loops."""
        return self.inspect(args, kwargs)[0].artifact().source

    def _subject(self, code: Code, inputs: list[np.ndarray] | None) -> Subject:
        return Subject(self.unit, code.signature, code.options, inputs)

    def _convert_and_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        given, keywords = bind(self.declaration, args, kwargs), tuple(kwargs)
        if dtypes := self._conversions.get(conversion_key(given)):
            values = tuple(with_dtypes(given, dtypes, self._places))
            for route, executable in self._routes.get(keywords, ()):
                if (outcome := route(values)) is not None:
                    return executable.finish(outcome)
        call = self.bind_named(given)
        if call.framework is TORCH:
            self._learn_tensor_route(given, keywords, call)
        elif not call.framework and self.settings.target == "cpu":
            self._learn_route(given, keywords, call)
        return call.run()

    def _learn_route(self, given: Mapping[str, object], keywords: tuple[str, ...], call: Call) -> None:
        executable = call.code.executable()
        if found := shortcut(given, call.code.signature, call.arrays(), executable.artifact.manifest.inputs):
            earlier = self._routes.get(keywords, ())[: _MAX_ROUTES - 1]
            route = executable.route(found.steps, found.defaults, self.settings.thread_count())
            self._routes[keywords] = ((route, executable), *earlier)
            self._conversions[conversion_key(given)] = found.dtypes

    def _learn_tensor_route(self, given: Mapping[str, object], keywords: tuple[str, ...], call: Call) -> None:
        from einc.frameworks.torch_routes import route

        if found := route(given, call):
            self._tensor_routes[keywords] = (found, *self._tensor_routes.get(keywords, ())[: _MAX_ROUTES - 1])
