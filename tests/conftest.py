"""Settings for every test."""

import gc
import os
import sys
from functools import partial

import pytest

# Dozens of tests start a Python, and each would compile all of einc's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# The references are small, and idle threads that spin would take the other worker's core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# With PyTorch and JAX loaded, a full collection takes as long as a compilation.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """The tests neither read nor fill the user's cache. The workers of one run share theirs."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
        patch.setenv("EINC_CACHE_DIR", str(folder / "einc-cache"))
        patch.delenv("EINC_NUM_THREADS", raising=False)
        yield


@pytest.fixture
def avx512_plans(monkeypatch):
    """`explain` plans for one processor, since another may rightly choose another variant."""
    from einc.compiler import pipeline
    from einc.compiler.cpu.processor import AVX512

    monkeypatch.setattr(pipeline, "Settings", partial(pipeline.Settings, processor=AVX512))
