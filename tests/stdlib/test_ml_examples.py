"""The examples of `std::ml` and `std::flow` run, and give what they claim."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.stdlib.interpreting import assert_close, interpreted, normal

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng speaks the clip; .ci/run installs it")
def test_voice_activity_agrees_with_the_original():
    found = run("voice_activity")
    speech = found["probability"] > 0.5
    assert_close(found["probability"], found["expected"], 1e-4)
    # The clip begins and ends with a second of silence, which is 31 chunks.
    assert not speech[:30].any() and not speech[-20:].any()
    assert speech.sum() > 40


def test_the_custom_cell_agrees_with_its_loop():
    found = run("custom_cell")
    assert_close(found["states"], found["expected"])
    assert np.abs(found["last"]).max() > 0.5


def test_the_image_model_agrees_with_pytorch():
    found = run("image_flow")
    v, diffuse, sharpen, classes = (
        torch.tensor(found[k]) for k in ("image", "diffuse", "sharpen", "classes")
    )

    def conv(v, taps):
        return functional.conv2d(functional.pad(v[None], [1] * 4, "replicate"), taps[None, None])[0]

    points = [v]
    for step in (lambda v: v + conv(v, diffuse), lambda v: conv(v, sharpen).tanh()):
        for _ in range(4):
            v = step(v)
        points.append(v)
    expected = torch.stack([((classes * v).sum((1, 2)) / v.norm()).softmax(0) for v in points])
    assert_close((found["restored"], found["probabilities"]), (v, expected))
    assert expected[0, 1] < expected[1, 1] < expected[2, 1]


def test_the_manuals_code_runs():
    page = (EXAMPLES.parent / "docs/library-ml.md").read_text("utf-8")
    python, (source,) = (re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "rust"))
    found = {}
    exec("\n".join(python), found)
    assert (found["Y"].shape, found["output"].shape) == ((50, 2, 3, 16), (50, 3, 32))
    states, last = interpreted(source).encode(*normal((2, 3, 1), (6, 1), (6, 2)), [3, 1])
    assert_close(last, states[[0, 1], [2, 0]])
