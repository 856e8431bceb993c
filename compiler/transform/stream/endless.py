"""The equations of each sequence as they would be in a stream that never ends.

    h[t in 1..T] = if t < T { f(h[t - 1], x[t]) } else { 0 }      ->      h[t in 1..] = f(h[t - 1], x[t])

A program is streamable when these give, at every length, the cells that its own equations give, and need no
step that has yet to come. A cell can then be computed once, in whichever chunk it falls.
"""

from dataclasses import replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.formulas import negate
from einc.compiler.ir import build
from einc.compiler.ir.equations import Equation, Family, Program
from einc.compiler.ir.expressions import (
    FALSE,
    TRUE,
    Affine,
    Check,
    Expr,
    Op,
    Read,
    Reduce,
    Select,
    Variable,
    index,
    size,
)
from einc.compiler.ir.traversal import children, reads, rewrite, sizes_in, substitute, walk
from einc.compiler.transform.editing import with_item
from einc.compiler.transform.extraction import Extractor, Scope
from einc.compiler.transform.naming import apart_from
from einc.compiler.transform.stream import refusals
from einc.compiler.transform.stream.growth import Growth
from einc.compiler.transform.stream.reading import scoped_reads
from einc.compiler.transform.stream.refusals import refusal


def is_about_the_whole(check: Check, growth: Growth) -> bool:
    """Whether a check may fail for the steps so far, though it passes for all steps."""
    if not growth.moves(check.condition) or check.fault.code == "limit":
        return False
    if check.fault.code in ("assertion", "shape-mismatch") or not growth.totals.isdisjoint(sizes_in(check)):
        return True
    return growth.in_the_end(check.condition) == TRUE


class Endless:
    """`facts` hold at any length of the stream."""

    def __init__(self, growth: Growth) -> None:
        self._growth = growth
        self._program = program = growth.program
        self._sequences = growth.sequences
        lasting = tuple(check for check in program.checks if not is_about_the_whole(check, growth))
        self.extractor = Extractor(replace(program, checks=lasting))
        self.facts: Facts = self.extractor.facts
        self._begun = growth.steps - 1
        self._bodies: dict[Expr, Expr] = {}

    def program(self) -> Program:
        families = dict(self._program.families)
        timed = [family for name, family in families.items() if name in self._sequences]
        for family in timed:
            self._refuse_reversal(family)
        for family in timed:
            axis = self._sequences[family.name].axis
            equations = tuple(filter(None, (self._equation(family, each) for each in family.equations)))
            lower = with_item(family.lower, axis, self._growth.eventually(family.lower[axis]))
            families[family.name] = replace(family, equations=equations, lower=lower)
        return replace(self._program, families=families)

    def _margin(self, read: Read) -> Affine:
        sequence = self._sequences[read.array]
        return sequence.end - 1 - self.facts.terms.value(read.subscripts[sequence.axis])

    def _refuse_reversal(self, family: Family) -> None:
        circle = self.extractor.circles.get(family.name, frozenset())
        time = family.indices[self._sequences[family.name].axis]
        for equation in family.equations:
            if self._sequences[family.name].axis in equation.reverse:
                for read in self._timed_reads(equation.body):
                    at = read.subscripts[self._sequences[read.array].axis]
                    if read.array in circle and at != index(time):
                        raise refusal(refusals.RUNS_BACKWARD, self._program, equation, read)

    def _equation(self, family: Family, equation: Equation) -> Equation | None:
        growth, present = self._growth, (self._growth.arrived(family), self._begun)
        domain = []
        for member in map(growth.eventually, equation.domain):
            if growth.moves(member) and growth.grows(member):
                continue
            if not growth.moves(member) and (
                member in equation.domain or self.facts.holds(member, (*equation.domain, *present))
            ):
                domain.append(member)
            elif self.facts.is_empty((*equation.domain, self._begun)):
                return None
            else:
                raise self._at_the_end(family, equation)
        scope = replace(self.extractor.scope(equation), domain=(*domain, *present))
        body = apart_from(self._with_steps_only(equation.body, equation), family.indices)
        body = self.extractor.visit(body, scope, self._decided)
        if use := self._use_of_the_length(body):
            raise refusal(
                refusals.NEEDS_THE_END, self._program, equation, next(iter(self._timed_reads(use)), None)
            )
        for read, place in scoped_reads(body, scope, self._sequences):
            self._refuse_the_future(read, place)
        return replace(equation, domain=tuple(domain), body=body)

    def _at_the_end(self, family: Family, equation: Equation) -> Exception:
        """For a clause that is placed from the end: the cause is most often a read ahead in another."""
        time = index(family.indices[self._sequences[family.name].axis])
        for other in family.equations:
            for read in self._timed_reads(other.body):
                at = read.subscripts[self._sequences[read.array].axis]
                if isinstance(at, Affine) and self.facts.holds(at - time - 1, other.domain):
                    return refusal(refusals.READS_AHEAD, self._program, other, read)
        return refusal(refusals.NEEDS_THE_END, self._program, equation, None)

    def _timed_reads(self, expr: Expr) -> list[Read]:
        return [read for read in reads(expr) if read.array in self._sequences]

    def _with_steps_only(self, expr: Expr, equation: Equation) -> Expr:
        """With the bodies of the live families that are no sequences, such as a copy of the first step."""

        def rule(node: Expr) -> Expr:
            if (
                not isinstance(node, Read)
                or node.array in self._sequences
                or node.array not in self._growth.live
            ):
                return node
            if node not in self._bodies:
                self._bodies[node] = self._with_steps_only(self._body_for(node, equation), equation)
            return self._bodies[node]

        return rewrite(expr, rule)

    def _body_for(self, read: Read, equation: Equation) -> Expr:
        family = self._program.families[read.array]
        circle = self.extractor.circles.get(family.name, frozenset())
        if self._reads_itself(family.name, circle - self._sequences.keys()) or any(
            self._use_of_the_length(each.body) for each in family.equations
        ):
            raise refusal(refusals.READS_A_TOTAL, self._program, equation, read)
        body = family.equations[-1].body if family.equations else build.const(0, family.dtype)
        for each in family.equations[:-1]:
            body = build.select(build.inside(each.domain), each.body, body)
        return substitute(body, dict(zip(map(Variable, family.indices), read.subscripts, strict=True)))

    def _reads_itself(self, name: str, among: frozenset[str]) -> bool:
        reached, pending = set[str](), [name]
        while pending:
            bodies = (each.body for each in self._program.families[pending.pop()].equations)
            new = {read.array for read in reads(*bodies)} & among - reached
            reached |= new
            pending += new
        return name in reached

    def _decided(self, node: Expr, scope: Scope) -> Expr | None:
        """Without comparisons with the length that come out the same for every step that is there."""
        if not self._growth.moves(node):
            return node
        match node:
            case Op("min" | "max" as name, (a, b), "i64"):
                for kept, other in ((a, b), (b, a)):
                    wins = build.op("le", *((kept, other) if name == "min" else (other, kept)))
                    if self.facts.holds(self.facts.terms.condition(wins), scope.domain):
                        return self.extractor.visit(kept, scope, self._decided)
            case Op("lt" | "le" | "eq" | "ne", (a, _)) if a.dtype == "i64":
                condition = self.facts.terms.condition(node)
                for value, claim in ((TRUE, condition), (FALSE, negate(condition))):
                    if self.facts.holds(claim, scope.domain):
                        return value
        return None

    def _use_of_the_length(self, root: Expr) -> Expr | None:
        """The innermost part with a read in which the length counts. In a check it changes no value."""
        unchecked = rewrite(root, lambda node: node.value if isinstance(node, Check) else node)
        if not self._growth.moves(unchecked):
            return None
        users = [
            node
            for node in walk(unchecked)
            if isinstance(node, Read | Reduce | Select)
            and self._growth.moves(*(node.subscripts if isinstance(node, Read) else _heads(node)))
            and self._timed_reads(node)
        ]
        return (
            users[-1]
            if users
            else next(n for n in walk(unchecked) if not children(n) and self._growth.moves(n))
        )

    def _refuse_the_future(self, read: Read, scope: Scope) -> None:
        """Where data decide the position, a check at run time is left to do so."""
        terms, margin = self.facts.terms, self._margin(read)
        if self.facts.holds(margin, scope.domain) or not terms.is_exact(margin):
            return
        guards = [terms.condition(guard) for guard in scope.guards if not self._growth.moves(guard)]
        # A negative delay is the caller's mistake, and has its own check.
        natural = map(size, sizes_in(read.subscripts[self._sequences[read.array].axis]))
        if self.facts.find_point((negate(margin), *scope.domain, *guards, *natural)) is not None:
            raise refusal(refusals.READS_AHEAD, self._program, scope.equation, read)


def _heads(node: Reduce | Select) -> tuple[Expr, ...]:
    return (node.start, node.stop, node.where) if isinstance(node, Reduce) else (node.condition,)
