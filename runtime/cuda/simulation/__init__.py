"""Runs PTX on the CPU, so that the code that a GPU would be given can be tried without one.

Numba's own simulator runs Python source. It has no shuffles, and hides both f64 and missing barriers. The
variable that turns it on turns this one on too.
"""

import os

SWITCH = "NUMBA_ENABLE_CUDASIM"


def is_wanted() -> bool:
    return os.environ.get(SWITCH, "0").strip() not in ("", "0")
