"""Kernels on tensors, against the same functions in PyTorch's own operators."""

import copy
import multiprocessing
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import einc
from einc.torch import KernelModule
from tests.frameworks import programs
from tests.frameworks.programs import m

leaky = partial(programs.leaky, torch)
long = pytest.mark.long


def leaf(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(len(shape) + sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator).requires_grad_()


def gradients(function, *inputs):
    return torch.autograd.grad(function(*inputs).square().sum(), inputs)


class Recorded(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


def test_values_and_gradients_with_any_layout():
    x, keep = leaf(10), leaf()
    for view in (lambda x: x, lambda x: x, lambda x: x[::3], lambda x: x[:1].expand(4), torch._neg_view):
        assert_close(m.leaky(view(x), keep), leaky(view(x), keep))
        for loss in (torch.sum, lambda y: torch.stack([y, 2 * y], 1).square().sum()):
            found, expected = (loss(f(view(x), keep)) for f in (m.leaky, leaky))
            assert_close(torch.autograd.grad(found, (x, keep)), torch.autograd.grad(expected, (x, keep)))


def test_nothing_is_copied():
    x, keep, dy = leaf(5), leaf(), leaf(5).detach()
    with Recorded() as recorded:
        torch.autograd.grad(m.leaky(x, keep), x, dy)
    views = (torch.ops.aten.detach.default, torch.ops.aten.lift_fresh.default)
    assert [op for op, _ in recorded.calls if op not in views] == [torch.ops.einc.call.default] * 2
    assert all(args[1][0].data_ptr() == x.data_ptr() for op, args in recorded.calls if op not in views)


def test_unused_and_integer_results():
    x, at = leaf(4), torch.tensor([3, 0, 3])
    y, best, total = m.parts(x, at, 2)
    assert best == x.argmax() and not best.requires_grad and total.requires_grad
    assert_close(torch.autograd.grad(y.sum(), x), torch.autograd.grad(2 * x[at].square().sum(), x))
    with pytest.raises(einc.BoundsError, match="index 4 is outside `x`"):
        m.parts(x, at + 1, 2)
    with pytest.raises(einc.TypeMismatchError, match="`at` holds 4294967296, which does not fit"):
        m.parts(x, torch.tensor([2**32]), 2)


def test_a_second_backward_pass_is_right_or_refused():
    x, keep = leaf(6), leaf()
    loss = m.leaky(x, keep).square().sum()
    for retain in (True, False):
        assert_close(torch.autograd.grad(loss, (x, keep), retain_graph=retain), gradients(leaky, x, keep))
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_a_change_in_place_is_caught():
    x = leaf(6) * 1
    y = m.leaky(x, leaf())
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_derivatives_of_gradients_and_forward_mode():
    assert torch.autograd.gradgradcheck(m.leaky, (leaf(3), leaf()))
    assert torch.autograd.gradcheck(m.leaky, (leaf(3), leaf()), check_forward_ad=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_are_computed_in_f32(dtype):
    x = leaf(50, dtype=dtype)
    for _ in range(2):
        y, expected = m.leaky(x, 0.9), leaky(x.float(), 0.9).to(dtype)
        assert_close(y, expected)
        assert_close(torch.autograd.grad(y.sum(), x), torch.autograd.grad(expected.sum(), x))


def test_torch_func():
    batch, keep = leaf(3, 4), leaf()

    def each_example(f):
        return torch.vmap(torch.func.grad(lambda x, k: f(x, k).square().sum(), (0, 1)), (0, None))

    with torch.no_grad():
        assert_close(each_example(m.leaky)(batch, keep), each_example(leaky)(batch, keep))
    assert_close(*(gradients(torch.vmap(f, (0, None)), batch, keep) for f in (m.leaky, leaky)))


@long
def test_higher_derivatives_with_torch_func():
    x, keep = leaf(4).detach(), leaf().detach()

    def mixed(f):
        """The inner gradient does not see that the outer one needs `keep`."""
        return torch.func.grad(lambda k: torch.func.grad(lambda x: f(x, k).square().sum())(x).square().sum())

    assert_close(mixed(m.leaky)(keep), mixed(leaky)(keep))
    for derivative in (torch.func.jacrev, torch.func.jacfwd, torch.func.hessian):
        assert_close(derivative(m.leaky)(x, keep), derivative(leaky)(x, keep))


def test_our_transformations_take_tensors():
    x, keep, dy = leaf(5).detach(), leaf().detach(), leaf(5).detach().flip(0)
    expected = torch.func.vjp(leaky, x, keep)[1](dy)
    y, pull = einc.vjp(m.leaky, x, keep)
    x.zero_(), y.zero_()
    assert_close(tuple(pull(dy).values()), expected)
    with pytest.raises(einc.ShapeError):
        pull(dy[1:])


def test_opcheck():
    with Recorded() as recorded:
        gradients(m.leaky, leaf(5), leaf())
    forward, backward = [args for operator, args in recorded.calls if operator is torch.ops.einc.call.default]
    torch.library.opcheck(torch.ops.einc.call.default, forward)
    key, tensors, integers = backward
    torch.library.opcheck(torch.ops.einc.call.default, (key, [x.detach() for x in tensors], integers))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=long)])
def test_compile_with_dynamic_shapes(backend):
    def model(leaky, x, keep):
        y, _, total = m.parts(leaky(2 * x, keep=keep), torch.tensor([1, 0]), x.shape[0] - 1)
        return y.sum(0) + total

    # Its first call is the traced one.
    fresh = pickle.loads(pickle.dumps(m.leaky))
    compiled = torch.compile(partial(model, fresh), fullgraph=True, dynamic=True, backend=backend)
    for length, stance in ((5, "default"), (9, "fail_on_recompile")):
        x, keep = leaf(length), leaf()
        with torch.compiler.set_stance(stance):
            assert_close(compiled(x, keep), model(leaky, x, keep))
            assert_close(gradients(compiled, x, keep), gradients(partial(model, leaky), x, keep))


def test_compile_tells_kernels_apart_and_takes_shapes_from_data():
    compiled = torch.compile(lambda k, *args: k(*args) + 1, fullgraph=True, backend="aot_eager")
    x = leaf(4).detach()
    m.leaky(x.numpy())
    assert_close(compiled(m.leaky, x), leaky(x) + 1)
    assert_close(compiled(m.energy, x), leaky(x).square().sum() + 1)
    assert_close(compiled(m.applied, m.leaky, x), 2 * leaky(x) + 1)
    for count in (2, 3):
        assert_close(compiled(m.counted, x, torch.tensor([count])), x[0] * torch.arange(count) + 1)


def test_compile_with_kernels_made_inside_and_dicts():
    def model(kernel, x, keep):
        value, found = einc.value_and_grad(kernel, ("x", "keep")).options(threads=1)(x, keep)
        return found["x"] * value + found["keep"]

    x, keep = leaf(4), leaf()
    value = programs.energy(torch, x, keep)
    dx, dkeep = torch.autograd.grad(value, (x, keep))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(compiled(m.energy, x.detach(), keep.detach()), dx * value + dkeep)


def test_module():
    layer = KernelModule(m.leaky, keep=torch.tensor(0.2, dtype=torch.float64))
    x = leaf(6)
    target, optimiser = leaky(x, 0.7).detach(), torch.optim.SGD(layer.parameters(), lr=0.3)
    untrained = copy.deepcopy(layer)
    for _ in range(100):
        optimiser.zero_grad()
        (layer(x) - target).square().sum().backward()
        optimiser.step()
    assert layer.keep.item() == pytest.approx(0.7, abs=1e-4) and untrained.keep == 0.2
    untrained.load_state_dict(layer.state_dict())
    for same in (untrained, pickle.loads(pickle.dumps(layer))):
        assert_close(same(x=x), layer(x))
    assert_close(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))
    with pytest.raises(einc.TypeMismatchError, match="`keep` twice"):
        layer(x, keep=1.0)


def test_module_holds_buffers_and_fixed_values():
    layer = KernelModule(m.parts, at=torch.tensor([1]), copies=2)
    assert list(layer.state_dict()) == ["at"] and not list(layer.parameters())
    assert layer(torch.tensor([1.0, 3.0], dtype=torch.float64, requires_grad=True))[0].tolist() == [[9, 9]]
    layer = KernelModule(m.pair, p=(np.ones(2), torch.nn.Buffer(leaf(2).detach())))
    assert list(layer.state_dict()) == ["p.0", "p.1"]
    assert_close(torch.autograd.grad(layer(3), list(layer.parameters())), (6 * leaf(2),))
    with pytest.raises(einc.EincError, match="no parameter `weight`"):
        KernelModule(m.leaky, weight=torch.ones(1))


@pytest.mark.parametrize(
    ("x", "text"),
    [
        (torch.ones(2, dtype=torch.complex64), "is a complex array"),
        (torch.ones(2).to_sparse(), "is a sparse"),
        ([leaf(), leaf()], "requires grad"),
    ],
)
def test_tensors_that_are_refused(x, text):
    m.leaky(leaf(2, dtype=torch.float32))
    with pytest.raises(einc.EincError, match=text):
        m.leaky(x)


def test_numpy_arrays_mix_with_tensors():
    frozen = np.broadcast_to(np.array([3, 0], np.int32), (2,))
    assert_close(m.parts(leaf(4), frozen, 1)[0][:, 0], leaf(4)[[3, 0]].square())


def test_large_calls_give_the_same_bits_on_any_threads():
    """A repeated call runs on PyTorch's threads, which keep their subnormals, and which a fork lacks."""
    kernel, x, keep = einc.vmap(m.leaky, {"x": 0}), leaf(512, 500).detach(), leaf().detach()
    expected = torch.from_numpy(kernel(x.numpy(), keep.item()))
    for _ in range(3):
        assert torch.equal(kernel(x, keep), expected)
    assert (torch.full((1_000_000,), 1e-39) * 2).view(torch.int32).all()

    def in_child():
        assert np.array_equal(kernel(x, keep).numpy(), expected.numpy())

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_reports_take_tensors_that_require_grad():
    kernel, x = einc.compile("pub fn f(x: [float; N]) { let y[i] = 2 * x[i]; y }").f, leaf(5)
    assert kernel.explain(x).results["result"].bytes == kernel.profile(x).peak_bytes == 5 * 8
    assert kernel.graph(x).to_dot() == kernel.graph().to_dot()
