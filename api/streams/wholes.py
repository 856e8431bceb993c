"""A call whose arrays are too large to hold, and the shapes of its results and of their pieces."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from einc.calls import Argument, Call
from einc.compiler.ir.evaluator import Evaluator
from einc.compiler.ir.expressions import Expr
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import EincError
from einc.runtime.structures import leaves
from einc.runtime.transforms import Streamed
from einc.streams.forms import empty_chunks, form_of, inputs_behind, program_of, sizes_for, with_length

# Sizes are found by an interpreter, so only from arrays that are small.
_FEW_CELLS = 4096


class Whole:
    """`outputs` holds the number of each array of the result. In `shapes`, a length that needs data is None.

    Making it raises whatever error the sizes show.
    """

    def __init__(self, call: Call) -> None:
        self.call, self.program = call, program_of(call.code)
        self.outputs: list[int] = leaves(self.program.result)
        self.small = {
            number
            for number, argument in enumerate(call.inputs)
            if isinstance(argument.array, np.ndarray) and argument.array.size <= _FEW_CELLS
        }
        self._sizes = sizes_for(self.program, call.inputs, self.small)
        for check in self.program.checks:
            self._known(check)
        arrays = [self.program.arrays[self.program.outputs[number]] for number in self.outputs]
        self.dtypes = [NUMPY_TYPES[array.dtype] for array in arrays]
        self.shapes = [tuple(map(self._known, array.shape)) for array in arrays]

    def length(self, request: Streamed) -> int:
        """The number of steps."""
        form = form_of(self.call.code, request)
        inputs = self.call.inputs
        lengths = [inputs[number].array.shape[axis] for number, axis in form.axes.items()]
        if form.counter is not None and not request.measured:
            lengths.insert(0, int(inputs[form.counter].on_host()))
        for number, axis in form.axes.items():
            if (own := inputs[number].array.shape[axis]) != lengths[0]:
                problem = f"has {own} steps, but the stream has {lengths[0]}"
                raise inputs[number].place.refusal(problem, code="shape-mismatch")
        return lengths[0]

    def piece_lengths(self, request: Streamed, chunks: Sequence[int]) -> list[list[int] | None] | None:
        """For each result that has the axis, its length in each chunk. None if they do not add up."""
        form = form_of(self.call.code, request)
        axes = [form.pieces[number] for number in self.outputs]
        shapes = [form.program.arrays[form.program.outputs[number]].shape for number in self.outputs]
        plain = [form.program.inputs[number].shape[axis] for number, axis in form.axes.items()]
        found: list[list[int] | None] = []
        for axis, shape, whole in zip(axes, shapes, self.shapes, strict=True):
            if axis is None or shape[axis] in plain:
                found.append(None if axis is None else list(chunks))
            elif whole[axis] is None:
                return None
            else:
                starts = accumulate(chunks, initial=0)
                sizes = (self._of_a_chunk(request, *span) for span in zip(starts, chunks, strict=False))
                found.append([int(each.value(shape[axis])) for each in sizes])
            if axis is not None and sum(found[-1] or ()) != whole[axis]:
                return None
        return found

    def accepts(self, request: Streamed, length: int) -> bool:
        """Whether the sizes show that the kernel itself can be called on so many steps."""
        if not inputs_behind(self.program, self.program.checks) <= self.small:
            return False
        try:
            sizes_for(self.program, self._shortened(request, length), self.small).check_sizes()
        except EincError:
            return False
        return True

    def _of_a_chunk(self, request: Streamed, start: int, length: int) -> Evaluator:
        form = form_of(self.call.code, request)
        inputs = [*self._shortened(request, length), start, 1, *empty_chunks(form, self.call.inputs)]
        return sizes_for(form.program, inputs, self.small)

    def _shortened(self, request: Streamed, length: int) -> list[Argument | np.ndarray | int]:
        form = form_of(self.call.code, request)
        inputs: list[Argument | np.ndarray | int] = list(self.call.inputs)
        for number, axis in form.axes.items():
            given = self.call.inputs[number]
            inputs[number] = given.blank(with_length(given.array.shape, axis, length))
        if form.counter is not None:
            inputs[form.counter] = length
        return inputs

    def _known(self, expr: Expr) -> int | None:
        return int(self._sizes.value(expr)) if inputs_behind(self.program, [expr]) <= self.small else None
