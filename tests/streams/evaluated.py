"""Runs the chunk program through the evaluator, which needs no compile."""

from itertools import pairwise

import numpy as np

from einc.compiler.ir.evaluator import Evaluator, evaluate
from einc.compiler.ir.verifier import verify
from einc.compiler.transform.stream import stream_form
from einc.runtime.structures import leaves


class EvaluatedStream:
    """`inputs` are those of one call on the whole sequence."""

    def __init__(self, program, inputs, request):
        self.form = form = stream_form(program, request)
        verify(form.program)
        self.parts = form.split(request.fixed)
        for part in filter(None, (self.parts.once, self.parts.rest)):
            verify(part)
        self.whole, self.inputs = program, [np.asarray(each) for each in inputs]
        lengths = [self.inputs[number].shape[axis] for number, axis in form.axes.items()]
        self.length = lengths[0] if lengths else int(self.inputs[form.counter])
        empty = self.between(0, 0)
        self.likes = [empty[number] for number in form.axes]
        sizes = Evaluator(form.program, [*empty, 0, 1, *self.likes, *[0] * len(form.state)])
        # A new stream must never look at its state.
        self.state = [
            0,
            *(np.full([int(sizes.value(n)) for n in each.shape], 77) for each in form.state_inputs),
        ]

    def between(self, start, stop):
        chunk = list(self.inputs)
        for number, axis in self.form.axes.items():
            chunk[number] = np.take(chunk[number], range(start, stop), axis)
        if self.form.counter is not None:
            chunk[self.form.counter] = stop - start
        return chunk

    def step(self, start, stop, closing=True):
        """The outputs of the kernel, by number."""
        inputs = [*self.between(start, stop), self.state[0], closing, *self.likes, *self.state[1:]]
        inputs += evaluate(self.parts.once, inputs, analysed=True) if self.parts.once else ()
        run = Evaluator(self.parts.rest, [*inputs, 0], analysed=True)
        _, state = run.result()
        self.state = list(state)
        return [run.array(name) for name in self.parts.rest.outputs[: len(self.form.pieces)]]

    def in_chunks(self, cuts, every_closing=False):
        """The result, put together from the chunks between the cuts."""
        ends = [0, *sorted(min(cut, self.length) for cut in cuts), self.length]
        last = len(ends) - 2
        calls = [self.step(a, b, every_closing or n == last) for n, (a, b) in enumerate(pairwise(ends))]
        outputs = [
            pieces[-1] if axis is None else np.concatenate(pieces, axis)
            for axis, pieces in zip(self.form.pieces, zip(*calls, strict=True), strict=True)
        ]
        return [outputs[number] for number in leaves(self.whole.result)]
