"""What an artifact for the GPU holds in place of object code. The cache's format and checksum cover it."""

import json
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Kernel:
    """`slots` is the `struct` format of the parameters, 8 bytes to each. `cooperative` blocks meet."""

    name: str
    ptx: str
    slots: str
    cooperative: bool


@dataclass(frozen=True)
class Bundle:
    """`host` is Python source that defines `run`, which launches the kernels by number."""

    host: str
    kernels: tuple[Kernel, ...]

    def encoded(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @staticmethod
    def decoded(data: bytes) -> "Bundle":
        fields = json.loads(data)
        return Bundle(fields["host"], tuple(Kernel(**kernel) for kernel in fields["kernels"]))
