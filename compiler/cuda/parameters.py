"""What a kernel takes from the host: the addresses of its arrays, and its scalars by value."""

from dataclasses import dataclass

from einc.compiler.cuda.code import FAILED, Launch, Memory, expressions, statements
from einc.compiler.cuda.drafts import MEETING
from einc.compiler.ir.expressions import Check, Dim, Expr, Read, size
from einc.compiler.ir.loops import Advance, Store
from einc.compiler.ir.traversal import sizes_in, walk
from einc.runtime.signature import DType

STATUS = "#status"


@dataclass(frozen=True)
class Parameter:
    """Without a `value`, it is the address of cells of that type."""

    name: str
    dtype: DType
    value: Expr | None = None


def used_memories(kernel: Launch) -> dict[str, Memory]:
    found = list(statements(kernel.body))
    cells = [node for node in walk(*(e for s in found for e in expressions(s))) if isinstance(node, Read)]
    names = [cell.array for cell in (*cells, *(s for s in found if isinstance(s, Store | Advance)))]
    return {name: kernel.memories[name] for name in sorted(set(names) & kernel.memories.keys())}


def parameters(kernel: Launch) -> list[Parameter]:
    memories = used_memories(kernel)
    parts = [
        kernel.team.size,
        *(part for statement in statements(kernel.body) for part in expressions(statement)),
    ]
    for memory in memories.values():
        parts += (
            *memory.buffer.extents,
            *memory.buffer.position,
            *filter(None, (memory.near, memory.far, memory.spacing)),
        )
    nodes = dict.fromkeys(walk(*parts))
    found = [
        Parameter(name, memory.buffer.dtype) for name, memory in memories.items() if memory.far is not None
    ]
    found += [Parameter(STATUS, "i64")] * any(isinstance(node, Check) for node in nodes)
    found += [Parameter(MEETING, "i64")] * (kernel.team.kind == "grid")
    found += (Parameter(f"{name}#value", "i64", size(name)) for name in sizes_in(*parts))
    for node in nodes:
        if isinstance(node, Dim):
            found.append(Parameter(f"{node.input}#shape{node.axis}", "i64", node))
        elif isinstance(node, Read) and node.array not in memories and node != FAILED:
            found.append(Parameter(f"{node.array}#scalar", node.dtype, node))
    return found
