"""A small model for each schedule. It runs on this machine, however slowly that is emulated, and compiles for a Mac."""

import re
import struct
from collections import OrderedDict

import numpy as np
import onnxruntime
import pytest
from codegen.test_narrow_products import codes, n_bits
from codegen.test_schedules import attention_feeds, attention_model
from llvmlite import binding as llvm
from support import model_for, rand, samples, session

import jitort
from jitort.codegen.llvm import worker
from jitort.codegen.schedules import selection
from jitort.compiler import Compiler, build_driver
from jitort.ir.fused import PairContraction
from jitort.ir.program import Settings
from jitort.runtime.execution.store import MemoryStore
from jitort.runtime.session.request import first_entry


def case(nodes, x, precision="float32", error=1e-5, **weights):
    return model_for(nodes, {"x": x}, **weights), {"x": x}, precision, error


_random = np.random.default_rng(0)
_FOUR_BITS, _BLOCKS, _ = n_bits(_random, 64, 40, 32, 4, 4, zero_points=False)
_STRIPS = "e = Conv(x, a)  r = Relu(e)  d = Conv<group=24, pads=[1,1,1,1]>(r, b)  y = Conv(d, c)"
CASES = {
    "rows": case("s = Sin(x)  y = Softmax(s)", rand(5, 39)),
    "a procedure": case("y, i = TopK(x, k)", rand(5, 39), k=np.array([3])),
    "a product": case("y = MatMul(x, w)", rand(70, 130), w=rand(130, 90)),
    "halves": case("f = Cast<to=1>(w)  y = MatMul(x, f)", rand(3, 100), w=rand(100, 40, dtype=np.float16)),
    "bytes": case("y = MatMulInteger(x, w)", codes(_random, np.uint8, 9, 70), w=codes(_random, np.int8, 70, 37) // 2),
    "four bits": case(_FOUR_BITS, rand(3, 64), error=0.02, **_BLOCKS),
    "in int8": case("y = MatMul(x, w)", rand(9, 64), "int8", 0.03, w=rand(64, 40)),
    "in bfloat16": case("y = MatMul(x, w)", rand(9, 64), "bfloat16", 0.01, w=rand(64, 40)),
    "attention": (attention_model(), attention_feeds(17, 40), "float32", 1e-5),
    "winograd": case("y = Conv<pads=[1,1,1,1]>(x, w)", rand(1, 40, 13, 18), error=1e-4, w=rand(42, 40, 3, 3)),
    "strips": case(_STRIPS, rand(2, 4, 112, 60), a=rand(24, 4, 1, 1), b=rand(24, 1, 3, 3), c=rand(8, 24, 1, 1)),
}
# macOS's libSystem has these, or `runtime.system.functions` and the driver's loader supply them.
ON_A_MAC = r"(sin|cos)f?|mem(cpy|move|set)|(m|re)alloc|free|\w+_semaphore|yield_thread|Py\w+|weight.*"


@pytest.mark.parametrize(("proto", "feeds", "precision", "error"), CASES.values(), ids=CASES)
def test_on_this_machine(proto, feeds, precision, error):
    options = jitort.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_session_config_entry("jitort.precision", precision)
    (got,) = jitort.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    (want,) = session(proto, onnxruntime).run(None, feeds)
    assert got.shape == want.shape and np.linalg.norm(got - want) <= error * np.linalg.norm(want)


def test_for_apple_silicon(monkeypatch):
    """As Mach-O, and as the ELF that jitort's own linker loads there, which must spare Apple's register x18."""
    compile_text, seen = worker.compile_text, set()

    def for_a_mac(text, product, architecture, features, _):
        assert not re.search(rb"\b[xw]18\b", compile_text(text, worker.ASSEMBLY, architecture, features, "darwin"))
        listed = ",".join(f"+{feature}" for feature in features)
        machine = llvm.Target.from_triple("arm64-apple-macos12").create_target_machine("", listed, 0, "pic", "small")
        assert machine.emit_object(llvm.parse_assembly(text)).startswith(struct.pack("<2I", 0xFEEDFACF, 0x0100000C))
        return compile_text(text, product, architecture, features, "darwin")

    def recording(kind, schedule):
        return lambda *arguments: seen.add(kind) or schedule(*arguments)

    monkeypatch.setattr(worker, "compile_text", for_a_mac)
    monkeypatch.setattr(selection, "_SCHEDULES", {k: recording(k, each) for k, each in selection._SCHEDULES.items()})
    monkeypatch.setattr("jitort.runtime.execution.store._shared_code", OrderedDict())
    images = [build_driver("aarch64")]
    for proto, feeds, precision, _ in CASES.values():
        compiler = Compiler(proto.SerializeToString(), Settings("neoverse-v1", precision=precision))
        images.append(compiler.stage(first_entry(compiler.signature, feeds), samples(feeds), MemoryStore()).image)
    assert selection._SCHEDULES.keys() - seen <= {PairContraction}  # That one is for processors without dot products.
    assert not [name for image in images for _, name in image.imports if not re.fullmatch(ON_A_MAC, name)]
