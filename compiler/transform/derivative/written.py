"""Expands each `@y / @x` of the source: in reverse mode if y is one number for each x, else forward."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from einc.compiler.analysis import wording
from einc.compiler.analysis.facts import Facts
from einc.compiler.ir import build
from einc.compiler.ir.equations import Derivative, Program
from einc.compiler.ir.expressions import Affine, Expr, Op, Read, index
from einc.compiler.ir.traversal import reads, rewrite
from einc.compiler.transform.derivative.activity import Activity
from einc.compiler.transform.derivative.directions import directed
from einc.compiler.transform.derivative.reverse import Seed, adjoints
from einc.compiler.transform.derivative.shortening import shortened
from einc.compiler.transform.derivative.tangent import tangents
from einc.compiler.transform.editing import with_bodies
from einc.runtime.errors import EincError, error


def expand_derivatives(program: Program, may_shorten: bool = False) -> Program:
    """Unless it `may_shorten` recurrences that stop early, no new size depends on data."""
    while program.derivatives:
        wanted = _innermost(program)
        if may_shorten and not program.families[wanted.of].indices:
            program = shortened(program, _between(program, wanted))
        program = _expanded(program, wanted)
    return program


def _between(program: Program, wanted: Derivative) -> frozenset[str]:
    return Activity(program, [wanted.by], [wanted.of], wanted.through).arrays


def _innermost(program: Program) -> Derivative:
    """One that passes through no other."""
    for wanted in program.derivatives:
        between = _between(program, wanted)
        if between.isdisjoint(other.result for other in program.derivatives):
            return wanted
        if wanted.result in between:
            raise _refusal(program, wanted, "this derivative passes through its own value at earlier steps")
    raise _refusal(program, program.derivatives[0], "this derivative and another pass through each other")


def _refusal(program: Program, wanted: Derivative, message: str) -> EincError:
    result = program.families[wanted.result]
    remedy = "to hold the earlier steps fixed, name the variable inside the step, as in `let now = w[k - 1]`"
    return error(wording.diagnostic(result, "unsupported", message, result.origin.span, help=remedy))


def _expanded(program: Program, wanted: Derivative) -> Program:
    result, by = program.families[wanted.result], program.arrays[wanted.by]
    position, enclosing = tuple(map(index, result.indices)), len(wanted.shared)
    sources: Mapping[str, str]
    if len(program.families[wanted.of].indices) == enclosing:
        found = adjoints(program, [by.name], [Seed(wanted.of)], wanted.through)
        joint, sources = replace(found.program, replays="large"), dict.fromkeys(found.added, result.name)
        position = (*(position[axis] for axis in wanted.shared), *position[enclosing:])
        value = Read(found.gradients[by.name], position, by.dtype)
    else:
        directions = {by.name: partial(_unit, build.const(1, by.dtype))}
        columns = tangents(program, directions, [wanted.of], by.shape[enclosing:], wanted.through)
        joint, sources = columns.program, {tangent: name for name, tangent in columns.of.items()}
        value = Read(columns.of[wanted.of], position, result.dtype)

    def fill(node: Expr) -> Expr:
        is_stand_in = isinstance(node, Op) and node.name == "mul" and _reads(node.operands[0], wanted.of)
        return build.cast(value, result.dtype) if is_stand_in else node

    families = {**joint.families, result.name: with_bodies(result, lambda e: rewrite(e.body, fill))}
    others = tuple(
        replace(other, through=other.through | {new for new, old in sources.items() if old in other.through})
        for other in program.derivatives
        if other is not wanted
    )
    joint = replace(joint, families=families, derivatives=others)
    ordered = directed(joint, sources.keys(), Facts(joint))
    if ordered is None:
        raise _refusal(program, wanted, "no order was found for this derivative within its recurrence")
    return ordered


def _reads(node: Expr, name: str) -> bool:
    return any(read.array == name for read in reads(node))


def _unit(one: Expr, subscripts: Sequence[Expr], column: Sequence[Affine]) -> Expr:
    own = subscripts[len(subscripts) - len(column) :]
    same = build.all_of(build.op("eq", at, place) for at, place in zip(own, column, strict=True))
    return build.select(same, one, build.const(0, one.dtype))
