"""What a processor can do, as a `Target`.

| Feature                  | Meaning                                                           |
|--------------------------|-------------------------------------------------------------------|
| `vector256`, `vector512` | The bits in a vector register; 128 without either                 |
| `registers32`            | There are 32 of them, not 16                                      |
| `mask_registers`         | Masks have registers of their own, with a bit for each lane       |
| `masked_words`           | Masked loads, stores and gathers of 32- and 64-bit elements       |
| `masked_bytes`           | Masked loads and stores of narrower ones                          |
| `scatter`                | Scatters of 32- and 64-bit elements                               |
| `f16_conversion`         | Instructions between f16 and f32                                  |
| `x86`                    | Minimum, maximum and saturating casts need several instructions   |
"""

from __future__ import annotations

from cubelet.codegen.llvm.machine import Processor
from cubelet.ir.target import Limits, Target
from cubelet.ir.types import STORAGE_TYPES

_FROM_X86 = {
    "+fma": {"fused_fma"},
    "+f16c": {"f16_conversion"},
    "+avx2": {"vector256", "masked_words"},
    "+avx512bw": {"vector512", "registers32", "mask_registers", "masked_bytes", "scatter"},
}
_AARCH64 = {"fused_fma", "f16_conversion", "registers32"}


def target_for(processor: Processor, threads: int) -> Target:
    features = {"ieee"}
    if processor.triple.startswith("x86"):
        features.add("x86")
        features.update(*(_FROM_X86.get(name, ()) for name in processor.features.split(",")))
    elif processor.triple.startswith(("aarch64", "arm64")):
        features |= _AARCH64
    limits = Limits(
        plane_dim=32 if "vector256" in features else 16,
        max_cube_dim=1024,
        max_cube_count=(2**31 - 1,) * 3,
        max_shared_bytes=1 << 20,
        max_buffer_bytes=1 << 47,
        multiprocessors=threads,
        forward_progress=True,
    )
    return Target("llvm", limits, frozenset(STORAGE_TYPES), processor.name, frozenset(features))
