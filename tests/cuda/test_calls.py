"""From `k(x)` to the driver and back: whose arrays, which stream, and what goes wrong."""

import ctypes
import pickle
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from typer.testing import CliRunner

import einc
from einc.cli import app
from einc.runtime.cuda import dlpack
from tests.cuda.machines import ON_A_GPU
from tests.cuda.stand_in import StandIn

SOURCE = """pub fn total(x: [float; T, B], scale: [float; B], start: float = 0.0) {
    let h[-1, b in 0..B] = start
    let h[t in 0..T, b] = max(h[t - 1, b], 0) + scale[b] * x[t, b]
    h
}"""
KERNEL = einc.compile(SOURCE).total
X, SCALE = np.arange(12, dtype=np.float32).reshape(4, 3), np.array([1, 2, 3], np.float32)
EXPECTED = np.cumsum(X * SCALE, axis=0)


class Interfaced:
    """Has only `__cuda_array_interface__`."""

    def __init__(self, stand_in, array, device=0, stream=None):
        stand_in.adopt(array if array.base is None else array.base, device)
        self.__cuda_array_interface__ = {**array.__array_interface__, "stream": stream}


class Packed:
    """Has only DLPack."""

    def __init__(self, stand_in, array):
        stand_in.adopt(array)
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        self.streams.append(stream)
        return self.array.__dlpack__()


def test_numpy_arrays_go_there_and_back(gpu):
    kernel = pickle.loads(pickle.dumps(KERNEL.options(target="cuda")))
    result = kernel(X.T.copy().T, [1, 2, 3] * np.ones(3, np.float32), 0)
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, EXPECTED)


def test_device_arrays_pick_the_target_the_device_and_the_stream_and_are_not_copied(stand_in):
    x, scale = (Interfaced(stand_in, each.copy(), device=1, stream=77) for each in (X, SCALE))
    result = KERNEL(x, scale)
    assert [stream for *_, stream in stand_in.launches] == [77]
    assert not any(call.startswith("cuMemcpy") for call in stand_in.calls)
    assert result.__dlpack_device__() == (2, 1) and stand_in.calls.count(
        "cuCtxPushCurrent"
    ) == stand_in.calls.count("cuCtxPopCurrent")
    np.testing.assert_array_equal(result, EXPECTED)
    np.testing.assert_array_equal(KERNEL(result, scale), np.cumsum(EXPECTED * SCALE, axis=0))
    del result
    assert len(stand_in.allocations) == 2


def test_dlpack_in_and_out(stand_in):
    x = Packed(stand_in, X.copy())
    capsule = KERNEL(x, SCALE).__dlpack__(stream=5)
    assert set(x.streams) == {1} and stand_in.calls.count("cuMemcpyHtoDAsync") == 1
    # The capsule alone keeps the result alive. Told that it is on the host, NumPy reads it.
    tensor = dlpack.tensor_in(capsule)
    assert (tensor.device_type, tensor.device_id) == (2, 0)
    tensor.device_type = 1
    lender = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (1, 0))
    np.testing.assert_array_equal(np.from_dlpack(lender), EXPECTED)
    assert len(stand_in.allocations) == 1


def test_dlpack_orders_the_work_where_the_interface_names_no_stream(stand_in):
    x = Packed(stand_in, X.copy())
    x.__cuda_array_interface__ = {**x.array.__array_interface__, "version": 2}
    np.testing.assert_array_equal(KERNEL(x, SCALE), EXPECTED)
    assert set(x.streams) == {1}


def test_other_layouts_and_types_and_empty_arrays(stand_in):
    strided = Interfaced(stand_in, X[::-1].T.copy().T[::-1])
    np.testing.assert_array_equal(KERNEL(strided, Interfaced(stand_in, SCALE.astype(np.int16))), EXPECTED)
    assert KERNEL(Interfaced(stand_in, np.empty((0, 3), np.float32)), SCALE).shape == (0, 3)
    with pytest.raises(einc.TypeMismatchError, match="`x` is a complex array"):
        KERNEL(Interfaced(stand_in, X.astype(complex)), SCALE)


def test_a_list_of_device_arrays_gives_a_device_array(stand_in):
    result = KERNEL([Interfaced(stand_in, row.copy()) for row in X], SCALE)
    assert result.__dlpack_device__() == (2, 0)
    np.testing.assert_array_equal(result, EXPECTED)


def test_vjp_on_device_arrays(stand_in):
    _, pull = einc.vjp(KERNEL, Interfaced(stand_in, X + 1), SCALE)
    np.testing.assert_array_equal(pull(np.ones_like(X))["x"], np.outer([4, 3, 2, 1], SCALE))


def test_cupy_gives_its_own_arrays_from_its_pool_on_its_stream(stand_in, monkeypatch):
    class Array(Interfaced):
        def __init__(self, cells):
            super().__init__(stand_in, cells, stream=9)
            self.cells, self.data, self.dtype = cells, SimpleNamespace(ptr=cells.ctypes.data), cells.dtype
            self.device = mock.MagicMock(id=0)

        def astype(self, dtype, order, copy):
            return Array(self.cells.astype(dtype, order=order, copy=copy))

    cuda = SimpleNamespace(Device=nullcontext, get_current_stream=lambda: SimpleNamespace(ptr=9))
    cupy = SimpleNamespace(ndarray=Array, cuda=cuda, empty=lambda *given: Array(np.empty(*given)))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    result = KERNEL(Array(X.copy()), Array(SCALE.copy()))
    np.testing.assert_array_equal(result.cells, EXPECTED)
    assert stand_in.launches[0][-1] == 9
    assert not {"cuMemAllocAsync", "cuStreamSynchronize", "cuMemcpyHtoDAsync"} & set(stand_in.calls)


def test_the_torch_operator_uses_the_current_stream_and_its_allocator(stand_in):
    import torch

    from einc.frameworks import cuda_tensors, torch_operator
    from einc.operations import operation_of

    def adopted(tensor):
        stand_in.adopt(tensor.numpy())
        return tensor

    x, scale = (adopted(torch.tensor(each)) for each in (X, SCALE))
    key, empty, first = (
        operation_of(KERNEL.bind((x, scale), {}).code).key,
        torch.empty,
        cuda_tensors.device(0),
    )
    with (
        mock.patch.object(torch, "empty", lambda *given, **named: adopted(empty(*given, **named))),
        mock.patch.object(torch.cuda, "current_stream", return_value=SimpleNamespace(cuda_stream=42)),
        mock.patch.object(cuda_tensors, "device", return_value=first),
    ):
        (result,) = torch_operator._CALL._op_dk(
            torch._C.DispatchKey.CUDA, key, [x, scale, torch.tensor(0.0)], []
        )
    np.testing.assert_array_equal(result, EXPECTED)
    assert stand_in.launches[0][-1] == 42
    assert not {"cuMemAllocAsync", "cuStreamSynchronize", "cuMemcpyHtoDAsync"} & set(stand_in.calls)


def test_autograd(gpu):
    import torch

    x = torch.tensor(X + 1, requires_grad=True, device="cuda" if ON_A_GPU else "cpu")
    (KERNEL if ON_A_GPU else KERNEL.options(target="cuda"))(x, SCALE).sum().backward()
    np.testing.assert_array_equal(x.grad.cpu(), np.outer([4, 3, 2, 1], SCALE))
    assert not gpu or len(gpu.launches) >= 2


@pytest.mark.skipif(not ON_A_GPU, reason="it needs a GPU")
@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_real_libraries_get_their_own_arrays_back(library):
    module = pytest.importorskip(library)
    x, scale = (
        module.asarray(each, **({"device": "cuda"} if library == "torch" else {})) for each in (X, SCALE)
    )
    with module.cuda.stream(module.cuda.Stream()) if library == "torch" else nullcontext():
        result = KERNEL(x, scale)
        assert type(result) is type(x) and result.tolist() == EXPECTED.tolist()


def test_jax_cannot_trace_a_kernel_for_the_gpu():
    import jax

    with pytest.raises(einc.CompileError, match="only kernels that run on the CPU"):
        jax.jit(KERNEL.options(target="cuda"))(X, SCALE)
    with pytest.raises(einc.CompileError, match="only for the CPU"):
        jax.jit(KERNEL).trace(X, SCALE).lower(lowering_platforms=("cuda",))


def test_a_stream_of_device_arrays(stand_in, tmp_path):
    stream = KERNEL.stream("T", scale=Interfaced(stand_in, SCALE.copy()))
    np.testing.assert_array_equal(stream(x=Interfaced(stand_in, X[:1].copy())), EXPECTED[:1])
    stream.save(tmp_path / "state.npz")
    stream.reset()
    stream.load(tmp_path / "state.npz")
    np.testing.assert_array_equal(stream(x=Interfaced(stand_in, X[1:].copy())), EXPECTED[1:])
    assert stream.steps == 4 and stand_in.launches


def test_arrays_on_two_devices(stand_in):
    with pytest.raises(einc.DeviceError, match="`x` is on GPU 0, but `scale` is on GPU 1") as caught:
        KERNEL(Interfaced(stand_in, X.copy()), Interfaced(stand_in, SCALE.copy(), device=1))
    assert (caught.value.code, caught.value.line) == ("device", 1)


@pytest.mark.parametrize(
    ("memory", "what"), [(40, "a copy of `x`"), (100, "a result, which would take 48 bytes")]
)
def test_running_out_of_device_memory(stand_in, memory, what):
    stand_in.memory = memory
    with pytest.raises(einc.AllocationError, match=f"the GPU has no memory for {what}"):
        KERNEL.options(target="cuda")(X, SCALE)
    assert not stand_in.allocations


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"devices": 0}, "no NVIDIA GPU was found"), ({"capability": (7, 0)}, "needs 7.5")],
)
def test_no_usable_gpu(settings, message):
    with StandIn(**settings).installed(), pytest.raises(einc.DeviceError, match=message):
        KERNEL.options(target="cuda")(X, SCALE)


def test_no_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        with pytest.raises(einc.DeviceError, match=r"no NVIDIA driver(.|\n)*target=\"cpu\""):
            KERNEL.options(target="cuda")(X, SCALE)
    else:
        pytest.skip("this machine has one")


def python(script, folder):
    done = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_without_the_extra(tmp_path):
    script = """import sys; sys.modules["numba_cuda"] = None
import einc
try: einc.compile("let y = 1 + x * 2.5").main.options(target="cuda")(x=1)
except einc.DeviceError as error: print(error)"""
    assert "extra `cuda`" in python(script, tmp_path)


def test_numbas_switch_turns_on_the_simulator(tmp_path):
    script = """import os; os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
import einc
kernel = einc.compile("let h[-1] = 0.0; let h[t in 0..len(x)] = max(h[t - 1], 0) + x[t]").main
print(kernel.options(target="cuda")(x=[1.0, 2, 3])["h"].tolist())"""
    assert python(script, tmp_path) == "[1.0, 3.0, 6.0]\n"


def test_a_built_package_runs_on_the_gpu_with_no_compiler(tmp_path):
    (tmp_path / "sums.ein").write_text(SOURCE)
    arguments = ["build", str(tmp_path / "sums.ein"), "-o", str(tmp_path), "--target", "cuda"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert "def stage0_threads(" in (tmp_path / "sums/_generated/total.f32.py").read_text()
    script = f"""import sys, numpy as np, contextlib; sys.path[:0] = [sys.argv[1], "."]
import sums
from tests.cuda.stand_in import StandIn
with {"contextlib.nullcontext()" if ON_A_GPU else "StandIn().installed()"}:
    print(sums.total(np.ones((3, 1)), [2.0]).tolist(), sums.total.settings.target, "numba" in sys.modules)"""
    assert python(script, tmp_path) == "[[2.0], [4.0], [6.0]] cuda False\n"


def test_names_in_the_source_stay_names(gpu):
    source = """pub fn f(call: [float; run], lambda: int, é: float) {
        let nest[_0] = call[_0] * lambda + é + run; nest
    }"""
    kernel = einc.compile(source).f.options(target="cuda")
    np.testing.assert_array_equal(kernel([1.0, 2], 3, 0.5), [5.5, 8.5])
