"""The listings in docs/architecture.md are what the compiler makes today. `--renew-listings` rewrites them."""

import json
import re
import subprocess
import sys
import textwrap
from itertools import groupby
from pathlib import Path

import numpy as np
from support import model
from systems import needs_onnxruntime

from jitort.compiler import Compiler, Observer
from jitort.ir import sizes
from jitort.ir.compiled.stage import Entry, Sample
from jitort.ir.program import Settings
from jitort.lower.contraction.product import Product
from jitort.lower.tensor import Computed, Input, ancestors
from jitort.runtime.execution.store import MemoryStore

PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"
LISTING = re.compile(r"(<!-- listing: (\w+) -->\n```\w*\n)(.*?)(\n```)", re.DOTALL)

SOURCE = """\
(float[batch, 64] x) => (float[batch, 16] y) {
  p = MatMul(x, w)
  s = Add(p, b)
  y = Relu(s)
}"""


class Example(Observer):
    """The model, compiled for a fixed target and never run."""

    def __init__(self):
        self.texts = {}
        proto = model(SOURCE, w=np.ones((64, 16), np.float32), b=np.arange(16, dtype=np.float32))
        compiler = Compiler(proto.SerializeToString(), Settings("haswell"), observer=self)
        self.model = compiler.model
        compiler.stage(Entry(self.model.graphs[0].inputs, ("y",)), {"x": Sample("float", (5, 64))}, MemoryStore())

    def listing(self, name, text):
        self.texts[Path(name).suffix] = text

    def compiled(self, compilation):
        self.compilation = compilation


def shortened(line):
    return textwrap.shorten(line, 100, placeholder=" ...")


def graph_listing(model):
    lines = [f"weight {name}: {weight.dtype}{list(weight.shape)}" for name, weight in model.weights.items()]
    lines += [f"{node.place}, opset {node.version}: {node.inputs} -> {node.outputs}" for node in model.graphs[0].nodes]
    return "\n".join(lines)


def tensors_listing(lowered):
    """Each tensor's definition. Tensors have no names, so they are numbered."""
    tensors = list(ancestors([tensor for tensor, _ in lowered.results.values()]))
    names = {tensor: f"t{n}" for n, tensor in enumerate(tensors)}

    def indices(index):
        return ", ".join(sizes.spell(i, lambda atom: names.get(atom, atom.name)) for i in index)

    def spell(expr):
        if expr.op == "read":
            return f"{names[expr.subject]}[{indices(expr.indices)}]"
        return str(expr.subject) if expr.op == "const" else f"{expr.op}({', '.join(map(spell, expr.args))})"

    def definition(tensor):
        if not isinstance(tensor, Computed | Product):
            return f"input {tensor.name}" if isinstance(tensor, Input) else "constant"
        names.update((axis, f"i{n}") for n, axis in enumerate(tensor.axes) if not isinstance(axis, int))
        if isinstance(tensor, Computed):
            return f"({indices(tensor.axes)}) -> {spell(tensor.body)}"
        factors = f"{spell(tensor.left)} * {spell(tensor.right.value)}"
        return f"({indices(tensor.axes)}) -> sum over {indices(tensor.terms.depth)} of {factors}"

    return "\n".join(f"{names[t]}: {f'{t.dtype}[{indices(t.shape)}]':17} = {definition(t)}" for t in tensors)


def loops_listing(text):
    """Without declarations and side branches. Of neighbouring lines that differ only in numbers, the first stays."""
    text = re.sub(r"^( *)(else|if False:bool):\n(\1 .*\n)+", "", text[text.index("parallel ") :], flags=re.MULTILINE)
    lines = []
    for indent, run in groupby(text.splitlines(), lambda line: len(line) - len(line.lstrip())):
        alike = {}
        for line in run:
            alike.setdefault(re.sub(r"( \+ )?\d+", "", line), []).append(line)
        for first, *more in alike.values():
            lines.append(" " * indent + shortened(first) + (f"  # and {len(more)} more" if more else ""))
    return "\n".join(lines)


def llvm_listing(text):
    """The lines that lead to the first multiply-add."""
    lines = [line.strip() for line in text.splitlines()]
    last = next(n for n, line in enumerate(lines) if "call" in line and "fmuladd" in line)
    first = max(n for n, line in enumerate(lines[:last]) if "= phi" in line) + 1
    return "\n".join(map(shortened, lines[first : last + 1]))


def all_listings():
    example = Example()
    fused, scheduled = example.texts[".loops"]().split("# scheduled")
    return {
        "source": SOURCE,
        "graph": graph_listing(example.model),
        "tensors": tensors_listing(example.compilation.lowered),
        "fused": fused.strip(),
        "loops": loops_listing(scheduled),
        "llvm": llvm_listing(example.texts[".ll"]()),
        "script": re.sub(r"(k[0-9a-f]{4})[0-9a-f]{28}", r"\1...", example.compilation.script.text()).rstrip(),
    }


@needs_onnxruntime
def test_the_listings_are_current(request):
    # In a new process, since the order of an index's terms depends on what was compiled before.
    listings = json.loads(subprocess.check_output([sys.executable, __file__]))
    if request.config.getoption("--renew-listings"):
        renewed = LISTING.sub(lambda old: old[1] + listings[old[2]] + old[4], PAGE.read_text(encoding="utf-8"))
        PAGE.write_text(renewed, encoding="utf-8")
    shown = {found[2]: found[3] for found in LISTING.finditer(PAGE.read_text(encoding="utf-8"))}
    assert shown == listings, "run this test with --renew-listings, and read the text around them again"


if __name__ == "__main__":
    print(json.dumps(all_listings()))
