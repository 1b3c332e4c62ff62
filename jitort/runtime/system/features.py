"""Which instruction sets this processor has and its system supports, under LLVM's names but without loading LLVM."""

from __future__ import annotations

import ctypes
from functools import cache

from jitort.ir.compiled.image import Image
from jitort.runtime.system.libraries import ARCHITECTURE, SYSTEM, declare, system_number
from jitort.runtime.system.loading import LoadedImage

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x80000000
_YMM, _ZMM = 0x06, 0xE6  # the bits of XCR0 by which the system says that it saves these registers
OSXSAVE = 1 << 27

# CPUID's leaf, subleaf, register and bit, and the state that must be saved
X86_FEATURES = {
    "sse2": (1, 0, _EDX, 26, 0),
    "sse3": (1, 0, _ECX, 0, 0),
    "ssse3": (1, 0, _ECX, 9, 0),
    "fma": (1, 0, _ECX, 12, _YMM),
    "sse4.1": (1, 0, _ECX, 19, 0),
    "sse4.2": (1, 0, _ECX, 20, 0),
    "popcnt": (1, 0, _ECX, 23, 0),
    "avx": (1, 0, _ECX, 28, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "bmi": (7, 0, _EBX, 3, 0),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "bmi2": (7, 0, _EBX, 8, 0),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512cd": (7, 0, _EBX, 28, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512vbmi": (7, 0, _ECX, 1, _ZMM),
    "avx512vnni": (7, 0, _ECX, 11, _ZMM),
    "avxvnni": (7, 1, _EAX, 4, _YMM),
    "avx512bf16": (7, 1, _EAX, 5, _ZMM),
    "lzcnt": (_EXTENDED + 1, 0, _ECX, 5, 0),
    "sse4a": (_EXTENDED + 1, 0, _ECX, 6, 0),
}

_AT_HWCAP, _AT_HWCAP2 = 16, 26

# Linux's word and bit, Windows' PF_ARM_* number, and macOS's name under hw.optional.arm
ARM_FEATURES = {
    "dotprod": (_AT_HWCAP, 20, 43, "FEAT_DotProd"),
    "i8mm": (_AT_HWCAP2, 13, 66, "FEAT_I8MM"),
    "bf16": (_AT_HWCAP2, 14, 68, "FEAT_BF16"),
}

CPUID_CODE = bytes.fromhex(
    ("4989c8" if SYSTEM == "win32" else "4989f8")  # mov r8, the first argument
    + "53 418b00 418b4808 0fa2"  # push rbx; mov eax, [r8]; mov ecx, [r8 + 8]; cpuid
    + "418900 41895804 41894808 4189500c"  # eax, ebx, ecx and edx go to [r8]
    + "5b c3"  # pop rbx; ret
)
XGETBV_CODE = bytes.fromhex("31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret


@cache
def host_features() -> frozenset[str]:
    if ARCHITECTURE == "x86_64":
        return _x86_features()
    if ARCHITECTURE == "aarch64":
        return frozenset({"neon", *filter(_has_arm_feature, ARM_FEATURES)})
    return frozenset()


def _x86_features() -> frozenset[str]:
    code = CPUID_CODE + XGETBV_CODE
    image = LoadedImage(Image(code, len(code), {"cpuid": 0, "xgetbv": len(CPUID_CODE)}, (), ()))

    @cache  # A hypervisor traps each one.
    def cpuid(leaf: int, subleaf: int) -> list[int]:
        registers = (ctypes.c_uint32 * 4)(leaf, 0, subleaf, 0)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(image.address("cpuid"))(registers)
        return list(registers)

    saved = ctypes.CFUNCTYPE(ctypes.c_uint32)(image.address("xgetbv"))() if cpuid(1, 0)[_ECX] & OSXSAVE else 0
    if SYSTEM == "darwin" and saved & _YMM == _YMM:  # It turns AVX-512's state on at its first use.
        saved |= _ZMM
    return frozenset(
        name
        for name, (leaf, subleaf, register, bit, state) in X86_FEATURES.items()
        if leaf <= cpuid(leaf & _EXTENDED, 0)[_EAX]  # A leaf beyond the last gives another's answer.
        and subleaf <= cpuid(leaf, 0)[_EAX]
        and cpuid(leaf, subleaf)[register] >> bit & 1
        and saved & state == state
    )


def _has_arm_feature(name: str) -> bool:
    word, bit, number, key = ARM_FEATURES[name]
    if SYSTEM == "darwin":
        return name == "dotprod" or bool(system_number(f"hw.optional.arm.{key}"))  # macOS 11 lists none.
    if SYSTEM == "win32":
        return bool(declare("IsProcessorFeaturePresent", ctypes.c_int, ctypes.c_uint32)(number))
    return bool(declare("getauxval", ctypes.c_ulong, ctypes.c_ulong)(word) >> bit & 1)
