"""Sums across the lanes of several vectors at once."""

from collections.abc import Sequence

from llvmlite import ir

from einc.compiler.cpu.instructions import constant, lanes_of, shuffle
from einc.compiler.cpu.operations import Operations
from einc.runtime.signature import DType


def sums_across(operations: Operations, dtype: DType, vectors: Sequence[ir.Value]) -> list[ir.Value]:
    """Each round halves the lanes of every sum, and puts two vectors in one.

    The lanes pair up as in `Operations.horizontal`, so a sum does not depend on which others are beside it.
    """
    builder, width, count = operations.builder, lanes_of(vectors[0]), len(vectors)
    left = list(vectors)
    while width > 1:
        width //= 2
        pairs = [left[number : number + 2] for number in range(0, len(left), 2)]
        total = lanes_of(left[0]) * min(len(left), 2)
        if total == 2:
            return [operations.horizontal("add", dtype, left[0])]
        first = [lane for lane in range(total) if lane // width % 2 == 0]
        halves = (first, [lane + width for lane in first])
        left = [
            operations.apply("add", dtype, [shuffle(builder, pair[0], pair[-1], picks) for picks in halves])
            for pair in pairs
        ]
    lanes = lanes_of(left[0])
    return [builder.extract_element(left[n // lanes], constant(n % lanes, "i32")) for n in range(count)]
