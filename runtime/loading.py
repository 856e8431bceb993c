"""Links object code into this process, through llvmlite alone."""

import hashlib
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from einc.runtime.locking import TOOLCHAIN


@dataclass(frozen=True)
class Library:
    """Loaded code, which stays for the life of the process. `library[symbol]` is an address."""

    name: str

    def __getitem__(self, symbol: str) -> int:
        with TOOLCHAIN:
            found = _linker().lookup(self.name, symbol)
            # A tracker that is collected unloads its code, in which other threads may still be running.
            found.detach()
            return int(found[symbol])


_libraries: dict[str, Library] = {}


def load(object_code: bytes) -> Library:
    """Each object gets a namespace of its own, and sees the C library and Python's C interface.

    A symbol that the process lacks fails the first look-up, rather than the first call.
    """
    name = hashlib.sha256(object_code).hexdigest()
    with TOOLCHAIN:
        if name not in _libraries:
            builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
            builder.link(_linker(), name).detach()
            _libraries[name] = Library(name)
        return _libraries[name]


@cache
def _linker() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
