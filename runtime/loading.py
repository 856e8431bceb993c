"""Links object code into this process, through llvmlite alone."""

import hashlib
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from einc.runtime.locking import TOOLCHAIN
from einc.runtime.postponing import ctrl_c_postponed

_LENGTH_BYTES = 8


@dataclass(frozen=True)
class Library:
    """Loaded code, which stays for the life of the process. `library[symbol]` is an address."""

    name: str

    def __getitem__(self, symbol: str) -> int:
        with TOOLCHAIN, ctrl_c_postponed():
            found = _linker().lookup(self.name, symbol)
            # A tracker that is collected unloads its code, in which other threads may still be running.
            found.detach()
            return int(found[symbol])


_libraries: dict[str, Library] = {}


def bundled(objects: Iterable[bytes]) -> bytes:
    """Several objects as one string, each after its length."""
    return b"".join(len(code).to_bytes(_LENGTH_BYTES, "little") + code for code in objects)


def unbundled(bundle: bytes) -> Iterator[bytes]:
    stream = io.BytesIO(bundle)
    while length := stream.read(_LENGTH_BYTES):
        yield stream.read(int.from_bytes(length, "little"))


def load(*objects: bytes) -> Library:
    """The objects get a namespace of their own, and see the C library and Python's C interface.

    A symbol that the process lacks fails the first look-up, rather than the first call.
    """
    name = hashlib.sha256(bundled(objects)).hexdigest()
    with TOOLCHAIN, ctrl_c_postponed():
        if name not in _libraries:
            builder = llvm.JITLibraryBuilder().add_current_process()
            for code in objects:
                builder.add_object_img(code)
            builder.link(_linker(), name).detach()
            _libraries[name] = Library(name)
        return _libraries[name]


@cache
def _linker() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
