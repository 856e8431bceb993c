"""A model makes no checks when it runs. These are the ones that can be made when it is exported."""

import math
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from einc.compiler.export.model import unsupported
from einc.compiler.ir import build
from einc.compiler.ir.equations import Program
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.expressions import Check, Dim, Expr, Op, Read, Reduce, integer, size
from einc.compiler.ir.traversal import children, sizes_in, variables, walk
from einc.compiler.transform.editing import recurrences, uses

# The product of two numbers below this fits 32 bits.
_SMALL_MODULUS = 2**15


def check_weights(program: Program, weights: Mapping[str, NDArray[Any]]) -> None:
    """Makes the program's checks that need only the weights, and the sizes that they settle."""
    settled = {
        variable: integer(actual)
        for given in program.inputs
        if given.name in weights
        for length, actual in zip(given.shape, weights[given.name].shape, strict=True)
        for variable in variables(length)
        if length == size(variable.name)
    }
    stand_ins, known = [], set[Dim]()
    for given in program.inputs:
        lengths = [length.substitute(settled) for length in given.shape]
        is_weight = given.name in weights
        known |= {Dim(given.name, axis) for axis, n in enumerate(lengths) if is_weight or not n.terms}
        shape = [0 if length.terms else max(length.constant, 0) for length in lengths]
        stand_ins.append(weights[given.name] if is_weight else np.broadcast_to(0.0, shape))
    graph, evaluator = uses(program), Evaluator(program, stand_ins, analysed=True)
    inputs = {given.name for given in program.inputs}
    for check in program.checks:
        sizes = set(sizes_in(check)).union(*(nx.ancestors(graph, name) for name in sizes_in(check)))
        bodies = (e.body for name in sizes - inputs for e in program.families[name].equations)
        measured = {node for node in walk(check, *bodies) if isinstance(node, Dim)}
        if measured <= known and sizes & inputs <= weights.keys():
            evaluator.value(check)


def check_growth(program: Program) -> None:
    """For integers of 32 bits: refuses an `int` that each step may multiply, as a few steps would wrap it."""
    for name, members in recurrences(program).items():
        family = program.families[name]
        for equation in family.equations:
            if _gain(equation.body, members) > 1:
                message = "this recurrence multiplies integers of 64 bits, and those of Keras have 32"
                hint = "give them the type `i32`, or export to `onnx` or `torch`"
                raise unsupported(message, equation.span, hint)


def _gain(body: Expr, states: Collection[str]) -> float:
    """A bound on the factor by which an `int` can exceed the states that it is made of."""

    @cache
    def of(node: Expr) -> float:
        if node.dtype != "i64":
            return 0
        match node:
            case Read(array):
                return array in states
            case Check(_, value):
                return of(value)
            case Op("mod" | "rem", (_, modulus)) if abs(build.literal(modulus) or math.inf) <= _SMALL_MODULUS:
                return 0
            case Op("add" | "sub", operands):
                return sum(map(of, operands))
            case Op("mul" | "pow" | "shl") | Reduce("sum" | "prod"):
                return math.inf if any(map(of, children(node))) else 0
            case Reduce("argmax" | "argmin"):
                return 0
        return max(map(of, children(node)), default=0)

    return of(body)
