"""A PTX module, decoded into the rows of numbers that the interpreter runs."""

import ctypes
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from einc.runtime.cuda.errors import device_error
from einc.runtime.cuda.simulation.interpreter import FLAGS, OPERATIONS, Launch, problem_in

_MOST_INSTRUCTIONS = 3 * 10**10
# Modifiers that change nothing here. Any other is refused.
IGNORED = re.findall(r"\w+", "rn lo uni sync idx nc approx full ftz gl gpu L1 L2 wrap r add volatile")

_ORDERED = {
    "lt": "less",
    "le": "less equal",
    "gt": "greater",
    "ge": "greater equal",
    "eq": "equal",
    "ne": "less greater",
}
_MEANINGS = {
    **_ORDERED,
    **{f"{name}u": f"{flags} unordered" for name, flags in _ORDERED.items()},
    "num": "less equal greater",
    "nan": "unordered",
    "l": "left",
}
_SPACES = {"shared": 1, "local": 2, "param": 3, "global": 4, "const": 4}
_KINDS = {"b": 0, "u": 0, "s": 1, "f": 2}
_DECLARATION = re.compile(
    r"\.(local|param|global|const)\s+(?:\.align \d+\s+)?\.[a-z](\d+)\s+([\w$]+)"
    r"(?:\[(\d+)\])?(?:\s*=\s*\{(.*)\})?"
)
_FUNCTION = re.compile(
    r"\.(entry|func)\s+(?:\(([^)]*)\)\s*)?([\w$]+)\s*\(([^)]*)\)[^{;]*\{(.*?)\n\}\n", re.DOTALL
)


def _groups(pattern: str | re.Pattern[str], text: str) -> tuple[Any, ...]:
    found = re.search(pattern, text)
    assert found, text
    return found.groups()


class Program:
    """The one kernel of a PTX module. `widths` are the bytes of its parameters."""

    def __init__(self, ptx: str) -> None:
        ptx = re.sub(r"//.*", "", ptx)
        self.most_threads = int(_groups(r"\.maxntid (\d+)", ptx)[0])
        self._registers: dict[object, int] = {
            "_": 0,
            "%tid.x": 1,
            "%ctaid.x": 2,
            "%ntid.x": 3,
            "%nctaid.x": 4,
        }
        self._constants: dict[int, int] = {}
        self._addresses: dict[object, int] = {"shared": 0}
        self._labels: dict[object, int] = {}
        self._rows: list[list[Any]] = []
        self._lines: list[str] = []
        self._tables: list[np.ndarray] = []
        self._local_bytes, self._function, self._text = 0, "", ""
        functions = sorted(_FUNCTION.findall(ptx))
        _, _, self.name, parameters, _ = functions[0]
        self.widths = [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", parameters)]
        self._parameters = re.findall(rf"{self.name}_param_\d+", parameters)
        self._addresses.update((name, 8 * number) for number, name in enumerate(self._parameters))
        for line in re.findall(r"(?m)^\.(?:global|const).*", ptx):
            self._declare(line)
        self._signatures = {
            name: [
                (name, self._declare(each, name)) for each in filter(None, [result, *parameters.split(",")])
            ]
            for _, result, name, parameters, _ in functions[1:]
        }
        for _, _, self._function, _, body in functions:
            self._labels[self._function] = len(self._rows)
            self._decode(body)
        for row in self._rows:
            row[10] = self._labels.get(row[10], row[10])
        self._code = np.array(self._rows, np.int64)
        self._pool = np.array(list(self._constants), np.uint64)

    def run(
        self,
        geometry: tuple[int, int, int],
        values: bytes,
        regions: Sequence[tuple[int, int]],
        together: bool,
        backward: bool = False,
    ) -> None:
        """`values` holds 8 bytes for each parameter, and `regions` the start and size of each allocation.

        Blocks run one by one, unless `together`. `backward` turns the order of blocks and threads round.
        """
        blocks, threads, shared_bytes = geometry
        spans = np.array(
            [*regions, *((table.ctypes.data, table.nbytes) for table in self._tables)], np.uint64
        )
        cells = np.frombuffer(values + bytes(8), np.uint8)
        pointers = (array.ctypes.data for array in (self._code, self._pool, spans, cells))
        sizes = len(spans), len(self._registers), self._local_bytes, shared_bytes, blocks, threads
        launch = Launch(*pointers, *sizes, together, backward, _MOST_INSTRUCTIONS)
        if problem := problem_in(launch):
            message = f"the GPU's simulator stopped in {self.name}: {problem.replace('_', ' ')}"
            if problem == "too_long":
                raise device_error(message, "use smaller sizes")
            raise device_error(f"{message} at `{self._lines[launch.failed_at]}`", "this is a bug in einc")

    def values_at(self, table: int) -> bytes:
        """For `run`, from the table of the addresses of the parameters that the driver is given."""
        addresses = zip((ctypes.c_uint64 * len(self.widths)).from_address(table), self.widths, strict=True)
        return b"".join(ctypes.string_at(at, count).ljust(8, b"\0") for at, count in addresses)

    def _declare(self, text: str, function: str | None = None) -> str:
        space, bits, name, count, values = _groups(_DECLARATION, text)
        size = int(bits) // 8 * int(count or 1)
        if space in ("global", "const"):
            cells = [int(value) % 2 ** int(bits) for value in values.split(",")]
            self._tables.append(np.zeros(int(count), f"u{int(bits) // 8}"))
            self._tables[-1][: len(cells)] = cells
            self._addresses[name] = self._tables[-1].ctypes.data
        else:
            self._addresses[function, name] = self._local_bytes
            self._local_bytes += (size + 15) // 16 * 16
        return str(name)

    def _decode(self, body: str) -> None:
        for statement in re.sub(r"(?m)^([\w$]+:)", r"\1;", body).split(";"):
            text = " ".join(statement.lstrip("{} \t\n").split())
            if text.endswith(":"):
                self._labels[self._function, text[:-1]] = len(self._rows)
            elif text.startswith((".local", ".param")):
                self._declare(text, self._function)
            elif text and not text.startswith((".reg", ".pragma")):
                self._text = text
                guard, opcode, rest = _groups(r"(?:@(\S+) )?(\S+) ?(.*)", text)
                name, *parts = opcode.split(".")
                if name == "call":
                    self._call(*_groups(r"(?:\((\w+)\), )?([\w$]+), \((.*)\)", rest))
                    continue
                try:
                    self._instruction(guard, name, parts, re.findall(r"\{[^}]*\}|[^, ]+", rest))
                except ValueError:
                    message = f"the GPU's simulator does not know the instruction `{opcode}`"
                    raise device_error(message, "run this kernel on a GPU, or on the CPU") from None

    def _call(self, result: str | None, function: str, arguments: str) -> None:
        """A function's parameters are local memory, and no function calls itself."""
        names = [(self._function, name) for name in filter(None, [result, *re.findall(r"\w+", arguments)])]
        pairs = list(zip(names, self._signatures[function], strict=True))
        for own, theirs in pairs[bool(result) :]:
            self._copy(own, theirs)
        self._add("call", destinations=[self._register("return", function)], offset=function)
        for own, theirs in pairs[: bool(result)]:
            self._copy(theirs, own)

    def _copy(self, source: object, target: object) -> None:
        cells = [self._register("copy"), self._register("copy2")]
        for operation, name in (("ld", source), ("st", target)):
            self._add(operation, space=2, count=2, destinations=cells, offset=self._addresses[name])

    def _instruction(self, guard: str | None, name: str, parts: list[str], operands: list[str]) -> None:
        types = [
            (0, 1) if p == "pred" else (_KINDS[p[0]], int(p[1:]))
            for p in parts
            if re.fullmatch(r"pred|[busf]\d+", p)
        ]
        others = [
            p
            for p in parts
            if not re.fullmatch(r"pred|[busf]\d+|v[24]|warp", p) and p not in {*_SPACES, *IGNORED}
        ]
        flags = sum(1 << FLAGS.index(flag) for part in others for flag in _MEANINGS.get(part, part).split())
        fields: dict[str, Any] = {
            "guard": guard,
            "flags": flags,
            "types": types,
            "space": max((_SPACES.get(p, 0) for p in parts), default=0),
        }
        if name == "bra":
            return self._add(name, offset=(self._function, operands[0]), **fields)
        if name == "ret" and self._function != self.name:
            return self._add("return", sources=[self._register("return")], **fields)
        if name in ("bar", "prefetch", "ret", "membar"):
            operands, name = ["_", *operands], "warp" if "warp" in parts else name
        destination, *sources = operands[::-1] if name == "st" else operands
        if sources and sources[0].startswith("["):
            sources[0], _, offset = sources[0][1:-1].partition("+")
            fields["offset"] = int(offset or 0)
            fields["space"] -= "param" in parts and sources[0] not in self._parameters
        if name == "mov" and "{" in destination + sources[0]:
            name = "unpack" if "{" in destination else "pack"
        written, read = (
            [self._operand(part) for part in re.findall(r"[^{}, ]+", text)]
            for text in (destination.partition("|")[0], ",".join(sources))
        )
        count = len(read if name == "pack" else written)
        return self._add(name, count=count, destinations=written, sources=read, **fields)

    def _add(
        self,
        name: str,
        guard: str | None = None,
        flags: int = 0,
        types: Sequence[tuple[int, int]] = (),
        space: int = 0,
        count: int = 1,
        offset: object = 0,
        destinations: Sequence[int] = (),
        sources: Sequence[int] = (),
    ) -> None:
        (kind, bits), source_type = [*types, (0, 64), (0, 64)][:2]
        guarded = (self._register(guard.lstrip("!")), guard.startswith("!")) if guard else (0, 0)
        operands = *[*destinations, 0, 0, 0, 0][:4], *[*sources, *[self._constant(0)] * 4][:4]
        self._rows.append(
            [
                OPERATIONS.index(name),
                flags,
                kind,
                bits,
                *source_type,
                space,
                count,
                *guarded,
                offset,
                *operands,
            ]
        )
        self._lines.append(self._text)

    def _operand(self, text: str) -> int:
        if text[:2] in ("0f", "0F", "0d", "0D"):
            return self._constant(int(text[2:], 16))
        if text[0] in "-0123456789":
            return self._constant(int(text.rstrip("U"), 0))
        address = self._addresses.get((self._function, text), self._addresses.get(text))
        return self._register(text) if address is None else self._constant(address)

    def _register(self, name: str, function: str | None = None) -> int:
        key = name if name in self._registers else (function or self._function, name)
        return self._registers.setdefault(key, len(self._registers))

    def _constant(self, value: int) -> int:
        return ~self._constants.setdefault(value % 2**64, len(self._constants))
