"""Rearranging cells between vectors, in steps that processors have one instruction for.

The number of lanes is a power of two.
"""

from collections.abc import Sequence

from llvmlite import ir

from einc.compiler.cpu.instructions import lanes_of, llvm_type, shuffle

# Shuffles are cheapest when they stay within blocks of this many bits, or move such blocks whole.
_BLOCK_BITS = 128


def transpose(builder: ir.IRBuilder, rows: Sequence[ir.Value]) -> list[ir.Value]:
    """The columns of n vectors of n lanes: first within each square of blocks, then of the blocks."""
    lanes, vectors = len(rows), list(rows)
    if lanes == 1:
        return vectors
    block = min(lanes, _BLOCK_BITS // _element_bits(rows[0]))
    for start in range(0, lanes, block):
        for _ in range(block.bit_length() - 1):
            vectors[start : start + block] = _zip(builder, vectors[start : start + block], block)
    for start in range(block):
        for _ in range((lanes // block).bit_length() - 1):
            vectors[start::block] = _unzip(builder, vectors[start::block], block)
    return vectors


def deinterleave(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> list[ir.Value]:
    """From k vectors that hold records of k fields one after another, a vector for each field."""
    fields, lanes = len(vectors), lanes_of(vectors[0])
    if fields == 1 or lanes == 1:
        return list(vectors)
    if fields == lanes:
        return transpose(builder, vectors)
    if fields % 2 == 0:
        halves = _unzip(builder, vectors, 1)
        even, odd = deinterleave(builder, halves[: fields // 2]), deinterleave(builder, halves[fields // 2 :])
        return [vector for pair in zip(even, odd, strict=True) for vector in pair]
    # With an odd count, a field's cells all lie in different lanes, so blends can collect them.
    by_first_field = [vectors[n] for n in sorted(range(fields), key=lambda n: n * lanes % fields)]
    return [
        shuffle(builder, vector, vector, _lanes_of_field(field, fields, lanes))
        for field, vector in enumerate(_rotate(builder, by_first_field, -1))
    ]


def interleave(builder: ir.IRBuilder, vectors: Sequence[ir.Value]) -> list[ir.Value]:
    """The inverse of `deinterleave`."""
    fields, lanes = len(vectors), lanes_of(vectors[0])
    if fields == 1 or lanes == 1:
        return list(vectors)
    if fields == lanes:
        return transpose(builder, vectors)
    if fields % 2 == 0:
        return _zip(builder, interleave(builder, vectors[::2]) + interleave(builder, vectors[1::2]), lanes)
    in_their_lanes = [
        shuffle(builder, vector, vector, map(_lanes_of_field(field, fields, lanes).index, range(lanes)))
        for field, vector in enumerate(vectors)
    ]
    by_first_field = _rotate(builder, in_their_lanes, 1)
    return [by_first_field[n * lanes % fields] for n in range(fields)]


def _element_bits(vector: ir.Value) -> int:
    element = vector.type.element
    if isinstance(element, ir.IntType):
        return max(8, int(element.width))
    return 32 if element == llvm_type("f32") else 64


def _lanes_of_field(field: int, fields: int, lanes: int) -> list[int]:
    return [(record * fields + field) % lanes for record in range(lanes)]


def _zip(builder: ir.IRBuilder, vectors: Sequence[ir.Value], block: int) -> list[ir.Value]:
    """Alternates cells from the first and second half of the vectors, within blocks of `block` lanes."""
    lanes, half = lanes_of(vectors[0]), len(vectors) // 2
    low = [lane - lane % block + lane % block // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [pick + block // 2 for pick in low]
    pairs = zip(vectors[:half], vectors[half:], strict=True)
    return [shuffle(builder, a, b, picks) for a, b in pairs for picks in (low, high)]


def _unzip(builder: ir.IRBuilder, vectors: Sequence[ir.Value], run: int) -> list[ir.Value]:
    """Every other run of `run` cells, and then the runs between those."""
    even = [lane // run * run + lane for lane in range(lanes_of(vectors[0]))]
    odd = [pick + run for pick in even]
    pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
    return [shuffle(builder, a, b, picks) for picks in (even, odd) for a, b in pairs]


def _rotate(builder: ir.IRBuilder, vectors: Sequence[ir.Value], direction: int) -> list[ir.Value]:
    """Lane l of vector n comes from vector n + direction * l, cyclically: a round of blends for each bit."""
    count, lanes, rotated = len(vectors), lanes_of(vectors[0]), list(vectors)
    for bit in range((count - 1).bit_length()):
        picks = [lane + lanes * (lane % count >> bit & 1) for lane in range(lanes)]
        others = [rotated[(n + (direction << bit)) % count] for n in range(count)]
        rotated = [shuffle(builder, a, b, picks) for a, b in zip(rotated, others, strict=True)]
    return rotated
