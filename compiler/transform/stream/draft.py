"""The program for one chunk while it is being put together: its inputs, sizes and checks."""

from dataclasses import replace

from einc.compiler.analysis.facts import Facts
from einc.compiler.analysis.wording import escape, title
from einc.compiler.ir import build
from einc.compiler.ir.equations import Family, Input, Origin, Program
from einc.compiler.ir.expressions import TRUE, Affine, Check, Dim, Expr, Variable, integer, size
from einc.compiler.ir.traversal import fresh_name, substitute, variables
from einc.compiler.transform.editing import size_family, with_item
from einc.compiler.transform.stream.endless import is_about_the_whole
from einc.compiler.transform.stream.families import affines, rewritten_family
from einc.compiler.transform.stream.growth import Growth
from einc.runtime.errors import Diagnostic
from einc.runtime.signature import DType


class Draft:
    """The stream has had `start` steps, and the chunk has `length` more.

    Values so far are wanted, and the checks on the whole are made, only where `closing` is at least 0.
    """

    def __init__(self, program: Program, growth: Growth, measured: bool, has_totals: bool) -> None:
        self._program, self._growth = program, growth
        self.families: dict[str, Family] = {}
        self.inputs: list[Input] = []
        self.checks: list[Check] = []
        self._sizes: dict[Expr, Affine] = {}
        self._taken = set(program.arrays)
        self._steps = Variable(growth.clock.steps, True)
        clock, own = growth.clock, program.inputs[:-1]
        if clock.counter and not (measured and clock.axes):
            self.length = size(clock.counter)
        else:
            self.length = self.size(Dim(*next(iter(clock.axes.items()))), "length")
        for given in own:
            axis = clock.axes.get(given.name)
            shape = given.shape if axis is None else with_item(given.shape, axis, self.length)
            self.inputs.append(replace(given, shape=shape))
        self.start = size(self.input("start", "i64", (), Origin("", program.span)))
        self.closing = size(self.input("closing", "i64", (), Origin("", program.span))) - 1
        self.total = self.start + self.length
        for given in self.inputs[: len(own)]:
            if given.name in clock.axes:
                self._match_the_other_chunks(given, clock.axes[given.name])
        for check in program.checks[:2]:
            self._check(*(substitute(check, {self._steps: part}) for part in (self.start, self.length)))
        for check in program.checks[2:]:
            self._keep(check, has_totals)
        for name, family in program.families.items():
            if not family.indices and (name in growth.definitions or name not in growth.live):
                self.families[name] = rewritten_family(family, self.now)
        self.facts = Facts(replace(program, families=self.families, checks=tuple(self.checks)))

    def now(self, expr: Expr) -> Expr:
        """For the stream with this chunk."""
        return substitute(expr, {self._steps: self.total})

    def before(self, value: Affine) -> Affine:
        """For the stream without this chunk."""
        moving = self._growth.moving_part(value)
        earlier = {v: self.size(self._growth.at(size(v.name), self.start)) for v in variables(moving)}
        return value.substitute(earlier)

    def name(self, wanted: str) -> str:
        name = fresh_name(wanted, self._taken.__contains__)
        self._taken.add(name)
        return name

    def size(self, value: Expr, label: str = "size") -> Affine:
        if isinstance(value, Affine):
            return value
        if value not in self._sizes:
            name = self.name(label)
            self.families[name] = size_family(name, value, self._program.span)
            self._sizes[value] = size(name)
        return self._sizes[value]

    def at_least_zero(self, value: Affine) -> Affine:
        return value if self.facts.holds(value) else self.size(build.op("max", integer(0), value))

    def input(self, label: str, dtype: DType, shape: tuple[Affine, ...], origin: Origin) -> str:
        self.inputs.append(Input(self.name(label), dtype, shape, origin))
        return self.inputs[-1].name

    def state(self, label: str, dtype: DType, shape: tuple[Affine, ...], origin: Origin) -> str:
        """An input that the chunk before has given."""
        name = self.input(label, dtype, shape, origin)
        message = (
            f"the state of {escape(title(self.inputs[-1]))} has {{0}} cells along an axis that needs {{1}}"
        )
        fault = Diagnostic("shape-mismatch", message, origin.span, help="sizes cannot change in a stream")
        for axis, length in enumerate(shape):
            self._require_equal(Dim(name, axis), length, fault)
        return name

    def _match_the_other_chunks(self, given: Input, axis: int) -> None:
        """An empty chunk, which the caller keeps, stands for the earlier ones."""
        shown, span = escape(title(given)), given.origin.span
        message = f"this chunk of {shown} has {{0}} steps, where the others of the call have {{1}}"
        self._require_equal(Dim(given.name, axis), self.length, Diagnostic("shape-mismatch", message, span))
        like = self.name(f"{given.name}.like")
        shape = affines(self.size(Dim(like, n)) for n in range(len(given.shape)))
        self.inputs.append(replace(given, name=like, shape=shape))
        for other in range(len(shape)):
            if other != axis:
                message = f"axis {other} of {shown} has length {{0}}, but had {{1}} in the earlier chunks"
                fault = Diagnostic("shape-mismatch", message, span, help="`reset()` starts a new sequence")
                self._require_equal(Dim(given.name, other), Dim(like, other), fault)

    def _require_equal(self, found: Dim, wanted: Expr, fault: Diagnostic) -> None:
        if self._sizes.get(found) != wanted:
            self.checks.append(Check(build.op("eq", found, wanted), TRUE, fault, (found, wanted)))

    def _keep(self, check: Check, has_totals: bool) -> None:
        if is_about_the_whole(check, self._growth):
            # Steps wait for the cells that they read, so only a value so far can come too early.
            if check.fault.code == "out-of-bounds" and not has_totals:
                return
            check = replace(
                check, condition=build.select(build.inside([self.closing]), check.condition, TRUE)
            )
        self._check(self.now(check))

    def _check(self, *checks: Expr) -> None:
        self.checks += (check for check in checks if isinstance(check, Check))
