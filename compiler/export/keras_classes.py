"""What the classes of cells and of layers have in common."""

from collections.abc import Iterable, Mapping, Sequence

from einc.compiler.export.keras_dialect import type_name
from einc.compiler.export.model import Argument
from einc.compiler.export.python_functions import Function
from einc.compiler.export.python_text import Code, indented, listed, quoted, tupled
from einc.compiler.export.tensors import Value
from einc.compiler.export.torch_module import MODULE_ATTRIBUTES
from einc.compiler.ir.operators import is_float

# What a layer or a cell has already, so that no weight may be called so. It may be an `nn.Module` too.
LAYER_ATTRIBUTES = MODULE_ATTRIBUTES.union(
    """activity_regularizer add_loss add_metric add_variable add_weight autocast build build_from_config
    built call call_signature_parameters cell compute_dtype compute_mask compute_output_shape
    compute_output_spec count_params dtype dtype_policy from_config get_build_config get_config
    get_initial_state get_weights input input_dtype input_spec load_own_variables lora_enabled losses
    metrics metrics_variables name non_trainable_variables non_trainable_weights output output_size path
    quantization_config quantization_mode quantize quantized_build quantized_call rematerialized_call
    save_own_variables set_weights state_size stateless_call supports_jit supports_masking symbolic_call
    torch_params trainable trainable_variables trainable_weights variable_dtype
    variable_serialization_spec variables weights""".split()  # noqa: SIM905
)


def layer_class(
    kernel: str, name: str, doc: Sequence[str], setup: Sequence[str], *methods: Sequence[str]
) -> list[str]:
    """All weights are made at once, so the class needs no arguments and can load before it is called."""
    constructor = [
        "def __init__(self, **kwargs):",
        *indented(["super().__init__(**kwargs)", *setup, "self.built = True"]),
    ]
    body = [*doc, *(line for method in (constructor, *methods) if method for line in ("", *method))]
    registered = f"@keras.saving.register_keras_serializable(package={quoted(kernel)})"
    return [registered, f"class {name}(keras.layers.Layer):", *indented(body)]


def added_weights(attributes: Mapping[Value, str], weights: Mapping[Value, Argument]) -> list[str]:
    lines = []
    for value, attribute in attributes.items():
        argument = weights[value]
        assert argument.weight is not None
        options = [tupled(argument.weight.shape), f"lambda *_, **__: stored({quoted(argument.label)})"]
        options += [] if is_float(value.dtype) else [type_name(value.dtype), "trainable=False"]
        lines.append(f"self.{attribute} = self.add_weight({listed(options)}, name={quoted(attribute)})")
    return lines


def take_weights(function: Function, attributes: Mapping[Value, str], used: Iterable[Value]) -> None:
    for weight in filter(set(used).__contains__, attributes):
        tensor = Code(f"ops.convert_to_tensor(self.{attributes[weight]})")
        function.codes[weight] = function.variable(function.name_of(weight), tensor)


def as_float(function: Function, value: Value) -> Code:
    tensor = function.tensor(value)
    return tensor if is_float(value.dtype) else Code(f"ops.cast({tensor}, self.compute_dtype)")


def with_batch(function: Function, value: Value, has_one: bool) -> Code:
    """A value as an RNN takes it."""
    tensor = as_float(function, value)
    return tensor if has_one else Code(f"{tensor.atom}[None]")


def restored(tensor: Code, value: Value, has_batch: bool) -> Code:
    """The reverse of `with_batch`."""
    code = tensor if has_batch else Code(f"{tensor}[0]")
    return code if is_float(value.dtype) else Code(f"ops.cast({code}, {type_name(value.dtype)})")
