"""Equations as text, in the language's own spelling.

    Op("mul", (Op("add", (a, b)), c))    (a + b) * c
    the same sum as both operands        { let v = a + b; v * v }

The text is for people. It does not show the types of literals, and `check` is no part of the language.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import (
    FALSE,
    TRUE,
    Affine,
    Check,
    Const,
    Dim,
    Expr,
    Op,
    Read,
    Reduce,
    Select,
    Variable,
    index,
    integer,
)
from einc.compiler.ir.traversal import children, free_indices, fresh_name, walk
from einc.runtime.signature import DType, Structure


class _Binding(IntEnum):
    """How tightly a piece of text holds together, loosest first."""

    BRANCH = 0
    OR = 1
    AND = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    CAST = 6
    UNARY = 7
    POWER = 8
    ATOM = 9


_INFIX = {
    "add": ("+", _Binding.SUM),
    "sub": ("-", _Binding.SUM),
    "mul": ("*", _Binding.PRODUCT),
    "div": ("/", _Binding.PRODUCT),
    "rem": ("%", _Binding.PRODUCT),
    "lt": ("<", _Binding.COMPARISON),
    "le": ("<=", _Binding.COMPARISON),
    "eq": ("==", _Binding.COMPARISON),
    "ne": ("!=", _Binding.COMPARISON),
}
_PREFIX = {"neg": "-", "not": "!"}
_CALLED = {"quot": "div"}


class _Text(NamedTuple):
    text: str
    binding: _Binding = _Binding.ATOM

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


@dataclass
class _Block:
    """The names given to shared nodes, at the top or in the reduction over `index`."""

    index: str | None = None
    names: dict[int, str] = field(default_factory=dict)
    lets: list[str] = field(default_factory=list)

    def around(self, value: _Text) -> _Text:
        return _Text(f"{{ {' '.join(self.lets)} {value.text} }}") if self.lets else value


def show(expr: Expr) -> str:
    return _Printer(expr).in_block(expr, _Block()).text


class _Printer:
    def __init__(self, root: Expr) -> None:
        nodes = list(walk(root))
        self._uses = Counter(id(child) for node in nodes for child in children(node))
        self._taken = {name for node in nodes for name in _names_in(node)}
        self._blocks: list[_Block] = []

    def in_block(self, expr: Expr, block: _Block) -> _Text:
        self._blocks.append(block)
        text = self._operand(expr)
        return self._blocks.pop().around(text)

    def _operand(self, expr: Expr) -> _Text:
        if self._uses[id(expr)] < 2 or _is_short(expr):
            return self._spell(expr)
        needed = free_indices(expr)
        block = next((b for b in reversed(self._blocks) if b.index in needed), self._blocks[0])
        if id(expr) not in block.names:
            value = self._spell(expr).text
            block.names[id(expr)] = name = fresh_name("v", self._taken.__contains__)
            self._taken.add(name)
            block.lets.append(f"let {name} = {value};")
        return _Text(block.names[id(expr)])

    def _spell(self, expr: Expr) -> _Text:
        match expr:
            case Affine():
                return _affine(expr)
            case Const():
                return _constant(expr)
            case Dim():
                return _Text(f"shape({expr.input})[{expr.axis}]")
            case Read():
                return _Text(
                    f"{expr.array}[{self._listed(expr.subscripts)}]" if expr.subscripts else expr.array
                )
            case Op():
                return self._operation(expr)
            case Select():
                return self._select(expr)
            case Reduce():
                return self._reduction(expr)
            case Check():
                condition, value = self._operand(expr.condition), self._operand(expr.value)
                return _Text(f'check({condition.text}, "{expr.fault.code}", {value.text})')

    def _listed(self, operands: Iterable[Expr]) -> str:
        return ", ".join([self._operand(operand).text for operand in operands])

    def _infix(self, left: Expr, symbol: str, right: Expr, binding: _Binding) -> _Text:
        first = self._operand(left).at_least(binding + (binding == _Binding.COMPARISON))
        return _Text(f"{first} {symbol} {self._operand(right).at_least(binding + 1)}", binding)

    def _operation(self, expr: Op) -> _Text:
        match expr.name, expr.operands:
            case name, (left, right) if name in _INFIX:
                symbol, binding = _INFIX[name]
                return self._infix(left, symbol, right, binding)
            case name, (operand,) if name in _PREFIX:
                return _Text(_PREFIX[name] + self._operand(operand).at_least(_Binding.POWER), _Binding.UNARY)
            case "pow", (base, exponent):
                first = self._operand(base).at_least(_Binding.ATOM)
                return _Text(f"{first} ** {self._operand(exponent).at_least(_Binding.UNARY)}", _Binding.POWER)
            case "cast", (operand,):
                return _Text(
                    f"{self._operand(operand).at_least(_Binding.CAST)} as {expr.dtype}", _Binding.CAST
                )
        return _Text(f"{_CALLED.get(expr.name, expr.name)}({self._listed(expr.operands)})")

    def _select(self, expr: Select) -> _Text:
        if expr.otherwise == FALSE:
            return self._infix(expr.condition, "&&", expr.then, _Binding.AND)
        if expr.then == TRUE:
            return self._infix(expr.condition, "||", expr.otherwise, _Binding.OR)
        condition = self._operand(expr.condition).at_least(_Binding.OR)
        then, otherwise = self._operand(expr.then), self._operand(expr.otherwise)
        rest = otherwise.text if otherwise.binding == _Binding.BRANCH else f"{{ {otherwise.text} }}"
        return _Text(f"if {condition} {{ {then.text} }} else {rest}", _Binding.BRANCH)

    def _reduction(self, expr: Reduce) -> _Text:
        start, stop = (self._operand(bound).at_least(_Binding.SUM) for bound in (expr.start, expr.stop))
        term = self.in_block(expr.body, _Block(expr.index)).text
        if expr.where != TRUE:
            term += f" where {self.in_block(expr.where, _Block(expr.index)).text}"
        return _Text(f"{expr.reducer}[{expr.index} in {start}..{stop}]({term})")


def _names_in(expr: Expr) -> list[str]:
    match expr:
        case Affine():
            return [variable.name for variable, _ in expr.terms]
        case Read(name) | Dim(name) | Reduce(_, name):
            return [name]
    return []


def _is_short(expr: Expr) -> bool:
    """Whether a node reads better repeated than named."""
    if isinstance(expr, Read):
        return all(isinstance(subscript, Affine) for subscript in expr.subscripts)
    return not children(expr)


def _constant(expr: Const) -> _Text:
    text = str(np.float32(expr.value) if expr.dtype == "f32" else expr.value).lower()
    return _Text(text, _Binding.UNARY if text.startswith("-") else _Binding.ATOM)


def _affine(expr: Affine) -> _Text:
    """Indices come before sizes, and what is added before what is taken away: `t + P - k - 1`."""
    ordered = sorted(expr.terms, key=lambda term: term[0].is_size)
    terms = [(c < 0, v.name if abs(c) == 1 else f"{abs(c)} * {v.name}") for v, c in ordered]
    if expr.constant or not terms:
        terms.append((expr.constant < 0, str(abs(expr.constant))))
    (negative, first), *rest = sorted(terms, key=lambda term: term[0])
    text = "-" * negative + first + "".join(f" {'-' if minus else '+'} {term}" for minus, term in rest)
    if rest:
        return _Text(text, _Binding.SUM)
    if any(abs(factor) != 1 for _, factor in expr.terms):
        return _Text(text, _Binding.PRODUCT)
    return _Text(text, _Binding.UNARY if negative else _Binding.ATOM)


def show_program(program: Program) -> str:
    parameters = ", ".join(f"{given.name}: {_type(given.dtype, given.shape)}" for given in program.inputs)
    lines = [f'check({show(check.condition)}, "{check.fault.code}")' for check in program.checks]
    for family in program.families.values():
        lines.append(_heading(family))
        lines += [show_equation(family, equation) for equation in family.equations]
    lines += [f"print({', '.join(_structure(program, item) for item in items)})" for items in program.prints]
    lines.append(_structure(program, program.result))
    return "\n".join([f"fn {program.name}({parameters}) {{", *(f"    {line}" for line in lines), "}"])


def _type(dtype: DType, shape: Sequence[Affine]) -> str:
    return f"[{dtype}; {', '.join(map(show, shape))}]" if shape else dtype


def _heading(family: Family) -> str:
    notes = [f"{family.name}: {_type(family.dtype, family.shape)}"]
    if family.upper != family.shape or any(bound != integer(0) for bound in family.lower):
        ranges = (
            f"{show(lower)}..{show(upper)}" for lower, upper in zip(family.lower, family.upper, strict=True)
        )
        notes.append(f"cells [{', '.join(ranges)}]")
    notes += ["partial"] * family.partial + ["required"] * family.required
    if family.settling:
        notes.append(f"settles along {family.indices[family.settling.axis]} once {family.settling.flag}")
    return f"// {', '.join(notes)}"


def show_equation(family: Family, equation: Equation) -> str:
    """`let h[t in 1..T] = ...`. What the ranges cannot say of the domain follows `if` in the brackets."""
    left = list(dict.fromkeys(equation.domain))
    slots = [
        _slot(name, frozenset(family.indices[: axis + 1]), left, axis in equation.reverse)
        for axis, name in enumerate(family.indices)
    ]
    domain = ", ".join(slots)
    if left:
        domain = f"{domain} if {' && '.join(map(_inequality, left))}".lstrip()
    text = f"let {family.name}{f'[{domain}]' if domain else ''} = {show(equation.body)}"
    if equation.where is not None:
        text += f" where {show(equation.where)}"
    if equation.until is not None:
        text += f" until {show(equation.until)}"
    return text


def _slot(name: str, known: frozenset[str], constraints: list[Affine], reverse: bool) -> str:
    """The range of an index over those that are `known`. Its bounds are taken out of `constraints`."""
    own = [c for c in constraints if abs(c.coefficient(name)) == 1 and free_indices(c) <= known]
    starts = [index(name) - c for c in own if c.coefficient(name) == 1]
    stops = [c + index(name) + 1 for c in own if c.coefficient(name) == -1]
    if not starts or not stops:
        return name
    constraints[:] = [c for c in constraints if c not in own]
    if stops == [start + 1 for start in starts] and len(starts) == 1:
        return f"{name} = {show(starts[0])}"
    span = f"{_extreme('max', starts)}..{_extreme('min', stops)}"
    return f"{name} in rev({span})" if reverse else f"{name} in {span}"


def _extreme(function: str, bounds: Sequence[Affine]) -> str:
    return show(bounds[0]) if len(bounds) == 1 else f"{function}({', '.join(map(show, bounds))})"


def _inequality(constraint: Affine) -> str:
    added: list[tuple[Variable, int]] = [term for term in constraint.terms if term[1] > 0]
    return f"{show(Affine.of(added))} >= {show(Affine.of(added) - constraint)}"


def _structure(program: Program, structure: Structure) -> str:
    match structure:
        case int():
            return program.outputs[structure]
        case str():
            return f'"{structure}"'
        case tuple():
            return f"({', '.join(_structure(program, item) for item in structure)})"
        case dict():
            return (
                f"{{{', '.join(f'{key}: {_structure(program, item)}' for key, item in structure.items())}}}"
            )
    return "none"
