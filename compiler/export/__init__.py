"""Models that run without einc: equations to a tensor program, and a writer of that for each target."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from einc.compiler.export.checks import check_growth, check_weights
from einc.compiler.export.model import Argument, Model, Port, Target
from einc.compiler.export.translation import translate
from einc.compiler.frontend.limits import deep_stack
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Affine, Dim, size
from einc.compiler.ir.printer import show
from einc.compiler.ir.traversal import reads, sizes_in
from einc.runtime.structures import leaves, mapped

Format: TypeAlias = Literal["onnx", "torch", "keras"]

_WRITERS: dict[Format, str] = {"onnx": "onnx_model", "torch": "torch_module", "keras": "keras_layer"}


def export(
    program: Program,
    to: Format,
    doc: str = "",
    weights: Mapping[str, NDArray[Any]] = {},
    defaults: Mapping[str, float | int | bool] = {},
) -> bytes:
    """The content of the model's file. `weights` and `defaults` go by the labels of inputs, such as `A.0`."""
    # Only the ONNX writer needs a library, so each is imported when it is asked for.
    writer = import_module(f"{__name__}.{_WRITERS[to]}")
    target: Target = writer.TARGET
    write: Callable[[Model], bytes] = writer.write
    stored = {
        given.name: weights[given.origin.name] for given in program.inputs if given.origin.name in weights
    }
    numbers = list(dict.fromkeys(leaves(program.result)))
    result = mapped(numbers.index, program.result)
    program = replace(program, outputs=tuple(program.outputs[n] for n in numbers), result=result, prints=())
    with deep_stack():
        check_weights(program, stored)
        if target.narrow_integers:
            check_growth(program)
        graph, inputs, outputs = translate(program, target, {name: w.shape for name, w in stored.items()})
        arguments = (
            Argument(value, _shape(program, given.name), label, stored.get(given.name), defaults.get(label))
            for given, value in zip(program.inputs, inputs, strict=True)
            for label in [given.origin.name]
        )
        ports = (Port(v, _shape(program, name)) for name, v in zip(program.outputs, outputs, strict=True))
        return write(Model(program.name, program.span, doc, graph, tuple(arguments), tuple(ports), result))


def _shape(program: Program, name: str) -> tuple[int | str, ...]:
    def shown(length: Affine) -> str:
        for family in (program.families.get(each) for each in sizes_in(length)):
            if family and not family.origin.name and length == size(family.name):
                body = family.equations[-1].body
                return (
                    family.name
                    if isinstance(body, Dim) or family.equations[1:] or reads(body)
                    else show(body)
                )
        return show(length)

    return tuple(shown(length) if length.terms else length.constant for length in program.arrays[name].shape)
