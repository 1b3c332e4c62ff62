"""One description of the processor, from which every schedule takes its vectors, tiles and blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jitort.ir.dtypes import DType
from jitort.ir.record import record

if TYPE_CHECKING:
    from jitort.ir.sizes import Size

CACHE_LINE = 64


@record
class Target:
    name: str
    architecture: str  # as in an LLVM triple
    cpu: str  # whose timings LLVM schedules for
    features: frozenset[str]  # under LLVM's names; code uses these and no others
    vector_bytes: int
    registers: int  # vector registers
    l1_bytes: int
    l2_bytes: int

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def has_fma(self) -> bool:
        return not self.features.isdisjoint({"fma", "neon"})

    @property
    def converts_halves(self) -> bool:
        return not self.features.isdisjoint({"f16c", "neon"})

    @property
    def has_mask_registers(self) -> bool:
        return "avx512f" in self.features

    @property
    def multiplies_bytes(self) -> bool:
        return not self.features.isdisjoint({"ssse3", "dotprod"})

    @property
    def dots_bytes(self) -> bool:
        """Whether one instruction adds four products of bytes to an int32."""
        return not self.features.isdisjoint({"avxvnni", "avx512vnni", "dotprod"})

    @property
    def dots_bfloat16(self) -> bool:
        """Whether one instruction adds two products of bfloat16 to a float32, faster than two multiply-adds."""
        is_slow = self.name == "sapphirerapids"  # Its instruction takes as long as four.
        return not is_slow and not self.features.isdisjoint({"avx512bf16", "bf16"})

    @property
    def follows_streams(self) -> bool:
        """Whether long streams are read faster with no prefetch instructions, as on AMD's Zen."""
        return "sse4a" in self.features

    def tile_rows(self, vectors: int, spare: int = 0) -> int:
        """The rows of a register tile that is `vectors` wide.

        Beside the sums it needs registers for a row of the right operand, an element of the left and, without fused
        multiply-add, their product; or else as many as `spare` beside that row. More than eight rows would run out of
        address registers.
        """
        return min((self.registers - vectors - (spare or 2 - self.has_fma)) // vectors, 8)

    def panel_width(self, columns: Size, dtype: DType) -> int:
        """How many columns of the right operand a register tile spans: the most that waste little on padding."""
        lanes = self.lanes(dtype)
        widths = [vectors * lanes for vectors in ((4, 3, 2) if self.registers >= 32 else (2, 3))]
        if not isinstance(columns, int):
            return min(widths)
        if columns <= lanes:
            return lanes
        padded = {width: -(-columns // width) * width for width in widths}
        return next(width for width in widths if padded[width] <= 1.04 * min(padded.values()))


_SSE = frozenset({"sse2"})
_SSE4 = _SSE | {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"}
_AVX2 = _SSE4 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt"}
_AVX512 = _AVX2 | {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}
_ICELAKE = _AVX512 | {"avx512vnni", "avx512vbmi"}
_ZEN4 = _ICELAKE | {"avx512bf16", "sse4a"}
_NEON = frozenset({"neon"})
_V1 = _NEON | {"dotprod", "i8mm", "bf16"}
_K = 1024
_AS_ICELAKE = 64, 32, 48 * _K, 1280 * _K  # The schedules were measured with these on Sapphire Rapids and Zen 5 too.

# Within an architecture, the more capable come later.
TARGETS = {
    target.name: target
    for target in (
        Target("x86-64", "x86_64", "generic", _SSE, 16, 16, 32 * _K, 256 * _K),
        Target("nehalem", "x86_64", "nehalem", _SSE4, 16, 16, 32 * _K, 256 * _K),
        Target("haswell", "x86_64", "haswell", _AVX2, 32, 16, 32 * _K, 256 * _K),
        Target("znver3", "x86_64", "znver3", _AVX2 | {"sse4a"}, 32, 16, 32 * _K, 512 * _K),
        Target("alderlake", "x86_64", "alderlake", _AVX2 | {"avxvnni"}, 32, 16, 48 * _K, 1280 * _K),
        Target("skylake-avx512", "x86_64", "skylake-avx512", _AVX512, 64, 32, 32 * _K, 1024 * _K),
        Target("cascadelake", "x86_64", "cascadelake", _AVX512 | {"avx512vnni"}, 64, 32, 32 * _K, 1024 * _K),
        Target("icelake", "x86_64", "icelake-server", _ICELAKE, *_AS_ICELAKE),
        Target("sapphirerapids", "x86_64", "icelake-server", _ICELAKE | {"avx512bf16", "avxvnni"}, *_AS_ICELAKE),
        Target("znver4", "x86_64", "icelake-server", _ZEN4, *_AS_ICELAKE),
        Target("znver5", "x86_64", "icelake-server", _ZEN4 | {"avxvnni"}, *_AS_ICELAKE),
        Target("armv8", "aarch64", "generic", _NEON, 16, 32, 32 * _K, 512 * _K),
        Target("neoverse-n1", "aarch64", "neoverse-n1", _NEON | {"dotprod"}, 16, 32, 64 * _K, 1024 * _K),
        Target("neoverse-v1", "aarch64", "neoverse-v1", _V1, 16, 32, 64 * _K, 1024 * _K),
    )
}
