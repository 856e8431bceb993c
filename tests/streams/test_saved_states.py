"""`save` and `load`."""

import json
from pathlib import Path

import numpy as np
import pytest

import einc
from einc.streams.fingerprints import fingerprint
from tests.streams.programs import SOURCE, module, normal

X = np.cos(np.arange(12.0))
# `echo` with a delay of 3, after the first 7 steps of X, as version 1 of the format has it.
FIRST_VERSION = Path(__file__).with_name("echo_version_1.npz")


def begun(steps=7):
    stream = module().echo.stream("T", delay=3)
    stream(X[:steps])
    return stream


def assert_goes_on(stream, start=7):
    y, total, first = stream(X[start:])
    expected = module().echo(X, 3)
    np.testing.assert_allclose(y, expected[0][start:])
    assert (total, first) == pytest.approx(expected[1:])


def test_another_stream_goes_on_from_a_saved_state(tmp_path):
    begun().save(tmp_path / "state")
    assert [path.name for path in tmp_path.iterdir()] == ["state"]
    for stream in (module().echo.stream("T", delay=3), module().echo.stream({"x": 0}, delay=3), begun(2)):
        stream.load(tmp_path / "state")
        assert stream.steps == 7
    assert_goes_on(stream)


def test_the_state_before_any_step_can_be_saved(tmp_path):
    module().echo.stream("T", delay=3).save(tmp_path / "state.npz")
    stream = begun()
    stream.load(tmp_path / "state.npz")
    assert_goes_on(stream, 0)


def test_a_file_of_the_first_version_still_loads():
    stream = module().echo.stream("T", delay=3)
    stream.load(FIRST_VERSION)
    assert_goes_on(stream)


def test_a_state_is_tied_to_what_the_kernel_can_reach():
    def digest(source):
        return fingerprint(einc.compile(source).f, {})

    source = "fn g(v) { 2 * v }\npub fn f(x: [float; T]) { g(x) }"
    assert digest(source) == digest(f"// Notes\n{source.replace(' * ', '*')}\npub fn other() {{ 1 }}")
    assert digest(source) != digest(source.replace("2", "3"))


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (lambda: module().ema.stream("T"), "another program"),
        (lambda: einc.compile(SOURCE.replace("0.5", "0.6")).echo.stream("T", delay=3), "another program"),
        (
            lambda: module().echo.stream("T", delay=4),
            r"`y` as float64 of shape \(3,\), but this stream needs",
        ),
    ],
)
def test_the_state_of_another_program_is_refused(stream, words):
    with pytest.raises(einc.FileError, match=words):
        stream().load(FIRST_VERSION)


def edited(path, **changes):
    with np.load(FIRST_VERSION) as stored:
        header = json.loads(stored["header"].item()) | changes
        np.savez(path, **{**stored, "header": np.array(json.dumps(header))})
    return path


def test_a_damaged_file_is_refused_and_leaves_the_stream_as_it_was(tmp_path):
    stream, path, whole = begun(2), tmp_path / "state.npz", FIRST_VERSION.read_bytes()
    spoiled = whole.replace(X[:1].tobytes() + b"PK", b"12345678PK")
    assert spoiled != whole
    for content in (b"", b"text", whole[:-30], whole[: len(whole) // 2], spoiled):
        path.write_bytes(content)
        with pytest.raises(einc.FileError, match="damaged"):
            stream.load(path)
    for changes in (
        {"steps": -1},
        {"steps": "7"},
        {"state": 3},
        {"chunk": {"x": {"dtype": "?", "shape": []}}},
    ):
        with pytest.raises(einc.FileError, match="damaged"):
            stream.load(edited(path, **changes))
    with pytest.raises(einc.FileError, match="version 2"):
        stream.load(edited(path, version=2))
    np.savez(path, header=np.array([{"a": normal(2)}], dtype=object))
    with pytest.raises(einc.FileError, match="damaged"):
        stream.load(path)
    with pytest.raises(einc.MissingFileError):
        stream.load(tmp_path / "absent.npz")
    assert_goes_on(stream, 2)


def test_a_save_that_fails_keeps_the_earlier_file(tmp_path, monkeypatch):
    def fill_the_disk(file, **_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    path = tmp_path / "state.npz"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(einc.FileError, match="No space"):
        begun().save(path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]
