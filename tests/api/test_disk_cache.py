"""The cache on disk: never stale, and never fatal."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import einc
from einc.compiler import pipeline

DOUBLE = "pub fn f(x: [float; N]) { 2 * x }"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EINC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    signatures = []
    compile_kernel = pipeline.compile_kernel

    def counted(module, signature, settings):
        signatures.append(signature)
        return compile_kernel(module, signature, settings)

    monkeypatch.setattr(pipeline, "compile_kernel", counted)
    return signatures


def double(values):
    return einc.compile(DOUBLE).f(values).tolist()


def test_one_compilation_serves_every_length_and_load(cache, compilations):
    assert [double([1.0]), double([1.0, 2.0, 3.0])] == [[2], [2, 4, 6]]
    assert len(compilations) == 1
    einc.compile(DOUBLE).f.options(exact=True)([1.0])
    assert len(compilations) == 2


def test_a_hit_does_not_import_numba(cache):
    script = f"import einc, sys; print(einc.compile({DOUBLE!r}).f([2.0]), 'numba' in sys.modules)"
    double([1.0])
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[4.] False\n"


def test_an_imported_module_changes_with_the_same_size_and_time(cache, tmp_path):
    (tmp_path / "top.ein").write_text("use gain::k\npub fn f(x: float) { k(x) }")
    gain = tmp_path / "gain.ein"
    apply = einc.compile("pub fn apply(g, x: float) { g(x) }").apply
    for factor in (2, 3):
        gain.write_text(f"pub fn k(x) {{ {factor} * x }}")
        os.utime(gain, (1e9, 1e9))
        f = einc.load(tmp_path / "top.ein").f
        assert f(1.0) == apply(f, 1.0) == factor


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-20],
        lambda data: data[:-200] + bytes([data[-200] ^ 1]) + data[-199:],
        lambda data: data.replace(b"einc 1 ", b"einc 9 ", 1),
    ],
    ids=["empty", "cut", "one bit", "another format"],
)
def test_a_damaged_entry_is_compiled_again(cache, compilations, damage):
    double([1.0])
    for entry in cache.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert double([3.0]) == double([3.0]) == [6]
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_made_costs_only_time(cache):
    cache.write_text("a file in the way")
    assert double([3.0]) == [6]


def test_a_full_disk_leaves_no_half_entry(cache, monkeypatch):
    def full(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", full)
    assert double([3.0]) == [6]
    assert not list(cache.iterdir())
