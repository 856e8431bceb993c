"""The symbols that a 64-bit little-endian object file needs from outside."""

import struct

_ELF_SYMBOL_TABLE = 2
_MACH_O_SYMBOL_TABLE = 2
_MACH_O_UNDEFINED_EXTERNAL = 1


def undefined_symbols(code: bytes) -> set[str]:
    return _from_elf(code) if code.startswith(b"\x7fELF") else _from_mach_o(code)


def _from_elf(code: bytes) -> set[str]:
    start, size, count = struct.unpack_from("<Q10xHH", code, 40)
    sections = [struct.unpack_from("<4xI16xQQI", code, start + n * size) for n in range(count)]
    _, offset, length, link = next(section for section in sections if section[0] == _ELF_SYMBOL_TABLE)
    symbols = struct.iter_unpack("<I2xH16x", code[offset : offset + length])
    return {_text(code, sections[link][1] + name) for name, section in symbols if name and not section}


def _from_mach_o(code: bytes) -> set[str]:
    position = 32
    while (command := struct.unpack_from("<II", code, position))[0] != _MACH_O_SYMBOL_TABLE:
        position += command[1]
    offset, count, names = struct.unpack_from("<III", code, position + 8)
    symbols = struct.iter_unpack("<IB11x", code[offset : offset + 16 * count])
    return {
        _text(code, names + name).removeprefix("_")
        for name, kind in symbols
        if kind == _MACH_O_UNDEFINED_EXTERNAL
    }


def _text(code: bytes, start: int) -> str:
    return code[start : code.index(0, start)].decode()
