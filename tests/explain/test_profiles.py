"""A profile's numbers come from the run."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import einc
from einc.cli import app

SOURCE = """
let count = sum[i](x[i] > 0)
let ramp[i in 0..count] = sin(0.1 * i)
let spread = sum[i](ramp[i] * ramp[count - 1 - i])
let h[-1] = 0.0
let push[t in 0..steps] = cos(0.3 * t) + h[t - 1]
let h[t in 0..steps] = tanh(push[t]) * push[t]
let last = h[steps - 1]
assert(steps > 0, "no steps")
print(last)
"""


def group_of(profile, name):
    return max((group for group in profile.groups if name in group.families), key=lambda group: group.seconds)


def test_time_goes_to_the_group_that_works_and_memory_follows_the_data(capsys):
    kernel = einc.compile(SOURCE).main.options(threads=1)
    long = kernel.profile(x=np.ones(10), steps=300_000)
    wide = kernel.profile(x=np.arange(-5.0, 300_001), steps=1)
    assert group_of(long, "h") is group_of(long, "push") is not group_of(long, "ramp")
    # Each has a thousand times the other's work, and the profile takes a median.
    assert group_of(long, "h").seconds > group_of(long, "ramp").seconds > 0
    assert group_of(wide, "ramp").seconds > group_of(wide, "h").seconds > 0
    assert sum(group.seconds for group in long.groups) < long.seconds
    assert (long.families["ramp"].bytes, wide.families["ramp"].bytes) == (80, 2_400_000)
    assert long.families["h"].bytes < 200 and long.families["h"].line == 5
    assert 2_400_000 < wide.peak_bytes < 2_401_000
    assert "2,400,000" in str(wide) and "<td>2,400,000</td>" in wide._repr_html_()
    assert not capsys.readouterr().out


def test_the_command_gives_json_or_the_error_of_the_call(tmp_path):
    file = tmp_path / "m.ein"
    file.write_text('pub fn f(x: [float; N]) { assert(x[0] > 0, "not positive"); let y[i] = x[i] / x[0]; y }')
    good, bad = (CliRunner().invoke(app, ["profile", str(file), f"x=[{x},2.0]", "--json"]) for x in (1, -1))
    profile = json.loads(good.stdout)
    assert profile["families"]["y"]["bytes"] == 16 and ["y"] in [g["families"] for g in profile["groups"]]
    assert bad.exit_code == 1 and "not positive" in bad.stderr


def test_a_profile_needs_arguments():
    with pytest.raises(einc.EincError, match="`x`"):
        einc.compile(SOURCE).main.profile()
