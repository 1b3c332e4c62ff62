"""What the driver needs of the system and of the processor.

The external functions are all that it imports. `runtime.system.functions` finds them on each operating system.
"""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from jitort.codegen.llvm.translator import external, written_in_llvm
from jitort.ir.compiled.structs import Words


@external
def malloc(size: int) -> int: ...


@external
def realloc(address: int, size: int) -> int: ...


@external
def free(address: int) -> None: ...


@external
def memmove(to: int, source: int, size: int) -> None: ...


@external
def wait_semaphore(handle: int, timeout: int) -> None:
    """The timeout is always -1, for none. It may return early."""


@external
def post_semaphore(handle: int) -> None: ...


@external
def yield_thread() -> None: ...


@written_in_llvm("""%function = inttoptr i64 %kernel to ptr
                    %status = call i64 %function(i64 %arguments, i64 %first, i64 %end, i64 %scratch)
                    ret i64 %status""")
def call_kernel(kernel: int, arguments: Words, first: int, end: int, scratch: int) -> int: ...


@written_in_llvm("""%pointer = inttoptr i64 %address to ptr
                    %byte = load i8, ptr %pointer
                    %wide = zext i8 %byte to i64
                    ret i64 %wide""")
def load_byte(address: int) -> int: ...


@written_in_llvm("""%pointer = inttoptr i64 %address to ptr
                    %narrow = trunc i64 %byte to i8
                    store i8 %narrow, ptr %pointer
                    ret i64 0""")
def store_byte(address: int, byte: int) -> None: ...


@written_in_llvm("""%pointer = inttoptr i64 %address to ptr
                    %narrow = load i32, ptr %pointer, align 1
                    %wide = sext i32 %narrow to i64
                    ret i64 %wide""")
def load_int32(address: int) -> int: ...


@written_in_llvm("""%pointer = inttoptr i64 %address to ptr
                    %narrow = trunc i64 %number to i32
                    store i32 %narrow, ptr %pointer, align 1
                    ret i64 0""")
def store_int32(address: int, number: int) -> None: ...


def from_int32(word: int) -> int:
    """C passes an `int` in half of a word, and anything in the other half."""
    return word << 32 >> 32


# All atomic operations are sequentially consistent, so the pool's protocol can be read as plain interleaving.


@written_in_llvm("""%pointer = inttoptr i64 %address to ptr
                    %word = load atomic i64, ptr %pointer seq_cst, align 8
                    ret i64 %word""")
def atomic_load(address: int) -> int: ...


@written_in_llvm("""%pointer = inttoptr i64 %address to ptr
                    %old = atomicrmw add ptr %pointer, i64 %amount seq_cst
                    ret i64 %old""")
def atomic_add(address: int, amount: int) -> int:
    """It gives the word as it was."""


@written_in_llvm("""%pointer = inttoptr i64 %address to ptr
                    %old = atomicrmw xchg ptr %pointer, i64 %word seq_cst
                    ret i64 %old""")
def atomic_swap(address: int, word: int) -> int: ...


@written_in_llvm("""%pointer = inttoptr i64 %address to ptr
                    store atomic i64 %word, ptr %pointer release, align 8
                    ret i64 0""")
def publish(address: int, word: int) -> None:
    """Whoever then reads the word atomically also sees all earlier writes. Unlike the others, it does not wait."""


@written_in_llvm(
    {
        "x86_64": """declare void @llvm.x86.sse2.pause()
                     call void @llvm.x86.sse2.pause()
                     ret i64 0""",
        # `yield` takes a single cycle. An instruction barrier takes about as long as x86's `pause`.
        "aarch64": """declare void @llvm.aarch64.isb(i32)
                      call void @llvm.aarch64.isb(i32 15)
                      ret i64 0""",
    }
)
def relax() -> None:
    """Tell the processor that this thread is only waiting, so that one which shares its core is not slowed."""


@written_in_llvm(
    {
        "x86_64": """declare void @llvm.x86.sse.stmxcsr(ptr)
                     declare void @llvm.x86.sse.ldmxcsr(ptr)
                     %slot = alloca i32
                     call void @llvm.x86.sse.stmxcsr(ptr %slot)
                     %old = load i32, ptr %slot
                     %new = trunc i64 %mode to i32
                     store i32 %new, ptr %slot
                     call void @llvm.x86.sse.ldmxcsr(ptr %slot)
                     %wide = zext i32 %old to i64
                     ret i64 %wide""",
        "aarch64": """declare i64 @llvm.aarch64.get.fpcr()
                      declare void @llvm.aarch64.set.fpcr(i64)
                      %old = call i64 @llvm.aarch64.get.fpcr()
                      call void @llvm.aarch64.set.fpcr(i64 %mode)
                      ret i64 %old""",
    }
)
def swap_float_mode(mode: int) -> int:
    """Set this thread's floating-point control register, and give its old contents."""


@written_in_llvm(
    {
        architecture: f"""%is_set = icmp ne i64 %flushes, 0
                          %mode = select i1 %is_set, i64 {flushing}, i64 {default}
                          ret i64 %mode"""
        for architecture, default, flushing in (("x86_64", 0x1F80, 0x9FC0), ("aarch64", 0, 1 << 24))
    }
)
def float_mode(flushes: int) -> int:
    """IEEE 754's default mode, or that with denormal numbers taken for zero."""
