"""Runs the code for any x86-64 target on this machine.

Each dot-product intrinsic is replaced by Intel's definition of it, and LLVM splits the vectors that are too wide. So
all is the target's own but the instructions themselves.
"""

import re

from jitort import api, loader
from jitort.codegen.llvm import backend
from jitort.ir.target import TARGETS
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.system import processor


def _every(step, start, name, kind, count):
    order = ", ".join(f"i32 {n}" for n in range(start, count, step))
    return f"shufflevector <{count} x {kind}> {name}, <{count} x {kind}> poison, <{count // step} x i32> <{order}>"


def _integer_dot(lanes, group, kind, first_extension, total):
    """Sums of `group` products of `%a` and `%b`, as `%sum`."""
    count, wide, narrow = lanes * group, f"<{lanes * group} x i32>", f"<{lanes} x i32>"
    yield f"%x = {first_extension} <{count} x {kind}> %a to {wide}"
    yield f"%y = sext <{count} x {kind}> %b to {wide}"
    yield f"%p = mul {wide} %x, %y"
    for n in range(group):
        yield f"%t{n} = {_every(group, n, '%p', 'i32', count)}"
        yield f"{(name := '%sum' if n == group - 1 else f'%s{n}')} = add {narrow} {total}, %t{n}"
        total = name


def _body(name, lanes):
    words = f"<{lanes} x i32>"
    if "vpdpbusd" in name:
        yield from _integer_dot(lanes, 4, "i8", "zext", "%total")
    elif "dpbf16ps" in name:
        floats, total = f"<{lanes} x float>", "%total"
        for operand in "ab":
            yield f"%{operand}w = bitcast <{2 * lanes} x bfloat> %{operand} to {words}"
            yield f"%{operand}i0 = and {words} %{operand}w, splat (i32 -65536)"
            yield f"%{operand}i1 = shl {words} %{operand}w, splat (i32 16)"
            yield from (f"%{operand}{n} = bitcast {words} %{operand}i{n} to {floats}" for n in range(2))
        yield from (f"%p{n} = fmul {floats} %a{n}, %b{n}" for n in range(2))
        yield f"%upper = fadd {floats} {total}, %p0"
        yield f"%sum = fadd {floats} %upper, %p1"
    elif "pmaddubs" in name:
        yield from (line.replace("%sum", "%exact") for line in _integer_dot(lanes, 2, "i8", "zext", "zeroinitializer"))
        yield f"%low = call {words} @llvm.smin.v{lanes}i32({words} %exact, {words} splat (i32 32767))"
        yield f"%held = call {words} @llvm.smax.v{lanes}i32({words} %low, {words} splat (i32 -32768))"
        yield f"%sum = trunc {words} %held to <{lanes} x i16>"
    else:
        yield from _integer_dot(lanes, 2, "i16", "sext", "zeroinitializer")


def _defined(declaration):
    result, lanes, name, parameters = declaration.groups()
    kinds = parameters.split(", ")
    named = ", ".join(f"{kind} {each}" for kind, each in zip(kinds, ["%total", "%a", "%b"][-len(kinds) :]))
    return "\n".join(
        [f"define internal {result} @{name}({named}) #0 {{", *_body(name, int(lanes)), f"ret {result} %sum", "}"]
    )


def without_intrinsics(text):
    text = re.sub(r'call (<[^>]*>) asm sideeffect "", "=v,0"\((.*)\)', r"freeze \2", text)
    text = text.replace("@llvm.x86.avx512", "@defined")
    return re.sub(r"declare (<(\d+) x \w+>) @(defined[\w.]+)\((.*)\)", _defined, text)


def pretend(monkeypatch, cpu):
    """Sessions that are opened from now on compile for `cpu`. Nothing of theirs reaches a cache."""
    host, job, own = processor.choose_target(), backend._job, {}
    monkeypatch.setenv("JITORT_CACHE_SIZE", "0")
    monkeypatch.setattr(api, "choose_target", lambda name=None: TARGETS[cpu])
    monkeypatch.setattr(loader, "prebuilt_routines", lambda name: {})
    monkeypatch.setattr(MemoryStore, "find_code", lambda self, key: own.get(key))
    monkeypatch.setattr(MemoryStore, "ensure_code", lambda self, key, make: own.get(key) or own.setdefault(key, make()))

    def for_host(text, product, target, *rest):
        return job(without_intrinsics(text), product, host if target is TARGETS[cpu] else target, *rest)

    monkeypatch.setattr(backend, "_job", for_host)
