"""The system's loader and linker accept the libraries that we write."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

import pytest
from toolchains import BASELINES, TOOLCHAINS, each_toolchain

from jitort import Fail
from jitort.aot.shared_library import shared_library
from jitort.codegen.driver.primitives import from_int32
from jitort.codegen.llvm.backend import module_text, object_code
from jitort.codegen.llvm.translator import address_named, call_address, external, translate
from jitort.ir.compiled.structs import Words


@external
def printf(text: bytes, *rest: object) -> int: ...


def doubled(number: int) -> int:
    return 2 * number


def count(step: int) -> int:
    table = Words(address_named("table"))
    for n in range(4):
        if n % 2:
            continue
        Words(table[3])[0] += call_address(table[0], call_address(table[1], from_int32(step)))
    printf(b'"%s" %ld %ld\n', address_named("greeting"), table[2], Words(Words(address_named("pointer"))[0])[0])
    return table[2]


GLOBALS = "@zeros = global [9000 x i64] zeroinitializer\n@seven = global i64 7\n@pointer = constant ptr @seven"
DATA = {"greeting": b"hello\0", "table": ["doubled", "labs", 100, ("table", 16)]}
PROGRAM = "long tally(int); int main(void) { tally(-1); return tally(5) != 124; }"


def library(architecture, **options):
    target = BASELINES[architecture]
    texts = module_text(*translate([count, doubled], architecture), target), GLOBALS
    objects = [object_code(text, target, "linux", optimise=True) for text in texts]
    options = {"exports": {"tally": "count", "twice": "doubled"}, "needed": ["libc.so.6"], "data": DATA} | options
    return shared_library(objects, architecture, soname="libtally.so", **options)


@each_toolchain
@pytest.mark.parametrize("versions", [[], ["VERS_1.0", "VERS_1.24.2"]])
def test_a_program_links_and_runs(architecture, versions, tmp_path):
    tools, path = TOOLCHAINS[architecture], tmp_path / "libtally.so"
    path.write_bytes(library(architecture, versions=versions))
    assert tools.run(tools.build(PROGRAM, tmp_path, "tally")) == b'"hello" 104 7\n"hello" 124 7\n'
    described = tools.describe(path)
    assert "TEXTREL" not in described and "RWE" not in described and "GNU_STACK" in described


@each_toolchain
def test_a_program_that_asks_for_a_version_is_served(architecture, tmp_path):
    tools = TOOLCHAINS[architecture]
    (tmp_path / "versions").write_text("VERS_1.24.2 { tally; };")
    (tmp_path / "other.c").write_text("long tally(int step) { return step; }")
    tools.compile("-shared", "-o", "libtally.so", "-Wl,--version-script=versions", "other.c", cwd=tmp_path)
    program = tools.build(PROGRAM, tmp_path, "tally")
    (tmp_path / "libtally.so").write_bytes(library(architecture, versions=["VERS_1.0", "VERS_1.24.2"]))
    assert tools.run(program).endswith(b"124 7\n")


def test_what_is_not_defined_is_refused():
    with pytest.raises(Fail, match="absent is to be exported"):
        library("x86_64", exports={"tally": "absent"})
    with pytest.raises(Fail, match="points into labs"):
        library("x86_64", data=DATA | {"table": [("labs", 8)]})
