"""Writes small native functions in which every value, addresses included, is a 64-bit word."""

from contextlib import AbstractContextManager

from llvmlite import ir

from einc.compiler.cpu.instructions import rounds_while

WORD = ir.IntType(64)


class WordFunction:
    """A function from words to a word, with the builder at its start."""

    def __init__(self, module: ir.Module, name: str, arity: int) -> None:
        self.memcpy = ir.Function(module, ir.FunctionType(WORD, [WORD] * 3), "memcpy")
        self.function = ir.Function(module, ir.FunctionType(WORD, [WORD] * arity), name)
        self.builder = ir.IRBuilder(self.function.append_basic_block())

    def call(self, address: ir.Value, result: ir.Type, *words: ir.Value | int) -> ir.Value:
        function = self.builder.inttoptr(address, ir.FunctionType(result, [WORD] * len(words)).as_pointer())
        return self.builder.call(function, [_word(word) for word in words])

    def copy(self, target: ir.Value, source: ir.Value, words: ir.Value) -> None:
        self.builder.call(self.memcpy, [target, source, self.bytes_of(words)])

    def compare(self, relation: str, left: ir.Value, right: ir.Value | int) -> ir.Value:
        return self.builder.icmp_signed(relation, left, _word(right))

    def reserve(self, words: ir.Value | int) -> ir.Value:
        space = self.builder.alloca(WORD, size=_word(words))
        space.align = 64
        return self.builder.ptrtoint(space, WORD)

    def bytes_of(self, words: ir.Value | int) -> ir.Value:
        return self.builder.mul(_word(words), WORD(8))

    def at(self, base: ir.Value, index: ir.Value | int) -> ir.Value:
        return self.builder.add(base, self.bytes_of(index))

    def row(self, base: ir.Value, index: ir.Value, width: int) -> ir.Value:
        return self.at(base, self.builder.mul(index, WORD(width)))

    def load(self, base: ir.Value, index: ir.Value | int) -> ir.Value:
        return self.builder.load(self.builder.inttoptr(self.at(base, index), WORD.as_pointer()))

    def store(self, value: ir.Value | int, base: ir.Value, index: ir.Value | int) -> None:
        self.builder.store(_word(value), self.builder.inttoptr(self.at(base, index), WORD.as_pointer()))

    def loop(self, count: ir.Value) -> AbstractContextManager[ir.Value]:
        return rounds_while(self.builder, lambda index: self.compare("<", index, count))


def _word(value: ir.Value | int) -> ir.Value:
    return WORD(int(value)) if isinstance(value, int) else value
