"""Loads an exported file as its users would, and holds it to the evaluator."""

import os
import types

import numpy as np

from einc.compiler.export import export
from einc.compiler.ir.evaluator import evaluate
from einc.compiler.pipeline import equations
from einc.runtime.structures import leaves

# Keras reads this when it is first imported. Its PyTorch back end starts far sooner than its JAX one.
os.environ.setdefault("KERAS_BACKEND", "torch")

TARGETS = ("onnx", "torch", "keras")


def session(content):
    import onnx
    import onnxruntime

    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def module_of(content):
    module = types.ModuleType("exported")
    exec(compile(content, "<exported>", "exec"), vars(module))
    return module


def instance(content):
    """The model's class is the file's last."""
    return [each for each in vars(module_of(content)).values() if isinstance(each, type)][-1]()


def as_tensor(value, to):
    if isinstance(value, tuple):
        return tuple(as_tensor(item, to) for item in value)
    if to == "torch":
        import torch

        return torch.tensor(value)
    import keras

    return keras.ops.convert_to_tensor(value)


def as_array(tensor):
    return tensor.detach().numpy() if hasattr(tensor, "detach") else np.asarray(tensor)


def runner(content, to):
    """A function from the arguments, by label and in order, to the list of results."""
    if to == "onnx":
        model = session(content)
        return lambda arguments: model.run(None, {label: np.asarray(a) for label, a in arguments.items()})
    model = instance(content)

    def run(arguments):
        wholes = {}
        for label, value in arguments.items():
            name, _, field = label.partition(".")
            wholes[name] = (*wholes.get(name, ()), value) if field else value
        return [as_array(each) for each in leaves(model(*(as_tensor(each, to) for each in wholes.values())))]

    return run


def assert_agree(got, expected, tolerance=1e-4):
    assert len(got) == len(expected)
    for one, other in zip(got, map(np.asarray, expected), strict=True):
        assert one.shape == other.shape
        assert one.dtype.kind == other.dtype.kind
        if other.dtype.kind == "f":
            scale = np.abs(other[np.isfinite(other)]).max(initial=1)
            np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(one, other)


def program_of(kernel, arguments):
    """The equations of a call, and its inputs."""
    call = kernel.bind_named(arguments)
    return equations(kernel.unit.module, call.code.signature), call.arrays()


def labelled(program, inputs):
    return {given.origin.name: value for given, value in zip(program.inputs, inputs, strict=True)}


def check(kernel, calls, targets=TARGETS):
    """Export once for each target, and compare at each of `calls`. Gives the files."""
    program, _ = program_of(kernel, calls[0])
    inputs = [kernel.bind_named(arguments).arrays() for arguments in calls]
    expected = [leaves(evaluate(program, each, analysed=True)) for each in inputs]
    files = {to: export(program, to) for to in targets}
    for to, content in files.items():
        run = runner(content, to)
        for given, wanted in zip(inputs, expected, strict=True):
            assert_agree(run(labelled(program, given)), wanted)
    return files
