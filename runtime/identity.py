"""What machine code depends on besides the program: this einc, and this processor."""

import hashlib
import os
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec

import llvmlite
import llvmlite.binding as llvm

from einc.runtime.locking import TOOLCHAIN

_PACKAGES = ("einc.grammar", "einc.compiler", "einc.runtime", "einc.stdlib")
_SUFFIXES = (".py", ".lark", ".ein")


def digest(*parts: object) -> str:
    """A name for values whose `repr` is complete and the same in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def key_for(*content: object) -> str:
    """The key of what this compiler makes from the content, for this processor."""
    return digest(compiler_identity(), processor_identity(), *content)


@cache
def compiler_identity() -> str:
    """A digest of the compiler's own files, which tells apart even two checkouts of one version."""
    # The native caller is compiled for the size of the head of Python's objects.
    return digest(llvmlite.__version__, object.__basicsize__, *_file_digests())


@cache
def processor_identity() -> str:
    with TOOLCHAIN:
        features = sorted(llvm.get_host_cpu_features().items())
        return digest(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def _file_digests() -> Iterator[tuple[str, str]]:
    for package in _PACKAGES:
        # Finding a package does not import it.
        found = find_spec(package)
        assert found and found.origin
        root = os.path.dirname(found.origin)
        # Part of a built package's first call, where `pathlib` would take twice as long.
        for folder, _, names in sorted(os.walk(root)):
            for path in (os.path.join(folder, name) for name in sorted(names) if name.endswith(_SUFFIXES)):
                with open(path, "rb", buffering=0) as file:
                    yield path.removeprefix(root), hashlib.sha256(file.read()).hexdigest()
