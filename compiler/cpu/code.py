"""The state of one LLVM function while it is written: control flow, active lanes and values already made."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from llvmlite import ir

from einc.compiler.cpu.builder import Builder
from einc.compiler.cpu.frame import Frame
from einc.compiler.cpu.instructions import constant, integers, lanes_of, llvm_type, splat
from einc.compiler.cpu.operations import Operations
from einc.compiler.cpu.processor import Processor
from einc.compiler.ir.expressions import Expr, Variable, index
from einc.compiler.ir.loops import Machine
from einc.runtime.abi import Slot
from einc.runtime.errors import Diagnostic
from einc.runtime.signature import DType

# An expression that has this index, which counts the lanes, is a vector. All others are scalars.
LANE = Variable("#lane")
I64 = ir.IntType(64)
POINTER = ir.PointerType()

Values = Sequence[ir.Value]


@dataclass(frozen=True)
class Lanes:
    """`mask` is None when all are active. `count` is set when just the first so many are."""

    width: int = 1
    mask: ir.Value | None = None
    count: ir.Value | None = None

    @property
    def are_leading(self) -> bool:
        return self.mask is None or self.count is not None


def stored_type(dtype: DType, lanes: int = 1) -> ir.Type:
    return llvm_type("u8" if dtype == "bool" else dtype, lanes)


def iota(lanes: int, dtype: DType = "i64") -> ir.Constant:
    return integers(tuple(range(lanes)), dtype)


def first_lanes(builder: ir.IRBuilder, count: ir.Value, lanes: int) -> ir.Value:
    """The mask of lanes below `count`, a small i64."""
    return builder.icmp_signed(
        "<", iota(lanes, "i32"), splat(builder, builder.trunc(count, llvm_type("i32")), lanes)
    )


def offset(builder: ir.IRBuilder, pointer: ir.Value, cells: ir.Value, cell: ir.Type) -> ir.Value:
    moved = builder.gep(pointer, [cells], source_etype=cell)
    if lanes_of(cells) > 1:
        moved.type = ir.VectorType(POINTER, lanes_of(cells))
    return moved


def smaller(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def repeat(
    builder: ir.IRBuilder,
    carried: Values,
    goes_on: Callable[[Values], ir.Value],
    step: Callable[[Values], Values],
) -> Values:
    """`while goes_on(carried): carried = step(carried)`."""
    before = builder.block
    head, body, after = (builder.append_basic_block(name) for name in ("loop", "body", "done"))
    builder.branch(head)
    builder.position_at_end(head)
    current = [builder.phi(value.type) for value in carried]
    builder.cbranch(goes_on(current), body, after)
    builder.position_at_end(body)
    for phi, first, following in zip(current, carried, step(current), strict=True):
        phi.add_incoming(first, before)
        phi.add_incoming(following, builder.block)
    builder.branch(head)
    builder.position_at_end(after)
    return current


class Code:
    """The function's first argument is the frame."""

    def __init__(self, function: ir.Function, frame: Frame, processor: Processor, machine: Machine) -> None:
        self.frame, self.processor, self.machine = frame, processor, machine
        self.frame_pointer = function.args[0]
        self.entry = Builder(function.append_basic_block("entry"))
        self.builder = Builder(function.append_basic_block("start"))
        self.entry.position_before(self.entry.branch(self.builder.block))
        self.operations = Operations(self.builder, processor, machine.exact)
        self.made: dict[Expr, ir.Value] = {}
        self.lanes = Lanes()

    def slot(self, number: int, builder: ir.IRBuilder | None = None) -> ir.Value:
        return offset(builder or self.builder, self.frame_pointer, I64(number), I64)

    def local(self, cell: ir.Type) -> ir.Value:
        pointer = self.entry.alloca(cell)
        pointer.type = POINTER
        return pointer

    @contextmanager
    def scope(self, lanes: Lanes | None = None) -> Iterator[None]:
        """Values made inside are forgotten afterwards."""
        outer = self.made, self.lanes
        self.made, self.lanes = dict(self.made), lanes or self.lanes
        yield
        self.made, self.lanes = outer

    def bind(self, name: str, value: ir.Value) -> None:
        self.made[index(name)] = value

    def wide(self, value: ir.Value) -> ir.Value:
        return value if lanes_of(value) > 1 else splat(self.builder, value, self.lanes.width)

    def active(self, condition: ir.Value) -> ir.Value:
        """The active lanes in which a vector condition holds."""
        return condition if self.lanes.mask is None else self.builder.and_(self.lanes.mask, condition)

    def any_active(self, condition: ir.Value) -> ir.Value:
        return condition if lanes_of(condition) == 1 else self.operations.any_lane(self.active(condition))

    def branch(
        self,
        condition: ir.Value,
        then: Callable[[], Values],
        otherwise: Callable[[], Values],
        usual: bool | None = None,
    ) -> Values:
        builder = self.builder
        arms = builder.append_basic_block("then"), builder.append_basic_block("else")
        joined = builder.append_basic_block("joined")
        jump = builder.cbranch(condition, *arms)
        if usual is not None:
            jump.set_weights([9, 1] if usual else [1, 9])
        results = []
        for block, arm in zip(arms, (then, otherwise), strict=True):
            builder.position_at_end(block)
            with self.scope():
                results.append((arm(), builder.block))
            builder.branch(joined)
        builder.position_at_end(joined)
        merged = [builder.phi(value.type) for value in results[0][0]]
        for values, block in results:
            for phi, value in zip(merged, values, strict=True):
                phi.add_incoming(value, block)
        return merged

    def where(self, condition: ir.Value, then: Callable[[], Values], skipped: Values = ()) -> Values:
        """Runs `then` on the lanes where a condition holds, and not at all when there are none."""
        if lanes_of(condition) == 1:
            return self.branch(condition, then, lambda: skipped)
        mask = self.active(condition)

        def masked() -> Values:
            self.lanes = Lanes(self.lanes.width, mask)
            return then()

        return self.branch(self.operations.any_lane(mask), masked, lambda: skipped)

    def fail_where(self, failing: ir.Value, fault: Diagnostic, quoted: Callable[[], Values]) -> None:
        """Ends the function with a fault. That of the first thread to fail, in its first such lane."""
        builder = self.builder
        with builder.if_then(self.any_active(failing), likely=False), self.scope():
            if lanes_of(failing) > 1:
                self.lanes = replace(self.lanes, mask=self.active(failing), count=None)
            values = [self._of_first_lane(value) for value in quoted()]
            swap = builder.cmpxchg(
                self.typed_slot(Slot.FAULT), I64(0), I64(self.frame.fault(fault)), "monotonic"
            )
            with builder.if_then(builder.extract_value(swap, 1)):
                for number, value in enumerate(values):
                    builder.store(value, self.slot(Slot.FAULT_VALUES + number))
            builder.ret_void()

    def typed_slot(self, number: int) -> ir.Value:
        """For llvmlite's atomic instructions, which ask a pointer what it points to."""
        pointer = self.slot(number)
        pointer.type = I64.as_pointer()
        return pointer

    def _of_first_lane(self, value: ir.Value) -> ir.Value:
        width = lanes_of(value)
        if width == 1:
            return value
        numbers = iota(width, "i32")
        if self.lanes.mask is not None:
            numbers = self.builder.select(self.lanes.mask, numbers, constant(width, "i32", width))
        return self.builder.extract_element(value, self.operations.horizontal("min", "i32", numbers))
