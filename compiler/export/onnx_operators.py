"""Each operator of the tensor program as ONNX nodes, with types for which onnxruntime has kernels."""

import math
import re

from onnx import TensorProto, helper

from einc.compiler.export.onnx_nodes import Nodes, element_type, held_as
from einc.compiler.export.tensors import Value, bounds_by_axis
from einc.compiler.ir.operators import is_float
from einc.runtime.signature import DType

_SAME = {
    **{
        name: name.capitalize()
        for name in ("add", "sub", "mul", "div", "pow", "neg", "abs", "sign", "min", "max")
    },
    **{name: name.capitalize() for name in ("floor", "ceil", "round", "sqrt", "exp", "log", "sin", "cos")},
    **{name: name.capitalize() for name in ("tanh", "sigmoid", "not", "and", "or")},
    "lt": "Less",
    "le": "LessOrEqual",
    "eq": "Equal",
    "isnan": "IsNaN",
    "bitand": "BitwiseAnd",
    "bitor": "BitwiseOr",
    "bitxor": "BitwiseXor",
    "floordiv": "Div",
    "matmul": "MatMul",
}
_ONLY_F32 = {"erf": "Erf", "atan": "Atan"}


def operator(nodes: Nodes, value: Value) -> str:
    operands = [nodes.of[operand] for operand in value.operands]
    dtype, detail = value.dtype, value.detail
    match value.op:
        case "constant":
            return nodes.number(detail[0], dtype)
        case "dim":
            return nodes.length(operands[0], detail[0])
        case "cast":
            cast = nodes.add("Cast", operands[0], to=element_type(dtype))
            return nodes.recast(cast, dtype, held_as(dtype))
        case "ne":
            return nodes.add("Not", nodes.add("Equal", *operands))
        case "isinf":
            return nodes.add(
                "Equal", nodes.add("Abs", *operands), nodes.number(math.inf, value.operands[0].dtype)
            )
        case "rem" | "floormod":
            # Of floats, `floormod` takes only those that are not negative.
            return nodes.add("Mod", *operands, fmod=int(is_float(dtype)))
        case "shl" | "shr":
            return _shifted(nodes, value.op, operands[0], operands[1], dtype)
        case "erf" | "atan":
            return nodes.recast(
                nodes.add(_ONLY_F32[value.op], nodes.recast(operands[0], dtype, "f32")), "f32", dtype
            )
        case "where":
            return nodes.where(operands[0], operands[1], operands[2], dtype)
        case "arange":
            return nodes.add("Range", *operands, nodes.number(1))
        case "expand":
            return nodes.add("Expand", operands[0], nodes.vector(operands[1:]))
        case "transpose":
            return nodes.add("Transpose", *operands, perm=detail)
        case "unsqueeze":
            return nodes.add("Unsqueeze", *operands, nodes.integers(*detail))
        case "concat":
            return nodes.add("Concat", *operands, axis=detail[0])
        case "index":
            return _indexed(nodes, value)
        case "take":
            return nodes.add("Gather", *operands, axis=detail[0])
        case "gather":
            return _gathered(nodes, operands[0], operands[1:], value.operands[0].rank)
        case "nonempty":
            is_empty = nodes.add("Equal", nodes.length(operands[0], detail[0]), nodes.number(0))
            return nodes.padded(
                operands[0], value.rank, detail[0], nodes.recast(is_empty, "bool", "i64"), operands[1]
            )
        case "reduce" if detail[0] in ("sum", "prod") and not is_float(dtype):
            return _folded(nodes, value)
        case "reduce":
            return _reduced(nodes, detail[0], operands[0], detail[1], value.operands[0].dtype)
        case "einsum":
            return _contracted(nodes, operands[0], operands[1], detail[0])
    return nodes.add(_SAME[value.op], *operands)


def _shifted(nodes: Nodes, op: str, tensor: str, bits: str, dtype: DType) -> str:
    """ONNX shifts only unsigned numbers. A negative one goes right with its bits inverted."""
    held = held_as(dtype)
    unsigned = TensorProto.UINT64 if dtype == "i64" else TensorProto.UINT32
    if op == "shr":
        sign = nodes.add("Neg", nodes.recast(nodes.add("Less", tensor, nodes.number(0, held)), "bool", held))
        tensor = nodes.add("BitwiseXor", tensor, sign)
    operands = (nodes.add("Cast", each, to=unsigned) for each in (tensor, bits))
    moved = nodes.add("BitShift", *operands, direction="LEFT" if op == "shl" else "RIGHT")
    signed = nodes.add("Cast", moved, to=element_type(held))
    return nodes.add("BitwiseXor", signed, sign) if op == "shr" else signed


def _indexed(nodes: Nodes, value: Value) -> str:
    tensor = nodes.of[value.operands[0]]
    bounds = [[nodes.of[bound] for bound in each] for each in bounds_by_axis(value)]
    for axis in reversed(range(len(bounds))):
        if len(bounds[axis]) == 1:
            tensor = nodes.add("Gather", tensor, *bounds.pop(axis), axis=axis)
    if sliced := {axis: each for axis, each in enumerate(bounds) if each}:
        starts, stops = zip(*sliced.values(), strict=True)
        return nodes.add("Slice", tensor, nodes.vector(starts), nodes.vector(stops), nodes.integers(*sliced))
    return tensor


def _gathered(nodes: Nodes, tensor: str, positions: list[str], rank: int) -> str:
    """With the first axes as one, a single position will do."""
    flat, length = positions[0], nodes.length(tensor, 0)
    for axis, position in enumerate(positions[1:], 1):
        flat = nodes.add("Add", nodes.add("Mul", flat, nodes.length(tensor, axis)), position)
        length = nodes.add("Mul", length, nodes.length(tensor, axis))
    shape = nodes.vector([length, *(nodes.length(tensor, axis) for axis in range(len(positions), rank))])
    return nodes.add("Gather", nodes.add("Reshape", tensor, shape, allowzero=1), flat, axis=0)


def _contracted(nodes: Nodes, a: str, b: str, equation: str) -> str:
    """An einsum as a batch of matrix products. onnxruntime's `Einsum` crashes on some empty ones."""
    left, right, result = re.split(",|->", equation)
    *also_summed, inner = (letter for letter in left if letter not in result)
    row = "".join(letter for letter in left if letter not in right)[-1:] or "R"
    column = "".join(letter for letter in right if letter not in left)[-1:] or "C"
    batch = "".join(letter for letter in (*result, *also_summed) if letter not in row + column)

    def arranged(tensor: str, axes: str, wanted: str) -> str:
        order = [axes.index(letter) for letter in wanted if letter in axes]
        tensor = tensor if order == sorted(order) else nodes.add("Transpose", tensor, perm=order)
        added = [place for place, letter in enumerate(wanted) if letter not in axes]
        return nodes.add("Unsqueeze", tensor, nodes.integers(*added)) if added else tensor

    axes = batch + row + column
    product = nodes.add(
        "MatMul", arranged(a, left, batch + row + inner), arranged(b, right, batch + inner + column)
    )
    if gone := [place for place, letter in enumerate(axes) if letter not in result]:
        places = nodes.integers(*gone)
        product = (
            nodes.add("ReduceSum", product, places, keepdims=0)
            if also_summed
            else nodes.add("Squeeze", product, places)
        )
    return arranged(product, "".join(letter for letter in axes if letter in result), result)


def _reduced(nodes: Nodes, reducer: str, tensor: str, axis: int, dtype: DType) -> str:
    def over(op: str, terms: str) -> str:
        if op.startswith("Arg"):
            return nodes.add(op, terms, axis=axis, keepdims=0)
        return nodes.add(op, terms, nodes.integers(axis), keepdims=0)

    def anywhere(flags: str) -> str:
        return nodes.recast(over("ReduceSum", nodes.recast(flags, "bool", "i64")), "i64", "bool")

    match reducer:
        case "any":
            return anywhere(tensor)
        case "all":
            return nodes.add("Not", anywhere(nodes.add("Not", tensor)))
        case "sum" | "prod":
            return over(f"Reduce{reducer.capitalize()}", tensor)
    is_position = reducer.startswith("arg")
    best = over(("Arg" if is_position else "Reduce") + reducer[-3:].capitalize(), tensor)
    if not is_float(dtype):
        return best
    # ONNX does not say what becomes of NaN.
    missing = nodes.add("IsNaN", tensor)
    first = (
        over("ArgMax", nodes.recast(missing, "bool", "i32")) if is_position else nodes.number(math.nan, dtype)
    )
    return nodes.add("Where", anywhere(missing), first, best)


def _folded(nodes: Nodes, value: Value) -> str:
    """onnxruntime reduces integers as floats, which neither wrap nor keep all the bits."""
    (reducer, axis), dtype = value.detail, value.dtype
    identity = nodes.number(int(reducer == "prod"), dtype)
    terms = nodes.padded(nodes.of[value.operands[0]], value.rank + 1, axis, nodes.number(1), identity)
    if reducer == "sum":
        return nodes.add(
            "Gather", nodes.add("CumSum", terms, nodes.number(axis)), nodes.number(-1), axis=axis
        )
    names = [nodes.fresh(name) for name in ("so_far", "term", "product")]
    ports = [helper.make_tensor_value_info(name, element_type(dtype), None) for name in names]
    body = helper.make_graph(
        [helper.make_node("Mul", names[:2], names[2:])], nodes.fresh("step"), ports[:2], ports[2:]
    )
    ones = nodes.add("Gather", terms, nodes.number(0), axis=axis)
    return nodes.add("Scan", ones, terms, body=body, num_scan_inputs=1, scan_input_axes=[axis])
