"""The PyTorch file: one `nn.Module`, with a `for` for each loop."""

from collections.abc import Sequence

from einc.compiler.export.model import Argument, Model, Target
from einc.compiler.export.python_expressions import Dialect
from einc.compiler.export.python_functions import BUILT_IN, Function, described
from einc.compiler.export.python_text import (
    Binding,
    Code,
    Names,
    class_name,
    indented,
    listed,
    quoted,
    source_file,
    tupled,
)
from einc.compiler.export.tensors import Value
from einc.compiler.ir.operators import is_float
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.signature import DType

TARGET = Target(lacks=frozenset({"sign"}), differentiable=True)

# What an `nn.Module` has already, so that no parameter may be called so.
MODULE_ATTRIBUTES = frozenset(
    """T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
    dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu
    load_state_dict modules mtia named_buffers named_children named_modules named_parameters parameters
    register_backward_hook register_buffer register_forward_hook register_forward_pre_hook
    register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter register_state_dict_post_hook
    register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule share_memory state_dict to
    to_empty train training type xpu zero_grad""".split()  # noqa: SIM905
)

_HELPERS = {
    "nonempty": '''\
def nonempty(x, dim, fill):
    """`x`, or one slice of `fill` if it has none along `dim`."""
    return x if x.shape[dim] else x.new_full((*x.shape[:dim], 1, *x.shape[dim + 1 :]), fill)''',
    "logaddexp": '''\
def logaddexp(a, b):
    """Where both are -inf, the gradient is 0 and not NaN."""
    both = a.isneginf() & b.isneginf()
    return torch.logaddexp(a.masked_fill(both, 0), b.masked_fill(both, 0)).masked_fill(both, -math.inf)''',
}
# Unlike `torch.maximum` and `amax`, these give the whole gradient to the first of a tie.
_LIMITS = {"max": "min", "min": "max"}
_REDUCERS = {"max": "max({}).values", "min": "min({}).values"}


class _Torch(Dialect):
    """New tensors follow the device of `like`, and its type if they had that, so `module.to(...)` works."""

    helpers = _HELPERS

    def __init__(self) -> None:
        super().__init__()
        self.like: tuple[Code, DType] | None = None

    def _dtype(self, dtype: DType) -> str:
        follows = self.like and is_float(dtype) and dtype == self.like[1]
        return f"{self.like[0]}.dtype" if self.like and follows else f"torch.{NUMPY_TYPES[dtype].name}"

    def _device(self) -> list[str]:
        return [f"device={self.like[0]}.device"] if self.like else []

    def _new(self, function: str, dtype: DType, *arguments: object) -> Code:
        if self.like and dtype == self.like[1]:
            return Code(f"{self.like[0]}.new_{function}({listed(arguments)})")
        return Code(
            f"torch.{function}({listed([*arguments, f'dtype={self._dtype(dtype)}', *self._device()])})"
        )

    def from_number(self, number: Code, dtype: DType) -> Code:
        return self._new("tensor", dtype, number)

    def from_argument(self, number_or_tensor: Code, dtype: DType) -> Code:
        return Code(
            f"torch.as_tensor({listed([number_or_tensor, f'dtype={self._dtype(dtype)}', *self._device()])})"
        )

    def filled(self, shape: Sequence[str], number: Code, dtype: DType) -> Code:
        if number.text in ("0", "0.0", "False"):
            return self._new("zeros", dtype, *shape)
        return self._new("full", dtype, tupled(shape), number)

    def unstacked(self, sequence: Code, axis: int) -> str:
        return f"{sequence.atom}.unbind({axis})"

    def stacked(self, rows: str, axis: int) -> str:
        return f"torch.stack({rows}, dim={axis})"

    def length(self, tensor: Code, axis: int) -> Code:
        return Code(f"{tensor.atom}.shape[{axis}]", is_number=True)

    def on_numbers(self, value: Value, operands: Sequence[Code]) -> Code | None:
        match value.op, operands:
            case "min" | "max" | "abs", _:
                return Code(f"{value.op}({listed(operands)})", is_number=True)
            case "not", [a]:
                return Code(f"not {a.within(Binding.NOT)}", Binding.NOT, is_number=True)
            case "and" | "or", [a, b]:
                binding = Binding.AND if value.op == "and" else Binding.OR
                return Code(f"{a.within(binding)} {value.op} {b.within(binding)}", binding, is_number=True)
            case "where", [test, a, b]:
                text = f"{a.within(Binding.OR)} if {test.within(Binding.OR)} else {b}"
                return Code(text, Binding.CHOICE, is_number=True)
            case "cast", [a] if is_float(value.dtype) and value.operands[0].dtype == "i64":
                return a
        return None

    def call(self, value: Value, operands: Sequence[Code]) -> Code:
        first, detail = operands[0].atom, value.detail
        match value.op:
            case "cast":
                return Code(f"{first}.to({self._dtype(value.dtype)})")
            case "arange":
                ends = [self.number(end) for end in operands]
                return Code(f"torch.arange({listed([*ends[ends[0] == '0' :], *self._device()])})")
            case "expand":
                return Code(f"{first}.expand({listed(map(self.number, operands[1:]))})")
            case "transpose":
                moved = [axis for axis, source in enumerate(detail) if axis != source]
                swap = "T" if value.rank == 2 else f"transpose({listed(moved)})"
                return Code(f"{first}.{swap}" if len(moved) == 2 else f"{first}.permute({listed(detail)})")
            case "concat":
                return Code(f"torch.cat([{listed(operands)}], dim={detail[0]})")
            case "nonempty":
                return self.helper("nonempty", operands[0], detail[0], operands[1])
            case "reduce":
                return Code(
                    f"{first}.{_REDUCERS.get(detail[0], detail[0] + '({})').format(detail[1])}"
                    + self._narrowed(value)
                )
            case "einsum":
                return Code(f'torch.einsum("{detail[0]}", {listed(operands)})')
            case "min" | "max":
                return Code(f"{first}.clamp({_LIMITS[value.op]}={operands[1]})")
            case "softplus":
                return Code(f"nn.functional.softplus({operands[0]})")
            case "logaddexp":
                return self.helper("logaddexp", *(self.tensor(each, value.dtype) for each in operands))
            case "atan2" | "rem":
                tensors = (self.tensor(each, value.dtype) for each in operands)
                return Code(f"torch.{'fmod' if value.op == 'rem' else value.op}({listed(tensors)})")
        return Code(f"torch.{value.op}({listed(operands)})")

    def _narrowed(self, reduction: Value) -> str:
        """PyTorch sums integers in 64 bits."""
        is_widened = reduction.detail[0] in ("sum", "prod") and reduction.dtype not in ("f32", "f64", "i64")
        return f".to({self._dtype(reduction.dtype)})" if is_widened else ""


def write(model: Model) -> bytes:
    dialect = _Torch()
    forward = Function(dialect, model.graph, Names([*BUILT_IN, *_HELPERS, "torch", "nn"]))
    parameters = forward.parameters(model.inputs)
    attributes = Names(MODULE_ATTRIBUTES)
    setup = ["super().__init__()"]
    for argument in model.weights:
        attribute = attributes.fresh(argument.label)
        setup.append(_registered(attribute, argument))
        forward.codes[argument.value] = Code(f"self.{attribute}")
    tensors = [
        each.value for each in (*model.inputs, *model.weights) if each.value.rank or each.weight is not None
    ]
    if like := next((value for value in tensors if is_float(value.dtype)), next(iter(tensors), None)):
        dialect.like = forward.codes[like], like.dtype
    forward.take_scalars(model.inputs)
    forward.compute([port.value for port in model.outputs])
    forward.finish(model)
    methods = [
        *(["", "def __init__(self):", *indented(setup)] if model.weights else []),
        *("", f"def forward({listed(['self', *parameters])}):", *indented(forward.lines)),
    ]
    module = [
        f"class {class_name(model.name)}(nn.Module):",
        *indented([*described(model, "forward"), *methods]),
    ]
    helpers = [[_HELPERS[name]] for name in sorted(dialect.helpers_called)]
    heading = f"The kernel `{model.name}` as a PyTorch module."
    return source_file(heading, ["import torch", "from torch import nn"], [module, *helpers], model.weights)


def _registered(attribute: str, argument: Argument) -> str:
    tensor = f"torch.from_numpy(stored({quoted(argument.label)}))"
    return f"self.{attribute} = nn.{'Parameter' if is_float(argument.value.dtype) else 'Buffer'}({tensor})"
