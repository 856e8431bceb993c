"""One chunk as an ordinary call, in whichever library its arrays belong to."""

from typing import Any, TypeAlias

import numpy as np

from einc.calls import Call
from einc.libraries import detached, framework_of
from einc.runtime.arrays import Place
from einc.runtime.transforms import Streamed
from einc.streams.forms import empty_chunks, first_state, form_of

# The number of steps so far, and the arrays.
State: TypeAlias = tuple[Any, ...]


def advanced(call: Call, request: Streamed, state: State, closing: bool = True) -> tuple[Any, State]:
    """The result and the next state. Before the first step, the state may lack its arrays.

    Unless the chunk is `closing`, its values so far are not computed.
    """
    form = form_of(call.code, request)
    steps, *arrays = state
    values = [
        steps,
        int(closing),
        *empty_chunks(form, call.inputs),
        *(arrays or first_state(form, call.inputs)),
    ]
    ports = form.program.inputs[len(call.inputs) :]
    extra = ((v, each.dtype, Place("state", each.origin.span)) for v, each in zip(values, ports, strict=True))
    result, (steps, *arrays) = call.then(request, *extra).run()
    return result, (np.int64(on_host(steps)), *map(detached, arrays))


def on_host(array: object) -> np.ndarray:
    framework = framework_of(array)
    return framework.to_numpy(array, Place("state", None)) if framework else np.asarray(array)
