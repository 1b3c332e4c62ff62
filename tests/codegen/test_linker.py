"""Linked images compute what their objects say, natively and, for aarch64, under qemu-user."""

import ctypes
import shutil
import struct
import subprocess
import sys

import pytest

from jitort import Fail
from jitort.codegen.linker import link
from jitort.codegen.linker.relocations import MACHINES
from jitort.codegen.llvm.backend import assembly, object_code
from jitort.ir.target import TARGETS
from jitort.runtime.cache import records
from jitort.runtime.system.libraries import ARCHITECTURE
from jitort.runtime.system.loading import LoadedImage

BASELINES = {"x86_64": TARGETS["x86-64"], "aarch64": TARGETS["armv8"]}
either = pytest.mark.parametrize("architecture", BASELINES)


def main(body, before=""):
    return f"{before}\ndefine i64 @main(i64 %x) {{\n{body}\nret i64 %y\n}}"


def adding(name, constant, linkage=""):
    return f"define {linkage} i64 @{name}(i64 %x) noinline {{ %y = add i64 %x, {constant}\nret i64 %y }}"


def through_pointer(name):
    return (
        f"%p = alloca ptr\nstore volatile ptr @{name}, ptr %p\n%f = load volatile ptr, ptr %p\n%y = call i64 %f(i64 %x)"
    )


def scaling(name, factor):
    """Its factors become constants in mergeable sections."""
    return f"""define i64 @{name}(i64 %x) {{
        %a = sitofp i64 %x to double
        %b = fmul double %a, {factor}.123456789
        %v = insertelement <2 x double> <double 3.0, double 3.0>, double %b, i32 0
        %w = fmul <2 x double> %v, <double 1000.0, double 7.0>
        %c = call double @llvm.vector.reduce.fadd.v2f64(double 0.0, <2 x double> %w)
        %y = fptosi double %c to i64
        ret i64 %y }}"""


SWITCH = main(
    f"switch i64 %x, label %c0 [{' '.join(f'i64 {n}, label %c{n}' for n in range(1, 24))}]\n"
    + "".join(f"c{n}:\n%v{n} = call i64 @add{n}(i64 {n * n})\nbr label %end\n" for n in range(24))
    + f"end:\n%y = phi i64 {', '.join(f'[%v{n}, %c{n}]' for n in range(24))}",
    "".join(adding(f"add{n}", n, "internal") for n in range(24)),
)
LOADS = main(
    "".join(f"%a{n} = load volatile i{n}, ptr @c{n}\n%b{n} = zext i{n} %a{n} to i64\n" for n in (8, 16, 32))
    + "%s = add i64 %b8, %b16\n%y = add i64 %s, %b32",
    "\n".join(f"@c{n} = internal constant i{n} {n}" for n in (8, 16, 32)),
)
TABLE = "@table = constant [3 x i64] [i64 11, i64 22, i64 33]"
LOOK_UP = main("%p = getelementptr i64, ptr @table, i64 %x\n%y = load i64, ptr %p", "@table = external constant i64")
OTHER, LLABS = "declare i64 @other(i64)", "declare i64 @llabs(i64) nobuiltin"
PADDING = "@padding = constant [70001 x i8] zeroinitializer"  # Beyond it lie other pages.
CASES = {  # the modules, an argument and the result
    "call": ([main("%y = call i64 @other(i64 %x)", OTHER), adding("other", 5)], 2, 7),
    "tail call": ([adding("other", 5), main("%y = tail call i64 @other(i64 %x)", OTHER)], 2, 7),
    "internal": (
        [
            main("%a = call i64 @own(i64 %x)\n%y = call i64 @other(i64 %a)", OTHER + adding("own", 10, "internal")),
            adding("own", 100, "internal") + "define i64 @other(i64 %x) { %y = call i64 @own(i64 %x)\nret i64 %y }",
        ],
        1,
        111,
    ),
    "jump table": ([PADDING, SWITCH], 17, 306),
    "own address": ([main(through_pointer("own"), adding("own", 3, "internal"))], 1, 4),
    "other's address": ([PADDING, main(through_pointer("other"), OTHER), adding("other", 4)], 1, 5),
    "import": ([PADDING, main("%n = sub i64 0, %x\n%y = call i64 @llabs(i64 %n)", LLABS)], 9, 9),
    "import's address": ([main(through_pointer("llabs"), LLABS)], 9, 9),
    "constants": ([scaling("other", 2), PADDING, scaling("main", 5)], 2, 10267),
    "narrow constants": ([PADDING, LOADS], 0, 56),
    "other's constant": ([LOOK_UP, PADDING, TABLE], 2, 33),
    "large frame": (
        [main("%p = alloca [50000 x i64]\nstore volatile i64 %x, ptr %p\n%y = load volatile i64, ptr %p")],
        6,
        6,
    ),
}


def linked(modules, architecture, words=()):
    return link([object_code(text, BASELINES[architecture]) for text in modules], words, architecture)


@pytest.mark.parametrize("case", CASES)
def test_natively(case):
    modules, argument, result = CASES[case]
    image = LoadedImage(linked(modules, ARCHITECTURE))
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(image.address("main"))(argument) == result


@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="It needs qemu-user")
@pytest.mark.parametrize("case", CASES)
def test_aarch64_under_qemu(case, tmp_path):
    """The executable's first page has its headers, its entry point and `llabs`. The image follows."""
    modules, argument, result = CASES[case]
    image, base, page = linked(modules, "aarch64"), 0x7000_0000, 4096
    content, llabs, entry = bytearray(image.content), 128, 140
    for offset in image.rebased:
        struct.pack_into("<Q", content, offset, base + page + struct.unpack_from("<Q", content, offset)[0])
    for offset, name in image.imports:
        struct.pack_into("<Q", content, offset, {"llabs": base + llabs}[name])
    code = [
        *(0xF100001F, 0xDA805400, 0xD65F03C0),  # cmp x0, 0; cneg x0, x0, mi; ret
        0xD2800000 | argument << 5,  # mov x0, argument
        0x94000000 | (page + image.exports["main"] - entry - 4) // 4,  # bl main
        *(0xF81F0FE0, 0xD2800020, 0x910003E1, 0xD2800102, 0xD2800808, 0xD4000001),  # push x0; write(1, sp, 8)
        *(0xD2800000, 0xD2800BA8, 0xD4000001),  # exit(0)
    ]
    size = page + len(content)
    head = struct.pack("<16sHHIQQQIHHH6x", b"\x7fELF\2\1\1", 2, 183, 1, base + entry, 64, 0, 0, 64, 56, 1)
    head += struct.pack(f"<II6Q8x{len(code)}I", 1, 5, 0, base, base, size, size, page, *code)
    (program := tmp_path / "program").write_bytes(head.ljust(page, b"\0") + content)
    program.chmod(0o700)
    assert subprocess.check_output(["qemu-aarch64", program]) == struct.pack("<q", result)


@either
def test_the_cases_hold_what_they_claim(architecture):
    assert "JTI" in assembly(SWITCH, BASELINES[architecture])
    assert ".rodata.cst16" in assembly(scaling("main", 5), BASELINES[architecture])
    has_slots = (sys.platform, architecture) != ("win32", "x86_64")  # There LLVM takes addresses directly.
    assert bool(linked(CASES["other's address"][0], architecture).rebased) == has_slots
    assert [name for _, name in linked(CASES["import"][0], architecture).imports] == ["llabs"]


@either
def test_words_come_before_slots(architecture):
    image = linked(CASES["import"][0], architecture, [-1, "main", 2**64 - 2, "free"])
    start = image.data_start
    assert start % 64 == 0
    assert struct.unpack("<5q", image.content[start:]) == (-1, image.exports["main"], -2, 0, 0)
    assert (image.rebased, image.imports) == ((start + 8,), ((start + 24, "free"), (start + 32, "llabs")))
    assert set(image.exports) == {"main", "padding"}
    assert repr(records.decode(records.encode(image))) == repr(image)


@either
@pytest.mark.parametrize(
    ("modules", "words", "cause"),
    [
        (["@count = global i64 1"], [], r"\.data holds writable"),
        (["@count = global i64 0"], [], r"\.bss holds writable"),
        ([adding("f", 1), adding("f", 2)], [], "f is defined twice"),
        ([], [2**64], "does not fit"),
    ],
)
def test_what_cannot_be_linked_is_refused(architecture, modules, words, cause):
    with pytest.raises(Fail, match=cause):
        linked(modules, architecture, words)


def test_unusable_objects_are_refused():
    code = object_code(CASES["call"][0][0], BASELINES["x86_64"])
    call = struct.pack("<q", -4)  # the addend, after the relocation's type and symbol
    place = code.index(call) - 8
    for content, architecture, cause in [
        (code[:place] + bytes([200]) + code[place + 1 :], "x86_64", "type 200 is unknown"),
        (code, "aarch64", "not for aarch64"),
        (code, "riscv64", "for riscv64"),
        (code[:-40], "x86_64", "cut short"),
        (b"MZ" + code, "x86_64", "not relocatable ELF"),
    ]:
        with pytest.raises(Fail, match=cause):
            link([content], [], architecture)


@pytest.mark.parametrize(("architecture", "kind", "reach"), [("x86_64", 4, 2**31), ("aarch64", 283, 2**27)])
def test_a_call_out_of_reach_is_refused(architecture, kind, reach):
    patch = MACHINES[architecture].direct[kind]
    patch(bytearray(4), 0, reach - 4)
    with pytest.raises(Fail, match="too large"):
        patch(bytearray(4), 0, reach)
