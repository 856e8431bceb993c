"""Running source text through the front end, the analysis and the evaluator."""

from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

from einc.compiler.analysis import analyse
from einc.compiler.frontend import elaborate, load_module
from einc.compiler.ir.evaluator import evaluate
from einc.compiler.ir.verifier import verify
from einc.compiler.transform.derivative.written import expand_derivatives
from einc.runtime.dtypes import NUMPY_TYPES
from einc.runtime.errors import EincError
from einc.runtime.signature import ArrayKind, ConstantKind, ListKind, Signature, Source, TupleKind

DTYPES = {np.dtype(numpy_type): name for name, numpy_type in NUMPY_TYPES.items()}


def module_of(source):
    if isinstance(source, Path):
        return load_module(Source(source.read_text("utf-8"), str(source)))
    return load_module(Source(dedent(source).lstrip("\n")))


def _kind(value, parameter, float_type, inputs):
    if isinstance(value, tuple):
        fields = parameter.fields or [parameter] * len(value)
        return TupleKind(tuple(_kind(v, p, float_type, inputs) for v, p in zip(value, fields, strict=True)))
    if isinstance(value, list) and (parameter.const or any(isinstance(item, str) for item in value)):
        return ListKind(tuple(_kind(item, parameter, float_type, inputs) for item in value))
    if value is None or isinstance(value, str) or parameter.const:
        return ConstantKind(value)
    array = np.asarray(value)
    inputs.append(array)
    dtype = float_type if parameter.dtype == "float" else parameter.dtype or DTYPES[array.dtype]
    return ArrayKind(dtype, array.ndim, weak=parameter.dtype is None and type(value) in (bool, int, float))


def prepare(source, /, *, float_type="f64", sizes=(), observed=(), **arguments):
    """The program of the kernel `f`, or else of `main`, and its inputs."""
    module = module_of(source)
    kernel = "f" if "f" in module.declarations else "main"
    inputs = []
    kinds = tuple(
        (each.name, _kind(arguments[each.name], each, float_type, inputs))
        for each in module.declarations[kernel].parameters
        if each.name in arguments
    )
    assert len(kinds) == len(arguments)
    program = elaborate(module, Signature(kernel, kinds, float_type, tuple(dict(sizes).items()), observed))
    verify(program)
    return program, inputs


def program_of(source, /, **arguments):
    return prepare(source, **arguments)[0]


def run(source, /, **arguments):
    program, inputs = prepare(source, **arguments)
    program = expand_derivatives(analyse(program))
    verify(program)
    return evaluate(program, inputs, analysed=True)


def failure(source, /, **arguments):
    with pytest.raises(EincError) as caught:
        run(source, **arguments)
    return caught.value


def assert_same(got, want):
    if isinstance(want, dict):
        assert list(got) == list(want)
        got, want = tuple(got.values()), tuple(want.values())
    if isinstance(want, tuple):
        assert isinstance(got, tuple)
        for a, b in zip(got, want, strict=True):
            assert_same(a, b)
    elif want is None or isinstance(want, str):
        assert got == want
    else:
        got, want = np.asarray(got), np.asarray(want)
        assert got.shape == want.shape
        assert got.dtype.kind.replace("u", "i") == want.dtype.kind.replace("u", "i") or not want.size
        np.testing.assert_allclose(got, want, rtol=1e-5 if got.dtype == np.float32 else 1e-9, atol=1e-12)
