"""The processors that code is generated for."""

from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Processor:
    """`triple`, `name` and `features` are LLVM's, and decide which instructions may be used.

    The rest guides the plan: `vector_bytes` is 0 for scalar code, `registers` counts vector registers, and
    `has_masks` says that masked loads and stores are as cheap as plain ones.
    """

    triple: str
    name: str
    features: str
    vector_bytes: int
    registers: int
    has_masks: bool

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_avx512(self) -> bool:
        return self._has("avx512f", "avx512vl", "avx512dq", "avx512bw")

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or self._has("fma")

    @property
    def divides_slowly(self) -> bool:
        """Intel divides a full vector in the time of 22 multiply-adds, and AMD in that of 6."""
        return self.has_avx512 and not self.name.startswith("znver")

    def _has(self, *features: str) -> bool:
        return all(f"+{feature}," in f"{self.features}," for feature in features)


AVX2 = Processor("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma", 32, 16, False)
AVX512 = Processor(
    AVX2.triple, "skylake-avx512", f"{AVX2.features},+avx512f,+avx512vl,+avx512dq,+avx512bw", 64, 32, True
)
NEON = Processor("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32, False)


@cache
def host() -> Processor:
    features = llvm.get_host_cpu_features().flatten()
    found = Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, 16, 32, False)
    if found.has_avx512:
        return replace(found, vector_bytes=64, has_masks=True)
    if found.is_x86:
        return replace(found, vector_bytes=32 if found._has("avx2") else 16, registers=16)
    return found


def narrowed(processor: Processor, vector_bytes: int) -> Processor:
    """The processor planned for as if its vectors were 64, 32, 16 or 0 bytes wide.

    The code still runs on `processor`: LLVM splits vectors that are too wide. Below 64 bytes it uses no
    AVX-512 instruction.
    """
    if vector_bytes == 64:
        return replace(processor, vector_bytes=64, registers=32, has_masks=True)
    if processor.has_avx512:
        processor = replace(AVX2, triple=processor.triple)
    return replace(processor, vector_bytes=vector_bytes, has_masks=False)
