"""llvmlite's builder, several times faster for the instructions that kernels are made of.

llvmlite makes each instruction a node of a cyclic graph, and prints it later. Here it is a line of text at
once. The rarer instructions are llvmlite's own, and take these as operands.
"""

from collections.abc import Callable, Sequence

from llvmlite import ir

_BOOL = ir.IntType(1)
_VOID = ir.VoidType()
_RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


class _Result:
    """The value of an instruction, with the part of `ir.Value` that others use."""

    __slots__ = ("_reference", "type")

    def __init__(self, kind: ir.Type, reference: str) -> None:
        self.type, self._reference = kind, reference

    def get_reference(self) -> str:
        return self._reference


def _line(builder: ir.IRBuilder, kind: ir.Type, text: str) -> ir.Value:
    block = builder._block
    # A block's name is unique in its function, and the block only grows.
    reference = f"%{block.name}-{len(block.instructions)}"
    block.instructions.insert(builder._anchor, text if type(kind) is ir.VoidType else f"{reference} = {text}")
    builder._anchor += 1
    return _Result(kind, reference)


def _typed(value: ir.Value) -> str:
    return f"{value.type} {value.get_reference()}"


def _arithmetic(opcode: str) -> Callable[..., ir.Value]:
    def emit(
        self: ir.IRBuilder, lhs: ir.Value, rhs: ir.Value, name: str = "", flags: Sequence[str] = ()
    ) -> ir.Value:
        words = " ".join((opcode, *flags)) if flags else opcode
        return _line(self, lhs.type, f"{words} {lhs.type} {lhs.get_reference()}, {rhs.get_reference()}")

    return emit


def _comparison(sign: str) -> Callable[..., ir.Value]:
    def emit(self: ir.IRBuilder, relation: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
        test = ("" if relation in ("==", "!=") else sign) + _RELATIONS[relation]
        kind = ir.VectorType(_BOOL, lhs.type.count) if isinstance(lhs.type, ir.VectorType) else _BOOL
        return _line(self, kind, f"icmp {test} {lhs.type} {lhs.get_reference()}, {rhs.get_reference()}")

    return emit


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """It names no values, and checks no types: LLVM does when it reads the text."""

    add, sub, mul = map(_arithmetic, ("add", "sub", "mul"))
    fadd, fsub, fmul, fdiv = map(_arithmetic, ("fadd", "fsub", "fmul", "fdiv"))
    and_, or_, xor, shl, lshr, ashr = map(_arithmetic, ("and", "or", "xor", "shl", "lshr", "ashr"))
    icmp_signed, icmp_unsigned = _comparison("s"), _comparison("u")

    def select(self, cond: ir.Value, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
        return _line(self, lhs.type, f"select {_typed(cond)}, {_typed(lhs)}, {_typed(rhs)}")

    def gep(
        self, ptr: ir.Value, indices: Sequence[ir.Value], inbounds: bool = False, source_etype: ir.Type = None
    ) -> ir.Value:
        if source_etype is None or inbounds:
            return super().gep(ptr, indices, inbounds, source_etype=source_etype)
        places = ", ".join(map(_typed, indices))
        return _line(self, ptr.type, f"getelementptr {source_etype}, {_typed(ptr)}, {places}")

    def load(self, ptr: ir.Value, align: int | None = None, typ: ir.Type | None = None) -> ir.Value:
        if typ is None:
            return super().load(ptr, align=align)
        return _line(self, typ, f"load {typ}, ptr {ptr.get_reference()}{_aligned(align)}")

    def store(self, value: ir.Value, ptr: ir.Value, align: int | None = None) -> ir.Value:
        return _line(self, _VOID, f"store {_typed(value)}, ptr {ptr.get_reference()}{_aligned(align)}")

    def call(self, fn: ir.Value, args: Sequence[ir.Value]) -> ir.Value:
        kind = fn.type.pointee.return_type
        return _line(self, kind, f"call {kind} {fn.get_reference()}({', '.join(map(_typed, args))})")

    def insert_element(self, vector: ir.Value, value: ir.Value, idx: ir.Value) -> ir.Value:
        return _line(self, vector.type, f"insertelement {_typed(vector)}, {_typed(value)}, {_typed(idx)}")

    def shuffle_vector(self, vector1: ir.Value, vector2: ir.Value, mask: ir.Constant) -> ir.Value:
        kind = ir.VectorType(vector1.type.element, mask.type.count)
        return _line(self, kind, f"shufflevector {_typed(vector1)}, {_typed(vector2)}, {_typed(mask)}")


def _aligned(align: int | None) -> str:
    return f", align {align}" if align else ""
