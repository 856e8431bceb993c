"""`k.stream`, with compiled code."""

import array
import copy
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import einc
from tests.streams.programs import chunks, ema_by_hand, module, normal


def test_an_empty_chunk_changes_nothing():
    source = "pub fn f(x: [float; T]) { y[-1] = 0.0; y[t in 0..T] = 0.5 * y[t - 1] + x[t]; y }"
    stream = einc.compile(source).f.stream("T")
    assert [stream(x=chunk).tolist() for chunk in ([1], [], [0, 0, 0])] == [[1], [], [0.5, 0.25, 0.125]]
    assert (stream.steps, stream.state) == (4, {"y": [0.125]})


def test_chunks_may_come_in_any_layout_and_type():
    x, stream = normal(9, 3), module().ema.stream({"x": 0}, alpha=0.3)
    given = [
        x[:0],
        x[:1],
        np.asfortranarray(x[1:3]),
        np.asfortranarray(x[3:5]),
        x[5:6].tolist(),
        x[6:].astype(">f8"),
    ]
    np.testing.assert_allclose(np.concatenate([stream(each) for each in given]), ema_by_hand(x, 0.3))
    assert stream(x=x.astype(np.float32)).dtype == np.float64
    stream.reset()
    np.testing.assert_allclose(stream(x[:, :2]), ema_by_hand(x[:, :2], 0.3))


def test_an_argument_that_is_not_fixed_may_change_between_chunks():
    stream = module().ema.stream("T")
    assert [stream([[10.0]], alpha).item() for alpha in (0.5, 0.5)] == [10, 10]
    assert [stream([[0.0]], alpha).item() for alpha in (0.5, 0.2)] == [5, 4]
    assert stream(x=[[0.0]]).item() == pytest.approx(3.6)


def test_under_exact_any_split_has_the_bits_of_one_call():
    kernel = module().rnn.options(exact=True)
    x, W, h0 = (normal(*shape, dtype=np.float32) for shape in [(40, 3, 19), (19, 19), (19,)])
    h, total = kernel(x, W, h0)
    stream = kernel.stream("T", W=W, h0=h0)
    for cuts in [range(40), (0, 17, 17, 18)]:
        stream.reset()
        pieces, totals = zip(*map(stream, chunks(x, *cuts)), strict=True)
        assert np.concatenate(pieces).tobytes() == h.tobytes()
        assert totals[-1].tobytes() == total.tobytes()


def test_work_on_fixed_arguments_is_done_once_and_the_caller_cannot_spoil_it():
    kernel = module().rnn.options(exact=True)
    x, W, h0 = (normal(*shape, dtype=np.float32) for shape in [(6, 3, 19), (19, 19), (19,)])
    expected, _ = kernel(x, W, h0)
    stream = kernel.stream("T", W=W, h0=h0)
    W[:] = h0[:] = np.nan
    for t in range(4):
        h, _ = stream(x[t : t + 1])
        np.testing.assert_array_equal(h[0], expected[t])
        h[:] = stream.state["h"][:] = np.nan
    # From here on only the packed copy of the normalised weights is read.
    host = stream._host
    matrices = [each for each in host.constants if np.shape(each) == W.shape]
    assert len(matrices) == 2 and host._copies
    for matrix in matrices:
        matrix[:] = np.nan
    np.testing.assert_array_equal(stream(x[4:5])[0], expected[4:5])


def test_a_table_made_from_fixed_arguments_may_have_cells_before_its_start():
    source = """pub fn f(k: [int; T], w: [float; N, N]) {
        D[-1, j in 0..N] = 0.0; D[i in 0..N, j] = D[i - 1, j] + w[i, j]
        y[t, j] = D[k[t], j] - D[k[t] - 1, j]; y
    }"""
    w = normal(3, 3)
    np.testing.assert_allclose(einc.compile(source).f.stream("T", w=w)([2, 0]), w[[2, 0]])


def test_a_chunk_that_fails_leaves_the_stream_as_it_was():
    x, stream = normal(12), module().echo.stream("T", delay=3)
    first = [stream(each)[0] for each in chunks(x[:5], 2)]
    for chunk, error, words in [
        (np.array([1.0, 200.0]), einc.AssertError, "too loud"),
        (np.ones((2, 2)), einc.ShapeError, "rank 2"),
        (np.ones(2, complex), einc.TypeMismatchError, "complex"),
    ]:
        with pytest.raises(error, match=words):
            stream(chunk)
    y, total, start = stream(x[5:])
    expected = module().echo(x, 3)
    np.testing.assert_allclose(np.concatenate([*first, y]), expected[0])
    assert (total, start) == pytest.approx(expected[1:])


def test_a_copy_goes_on_by_itself():
    x, stream = normal(6, 3), module().ema.stream({"x": 0}, alpha=0.3)
    stream(x[:2])
    for other in (copy.copy(stream), pickle.loads(pickle.dumps(stream)), stream):
        np.testing.assert_allclose(other(x[2:]), ema_by_hand(x, 0.3)[2:])


def test_the_other_axes_cannot_change():
    stream = module().ema.stream({"x": 0}, alpha=0.3)
    stream(np.ones((2, 3)))
    with pytest.raises(einc.ShapeError, match="axis 1 of `x` has length 4, but had 3"):
        stream(np.ones((2, 4)))


@pytest.mark.parametrize(
    ("kernel", "over", "fixed", "code", "words"),
    [
        ("returns", "T", {}, "not-streamable", r"\^ this reads a step"),
        ("ema", "N", {}, "unknown-name", "its sizes are B, T"),
        ("ema", {"x": 2}, {}, "shape-mismatch", "no axis 2"),
        ("ema", {"y": 0}, {}, "type-mismatch", "no parameter `y`"),
        ("ema", 0, {}, "invalid-argument", "goes over a size"),
        ("ema", "T", {"beta": 1}, "type-mismatch", "no parameter `beta`"),
        ("ema", "T", {"x": np.ones((2, 2))}, "not-streamable", "cannot be fixed"),
    ],
)
def test_a_wrong_request_is_refused_at_once(kernel, over, fixed, code, words):
    with pytest.raises(einc.EincError, match=words) as caught:
        getattr(module(), kernel).stream(over, **fixed)
    assert caught.value.code == code


def test_main_streams_over_its_number_of_steps():
    main = einc.compile(
        "h[-1] = 0; h[t in 0..T] = h[t - 1] + x[t] * t; y[t] = 2 * h[t]; let s = h[T - 1]"
    ).main
    stream = main.stream("T")
    outputs = [stream(x=chunk) for chunk in ([5, 1], [1], [2, 0])]
    assert [each["y"].tolist() for each in outputs] == [[0, 2], [6], [18, 18]]
    assert [each["s"] for each in outputs] == [1, 3, 9]


def test_a_generator_takes_a_number_of_steps():
    source = "pub fn f(steps: int, a: int) { h[0] = 1; h[t in 1..steps] = a * h[t - 1]; h }"
    stream = einc.compile(source).f.stream("steps", a=3)
    assert [stream(steps).tolist() for steps in (2, 0, 3)] == [[1, 3], [], [9, 27, 81]]
    with pytest.raises(einc.ArgumentError, match="-1 steps"):
        stream(-1)


def test_a_batched_kernel_streams_tuples():
    source = (
        "pub fn f(p: ([float; T], [float; T])) { h[-1] = 0.0; h[t in 0..T] = p.0[t] * h[t - 1] + p.1[t]; h }"
    )
    stream = einc.vmap(einc.compile(source).f, {"p": 0}).stream("T")
    a, x = np.array([[2.0] * 4, [0.5] * 4]), np.ones((2, 4))
    pieces = [stream((a[:, part], x[:, part])) for part in (slice(1), slice(1, 4))]
    assert np.hstack(pieces).tolist() == [[1, 3, 7, 15], [1, 1.5, 1.75, 1.875]]


def test_truncated_backpropagation_agrees_with_pytorch():
    x = torch.tensor(normal(9, 2, 4))
    ours, theirs = (
        [torch.tensor(normal(*shape), requires_grad=True) for shape in [(4, 4), (4,)]] for _ in "ab"
    )
    stream = module().rnn.stream("T", W=ours[0], h0=ours[1])
    (W, h0), optimiser = theirs, torch.optim.SGD([*ours, *theirs], lr=0.1)
    state = h0.expand(2, 4)
    for chunk in chunks(x, 3, 7):
        given = [chunk.clone().requires_grad_() for _ in "ab"]
        steps = []
        for step in given[1]:
            steps.append(state := torch.tanh(step + state @ (W / W.abs().sum(1, keepdim=True)).T))
        state = state.detach()
        h, _ = stream(given[0])
        optimiser.zero_grad()
        (h.sin().sum() + torch.stack(steps).sin().sum()).backward()
        optimiser.step()
        torch.testing.assert_close(given[0].grad, given[1].grad)
        torch.testing.assert_close(ours, theirs)
    assert not np.allclose(ours[1].detach(), normal(4))
    torch.testing.assert_close(stream.state["h"][0], state)
    assert not stream.state["h"].requires_grad


def test_tensors_that_need_no_gradient_give_tensors():
    x, stream = normal(5, 3), module().ema.stream({"x": 0}, alpha=0.3)
    pieces = [stream(chunk) for chunk in chunks(torch.tensor(x), 2)]
    np.testing.assert_allclose(torch.cat(pieces), ema_by_hand(x, 0.3))


GAINED = """
pub fn f(x: [float; T], gain: [float; 1] = none) {
    let y[t] = if gain == none { x[t] } else { gain[0] * x[t] }
    y
}
"""


def test_none_is_the_same_as_leaving_an_argument_out():
    stream = einc.compile(GAINED).f.stream("T")
    x = np.ones(1)
    assert [stream(x, None).item(), stream(x).item(), stream(x, gain=None).item()] == [1, 1, 1]
    with pytest.raises(einc.TypeMismatchError, match="`gain` was not given with the first chunk"):
        stream(x, 5 * x)


def test_a_fixed_buffer_is_copied():
    gain = array.array("d", [2])
    stream = einc.compile(GAINED).f.stream("T", gain=gain)
    gain[0] = 100
    assert stream([1.0]).item() == 2


def test_a_parameter_stays_the_callers_while_it_is_frozen():
    gain = torch.ones(1, requires_grad=True)
    stream = einc.compile(GAINED).f.stream("T", gain=gain)
    gain.requires_grad_(False)
    x = torch.ones(1, dtype=torch.float64)
    assert stream(x).item() == 1
    gain.fill_(3)
    assert stream(x).item() == 3


def test_a_derivative_that_cannot_flow_is_refused():
    stream, x = module().ema.stream("T"), torch.ones(1, 1, dtype=torch.float64)
    stream(x)
    with pytest.raises(einc.EincError, match="requires grad"):
        stream([x[0].clone().requires_grad_()])
    with forward_ad.dual_level(), pytest.raises(einc.EincError, match="tangent"):
        stream(forward_ad.make_dual(x, x))


def test_a_stream_of_jax_arrays_pickles():
    stream = module().ema.stream("T", alpha=0.5)
    stream(jnp.full((1, 1), 4.0))
    assert pickle.loads(pickle.dumps(stream))(jnp.zeros((1, 1))).item() == 2


def test_a_scalar_that_is_being_trained_may_come_with_each_chunk_and_be_saved(tmp_path):
    stream, other = module().ema.stream("T"), module().ema.stream("T")
    stream([[4.0]], torch.tensor(0.5, requires_grad=True))
    stream.save(tmp_path / "state.npz")
    other.load(tmp_path / "state.npz")
    assert other([[0.0]], 0.25).item() == 3
