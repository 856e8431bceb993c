"""Expressions as LLVM IR.

Only the branch that is taken reads memory. A check that fails reports its fault and abandons the expression,
which then gives zero: the thread must go on, since its team waits for it, but no access relies on the check.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from llvmlite import ir

from einc.compiler.cuda.code import FAILED
from einc.compiler.cuda.collectives import Collectives, Values
from einc.compiler.cuda.instructions import BIT, I64, Instructions, Unrolling, constant, llvm_type
from einc.compiler.cuda.memory import Memories
from einc.compiler.cuda.sums import always_needed, is_long, is_shared
from einc.compiler.ir import build
from einc.compiler.ir.expressions import Affine, Check, Const, Dim, Expr, Op, Read, Reduce, Select, size
from einc.compiler.ir.operators import OPERATORS, is_float
from einc.compiler.ir.traversal import children, free_indices, walk
from einc.runtime.errors import Diagnostic

# Branches that read nothing and cost no more than this are both computed.
_CHEAP = 48
_COMBINERS = {"sum": "add", "prod": "mul", "any": "bitor", "all": "bitand"}


class Evaluation:
    """`given` holds the scalars that are parameters, and `indices` those in scope."""

    def __init__(
        self,
        code: Instructions,
        team: Collectives,
        memories: Memories,
        given: Mapping[Expr, ir.Value],
        status: ir.Value | None,
        faults: dict[Diagnostic, int],
    ) -> None:
        self.code, self.builder, self.team, self.memories = code, code.builder, team, memories
        self.given, self.status, self.faults = given, status, faults
        self.indices: dict[str, ir.Value] = {}
        self._failed = code.variable(BIT, BIT(0))
        self._known: dict[Expr, ir.Value] = {}
        self._way_out: ir.Block | None = None
        # The rank of this thread, while its team shares the terms of reductions.
        self._rank: ir.Value | None = None

    def value(self, expr: Expr, rank: ir.Value | None = None) -> ir.Value:
        self._known, self._rank = {}, rank
        if self.status is None or not any(isinstance(node, Check) for node in walk(expr)):
            return self._whole(expr)
        result = self.code.variable(llvm_type(expr.dtype), constant(0, expr.dtype))
        with self._abandonable():
            self.builder.store(self._whole(expr), result)
        return self.builder.load(result)

    @contextmanager
    def _abandonable(self) -> Iterator[None]:
        outer, self._way_out = self._way_out, self.builder.append_basic_block("end")
        yield
        self.builder.branch(self._way_out)
        self.builder.position_at_end(self._way_out)
        self._way_out = outer

    def _whole(self, root: Expr) -> ir.Value:
        """What is needed anyway comes first, so that no branch computes it for itself."""
        if root not in self._known and not isinstance(root, Affine | Const):
            needed = set(always_needed(root))
            for node in self._pending(root):
                if node in needed:
                    self._node(node)
        return self._node(root)

    def _pending(self, *roots: Expr) -> list[Expr]:
        """The nodes that have no value yet, children first."""
        found: dict[Expr, None] = {}

        def visit(node: Expr) -> None:
            if node not in found and node not in self._known:
                for child in children(node):
                    visit(child)
                found[node] = None

        for root in roots:
            visit(root)
        return list(found)

    def _aside(self, compute: Callable[[], ir.Value]) -> ir.Value:
        """For code that does not always run."""
        outer, self._known = self._known, dict(self._known)
        result = compute()
        self._known = outer
        return result

    def _node(self, node: Expr) -> ir.Value:
        if node not in self._known:
            value = self._computed(node)
            self._known[node] = value
        return self._known[node]

    def _computed(self, node: Expr) -> ir.Value:
        builder = self.builder
        match node:
            case Affine(terms, offset):
                total = constant(offset, "i64")
                for number, (variable, factor) in enumerate(terms):
                    term = (
                        self.given[size(variable.name)] if variable.is_size else self.indices[variable.name]
                    )
                    term = term if factor == 1 else builder.mul(term, I64(factor))
                    total = builder.add(total, term) if number or offset else term
                return total
            case Const(value, dtype):
                return constant(value, dtype)
            case Dim():
                return self.given[node]
            case Read() if node == FAILED:
                return builder.load(self._failed)
            case Read():
                return self.given.get(node) or self.memories.load(node, self._whole)
            case Op("cast", (operand,), dtype):
                return self.code.cast(self._node(operand), operand.dtype, dtype)
            case Op(name, operands):
                return self.code.apply(name, operands[0].dtype, *map(self._node, operands))
            case Select():
                return self._select(node)
            case Reduce():
                return self._reduce(node)
            case Check():
                return self._check(node)

    def _select(self, node: Select) -> ir.Value:
        condition = self._node(node.condition)
        common = set(always_needed(node.then)).intersection(always_needed(node.otherwise))
        for part in self._pending(node.then):
            if part in common:
                self._node(part)
        if self._is_harmless(self._pending(node.then, node.otherwise)):
            return self.builder.select(condition, self._whole(node.then), self._whole(node.otherwise))
        return self.code.either(
            condition,
            lambda: self._aside(lambda: self._whole(node.then)),
            lambda: self._aside(lambda: self._whole(node.otherwise)),
        )

    def _is_harmless(self, nodes: list[Expr]) -> bool:
        """Nested branches count as cheap, since each would have its own copy of what they share."""
        for node in nodes:
            if isinstance(node, Reduce | Check) or (
                isinstance(node, Read) and not self.memories.is_at_hand(node)
            ):
                return False
        cost = sum(
            OPERATORS[node.name].cost for node in nodes if isinstance(node, Op) and node.name != "cast"
        )
        return cost <= _CHEAP or any(isinstance(node, Select) for node in nodes)

    def _check(self, node: Check) -> ir.Value:
        builder, status = self.builder, self.status
        with builder.if_then(builder.not_(self._node(node.condition)), likely=False):
            quoted = [self._aside(lambda each=each: self._whole(each)) for each in node.quoted]  # type: ignore[misc]
            number = I64(self.faults.setdefault(node.fault, len(self.faults) + 1))
            exchanged = builder.cmpxchg(status, I64(0), number, "monotonic", "monotonic")
            with builder.if_then(builder.extract_value(exchanged, 1)):
                for offset, value in enumerate(quoted, start=1):
                    builder.store(value, builder.gep(status, [I64(offset)]))
            builder.store(BIT(1), self._failed)
            builder.branch(self._way_out)
        return self._whole(node.value)

    def _reduce(self, node: Reduce) -> ir.Value:
        builder, code, rank = self.builder, self.code, self._rank
        start, stop = self._node(node.start), self._node(node.stop)
        is_joint = rank is not None and is_shared(node, code.exact)
        identity = self._node(build.identity(node.reducer, node.body.dtype))
        finds = node.reducer.startswith("arg")
        nothing = [identity, builder.sub(start, I64(1))] if finds else [identity]
        slots = [code.variable(value.type, value) for value in nothing]

        def combine(a: Values, b: Values) -> Values:
            if finds:
                wins = self._wins(node, b, a, start)
                return [builder.select(wins, new, old) for new, old in zip(b, a, strict=True)]
            return [code.apply(_COMBINERS.get(node.reducer, node.reducer), node.body.dtype, a[0], b[0])]

        def add_term(position: ir.Value) -> ir.Value:
            self.indices = {**indices, node.index: position}
            with self._abandonable() if is_joint else code.when(BIT(1)), code.when(self._whole(node.where)):
                term = [self._whole(node.body), position][: len(slots)]
                for slot, value in zip(
                    slots, combine([builder.load(slot) for slot in slots], term), strict=True
                ):
                    builder.store(value, slot)
            return builder.add(position, self.team.size if is_joint else I64(1))

        indices, known = self.indices, self._known
        self._known = {
            other: value for other, value in known.items() if node.index not in free_indices(other)
        }
        self._rank = None if is_joint else rank
        first = builder.add(start, rank) if is_joint else start
        is_small = not is_long(node) and sum(isinstance(part, Reduce) for part in walk(node)) <= 2
        unrolling: Unrolling = "full" if is_small and self._rank is None else None
        code.loop(first, lambda position: builder.icmp_signed("<", position, stop), add_term, unrolling)
        self.indices, self._known, self._rank = indices, known, rank
        totals: Values = [builder.load(slot) for slot in slots]
        return (self.team.combined(totals, combine, nothing) if is_joint else totals)[-1]

    def _wins(self, node: Reduce, new: Values, old: Values, start: ir.Value) -> ir.Value:
        """Whether one value and position beat another. A position before the start stands for none."""
        builder, dtype = self.builder, node.body.dtype

        def beats(a: ir.Value, b: ir.Value) -> ir.Value:
            better = self.code.apply("lt", dtype, *((b, a) if node.reducer == "argmax" else (a, b)))
            if not is_float(dtype):
                return better
            is_nan, other_is_nan = (self.code.apply("isnan", dtype, value) for value in (a, b))
            return builder.or_(better, builder.and_(is_nan, builder.not_(other_is_nan)))

        earlier = builder.and_(builder.not_(beats(old[0], new[0])), builder.icmp_signed("<", new[1], old[1]))
        preferred = builder.or_(
            builder.or_(beats(new[0], old[0]), earlier), builder.icmp_signed("<", old[1], start)
        )
        return builder.and_(preferred, builder.icmp_signed(">=", new[1], start))
