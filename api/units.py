"""A module's compiled code: found in this process, in its built package or in the cache, or else compiled.

The compiler is imported only when it is needed, and Numba only when something has to be compiled.
"""

import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from typing import TYPE_CHECKING, Literal

from einc.options import Target
from einc.runtime.abi import Artifact
from einc.runtime.cache import Entry, cache_folder, read_entry, remember
from einc.runtime.calls import Executable
from einc.runtime.cuda.calls import CudaExecutable
from einc.runtime.errors import Diagnostic, EincWarning
from einc.runtime.identity import compiler_identity, digest, key_for
from einc.runtime.locking import TOOLCHAIN
from einc.runtime.signature import Declaration, FunctionKind, Signature, Source, flattened
from einc.support import support

if TYPE_CHECKING:
    from einc.compiler import frontend
    from einc.compiler.ir.equations import Program


@dataclass(frozen=True)
class Prebuilt:
    """What a built package holds that is still good for this einc. `stamp` is a digest of its sources."""

    code_folder: Path
    stamp: str
    declarations: Mapping[str, Declaration]


def prebuilt_key(stamp: str, signature: Signature, exact: bool, target: Target = "cpu") -> str:
    return _key(target, "built", stamp, signature, exact)


def _key(target: Target, *content: object) -> str:
    """PTX is the same whatever the host's processor."""
    return key_for(*content) if target == "cpu" else digest(compiler_identity(), target, *content)


@contextmanager
def compiling() -> Iterator[None]:
    """Round any use of the compiler's passes."""
    with TOOLCHAIN:
        from einc.compiler.frontend.limits import deep_stack

        with deep_stack():
            yield


class Unit:
    """One source file, as it was when it was loaded, and the code for each signature of its kernels."""

    def __init__(self, source: Source, prebuilt: Prebuilt | None = None) -> None:
        self._source = source
        self._prebuilt = prebuilt
        self._module: frontend.Module | None = None
        self._executables: dict[tuple[object, ...], Executable | CudaExecutable] = {}
        # The same file, named so that it can be found from any working directory.
        self.anchored_source = Source(source.text, source.path and os.path.abspath(source.path))
        self.declarations = prebuilt.declarations if prebuilt else self.module.declarations
        self.stamp = prebuilt.stamp if prebuilt else digest(self.module.sources)

    def __reduce__(self) -> tuple[object, ...]:
        return Unit, (self.anchored_source, self._prebuilt)

    @property
    def module(self) -> "frontend.Module":
        with TOOLCHAIN:
            if self._module is None:
                self._module = _load_module(self._source)
            return self._module

    def executable(
        self, signature: Signature, exact: bool, functions: Sequence["Unit"], target: Target = "cpu"
    ) -> Executable | CudaExecutable:
        """`functions` are the units of the kernels among the arguments.

        Two loads of one file have the same `FunctionKind`, though a module that it uses may have changed.
        """
        key = (signature, exact, target, *(unit.stamp for unit in functions))
        if key not in self._executables:
            with TOOLCHAIN:
                if key not in self._executables:
                    self._executables[key] = self._link(signature, exact, target)
        return self._executables[key]

    def artifact(self, signature: Signature, exact: bool, target: Target = "cpu") -> Artifact:
        if self._prebuilt:
            built = read_entry(self._prebuilt.code_folder, prebuilt_key(self.stamp, signature, exact, target))
            if built:
                return built.artifact()
        with TOOLCHAIN:
            # The compiler reads the modules of function arguments as they are now.
            kinds = flattened(kind for _, kind in signature.arguments)
            passed = [_load_module(kind.source).sources for kind in kinds if isinstance(kind, FunctionKind)]
            key = _key(target, self.module.sources, passed, signature, exact)
            if cached := read_entry(cache_folder(), key):
                return cached.artifact()
            from einc.compiler import pipeline

            if target == "cuda":
                artifact = pipeline.compile_for_cuda(self.module, signature, exact)
            else:
                artifact = pipeline.compile_kernel(self.module, signature, pipeline.Settings(exact=exact))
        remember(key, Entry.of(artifact))
        return artifact

    def equations(self, signature: Signature) -> "Program":
        with compiling():
            from einc.compiler.pipeline import equations

            return equations(self.module, signature)

    def default_signature(self, kernel: str, float_type: Literal["f32", "f64"]) -> Signature:
        with TOOLCHAIN:
            from einc.compiler.frontend import default_signature

            return default_signature(self.module, kernel, float_type)

    def _link(self, signature: Signature, exact: bool, target: Target) -> Executable | CudaExecutable:
        artifact = self.artifact(signature, exact, target)
        for warning in artifact.manifest.warnings:
            _warn(warning)
        if target == "cuda":
            return CudaExecutable(artifact)
        return Executable(artifact, support(self._prebuilt.code_folder) if self._prebuilt else support())


def _load_module(source: Source) -> "frontend.Module":
    from einc.compiler.frontend import load_module

    return load_module(source)


def _warn(warning: Diagnostic) -> None:
    """Python shows the warning at the user's call."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    ours = list(takewhile(lambda name: name.startswith("einc."), modules))
    warnings.warn(EincWarning(warning), stacklevel=len(ours) + 1)
