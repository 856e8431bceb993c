"""`python -m benchmarks.scaling`: how compile time grows with a program, and how soon a limit is met."""

import os
import resource
import time
import warnings
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import einc
from benchmarks.large_programs import SHAPES
from benchmarks.past_limits import PAST_LIMITS

_MOST_BYTES = 2 * 10**9

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _compiling(source: str) -> tuple[float, str]:
    """The processor's seconds on all threads, and the error's code if there is one."""
    start, code = time.process_time(), ""
    try:
        einc.compile(source).f.source()
    except einc.EincError as error:
        code = error.code
    return time.process_time() - start, code


@app.command()
def main(
    names: Annotated[list[str] | None, typer.Argument(help="Shapes or limits; by default all.")] = None,
    size: Annotated[int, typer.Option(help="The smaller size. The larger is ten times it.")] = 30,
) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as cache:
        os.environ["EINC_CACHE_DIR"] = cache
        _compiling(SHAPES["chain_of_recurrences"](1))
        for name in names or [*PAST_LIMITS, *SHAPES]:
            if name in PAST_LIMITS:
                seconds, code = _compiling(PAST_LIMITS[name])
                print(f"{name:26}{seconds:6.2f} s  {code or 'compiled'}", flush=True)
            else:
                (small, _), (large, code) = (_compiling(SHAPES[name](n)) for n in (size, 10 * size))
                print(f"{name:26}{small:6.2f} s{large:7.2f} s{large / small:6.1f} times  {code}", flush=True)


if __name__ == "__main__":
    app()
