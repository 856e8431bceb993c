"""One operator of the tensor program as a Python expression. A dialect has the spellings of a framework.

Sizes and loop indices stay Python's own numbers, and become tensors only where an operator needs one.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from einc.compiler.export.python_text import Binding, Code, listed, literal
from einc.compiler.export.tensors import Value, bounds_by_axis
from einc.compiler.ir.build import LARGEST_COEFFICIENT
from einc.compiler.ir.operators import is_float
from einc.runtime.signature import DType

_INFIX = {
    "add": ("+", Binding.SUM),
    "sub": ("-", Binding.SUM),
    "mul": ("*", Binding.PRODUCT),
    "div": ("/", Binding.PRODUCT),
    "floordiv": ("//", Binding.PRODUCT),
    "floormod": ("%", Binding.PRODUCT),
    "matmul": ("@", Binding.PRODUCT),
    "pow": ("**", Binding.POWER),
    "lt": ("<", Binding.COMPARISON),
    "le": ("<=", Binding.COMPARISON),
    "eq": ("==", Binding.COMPARISON),
    "ne": ("!=", Binding.COMPARISON),
    "and": ("&", Binding.BIT_AND),
    "or": ("|", Binding.BIT_OR),
    "bitand": ("&", Binding.BIT_AND),
    "bitor": ("|", Binding.BIT_OR),
    "bitxor": ("^", Binding.BIT_XOR),
    "shl": ("<<", Binding.SHIFT),
    "shr": (">>", Binding.SHIFT),
}
_PREFIX = {"neg": "-", "not": "~"}
_ON_NUMBERS = frozenset({"add", "sub", "mul", "floordiv", "floormod", "lt", "le", "eq", "ne", "neg"})


class Dialect(ABC):
    """`helpers` holds functions that the file gets if it calls them.

    `reads_tensors` is set once a tensor's value has had to become a number, which tracing cannot follow.
    """

    helpers: Mapping[str, str]

    def __init__(self) -> None:
        self.helpers_called: set[str] = set()
        self.reads_tensors = False

    @abstractmethod
    def from_number(self, number: Code, dtype: DType) -> Code: ...

    @abstractmethod
    def from_argument(self, number_or_tensor: Code, dtype: DType) -> Code: ...

    @abstractmethod
    def filled(self, shape: Sequence[str], number: Code, dtype: DType) -> Code: ...

    @abstractmethod
    def unstacked(self, sequence: Code, axis: int) -> str: ...

    @abstractmethod
    def stacked(self, rows: str, axis: int) -> str: ...

    @abstractmethod
    def call(self, value: Value, operands: Sequence[Code]) -> Code:
        """An operator that Python has no sign for. Its first operand is a tensor."""

    @abstractmethod
    def length(self, tensor: Code, axis: int) -> Code: ...

    @abstractmethod
    def on_numbers(self, value: Value, operands: Sequence[Code]) -> Code | None:
        """An operator on sizes that Python has no sign for, if it can be done without making tensors."""

    def has_sign(self, value: Value) -> bool:
        """Whether the framework's tensors take Python's own way to write an operator."""
        return value.op in (*_INFIX, *_PREFIX, "take", "gather")

    def constant(self, value: Value) -> Code:
        number = value.detail[0]
        return literal(float(str(np.float32(number))) if value.dtype == "f32" else number)

    def tensor(self, code: Code, dtype: DType) -> Code:
        return self.from_number(code, dtype) if code.is_number else code

    def number(self, code: Code) -> str:
        self.reads_tensors |= not code.is_number
        return code.text if code.is_number else f"int({code})"

    def helper(self, name: str, *arguments: object) -> Code:
        self.helpers_called.add(name)
        for other in self.helpers.keys() - self.helpers_called:
            if re.search(rf"[ (]{other}\(", self.helpers[name]):
                self.helper(other)
        return Code(f"{name}({listed(arguments)})")

    def expression(self, value: Value, operands: Sequence[Code]) -> Code:
        op, codes = value.op, list(operands)
        if op == "constant":
            return self.constant(value)
        if op == "dim":
            return self.length(codes[0], value.detail[0])
        is_on_sizes = all(code.is_number for code in codes) and _is_on_sizes(value)
        if is_on_sizes and op in _ON_NUMBERS:
            return signed(op, codes)
        if is_on_sizes and (plain := self.on_numbers(value, codes)):
            return plain
        if op in ("min", "max") and codes[0].is_number and not is_float(value.dtype):
            codes.reverse()
        if op == "expand" and codes[0].is_number:
            return self.filled([self.number(code) for code in codes[1:]], codes[0], value.dtype)
        either = (1, 2) if op == "where" else (0, 1) if op in _INFIX else ()
        needed = [] if op in _INFIX or op == "arange" else [0]
        needed += either[:1] if all(codes[place].is_number for place in either) else ()
        for place in needed:
            codes[place] = self.tensor(codes[place], value.operands[place].dtype)
        if op == "index":
            return self._indexed(value, dict(zip(value.operands, operands, strict=True)))
        if op == "unsqueeze":
            return _subscripted(
                codes[0], ["None" if axis in value.detail else ":" for axis in range(value.rank)]
            )
        if not self.has_sign(value):
            return self.call(value, codes)
        if op in ("take", "gather"):
            return _subscripted(codes[0], [*[":"] * sum(value.detail), *(code.text for code in codes[1:])])
        return signed(op, codes)

    def _indexed(self, value: Value, codes: Mapping[Value, Code]) -> Code:
        subscripts = []
        for bounds in bounds_by_axis(value):
            if len(bounds) == 2:
                start, stop = (self.number(codes[bound]) for bound in bounds)
                colon = " : " if " " in start + stop else ":"
                subscripts.append(f"{'' if start == '0' else start}{colon}{stop}".strip())
            else:
                subscripts.append(codes[bounds[0]].text if bounds else ":")
        return _subscripted(codes[value.operands[0]], subscripts)


def _subscripted(code: Code, subscripts: list[str]) -> Code:
    while subscripts[-1] == ":":
        subscripts.pop()
    return Code(f"{code.atom}[{listed(subscripts)}]")


def signed(op: str, codes: Sequence[Code]) -> Code:
    is_number = all(code.is_number for code in codes)
    if op in _PREFIX:
        return Code(_PREFIX[op] + codes[0].within(Binding.POWER), Binding.UNARY, is_number)
    sign, binding = _INFIX[op]
    groups_left = binding not in (Binding.COMPARISON, Binding.POWER) and op != "matmul"
    left, right = codes[0].within(binding + (not groups_left)), codes[1].within(binding + 1)
    return Code(f"{left} {sign} {right}", binding, is_number)


def _is_on_sizes(value: Value) -> bool:
    """Python's integers do not wrap and its floats raise errors, so only arithmetic on sizes stays plain."""
    return all(
        operand.dtype in ("i64", "bool") and abs(operand.literal or 0) <= LARGEST_COEFFICIENT
        for operand in value.operands
    )
