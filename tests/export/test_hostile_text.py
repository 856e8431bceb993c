"""Names that mean something to Python or a framework, and comments that try to leave their string."""

import ast
import inspect

import numpy as np
import onnx
import pytest

import einc
from einc.exporting import exported
from tests.export.models import TARGETS, assert_agree, instance, runner
from tests.stdlib.interpreting import interpreted

TEMPLATE = """
pub fn {0}({1}: [float; B, {7}], {2}: [float; 2], {3}: float = 0.5) {{
    let {4}[b in 0..B, -1] = 0.0
    let {5}[b, {6} in 0..{7}] = max({2}[0] * {4}[b, {6} - 1], {1}[b, {6}]) * {3}
    let {4}[b, {6} in 0..{7}] = tanh({5}[b, {6}] + {2}[1] * {6}) + {1}[b, {6}] * {1}[0, 0]
    ({4}, {5})
}}
"""
# Each is a kernel's name, three parameters, two families, an index and a size.
NAMES = [
    "lambda class def None import return yield True",
    "torch nn keras ops np math self super",
    "stored WEIGHTS base64 io range zip reversed int",
    "inputs states training mask kwargs forward call weights",
    "pack unpack maximum nonempty sequence rnn cell name",
    "_ __init__ __class__ _x __x v_ v_x __",
    "h h_next h_steps h_2 x_t h_t x h_steps_2",
    "result step Add Scan taken going unused MatMul",
    "α ß é ж x̂ ñ Δt 状态",
    "dim axis dtype device shape T cat initial_state",
]
X, WEIGHT = np.float32([[0.5, -1, 2], [1, 0.25, -3]]), np.float32([0.75, -0.5])


def check_names(names):
    text = TEMPLATE.format(*names)
    kernel = vars(einc.compile(text))[names[0]]
    expected = getattr(interpreted(text), kernel.declaration.name)(X, WEIGHT)
    x, weight, _ = (parameter.name for parameter in kernel.declaration.parameters)
    for to in TARGETS:
        assert_agree(runner(exported(kernel, to, {}, {weight: WEIGHT}), to)({x: X}), expected)


@pytest.mark.parametrize("names", NAMES)
def test_names_collide_with_nothing(names):
    check_names(names.split())


@pytest.mark.long
@pytest.mark.parametrize("turn", range(1, 8))
@pytest.mark.parametrize("names", NAMES)
def test_names_collide_with_nothing_in_any_role(names, turn):
    check_names(names.split()[turn:] + names.split()[:turn])


@pytest.mark.parametrize(
    "lines",
    [
        ['"""; raise SystemExit #', "''' \\N{bad} \\x \\", 'ends with a quote"'],
        ["coding: latin-1", "α \x00 \x0c \x1b[31m \u202e math.inf", "ends with a backslash \\"],
    ],
)
def test_comments_and_strings_stay_text(lines):
    comment = "".join(f"/// {line}\n" for line in lines)
    kernel = einc.compile(comment + r'pub fn f(x: [float; T]) { (2 * x, "\"); raise SystemExit #\\") }').f
    doc = kernel.declaration.doc
    assert lines[0] in doc and lines[-1] in doc
    assert onnx.load_from_string(exported(kernel, "onnx", {}, {})).doc_string == doc
    for to in ("torch", "keras"):
        content = exported(kernel, to, {}, {})
        assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(content)))
        model = instance(content)
        assert inspect.getdoc(model).startswith(doc)
        assert model(X[0])[1] == '"); raise SystemExit #\\'
