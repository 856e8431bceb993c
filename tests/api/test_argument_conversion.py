"""From Python values to signatures and inputs. Nothing is compiled here."""

from collections import deque

import numpy as np
import pytest

import einc
from einc.runtime.arguments import convert
from einc.runtime.binding import bind
from einc.runtime.errors import Span
from einc.runtime.signature import ArrayKind, ConstantKind, Declaration, ListKind, Parameter, TupleKind

SPAN = Span("f.ein", 7, 1, 1, "")
F32 = np.ones(2, np.float32)


def parameter(name, dtype=None, **rest):
    return Parameter(name, SPAN, dtype, **rest)


def call(parameters, *args, **kwargs):
    declaration = Declaration("f", "", tuple(parameters), SPAN)
    return convert(declaration, bind(declaration, args, kwargs), lambda value, place: value)


def one(dtype, value, **rest):
    arguments = call([parameter("x", dtype, **rest)], value)
    return arguments.signature.arguments[0][1], arguments.inputs


class Variable:
    """As one of a netCDF file."""

    def __array__(self, dtype=None, copy=None):
        return np.ma.array([1.0, -999.0], mask=[False, True])


def unaligned(values):
    array = np.zeros(8 * len(values) + 1, np.uint8)[1:].view(np.float64)
    array[:] = values
    assert not array.flags.aligned
    return array


@pytest.mark.parametrize(
    "given",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(6.0)[::-2],
        np.arange(4, dtype=">f8"),
        np.broadcast_to(3.0, (2, 2)),
        unaligned([1.0, 2.0]),
        np.array([1, 2], np.uint64),
        np.array([True, False]),
        np.array([1.5], np.longdouble),
        [[1, 2], [3, 4.5]],
        (1, 2),
        range(3),
        [10**30, 1],
    ],
    ids=lambda given: type(given).__name__,
)
def test_any_layout_becomes_a_plain_array(given):
    _, [array] = one("f64", given)
    assert array.dtype == np.dtype("=f8") and array.flags.c_contiguous and array.flags.aligned
    np.testing.assert_array_equal(array, np.array(given, float), strict=True)


def test_an_array_that_is_ready_is_not_copied():
    assert one("float", F32)[1][0] is F32


@pytest.mark.parametrize(
    ("x", "untyped", "scalar", "float_type"),
    [
        (F32, F32, 1.0, "f32"),
        (F32, 1.0, np.float64(1), "f32"),
        (F32, np.arange(3), 1, "f32"),
        (F32.astype(np.float16), [], 1.0, "f32"),
        ([], F32, 1.0, "f32"),
        (F32, np.ones(2), 1.0, "f64"),
        (np.arange(3), F32, 1.0, "f64"),
        ([1.0], F32, 1.0, "f64"),
        (F32, (F32, np.ones(1)), 1.0, "f64"),
        ([], 1, np.float32(1), "f64"),
    ],
)
def test_float_is_one_type_for_the_call(x, untyped, scalar, float_type):
    parameters = [parameter("x", "float"), parameter("u"), parameter("a", "float")]
    signature = call(parameters, x, untyped, scalar).signature
    kinds = dict(signature.arguments)
    assert signature.float_type == kinds["x"].dtype == kinds["a"].dtype == float_type


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        (1, ArrayKind("i64", 0, weak=True)),
        (1.0, ArrayKind("f64", 0, weak=True)),
        (np.float64(1), ArrayKind("f64", 0)),
        (np.array(1, np.int8), ArrayKind("i8", 0)),
        (np.ones(1, np.float16), ArrayKind("f32", 1)),
        (np.ones((1, 1), np.uint16), ArrayKind("i32", 2)),
        (np.ones(1, np.uint32), ArrayKind("i64", 1)),
        ([F32, F32], ArrayKind("f32", 2)),
        (None, ConstantKind(None)),
        (np.str_("tanh"), ConstantKind("tanh")),
        ((F32, "a"), TupleKind((ArrayKind("f32", 1), ConstantKind("a")))),
        (["a", None], ListKind((ConstantKind("a"), ConstantKind(None)))),
    ],
)
def test_an_untyped_parameter_follows_its_argument(given, kind):
    assert one(None, given)[0] == kind


def test_a_const_parameter_is_no_input():
    assert one("i64", np.int8(3), const=True) == (ConstantKind(3), ())
    assert one("float", 1, const=True) == (ConstantKind(1.0), ())
    assert one(None, [1, 2.5], const=True) == (ListKind((ConstantKind(1), ConstantKind(2.5))), ())
    assert one(None, 1, const=True) != one(None, True, const=True)


def test_an_empty_list_takes_the_declared_type():
    assert one("i32", [])[0] == ArrayKind("i32", 1)
    assert one("bool", [[], []])[1][0].shape == (2, 0)


def test_a_tuple_type_converts_each_field():
    kind, _ = one(None, ([1, 2], 3), fields=(parameter("x", "f32"), parameter("x", "u8")))
    assert kind == TupleKind((ArrayKind("f32", 1), ArrayKind("u8", 0)))


def test_defaults_share_a_signature_with_their_values():
    parameters = [parameter("a", "float", fixed_rank=True, default="0.1"), parameter("h", default="none")]
    assert call(parameters).signature == call(parameters, 0.5, None).signature
    assert call(parameters).inputs[0] == 0.1


@pytest.mark.parametrize(
    ("dtype", "given", "words"),
    [
        ("float", np.ma.array([1.0], mask=[True]), "masked array"),
        (None, [np.ma.array([1.0], mask=[True])], "masked array"),
        ("float", Variable(), "masked array"),
        ("float", [Variable(), Variable()], "masked array"),
        ("float", deque([np.ma.array([1.0], mask=[True])]), "masked array"),
        ("float", np.array([1.0], object), "object array"),
        (None, np.array([1j]), "complex array"),
        ("float", 1j, "complex number"),
        ("float", np.zeros(1, "f4,f4"), "structured array"),
        ("i64", np.zeros(1, "M8[s]"), "dates"),
        ("float", "3", "other than numbers"),
        ("float", [1.0, None], "other than numbers"),
        (None, {"a": 1}, "`dict`"),
        (None, len, "must be an einc kernel"),
        ("i64", [1.0], "must hold integers"),
        ("bool", 1, "must hold booleans"),
        ("u8", [0, 256], "256, which does not fit in u8"),
        ("u8", np.array([-1], np.int8), "-1, which does not fit"),
        ("i32", 2**31, "2147483648, which does not fit"),
        (None, np.array([2**63], np.uint64), "does not fit in i64"),
        (None, 2**64, "does not fit"),
        ("float", 10**400, "does not fit"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(dtype, given, words):
    with pytest.raises(einc.TypeMismatchError) as caught:
        one(dtype, given)
    assert caught.value.diagnostic.message.startswith("`x` ")
    assert words in str(caught.value)
    assert caught.value.line == 7


def test_a_ragged_list_is_a_shape_error():
    with pytest.raises(einc.ShapeError, match="`x` is not rectangular"):
        one("float", [[1.0], [2.0, 3.0]])


def test_limits_of_arguments():
    endless = []
    endless.append(endless)
    with pytest.raises(einc.LimitError, match="nested"):
        one(None, endless)
    with pytest.raises(einc.AllocationError, match="copy of `x`"):
        one("float", np.broadcast_to(1.0, (2**25, 2**25)))


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ((1, 2, 3), {}, "too many"),
        ((1,), {}, "not given `lambda`"),
        ((1, 2), {"z": 1}, "no parameter `z`"),
        ((1, 2), {"lambda_": 1}, "`lambda` twice"),
    ],
)
def test_a_wrong_call_is_a_type_error(args, kwargs, words):
    with pytest.raises(TypeError, match=words):
        call([parameter("x"), parameter("lambda")], *args, **kwargs)
