"""Every function of the library and every workload exports, and agrees with the evaluator."""

import pytest

import einc
from tests.export.models import TARGETS, check
from tests.stdlib.calls import arguments, kernels

pytestmark = pytest.mark.long

# Keras has integers of 32 bits.
NOT_IN_KERAS = {"global_score", "local_score", "global_alignment", "local_alignment", "euler_maruyama"}


@pytest.mark.parametrize(("file", "name"), list(kernels()))
def test_it_exports_and_agrees(file, name):
    kernel, calls = getattr(einc.load(file), name), []
    for table in (arguments(4, 3), arguments(1, 2)):
        values = table.get(f"{file.stem}.{name}") or table[name]
        *values, named = values if isinstance(values[-1], dict) else (*values, {})
        calls.append(
            dict(zip((each.name for each in kernel.declaration.parameters), values, strict=False)) | named
        )
    check(kernel, calls, TARGETS[:2] if name in NOT_IN_KERAS else TARGETS)
    if name in NOT_IN_KERAS:
        with pytest.raises(einc.CompileError, match="64 bits"):
            check(kernel, calls, ["keras"])
