"""What einc makes of a mutant. Anything but a kernel or a clear error is an exception."""

import re
import time
import warnings

from einc.checking import waits_for_a_call
from einc.kernels import Kernel
from einc.options import Options
from einc.runtime.errors import EincError
from einc.runtime.signature import Source
from einc.units import Unit

# Many times what the largest kernel takes, so that only a runaway is caught.
_MOST_SECONDS = 60
_INTERNALS = re.compile(
    r"\b(lark|isl|islpy|numba|llvm|networkx|Traceback|Affine|NoneType)\b|object at 0x|\{\d\}", re.I
)


def outcome(mutant, compiles=False):
    """The error's code, "kernel", or "waits" for one that needs a function before it can be judged."""
    start = time.process_time()
    try:
        with warnings.catch_warnings(action="ignore"):
            found = _built(mutant, compiles)
    except EincError as raised:
        found, fault = raised.code, raised.diagnostic
        assert fault.span, f"no line is named in {raised}"
        assert not _INTERNALS.search(f"{fault.message} {fault.label} {fault.help}"), str(raised)
    assert time.process_time() - start < _MOST_SECONDS
    return found


def _built(mutant, compiles):
    unit = Unit(Source(mutant.text, str(mutant.file)))
    declaration = unit.declarations.get(mutant.kernel)
    if declaration is None or waits_for_a_call(declaration):
        return "waits"
    kernel = Kernel(unit, mutant.kernel, Options())
    kernel.source() if compiles else (str(kernel.explain()), kernel.graph().to_dot())
    return "kernel"
