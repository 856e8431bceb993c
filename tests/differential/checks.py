"""What a generated program can be held to. Each check gives the set of what it reached."""

import zlib
from dataclasses import replace
from functools import partial
from random import Random

from tests.differential.backward import check_backward
from tests.differential.compare import _blaming, check_analysis, check_compiled
from tests.differential.transformed import check_batches, check_derivatives


def _streams(case, compiled):
    from tests.streams.generated import check_compiled_streams, check_streams

    random = Random(zlib.crc32(case.source().encode()))
    with _blaming("stream", case):
        if compiled:
            return {"a stream"} if check_compiled_streams(case, random) else set()
        return set(check_streams(case, random))


def _cuda(case):
    from tests.cuda.generated import check_on_cuda

    return check_on_cuda(replace(case, builds=case.builds[-1:]))


def _cuda_gradients(case):
    from tests.cuda.generated import check_gradient_on_cuda

    return check_gradient_on_cuda(case)


# Each without machine code, and with it.
CHECKS = {
    "values": (check_analysis, check_compiled),
    "derivatives": (check_derivatives, partial(check_derivatives, compiled=True)),
    "backward": (None, check_backward),
    "batches": (check_batches, partial(check_batches, compiled=True)),
    "streams": (partial(_streams, compiled=False), partial(_streams, compiled=True)),
    "cuda": (None, _cuda),
    "cuda-gradients": (None, _cuda_gradients),
}
