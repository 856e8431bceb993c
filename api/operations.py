"""Code as a framework sees it: a function from flat inputs to flat outputs, with its derivatives.

To be differentiated, a function runs as a `Forward` pass, and its gradients come from a `Backward` pass. What
the one keeps for the other is only a shortcut. So the derivative of either is that of its `plain` form, which
neither gives nor takes any kept values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from einc.calls import Code
from einc.runtime.abi import Manifest
from einc.runtime.calls import Executable
from einc.runtime.cuda.calls import CudaExecutable
from einc.runtime.identity import key_for
from einc.runtime.signature import DType, Structure
from einc.runtime.structures import leaves, paired
from einc.runtime.transforms import Backward, Batched, Forward, Pullback, Transform

if TYPE_CHECKING:
    from einc.compiler.ir.equations import Program

_Item = TypeVar("_Item")

_operations: dict[str, "Operation"] = {}


def operation_of(code: Code) -> "Operation":
    """Equal code has one operation, which lives as long as machine code does: to the end of the process."""
    options = replace(code.options, threads=code.options.thread_count())
    stamps = [unit.stamp for unit in (code.unit, *code.functions)]
    key = f"{code.signature.kernel}:{key_for(stamps, code.signature, options)[:24]}"
    return _operations.setdefault(key, Operation(replace(code, options=options), key))


def operation_named(key: str) -> "Operation | None":
    return _operations.get(key)


class Operation:
    """`key` names it in a framework's graphs, and is the same in every process."""

    def __init__(self, code: Code, key: str) -> None:
        self.code, self.key = code, key
        self.threads = code.options.thread_count()
        self._derived: dict[Transform, Operation] = {}
        transforms = code.signature.transforms
        # Only batches follow a pass.
        self._pass = next((t for t in transforms if isinstance(t, Forward | Backward)), None)
        self.is_forward_pass = isinstance(self._pass, Forward)
        self._forward = transforms[-1] if transforms and isinstance(transforms[-1], Forward) else None

    def __repr__(self) -> str:
        return self.key

    @cached_property
    def executable(self) -> Executable | CudaExecutable:
        return self.code.for_target()

    @cached_property
    def manifest(self) -> Manifest:
        return self.executable.artifact.manifest

    @cached_property
    def program(self) -> "Program":
        """Its equations, which tell the types and shapes of the outputs with no machine code."""
        return self.code.unit.equations(self.code.signature)

    def then(self, transform: Transform) -> "Operation":
        if transform not in self._derived:
            self._derived[transform] = operation_of(self.code.then(transform))
        return self._derived[transform]

    @cached_property
    def plain(self) -> "Operation":
        """Its outputs are the first of this one's."""
        if not self._pass:
            return self
        transforms = list(self.code.signature.transforms)
        at = transforms.index(self._pass)
        batches = [Batched(tuple(self.own(t.axes))) for t in transforms[at:] if isinstance(t, Batched)]
        whole = []
        if isinstance(self._pass, Backward):
            whole = [Pullback(self._pass.forward.wrt, self._pass.seeded, self._pass.forward.checkpoint)]
        signature = replace(self.code.signature, transforms=(*transforms[:at], *whole, *batches))
        return operation_of(replace(self.code, signature=signature))

    def own(self, inputs: Sequence[_Item]) -> list[_Item]:
        """Of one item for each input, those for the inputs of `plain`."""
        if not isinstance(self._pass, Backward):
            return list(inputs)
        end = len(inputs) - len(self._pass.seeded)
        return [*inputs[: end - self._pass.kept], *inputs[end:]]

    def plain_result(self, result: Structure) -> Structure:
        return _pair(result)[0] if self.is_forward_pass else result

    def returned(self, result: Structure) -> list[int]:
        """The outputs that the caller gets."""
        return sorted(set(leaves(self.plain_result(result))))

    def kept(self, result: Structure) -> list[int]:
        """The outputs that `pullback` can use."""
        return leaves(_pair(result)[1]) if self._forward else []

    def keeping(self, wrt: tuple[int, ...]) -> "Operation":
        """What to run in its place when the gradients for these inputs will be asked for."""
        return self if self._pass or not wrt else self.then(Forward(wrt, self.code.options.checkpoint))

    def pullback(
        self, wrt: tuple[int, ...], inputs: Sequence[_Item], kept: Sequence[_Item], seeds: Mapping[int, _Item]
    ) -> tuple["Operation", list[_Item], tuple[int, ...]]:
        """What gives gradients, its inputs, and which of `plain`'s inputs they are for: `wrt` or more."""
        if self._forward and set(wrt) <= set(self._forward.wrt):
            backward = self.plain.then(Backward(self._forward, tuple(seeds), len(kept)))
            return backward, [*inputs, *kept, *seeds.values()], self._forward.wrt
        pullback = Pullback(wrt, tuple(seeds), self.code.options.checkpoint)
        return self.plain.then(pullback), [*inputs, *seeds.values()], wrt


def tangent_outputs(result: Structure) -> dict[int, int]:
    """From the result of a `Tangent`, the number of the tangent of each output that has one."""
    return {value: tangent for value, tangent in paired(*_pair(result)) if tangent is not None}


def output_types(program: "Program") -> list[DType]:
    return [program.arrays[name].dtype for name in program.outputs]


def _pair(result: Structure) -> tuple[Any, Any]:
    assert isinstance(result, tuple)
    first, second = result
    return first, second
