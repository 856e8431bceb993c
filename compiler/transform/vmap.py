"""One more independent axis, on the arrays that depend on a mapped input.

h[t] = a * h[t - 1] + x[t]      ->      h[b, t] = a * h[b, t - 1] + x[b, t]

Each position along it has the equations that the kernel had, so their order and their proofs carry over,
but for those that rested on an integer which is now an array.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import networkx as nx

from einc.compiler.analysis import analyse_again
from einc.compiler.analysis.wording import escape, listed, title
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Input, Origin, Program
from einc.compiler.ir.expressions import (
    TRUE,
    Affine,
    Check,
    Dim,
    Expr,
    Read,
    Reduce,
    Variable,
    index,
    integer,
    size,
)
from einc.compiler.ir.traversal import fresh_name, reads, rewrite, sizes_in, substitute
from einc.compiler.transform.derivative.shortening import uses_but_for_ceilings
from einc.compiler.transform.editing import all_sizes, between, box, cell, size_family, with_bodies
from einc.compiler.transform.naming import index_names
from einc.compiler.transform.prune import prune
from einc.runtime.errors import Diagnostic, error


def batched(program: Program, axes: Sequence[int | None]) -> Program:
    """`axes` holds the new axis of each input that gets one. It is first in every output."""
    program = prune(program)
    given = {each.name: axis for each, axis in zip(program.inputs, axes, strict=True) if axis is not None}
    graph = uses_but_for_ceilings(program)
    mapped = {name: 0 for source in given for name in nx.descendants(graph, source)} | given
    _refuse_mapped_extents(program, given, mapped, graph)
    result = _Batch(program, given, mapped).program()
    return result if all_sizes(program).isdisjoint(mapped) else analyse_again(result)


def _refuse_mapped_extents(
    program: Program, given: Mapping[str, int], mapped: Mapping[str, int], graph: "nx.DiGraph[str]"
) -> None:
    for array in sorted(program.arrays.values(), key=lambda array: not array.origin.name):
        domains = (
            [member for e in array.equations for member in e.domain] if isinstance(array, Family) else []
        )
        for name in sizes_in(*array.shape, *(end for corner in box(array) for end in corner), *domains):
            if name in mapped:
                causes = nx.ancestors(graph, name) | {name}
                names = listed([title(program.arrays[each]) for each in given if each in causes])
                subject = title(array) if array.origin.name else "this value"
                raise error(
                    Diagnostic(
                        "unsupported",
                        f"`vmap` cannot map {names}, on which a range of {subject} depends",
                        array.origin.span,
                        help="give it one range for the whole batch, and skip the cells beyond with `if`",
                    )
                )


class _Batch:
    def __init__(self, program: Program, given: Mapping[str, int], mapped: Mapping[str, int]) -> None:
        self._program, self._given, self._mapped = program, given, mapped
        self._families: dict[str, Family] = {}
        self._name = fresh_name("b", index_names(program.families.values()).__contains__)
        self._length = size(self._fresh("batch"))
        self._range = between([self._name], [integer(0)], [self._length])
        self._integers = {
            Variable(name, is_size=True): Read(name, (index(self._name),), "i64")
            for name in mapped
            if not program.arrays[name].shape
        }

    def program(self) -> Program:
        program = self._program
        (first, axis), *others = self._given.items()
        (length,) = sizes_in(self._length)
        span = program.arrays[first].origin.span
        self._families[length] = size_family(length, Dim(first, axis), span)
        self._families |= {name: self._family(family) for name, family in program.families.items()}
        checks = [self._same_length(first, *other) for other in others]
        checks += self._still_on_sizes(program.checks)
        inputs = tuple(map(self._input, program.inputs))
        outputs = {name: self._output(program.arrays[name]) for name in dict.fromkeys(program.outputs)}
        return replace(
            program,
            inputs=inputs,
            families=self._families,
            checks=tuple(checks),
            outputs=tuple(outputs[name] for name in program.outputs),
        )

    def _fresh(self, name: str) -> str:
        return fresh_name(name, lambda taken: taken in self._program.arrays or taken in self._families)

    def _same_length(self, first: str, name: str, axis: int) -> Check:
        one, other = (escape(title(self._program.arrays[each])) for each in (name, first))
        message = f"{one} has length {{0}} along the axis that is mapped, but {other} has {{1}}"
        fault = Diagnostic("shape-mismatch", message, self._program.arrays[name].origin.span)
        return Check(
            build.op("eq", Dim(name, axis), self._length), TRUE, fault, (Dim(name, axis), self._length)
        )

    def _still_on_sizes(self, checks: Iterable[Check]) -> Iterable[Check]:
        """The others are made at each position."""
        for check in checks:
            moved = self._expression(check)
            assert isinstance(moved, Check)
            if any(read.subscripts for read in reads(moved)):
                self._define("check", (), (), moved, Origin("", check.fault.span or self._program.span), True)
            else:
                yield moved

    def _input(self, given: Input) -> Input:
        if given.name not in self._given:
            return given
        axis = self._given[given.name]
        return replace(given, shape=(*given.shape[:axis], self._length, *given.shape[axis:]))

    def _family(self, family: Family) -> Family:
        family = with_bodies(family, lambda equation: self._expression(equation.body))
        if family.ceiling:
            return with_bodies(
                family, lambda e: Reduce("max", self._name, integer(0), self._length, e.body, TRUE)
            )
        if family.name not in self._mapped:
            return family
        equations = (
            replace(e, domain=self._range + e.domain, reverse=frozenset(axis + 1 for axis in e.reverse))
            for e in family.equations
        )
        origin, settling = family.origin, family.settling
        binders = origin.binders and (frozenset({self._name}), *origin.binders)
        return replace(
            family,
            indices=(self._name, *family.indices),
            lower=(integer(0), *family.lower),
            upper=(self._length, *family.upper),
            shape=(self._length, *family.shape),
            equations=tuple(equations),
            origin=replace(origin, enclosing=origin.enclosing + 1, binders=binders),
            settling=settling and replace(settling, axis=settling.axis + 1),
        )

    def _output(self, array: Input | Family) -> str:
        if self._mapped.get(array.name) == 0:
            return array.name
        indices = tuple(fresh_name(f"i{axis}", self._name.__eq__) for axis in range(len(array.shape)))
        body = self._expression(cell(array, indices))
        return self._define(f"{array.name}.mapped", indices, array.shape, body, Origin("", array.origin.span))

    def _define(
        self,
        wanted: str,
        indices: tuple[str, ...],
        shape: tuple[Affine, ...],
        body: Expr,
        origin: Origin,
        required: bool = False,
    ) -> str:
        name, indices, shape = self._fresh(wanted), (self._name, *indices), (self._length, *shape)
        lower = (integer(0),) * len(shape)
        equations = (Equation(name, between(indices, lower, shape), body, origin.span),)
        self._families[name] = Family(
            name, body.dtype, indices, lower, shape, shape, equations, origin, required=required
        )
        return name

    def _expression(self, root: Expr) -> Expr:
        def rule(node: Expr) -> Expr:
            match node:
                case Read(name, subscripts, dtype, spans) if name in self._mapped:
                    axis = self._mapped[name]
                    places = spans and (*spans.subscripts[:axis], None, *spans.subscripts[axis:])
                    position = (*subscripts[:axis], index(self._name), *subscripts[axis:])
                    return Read(name, position, dtype, spans and replace(spans, subscripts=places or ()))
                case Dim(name, axis) if name in self._given and axis >= self._given[name]:
                    return Dim(name, axis + 1)
            return node

        return substitute(rewrite(root, rule), self._integers)
