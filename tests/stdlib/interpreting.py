"""Runs kernels through the evaluator, which at tiny sizes is much quicker than compiling them."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import einc.stdlib
from einc.compiler.analysis import analyse
from einc.compiler.frontend import elaborate, load_module
from einc.compiler.frontend.limits import deep_stack
from einc.compiler.ir.evaluator import evaluate
from einc.runtime.arguments import convert
from einc.runtime.binding import bind
from einc.runtime.signature import Source

LIBRARY = Path(einc.stdlib.__file__).parent


def interpreted(source):
    """Like `einc.compile` for text, and `einc.load` for a path."""
    is_file = isinstance(source, Path)
    module = load_module(Source(source.read_text("utf-8"), str(source)) if is_file else Source(source))
    programs = {}

    def run(declaration, /, *args, **kwargs):
        arguments = convert(declaration, bind(declaration, args, kwargs), lambda value, _: value)
        if arguments.signature not in programs:
            with deep_stack():
                programs[arguments.signature] = analyse(elaborate(module, arguments.signature))
        return evaluate(programs[arguments.signature], arguments.inputs, analysed=True)

    return SimpleNamespace(**{name: partial(run, each) for name, each in module.declarations.items()})


def normal(*shapes, seed=0, dtype=np.float64):
    generator = np.random.default_rng(seed)
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


def assert_close(got, expected, tolerance=1e-10):
    """Tuples have the same structure, and arrays the same shapes and, within `tolerance`, values."""
    if isinstance(expected, tuple):
        assert isinstance(got, tuple)
        for one, other in zip(got, expected, strict=True):
            assert_close(one, other, tolerance)
    else:
        assert np.shape(got) == tuple(np.shape(expected))
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, equal_nan=False)
