"""What `explain`, `profile` and `graph` look at."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from einc.options import Options
from einc.runtime.signature import Signature
from einc.units import Unit, compiling

if TYPE_CHECKING:
    from einc.compiler.ir.equations import Program
    from einc.compiler.pipeline import Settings


@dataclass(frozen=True)
class Subject:
    """One compilation of a kernel. `inputs` has an array for each of its ports, if arguments were given."""

    unit: Unit
    signature: Signature
    options: Options
    inputs: Sequence[np.ndarray] | None

    @contextmanager
    def compiling(self) -> Iterator[tuple["Program", "Settings"]]:
        """Its equations and settings, while the compiler may be used."""
        with compiling():
            from einc.compiler.pipeline import Settings

            yield self.unit.equations(self.signature), Settings(exact=self.options.exact)
