"""The shapes of a layer's results, for a model that is being put together. An open length is None.

Keras would otherwise trace `call`, which fails where that compares open lengths or reads a tensor.
"""

import numpy as np

from einc.compiler.export.blocks import ordered
from einc.compiler.export.keras_dialect import RESERVED, Keras, type_name
from einc.compiler.export.model import Model
from einc.compiler.export.python_functions import Function, result_text
from einc.compiler.export.python_text import Code, Names, literal, tupled
from einc.compiler.export.tensors import Value


def output_specs(model: Model, dialect: Keras) -> list[str]:
    """The body of `compute_output_spec`."""
    function = Function(dialect, model.graph, Names(RESERVED))
    function.parameters(model.inputs)
    weights = {each.value: np.asarray(each.weight).shape for each in model.weights}
    integers = {each.value for each in model.inputs if each.value.dtype == "i64" and not each.value.rank}

    def length(value: Value) -> str:
        codes = {each: Code(function.codes[each].text, is_number=True) for each in integers}
        may_be_open = []
        for each in ordered([value], [*function.codes, *weights]):
            if not isinstance(each, Value):
                return "None"
            if each.op == "dim" and each.operands[0] in weights:
                codes[each] = literal(weights[each.operands[0]][each.detail[0]])
            elif each.op == "dim":
                codes[each] = Code(
                    f"{function.codes[each.operands[0]]}.shape[{each.detail[0]}]", is_number=True
                )
                may_be_open.append(codes[each].text)
            elif all(operand in codes and codes[operand].is_number for operand in each.operands):
                codes[each] = dialect.expression(each, [codes[operand] for operand in each.operands])
            else:
                return "None"
        text = codes[value].text if codes[value].is_number else "None"
        if not may_be_open or text in may_be_open:
            return text
        return f"None if None in {tupled(may_be_open)} else {text}"

    shapes = (tupled([length(each) for each in model.graph.shapes[port.value]]) for port in model.outputs)
    specs = [
        function.variable("result", Code(f"keras.KerasTensor({shape}, {type_name(port.value.dtype)})"))
        for port, shape in zip(model.outputs, shapes, strict=True)
    ]
    return [*function.lines, f"return {result_text(model.result, specs)}"]
