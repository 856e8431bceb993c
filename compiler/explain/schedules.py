"""A variant's schedule in words."""

from collections.abc import Callable

from einc.compiler.ir.expressions import Affine, Const, Read
from einc.compiler.ir.loops import For, Store, statements
from einc.compiler.lower.variants import Variant


def working_loops(variant: Variant) -> list[For]:
    """Without those that only fill or copy, as for a base case, unless there are no others."""
    loops = [s for s in statements(variant.block) if isinstance(s, For)]

    def works(loop: For) -> bool:
        return any(
            isinstance(s, Store) and not isinstance(s.value, Const | Affine | Read)
            for s in statements(loop.body)
        )

    return list(filter(works, loops)) or loops


def description(variant: Variant, label: Callable[[str], str]) -> str:
    loops = [loop for loop in working_loops(variant) if "#" not in loop.index]
    times = dict.fromkeys(
        f"{loop.index}{' reversed' * (loop.order == 'reverse')}" for loop in loops if loop.in_order
    )
    lanes = dict.fromkeys(loop.index for loop in loops if loop.lanes > 1)
    rows = dict.fromkeys(loop.index for loop in loops if loop.lanes == 1 and loop.copies > 1)
    copied = [name.partition("#") for name in variant.buffers if name not in variant.kept and name[0] != "#"]
    copies = {
        label(array): "packed" in role for array, _, role in copied if not variant.strategy.antidiagonals
    }
    parts = [
        *([f"time along {', then '.join(times)}"] if times else []),
        *([f"lanes over {', '.join(lanes)}"] if lanes else []),
        *([f"register tiles over {', '.join(rows)}"] if rows else []),
        *(f"a linear scan along {name}" for name in dict.fromkeys(loop.index for loop in loops if loop.scan)),
        *(["lanes outermost"] if variant.strategy.lanes else []),
        *(["a section at a time"] if variant.strategy.by_sections else []),
        *(["tiled in time"] if variant.strategy.tiled_in_time else []),
        *(["by anti-diagonals"] if variant.strategy.antidiagonals else []),
        *(["work off the state in blocks of steps"] if variant.strategy.in_blocks else []),
        *(f"{name} {'packed' if packed else 'in transposed tiles'}" for name, packed in copies.items()),
        *(["each step shared out"] if variant.strategy.threads_in_a_step else []),
    ]
    return "; ".join(parts) or "one loop nest"
