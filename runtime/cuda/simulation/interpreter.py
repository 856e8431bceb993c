"""Builds interpreter.c, and gives it the names that both sides number alike."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from einc.runtime.cuda.errors import device_error

OPERATIONS = re.findall(
    r"\w+",
    """mov pack unpack selp cvt cvta bra call return ret membar prefetch bar warp shfl ld st atom add addc sub
    subc mul mad madc fma div rem min max abs neg and or xor not shl shr shf clz bfe bfi prmt setp sqrt rsqrt
    rcp ex2 lg2 copysign dp2a dp4a""",
)
FLAGS = re.findall(
    r"\w+", "less equal greater unordered rz rm rp rni rzi rmi rpi sat hi wide cc left to acquire cas"
)
PROBLEMS = ["fine", "bad_address", "bad_mask", "deadlock", "too_long"]

_FIELDS = """code constants regions parameters region_count registers local_bytes shared_bytes blocks threads
together backward budget failed_at address"""


class Launch(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in _FIELDS.split())


def problem_in(launch: Launch) -> str | None:
    """Runs it."""
    number: int = _library().simulate(ctypes.byref(launch))
    return PROBLEMS[number] if number else None


@cache
def _library() -> ctypes.CDLL:
    names = {"OPERATIONS": OPERATIONS, "FLAGS": FLAGS, "PROBLEMS": PROBLEMS}
    definitions = [f"-D{name}={','.join(values).upper()}" for name, values in names.items()]
    options = ["-O2", "-shared", "-fPIC", "-frounding-math", "-ffp-contract=off"]
    with tempfile.TemporaryDirectory() as folder:
        built, source = Path(folder) / "interpreter.so", Path(__file__).with_suffix(".c")
        try:
            subprocess.run(["cc", *options, *definitions, source, "-o", built, "-lm"], check=True)
            return ctypes.CDLL(str(built))
        except (OSError, subprocess.CalledProcessError):
            raise device_error(
                "the GPU's simulator could not be built", "it needs a C compiler, `cc`"
            ) from None
