"""The standard library, written in einc."""

from pathlib import Path

import einc


def expose(name: str) -> dict[str, "einc.Kernel"]:
    """The kernels of the library's module `std::<name>`, for its Python module to adopt:

    globals().update(expose("signal"))
    """
    place = Path(__file__).resolve().parent.joinpath(*name.split("::"))
    file = place.with_suffix(".ein")
    kernels = vars(einc.load(file if file.is_file() else place / "mod.ein"))
    return {spelling: kernel for spelling, kernel in kernels.items() if spelling != "main"}
