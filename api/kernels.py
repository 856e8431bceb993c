"""Kernels: the functions of a module, as Python calls them."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from einc.frameworks import Framework, framework_of, wrapped
from einc.options import Options, check_target, checked_flag, checked_names, checked_sizes, checked_threads
from einc.python_signature import python_signature
from einc.runtime.arguments import Arguments, convert
from einc.runtime.arrays import Place
from einc.runtime.binding import bind
from einc.runtime.calls import Executable
from einc.runtime.errors import Diagnostic, error
from einc.runtime.routes import NativeCall
from einc.runtime.shortcuts import ConversionKey, conversion_key, shortcut, with_dtypes
from einc.runtime.signature import DType, FunctionKind, Signature
from einc.units import Unit

if TYPE_CHECKING:
    from einc.plans import Plan

# Routes are tried in turn, so a kernel that is called in very many ways keeps only the latest.
_MAX_ROUTES = 16


class Kernel:
    """A `pub fn` of a module, or its `main`. It compiles on first use for each kind of arguments."""

    def __init__(self, unit: Unit, name: str, options: Options) -> None:
        self._unit = unit
        self._declaration = unit.declarations[name]
        self._options = options
        # By the keywords of a call.
        self._routes: dict[tuple[str, ...], tuple[tuple[NativeCall, Executable], ...]] = {}
        self._conversions: dict[ConversionKey, Mapping[str, DType]] = {}
        self._places = {each.name: Place(each.name, each.span) for each in self._declaration.parameters}
        self.__name__ = self.__qualname__ = name
        self.__doc__ = self._declaration.doc or None

    @property
    def __signature__(self) -> inspect.Signature:
        return python_signature(self._declaration)

    def __repr__(self) -> str:
        return f"<einc kernel {self.__name__}{self.__signature__}>"

    def __reduce__(self) -> tuple[object, ...]:
        return Kernel, (self._unit, self.__name__, self._options)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        values = (*args, *kwargs.values()) if kwargs else args
        for route, executable in self._routes.get(tuple(kwargs), ()):
            outcome = route(values)
            if outcome is not None:
                return executable.finish(outcome)
        return self._convert_and_call(args, kwargs)

    def options(
        self,
        *,
        target: str = "cpu",
        threads: int | None = None,
        exact: bool | None = None,
        checkpoint: bool = False,
        sizes: Mapping[str, int] | None = None,
    ) -> "Kernel":
        """The kernel with other settings; those left out stay as they are.

        `exact` forbids reordering floating-point arithmetic. `sizes` fixes sizes at compile time.
        """
        check_target(target)
        if checked_flag("checkpoint", checkpoint):
            raise error(Diagnostic("unsupported", "`checkpoint` is for gradients, which einc does not have"))
        options = self._options
        if threads is not None:
            options = replace(options, threads=checked_threads(threads))
        if exact is not None:
            options = replace(options, exact=checked_flag("exact", exact))
        if sizes is not None:
            options = replace(
                options, sizes=tuple(sorted((dict(options.sizes) | checked_sizes(sizes)).items()))
            )
        return Kernel(self._unit, self.__name__, options)

    def observe(self, *names: str) -> "Kernel":
        """A kernel that returns `(result, {name: value})`; for `main`, more keys in its dict."""
        observed = tuple(dict.fromkeys([*self._options.observed, *checked_names(names)]))
        return Kernel(self._unit, self.__name__, replace(self._options, observed=observed))

    def explain(self, /, *args: object, **kwargs: object) -> "Plan":
        """The plan for these arguments. Without any, sizes stay symbolic and `float` is f64."""
        from einc.plans import Plan

        if self._lacks_arguments(args, kwargs):
            signature, inputs = self._default_signature(), None
        else:
            arguments = self._convert(bind(self._declaration, args, kwargs), _Adapter())
            signature, inputs = arguments.signature, arguments.inputs
        report = self._unit.report(signature, self._options.exact, inputs, self._options.thread_count())
        return Plan(report.kernel, report.families, report.stages)

    def source(self, /, *args: object, **kwargs: object) -> str:
        """The generated source for these arguments, with each vector nest shown as loops."""
        if self._lacks_arguments(args, kwargs):
            signature = self._default_signature()
        else:
            signature = self._convert(bind(self._declaration, args, kwargs), _Adapter()).signature
        return self._unit.artifact(signature, self._options.exact).source

    def _convert_and_call(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        adapter = _Adapter()
        given = adapter.without_tensors(bind(self._declaration, args, kwargs), self._places)
        result = self._call_converted(given, tuple(kwargs), adapter)
        if adapter.framework:
            return wrapped(result, adapter.framework, Place(self.__name__, self._declaration.span))
        return result

    def _call_converted(
        self, given: dict[str, object], keywords: tuple[str, ...], adapter: "_Adapter"
    ) -> Any:
        if dtypes := self._conversions.get(conversion_key(given)):
            values = tuple(with_dtypes(given, dtypes, self._places))
            for route, executable in self._routes.get(keywords, ()):
                if (outcome := route(values)) is not None:
                    return executable.finish(outcome)
        arguments = self._convert(given, adapter)
        threads = self._options.thread_count()
        executable = self._unit.executable(arguments.signature, self._options.exact, adapter.functions)
        if found := shortcut(given, arguments, executable.artifact.manifest.inputs):
            earlier = self._routes.get(keywords, ())[: _MAX_ROUTES - 1]
            route = executable.route(found.steps, found.defaults, threads)
            self._routes[keywords] = ((route, executable), *earlier)
            self._conversions[conversion_key(given)] = found.dtypes
        return executable.run(arguments.inputs, threads)

    def _convert(self, given: Mapping[str, object], adapter: "_Adapter") -> Arguments:
        arguments = convert(self._declaration, given, adapter.adapt)
        return Arguments(self._with_options(arguments.signature), arguments.inputs)

    def _lacks_arguments(self, args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
        return not args and not kwargs and any(p.default is None for p in self._declaration.parameters)

    def _default_signature(self) -> Signature:
        return self._with_options(self._unit.default_signature(self.__name__, "f64"))

    def _with_options(self, signature: Signature) -> Signature:
        return replace(signature, sizes=self._options.sizes, observed=self._options.observed)


@dataclass
class _Adapter:
    """Turns the kernels and tensors of one call into what the runtime knows, and remembers them."""

    functions: list[Unit] = field(default_factory=list)
    framework: Framework | None = None

    def without_tensors(self, given: Mapping[str, object], places: Mapping[str, Place]) -> dict[str, object]:
        return {
            name: self.adapt(value, places[name]) if framework_of(value) else value
            for name, value in given.items()
        }

    def adapt(self, value: object, place: Place) -> object:
        if isinstance(value, Kernel):
            if value._options.observed:
                hint = "observe the kernel that you call"
                raise place.refusal("is a kernel with observed values", hint, code="unsupported")
            self.functions.append(value._unit)
            return FunctionKind(value._unit.anchored_source, value.__name__)
        if framework := framework_of(value):
            if self.framework not in (None, framework):
                raise place.refusal("mixes PyTorch tensors and JAX arrays in one call", "pass one kind")
            self.framework = framework
            return framework.to_numpy(value, place)
        if hasattr(value, "__cuda_array_interface__"):
            raise place.refusal("is a CUDA array", "copy it to the host first", code="unsupported")
        return value
