"""What the compiler says of a kernel's streaming form, and the sizes of its arrays before anything runs."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import networkx as nx
import numpy as np

from einc.calls import Argument, Code
from einc.compiler.ir.equations import Program
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.expressions import Expr
from einc.compiler.ir.traversal import reads, sizes_in
from einc.compiler.transform.editing import uses
from einc.compiler.transform.stream import StreamForm, stream_form
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import AllocationError, Diagnostic
from einc.runtime.transforms import Streamed
from einc.units import compiling

_REMEMBERED = 32


@lru_cache(_REMEMBERED)
def program_of(code: Code) -> Program:
    return code.unit.equations(code.signature)


@lru_cache(_REMEMBERED)
def form_of(code: Code, request: Streamed) -> StreamForm:
    with compiling():
        return stream_form(program_of(code), request)


@lru_cache(_REMEMBERED)
def has_work_to_do_once(code: Code, request: Streamed) -> bool:
    with compiling():
        return form_of(code, request).split(request.fixed).once is not None


def inputs_behind(program: Program, exprs: Iterable[Expr]) -> set[int]:
    """The inputs whose cells, and not only whose shapes, some expressions depend on."""
    roots, graph = list(exprs), uses(program)
    names = {*sizes_in(*roots), *(read.array for read in reads(*roots))}
    names = names.union(*(nx.ancestors(graph, name) for name in names))
    return {number for number, given in enumerate(program.inputs) if given.name in names}


def sizes_for(program: Program, inputs: Sequence[Argument | np.ndarray | int], read: set[int]) -> Evaluator:
    """Evaluates sizes. Of the inputs, it looks at the cells of only those in `read`."""

    def value(number: int, given: Argument | np.ndarray | int) -> np.ndarray | int:
        if not isinstance(given, Argument):
            return given
        return given.inspected() if number in read else given.blank()

    missing = [0] * (len(program.inputs) - len(inputs))
    return Evaluator(program, [*(value(*each) for each in enumerate(inputs)), *missing])


def empty_chunks(form: StreamForm, inputs: Sequence[Argument]) -> list[np.ndarray]:
    """One for each streamed input."""
    return [
        np.empty(with_length(inputs[number].array.shape, axis, 0), NUMPY_TYPES[inputs[number].dtype])
        for number, axis in form.axes.items()
    ]


def with_length(shape: Sequence[int], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


def state_shapes(form: StreamForm, inputs: Sequence[Argument]) -> list[tuple[int, ...]]:
    """A size that is negative is left for the kernel's own checks to refuse."""
    shapes = [given.shape for given in form.state_inputs]
    read = inputs_behind(form.program, (length for shape in shapes for length in shape))
    sizes = sizes_for(form.program, [*inputs, 0, 0, *empty_chunks(form, inputs)], read)
    return [tuple(max(int(sizes.value(length)), 0) for length in shape) for shape in shapes]


def first_state(form: StreamForm, inputs: Sequence[Argument]) -> tuple[np.ndarray, ...]:
    """Arrays of the right shapes. Before its first step a stream does not read them."""
    state = []
    for given, shape in zip(form.state_inputs, state_shapes(form, inputs), strict=True):
        try:
            state.append(np.zeros(shape, NUMPY_TYPES[given.dtype]))
        except (MemoryError, ValueError):
            message = f"there is no memory for the past that a stream keeps of this, of shape {shape}"
            raise AllocationError(Diagnostic("limit", message, given.origin.span)) from None
    return tuple(state)
