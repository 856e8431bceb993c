"""A call with its arguments bound and converted: where every feature of a kernel starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from einc.derivations import derived
from einc.libraries import Framework, detached, framework_of, wrapped
from einc.options import Differentiated, Options
from einc.python_signature import default_value
from einc.runtime.abi import Artifact
from einc.runtime.arguments import added_input, convert
from einc.runtime.arrays import Place, converted
from einc.runtime.binding import bind, spellings
from einc.runtime.calls import Executable
from einc.runtime.cuda.calls import CudaExecutable
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import Diagnostic, error
from einc.runtime.foreign import Foreign, Input, cells
from einc.runtime.identity import digest
from einc.runtime.signature import Declaration, DType, FunctionKind, Parameter, Signature
from einc.runtime.transforms import Transform
from einc.units import Unit


@dataclass(frozen=True)
class Code:
    """All that selects compiled code. `functions` are the units of the kernels among the arguments."""

    unit: Unit
    signature: Signature
    options: Options
    functions: tuple[Unit, ...] = ()

    @property
    def declaration(self) -> Declaration:
        return self.unit.declarations[self.signature.kernel]

    def then(self, transform: Transform) -> "Code":
        transforms = (*self.signature.transforms, transform)
        return replace(self, signature=replace(self.signature, transforms=transforms))

    def artifact(self) -> Artifact:
        return self.unit.artifact(self.signature, self.options.exact, self.options.target)

    def on_gpu(self) -> "Code":
        return replace(self, options=replace(self.options, target="cuda"))

    def for_target(self) -> Executable | CudaExecutable:
        return self.unit.executable(self.signature, self.options.exact, self.functions, self.options.target)

    def executable(self) -> Executable:
        """For what only the CPU has, such as its native entry."""
        found = self.for_target()
        assert isinstance(found, Executable)
        return found

    def cuda_executable(self) -> CudaExecutable:
        found = self.for_target()
        assert isinstance(found, CudaExecutable)
        return found


@dataclass(frozen=True)
class Argument:
    """One input of the code. NumPy's arrays have `dtype` already; another library's are left as they came."""

    array: Input
    dtype: DType
    place: Place

    def on_host(self) -> np.ndarray:
        return converted(cells(self.array, self.place), self.dtype, self.place)

    def inspected(self) -> np.ndarray:
        """As `on_host`, for a use from which no gradient is expected."""
        if not isinstance(self.array, Foreign):
            return self.array
        return replace(self, array=replace(self.array, value=detached(self.array.value))).on_host()

    def blank(self, shape: Sequence[int] | None = None) -> np.ndarray:
        """Zeros of its type, and by default of its shape, which take no memory."""
        zero = np.zeros((), NUMPY_TYPES[self.dtype])
        return np.broadcast_to(zero, self.array.shape if shape is None else shape)


@dataclass(frozen=True)
class Call:
    """Code and its inputs. `framework` is the library whose arrays are among them, and are to be returned."""

    code: Code
    inputs: tuple[Argument, ...]
    framework: Framework | None = None

    def then(self, transform: Transform, *extra: tuple[object, DType, Place]) -> "Call":
        """The call with one more transform, and a value of any library for each input that this adds."""
        adapter = _Adapter(framework=self.framework)
        added = [adapter.argument(*each) for each in extra]
        return Call(adapter.placed(self.code.then(transform)), (*self.inputs, *added), adapter.framework)

    def argument(self, value: object, dtype: DType, place: Place) -> Argument:
        """The value as `then` would add it."""
        return _Adapter(framework=self.framework).argument(value, dtype, place)

    def copied(self) -> "Call":
        """The call on arrays that nobody else can change."""

        def copy(array: Input) -> Input:
            if not isinstance(array, Foreign):
                return array.copy()
            assert self.framework
            return replace(array, value=self.framework.copy(array.value))

        return replace(self, inputs=tuple(replace(each, array=copy(each.array)) for each in self.inputs))

    def arrays(self) -> list[np.ndarray]:
        """The inputs as an `Executable` takes them."""
        return [argument.on_host() for argument in self.inputs]

    def run(self) -> Any:
        if not self.framework:
            return self.run_on_host()
        if any(isinstance(each.array, Foreign) for each in self.inputs):
            return self.framework.bridge.run(self)
        # The library's arrays stood in a list or were `const`, so their cells have been read.
        declaration = self.code.declaration
        return wrapped(self.run_on_host(), self.framework, Place(declaration.name, declaration.span))

    def run_on_host(self) -> Any:
        return self.code.for_target().run(self.arrays(), self.code.options.thread_count())


class Definition:
    """A kernel, without the ways of using it. Kernels that have the same `token` do the same."""

    def __init__(self, unit: Unit, name: str, options: Options) -> None:
        self.unit = unit
        self.declaration = unit.declarations[name]
        self.settings = options
        self.token = digest(unit.stamp, name, options)

    def parameter(self, written: str) -> Parameter:
        """The parameter that Python code names so."""
        parameters = {each.name: each for each in self.declaration.parameters}
        if name := spellings(parameters).get(written):
            return parameters[name]
        message = f"`{self.declaration.name}` has no parameter `{written}`"
        takes = ", ".join(f"`{name}`" for name in parameters) or "no arguments"
        raise error(Diagnostic("unknown-name", message, self.declaration.span, help=f"it takes {takes}"))

    def bind(
        self, args: Sequence[object], kwargs: Mapping[str, object], differentiable: bool = False
    ) -> Call:
        return self.bind_named(bind(self.declaration, args, kwargs), differentiable)

    def bind_named(self, given: Mapping[str, object], differentiable: bool = False) -> Call:
        """`given` holds the arguments by the names that the source has for their parameters."""
        adapter = _Adapter()
        arguments = convert(self.declaration, {**self._defaults(differentiable), **given}, adapter.adapt)
        kinds = arguments.signature.inputs()
        inputs = zip(arguments.inputs, (kind.dtype for _, kind in kinds), arguments.places, strict=True)
        code = self._code(arguments.signature, tuple(adapter.functions), symbolic=False)
        return Call(adapter.placed(code), tuple(Argument(*each) for each in inputs), adapter.framework)

    def inspect(self, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[Code, Call | None]:
        """For reports, which need no arguments. Without any, there is no call and `float` is f64."""
        if args or kwargs or all(parameter.default is not None for parameter in self.declaration.parameters):
            call = self.bind(args, kwargs)
            return call.code, call
        signature = self.unit.default_signature(self.declaration.name, "f64")
        if self.settings.derivations:
            # The defaults that a call would pass as inputs.
            optional = tuple(each for each in self.declaration.parameters if each.default is not None)
            defaults = convert(
                replace(self.declaration, parameters=optional), self._defaults(False), _Adapter().adapt
            )
            kinds = dict(signature.arguments + defaults.signature.arguments)
            names = [each.name for each in self.declaration.parameters if each.name in kinds]
            signature = replace(signature, arguments=tuple((name, kinds[name]) for name in names))
        return self._code(signature, (), symbolic=True), None

    def _defaults(self, differentiable: bool) -> dict[str, object]:
        """Where gradients are taken, the float default of an untyped parameter is an input too."""
        if not differentiable and not any(isinstance(d, Differentiated) for d in self.settings.derivations):
            return {}
        untyped = [each for each in self.declaration.parameters if not each.dtype and not each.const]
        defaults = {each.name: default_value(each.default) for each in untyped if each.default}
        return {name: value for name, value in defaults.items() if isinstance(value, float)}

    def _code(self, signature: Signature, functions: tuple[Unit, ...], symbolic: bool) -> Code:
        options = self.settings
        signature = replace(signature, sizes=options.sizes, observed=options.observed)
        return Code(self.unit, derived(signature, self.declaration, options, symbolic), options, functions)


@dataclass
class _Adapter:
    """Turns the kernels and foreign arrays of one call into what the runtime knows, and remembers them."""

    functions: list[Unit] = field(default_factory=list)
    framework: Framework | None = None
    on_gpu: bool = False

    def placed(self, code: Code) -> Code:
        """Arrays on a GPU pick the target."""
        return code.on_gpu() if self.on_gpu else code

    def adapt(self, value: object, place: Place) -> object:
        if isinstance(value, Definition):
            if value.settings.observed:
                hint = "observe the kernel that you call"
                raise place.refusal("is a kernel with observed values", hint, code="unsupported")
            if value.settings.derivations:
                hint = "write the derivative or the batch in the source"
                raise place.refusal("is a kernel made by `grad` or `vmap`", hint, code="unsupported")
            self.functions.append(value.unit)
            return FunctionKind(value.unit.anchored_source, value.declaration.name)
        if framework := framework_of(value):
            if self.framework and self.framework != framework:
                mixed = f"mixes {self.framework.arrays} and {framework.arrays} in one call"
                raise place.refusal(mixed, "pass one kind")
            self.framework = framework
            described = framework.bridge.describe(value, place)
            self.on_gpu |= described.on_gpu
            return described
        return value

    def argument(self, value: object, dtype: DType, place: Place) -> Argument:
        return Argument(added_input(value, dtype, place, self.adapt), dtype, place)
