"""Compiles the interpreter and the thread pool into one object file."""

from __future__ import annotations

from collections.abc import Callable

from jitort.codegen.driver.interpreter import drive
from jitort.codegen.driver.pool import serve
from jitort.codegen.driver.words import Words, call
from jitort.codegen.llvm import backend
from jitort.codegen.llvm.emitter import Emitter
from jitort.codegen.llvm.ssa import Value
from jitort.ir.compiled import abi
from jitort.ir.compiled.abi import PoolWord
from jitort.ir.compiled.stage import CompiledKernel
from jitort.ir.dtypes import INT64
from jitort.ir.expr import Scalar, where
from jitort.ir.loops import Builder, Register
from jitort.ir.target import Target

# The floating-point control register, by default and with denormals taken for zero: MXCSR, and FPCR.
_FLOAT_MODES = {"x86_64": (0x1F80, 0x9FC0), "aarch64": (0, 1 << 24)}
_SWAP_MODE = {
    "x86_64": """
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define internal i64 @swap_mode(i64 %mode) #0 {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %old = load i32, ptr %slot
  %new = trunc i64 %mode to i32
  store i32 %new, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  %result = zext i32 %old to i64
  ret i64 %result
}""",
    "aarch64": """
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
define internal i64 @swap_mode(i64 %mode) #0 {
  %old = call i64 @llvm.aarch64.get.fpcr()
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret i64 %old
}""",
}


def build_driver(target: Target) -> CompiledKernel:
    functions = [_function(target, abi.DRIVE, drive, 6, 3), _function(target, abi.SERVE, serve, 2, 0)]
    declarations = {name: text for _, declared in functions for name, text in declared.items()}
    text = backend.module_text(
        [*[text for text, _ in functions], _SWAP_MODE[target.architecture]], declarations.values(), target
    )
    return CompiledKernel(backend.object_code(text, target))


def _function(
    target: Target, name: str, write: Callable[..., Scalar], arity: int, pool_position: int
) -> tuple[str, dict[str, str]]:
    b, parameters = Builder(), {Register(INT64): Value(f"%argument{n}", "i64") for n in range(arity)}
    arguments, swap_mode = [register.value for register in parameters], Register(INT64)
    default, flushing = _FLOAT_MODES[target.architecture]
    flushes = Words(arguments[pool_position])[PoolWord.FLUSHES].ne(0)
    own_mode = b.let(call(swap_mode.value, where(flushes, flushing, default)))
    result = b.register(write(b, *arguments))
    b.let(call(swap_mode.value, own_mode))
    emitter = Emitter([Words.buffer], target=target)
    emitter.bound = {**parameters, Words.buffer: Value("null", "ptr")}  # type: ignore[dict-item]
    emitter.bound[swap_mode] = emitter.f.convert("ptrtoint", Value("@swap_mode", "ptr"), "i64")
    emitter.block(b.block)
    return emitter.f.finish(name, list(parameters.values()), emitter.bound[result]), emitter.f.declarations
