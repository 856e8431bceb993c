"""Expressions as LLVM values.

The instances of a register tile are emitted together: what they have in common is made once, and their
reductions share one loop.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from llvmlite import ir

from einc.compiler.cpu.code import I64, LANE, Code, Values, iota
from einc.compiler.cpu.instructions import constant, joined, lanes_of, llvm_type, shuffle
from einc.compiler.cpu.interleaving import independent_calls
from einc.compiler.cpu.memory import Memory
from einc.compiler.cpu.neighbours import between_others
from einc.compiler.cpu.reductions import Reductions
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Check, Const, Dim, Expr, Op, Read, Reduce, Select, index
from einc.compiler.ir.loops import Buffer
from einc.compiler.ir.operators import is_float
from einc.compiler.ir.traversal import children, variables
from einc.compiler.lower.access import certain
from einc.compiler.lower.storage import CACHE_LINE

_NEAR = 1024
_Control = Reduce | Select | Check


class Emitter:
    def __init__(
        self,
        code: Code,
        buffers: Mapping[str, Buffer],
        pointers: Mapping[str, ir.Value],
        stored: frozenset[str],
    ) -> None:
        self.code, self.stored = code, stored
        # Each divides several cells of the statement at hand.
        self.shared_divisors: frozenset[Expr] = frozenset()
        self.memory = Memory(code, buffers, pointers, stored, self.value)
        self.reductions = Reductions(code, self, self.memory.unit_axis)

    def values(self, exprs: Sequence[Expr]) -> list[ir.Value]:
        self.prepare(exprs)
        return [self.value(expr) for expr in exprs]

    def prepare(self, exprs: Sequence[Expr]) -> None:
        """Emit the loops and branches of several expressions together. The rest is made when it is used."""
        for group in self._control_groups(exprs):
            if nodes := [node for node in group if node not in self.code.made]:
                self.code.made.update(zip(nodes, self._control(nodes), strict=True))

    def share_loads(self, exprs: Sequence[Expr]) -> None:
        code, width = self.code, self.code.lanes.width
        if code.lanes.mask is None and code.machine.vector_bytes >= CACHE_LINE:
            for read, low, high, lane in between_others(
                certain(exprs, code.made), width, self.memory.unit_axis
            ):
                code.made[read] = shuffle(
                    code.builder, self.value(low), self.value(high), range(lane, lane + width)
                )

    def interleave(self, exprs: Sequence[Expr]) -> None:
        """Several calls of one function as a call on a longer vector, whose pieces then go in step."""
        code, width = self.code, self.code.lanes.width
        if width == 1 or code.processor.has_avx512:
            return
        self.prepare(exprs)
        for calls in independent_calls(certain(exprs, code.made)):
            operand = joined(code.builder, [code.wide(self.value(call.operands[0])) for call in calls])
            result = code.operations.apply(calls[0].name, calls[0].dtype, [operand])
            for number, call in enumerate(calls):
                lanes = range(number * width, (number + 1) * width)
                code.made[call] = shuffle(code.builder, result, result, lanes)

    def value(self, expr: Expr) -> ir.Value:
        made = self.code.made.get(expr)
        if made is None:
            made = self.code.made[expr] = self._make(expr)
        return made

    def alike(self, *values: ir.Value) -> list[ir.Value]:
        """All vectors, if any is."""
        wide = any(lanes_of(value) > 1 for value in values)
        return [self.code.wide(value) if wide else value for value in values]

    def shaped_for(self, expr: Expr, value: ir.Value) -> ir.Value:
        return self.code.wide(value) if LANE in variables(expr) else value

    def add_to(self, total: ir.Value, term: Expr) -> ir.Value:
        """`total + term`, as one instruction when the term is a product of floats."""
        operations = self.code.operations
        if is_product(term):
            return operations.multiply_add(*self.alike(*map(self.value, children(term)), total))
        return operations.apply("add", term.dtype, self.alike(total, self.value(term)))

    def _make(self, expr: Expr) -> ir.Value:
        code = self.code
        match expr:
            case Affine():
                return self._affine(expr)
            case Const(value, dtype):
                return constant(value, dtype)
            case Dim(name, axis):
                return code.builder.load(code.slot(code.frame.value(name) + 1 + axis), typ=I64)
            case Read(name, subscripts):
                return self.memory.load(name, subscripts)
            case Op("cast", (operand,), dtype):
                return code.operations.cast(self.value(operand), operand.dtype, dtype)
            case Op("add" | "sub", operands) if any(map(is_product, operands)):
                return self._fused(expr)
            case Op("lt" | "le" | "eq" | "ne" as name, (Affine() as a, Affine() as b)) if _is_near(a - b):
                return self._compare_lanes(name, a - b)
            case Op("div", (a, b), dtype) if b in self.shared_divisors and LANE in variables(expr):
                return code.operations.divide_by_shared(dtype, *self.alike(self.value(a), self.value(b)))
            case Op(name, operands):
                return code.operations.apply(name, operands[0].dtype, self.alike(*map(self.value, operands)))
            case Select(condition, then, otherwise, eager=True):
                test, *arms = map(self.value, (condition, then, otherwise))
                return code.builder.select(test, *(self.shaped_for(expr, arm) for arm in arms))
        return self._control([expr])[0]

    def _affine(self, affine: Affine) -> ir.Value:
        code, builder = self.code, self.code.builder
        total = None
        for variable, factor in sorted(affine.terms, key=lambda term: not term[0].is_size):
            if variable != LANE:
                term = self.memory.load(variable.name, ()) if variable.is_size else self._index(variable.name)
                term = term if factor == 1 else builder.mul(term, I64(factor))
                total = term if total is None else builder.add(total, term)
        if total is None:
            total = constant(affine.constant, "i64")
        elif affine.constant:
            total = builder.add(total, constant(affine.constant, "i64"))
        if step := affine.coefficient(LANE.name):
            width = code.lanes.width
            return builder.add(code.wide(total), builder.mul(iota(width), constant(step, "i64", width)))
        return total

    def _compare_lanes(self, name: str, gap: Affine) -> ir.Value:
        """Only the few values near zero tell lanes apart, so the comparison fits in 32 bits."""
        code, operations, width = self.code, self.code.operations, self.code.lanes.width
        first = self.value(gap.substitute({LANE: Affine()}))
        for side, limit in (("min", _NEAR**2), ("max", -(_NEAR**2))):
            first = operations.apply(side, "i64", [first, constant(limit, "i64")])
        steps = code.builder.mul(iota(width, "i32"), constant(-gap.coefficient(LANE.name), "i32", width))
        return operations.apply(name, "i32", [code.wide(operations.cast(first, "i64", "i32")), steps])

    def _index(self, name: str) -> ir.Value:
        """An index that this function does not bind comes from the loop that calls it."""
        code = self.code
        bound = code.made.get(index(name))
        return bound or code.entry.load(code.slot(code.frame.index(name), code.entry), typ=I64)

    def _fused(self, expr: Op) -> ir.Value:
        """Of two products, the one that waits for this nest's own results is fused."""
        first, second = expr.operands
        takes_first = is_product(first) and (
            not is_product(second) or self._waits(first) > self._waits(second)
        )
        product, other = (first, second) if takes_first else (second, first)
        a, b, c = self.alike(*map(self.value, (*children(product), other)))
        if expr.name == "sub":
            a, c = (a, self.code.builder.fneg(c)) if takes_first else (self.code.builder.fneg(a), c)
        return self.code.operations.multiply_add(a, b, c)

    def _waits(self, product: Expr) -> bool:
        return any(isinstance(factor, Read) and factor.array in self.stored for factor in children(product))

    def _control_groups(self, exprs: Sequence[Expr]) -> list[list[_Control]]:
        """The loops and branches that `exprs` are sure to reach, grouped where they can be shared."""
        depths: dict[Expr, int] = {}
        groups: dict[tuple[object, ...], list[_Control]] = defaultdict(list)

        def depth(node: Expr, seen: dict[object, int]) -> int:
            if node in depths or node in self.code.made:
                return depths.get(node, 0)
            if isinstance(node, Reduce | Check) or (isinstance(node, Select) and not node.eager):
                first = (node.start, node.stop) if isinstance(node, Reduce) else (node.condition,)
                level = 1 + max(depth(part, seen) for part in first)
                kind = (Check,) if isinstance(node, Check) else (type(node), *first)
                # With several instances there are accumulators enough without sharing a loop within one.
                seen[kind] = seen.get(kind, 0) + (isinstance(node, Reduce) and len(exprs) > 4)
                groups[level, seen[kind], *kind].append(node)
            else:
                level = max((depth(child, seen) for child in children(node)), default=0)
            depths[node] = level
            return level

        for expr in exprs:
            depth(expr, {})
        return [groups[key] for key in sorted(groups, key=lambda key: key[:2])]

    def _control(self, nodes: Sequence[Expr]) -> Values:
        reductions = [node for node in nodes if isinstance(node, Reduce)]
        if reductions:
            return self.reductions.emit(reductions)
        selects = [node for node in nodes if isinstance(node, Select)]
        return self._selects(selects) if selects else self._checks([n for n in nodes if isinstance(n, Check)])

    def _selects(self, nodes: Sequence[Select]) -> Values:
        code = self.code
        (condition,) = self.values([nodes[0].condition])
        self.values(self._on_both_sides(nodes))

        def arm(taken: bool) -> Values:
            code.made[nodes[0].condition] = self.shaped_for(nodes[0].condition, constant(taken, "bool"))
            results = self.values([node.then if taken else node.otherwise for node in nodes])
            return list(map(self.shaped_for, nodes, results))

        if lanes_of(condition) == 1:
            # A branch that gives a mere constant is for the edges.
            constants = [build.literal(arm) is not None for arm in (nodes[0].then, nodes[0].otherwise)]
            usual = constants[1] if constants[0] != constants[1] else None
            return code.branch(condition, lambda: arm(True), lambda: arm(False), usual)
        unused = [ir.Constant(llvm_type(node.dtype, code.lanes.width), None) for node in nodes]
        then = code.where(condition, lambda: arm(True), unused)
        otherwise = code.where(code.builder.not_(condition), lambda: arm(False), unused)
        return [code.builder.select(condition, a, b) for a, b in zip(then, otherwise, strict=True)]

    def _on_both_sides(self, nodes: Sequence[Select]) -> list[Expr]:
        """What both branches are sure to need. Making it first keeps chains of conditions from doubling."""
        otherwise = certain((node.otherwise for node in nodes), self.code.made)
        return [part for part in certain((node.then for node in nodes), self.code.made) if part in otherwise]

    def _checks(self, nodes: Sequence[Check]) -> Values:
        for node in nodes:
            (holds,) = self.values([node.condition])
            self.code.fail_where(self.code.builder.not_(holds), node.fault, lambda: self.values(node.quoted))  # noqa: B023
        return list(map(self.shaped_for, nodes, self.values([node.value for node in nodes])))


def _is_near(gap: Affine) -> bool:
    return 0 < abs(gap.coefficient(LANE.name)) < _NEAR


def is_product(expr: Expr) -> bool:
    return isinstance(expr, Op) and expr.name == "mul" and is_float(expr.dtype)
