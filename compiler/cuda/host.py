"""The host's steps as the source of a Python function. `runtime.cuda.calls` gives it what it calls.

No name from the program reaches the source but through `Names`.
"""

import keyword
import re
from collections.abc import Iterator, Mapping, Sequence

from einc.compiler.cuda.code import (
    PROCESSORS,
    SHARED_BYTES,
    Allocate,
    Branch,
    Derive,
    Fetch,
    Launch,
    Release,
    Step,
)
from einc.compiler.cuda.drafts import size_in_bytes
from einc.compiler.cuda.parameters import STATUS, Parameter
from einc.compiler.ir.equations import Program
from einc.compiler.ir.expressions import Affine, Check, Const, Dim, Expr, Op, Read, Select
from einc.compiler.ir.loops import Evaluate, Store
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import fresh_name, sizes_in, walk
from einc.compiler.ir.verifier import CompilerBugError
from einc.runtime.errors import Diagnostic

_PLAIN = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "quot": "quot({0}, {1})",
    "rem": "rem({0}, {1})",
    "mod": "{0} % abs({1} or 1)",
    "neg": "-{0}",
    "abs": "abs({0})",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "not": "not {0}",
    "bitand": "{0} & {1}",
    "bitor": "{0} | {1}",
    "bitxor": "{0} ^ {1}",
    "sign": "({0} > 0) - ({0} < 0)",
    "pow": "pow({0}, max({1}, 0), 2**64)",
    "shl": "{0} << {1} if 0 <= {1} < 64 else 0",
    "shr": "{0} >> ({1} if 0 <= {1} < 64 else 64)",
    "cast": "{0}",
}
_MAY_OVERFLOW = {"add", "sub", "mul", "quot", "neg", "abs", "mod", "pow", "shl", "cast"}
_RESERVED = {"call", "run", "quot", "rem", "wrap", "abs", "max", "pow", "nest", "cuda"}


def runs_on_the_host(expr: Expr, estimates: bool = False) -> bool:
    """Whether it is only arithmetic on integer scalars, and with `estimates` on their values as f64."""
    return not any(
        (is_float(node.dtype) and not (estimates and _is_an_estimate(node)))
        or not isinstance(node, Affine | Const | Dim | Read | Op | Select | Check)
        or (isinstance(node, Read) and node.subscripts)
        or (isinstance(node, Op) and node.name not in _PLAIN)
        for node in walk(expr)
    )


def _is_an_estimate(node: Expr) -> bool:
    is_plain = isinstance(node, Op) and node.name in ("cast", "add", "sub", "mul", "neg", "abs")
    return node.dtype == "f64" and (is_plain or isinstance(node, Const))


class Names:
    """An identifier of its own for each name, as like it as may be."""

    def __init__(self) -> None:
        self._given: dict[str, str] = {}
        self._taken = set(_RESERVED)

    def __call__(self, name: str) -> str:
        if name not in self._given:
            plain = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
            plain = plain if plain[:1].isalpha() and not keyword.iskeyword(plain) else f"v_{plain}"
            self._given[name] = fresh_name(plain, self._taken.__contains__)
            self._taken.add(self._given[name])
        return self._given[name]


class HostWriter:
    """`kernels` holds the number and the parameters of each. Faults are numbered from 1 in `faults`."""

    def __init__(
        self,
        program: Program,
        kernels: Mapping[Launch, tuple[int, Sequence[Parameter]]],
        faults: dict[Diagnostic, int],
        names: Names,
    ) -> None:
        self.program, self.kernels, self.faults, self.names = program, kernels, faults, names
        self._fetched: set[str] = set()
        self._lines: list[str] = []
        self._known: dict[Expr, str] = {}

    def source(self, steps: Sequence[Step]) -> str:
        """It takes each scalar, and the address and shape of each array."""
        inputs = [
            self.names(name)
            for given in self.program.inputs
            for name in (given.name, *([f"{given.name}#shape"] if given.shape else []))
        ]
        device = ", ".join(map(self.names, (*sizes_in(PROCESSORS), *sizes_in(SHARED_BYTES))))
        heading = f"def run({', '.join(['call', *inputs])}):"
        return "\n".join([heading, f"    {device} = call.device.geometry", *self._block(steps), ""])

    def _block(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            self._lines, self._known = [], {}
            if isinstance(step, Branch):
                lines = [*self._with(f"if {self._value(step.condition)}:")]
                lines += list(self._block(step.then)) or ["    pass"]
                lines += ["else:", *self._block(step.otherwise)] if step.otherwise else []
            else:
                lines = self._with(self._line(step))
            yield from (f"    {line}" for line in lines if line)

    def _with(self, line: str) -> list[str]:
        return [*self._lines, line]

    def _line(self, step: Step) -> str:
        names = self.names
        match step:
            case Store(name, _, value):
                return f"{names(name)} = {self._value(value, wraps=True)}"
            case Evaluate(check):
                if not runs_on_the_host(check, estimates=True):
                    raise CompilerBugError("a check on sizes needs more than integers")
                self._value(check, wraps=True)
            case Derive(name, value):
                return f"{names(name)} = {self._value(value)}"
            case Allocate(buffer, fault) if buffer.home == "output":
                shape = "".join(f"{self._value(extent)}, " for extent in buffer.extents)
                number = self.program.outputs.index(buffer.name)
                return f"{names(buffer.name)} = call.output({number}, ({shape}), {self._fault(fault)})"
            case Allocate(buffer, fault, zeroed):
                count = self._value(size_in_bytes(buffer))
                return f"{names(buffer.name)} = call.allocate({count}, {self._fault(fault)}, zeroed={zeroed})"
            case Release(name):
                return f"call.release({names(name)})"
            case Fetch(name):
                self._fetched.add(name)
                return f"{names(f'{name}#size')} = call.fetch({names(name)})"
            case Launch():
                number, parameters = self.kernels[step]
                geometry = [self._value(part) for part in (step.blocks, step.threads, step.shared_bytes)]
                arguments = [self._value(p.value) if p.value else self._pointer(p) for p in parameters]
                return f"call.launch({', '.join([str(number), *geometry, *arguments])})  # {step.name}"
        return ""

    def _pointer(self, parameter: Parameter) -> str:
        return "call.status()" if parameter.name == STATUS else self.names(parameter.name)

    def _fault(self, fault: Diagnostic) -> int:
        return self.faults.setdefault(fault, len(self.faults) + 1)

    def _value(self, expr: Expr, wraps: bool = False, guard: tuple[str, ...] = ()) -> str:
        """A name or a literal. No operator can fail, so only checks need the `guard` of their branch."""
        if expr in self._known:
            return self._known[expr]
        text = self._text(expr, wraps, guard)
        if not re.fullmatch(r"\w+", text):
            self._lines.append(f"_{len(self._lines)} = {text}")
            text = f"_{len(self._lines) - 1}"
        if not guard or not any(isinstance(node, Check) for node in walk(expr)):
            self._known[expr] = text
        return text

    def _text(self, expr: Expr, wraps: bool, guard: tuple[str, ...]) -> str:
        match expr:
            case Affine(terms, constant):
                parts = [f"{factor} * {self._scalar(v.name)}".removeprefix("1 * ") for v, factor in terms]
                text = " + ".join([*parts, *([str(constant)] if constant or not parts else [])])
                return f"wrap({text}, 'i64')" if wraps and terms and not text.isidentifier() else text
            case Const(value):
                return repr(value)
            case Dim(name, axis):
                return f"{self.names(f'{name}#shape')}[{axis}]"
            case Read(name):
                return self._scalar(name)
            case Op(name, operands, dtype):
                text = _PLAIN[name].format(*(self._value(operand, wraps, guard) for operand in operands))
                if is_float(dtype):
                    return f"1.0 * ({text})"
                return f"wrap({text}, '{dtype}')" if wraps and name in _MAY_OVERFLOW else text
            case Select(condition, then, otherwise):
                holds = self._value(condition, wraps, guard)
                first = self._value(then, wraps, (*guard, holds))
                return f"{first} if {holds} else {self._value(otherwise, wraps, (*guard, f'not {holds}'))}"
            case Check(condition, value, fault, quoted):
                failed = " and ".join([*guard, f"not {self._value(condition, wraps, guard)}"])
                values = [
                    str(self._fault(fault)),
                    *(self._value(each, wraps, (*guard, failed)) for each in quoted),
                ]
                self._lines.append(f"if {failed}: call.fail({', '.join(values)})")
                return self._value(value, wraps, guard)
        raise CompilerBugError("the host cannot compute a reduction")

    def _scalar(self, name: str) -> str:
        """A size that the device has computed has a copy on the host."""
        return self.names(f"{name}#size" if name in self._fetched else name)
