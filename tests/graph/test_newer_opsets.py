"""Schemas that are registered in a process of its own stand for a later release of onnx."""

import subprocess
import sys

PROGRAM = """
import numpy as np, onnx, onnx.parser, pytest
from onnx.defs import OpSchema

newest = {domain: last for domain, (_, last) in onnx.defs.C.schema_version_map().items()}
main, ml = newest[""] + 1, newest["ai.onnx.ml"] + 1
for name, domain, opset in [
    ("Softmax", "", main), ("Constant", "", main), ("Binarizer", "ai.onnx.ml", ml), ("Novel", "ai.onnx.later", 1)
]:
    x, y = OpSchema.FormalParameter("x", "T"), OpSchema.FormalParameter("y", "T")
    types = [("T", ["tensor(float)"], "")]
    onnx.defs.register_schema(OpSchema(name, domain, opset, inputs=[x], outputs=[y], type_constraints=types))

import jitort, jitort.backend

def run(nodes, opset=main, functions=""):
    imports = f'"" : {opset}, "ai.onnx.ml" : {ml}, "ai.onnx.later" : 1, "local" : 1'
    text = f"<ir_version: 10, opset_import: [{imports}]> g (float[1,2] x) => (y) {{ {nodes} }} {functions}"
    return jitort.InferenceSession(onnx.parser.parse_model(text).SerializeToString()).run(None, {"x": x})[0].tolist()

x = np.float32([[3, 3]])
function = f'<domain: "local", opset_import: ["" : {main}]> F (a) => (b) {{ b = Softmax(a) }}'
branch = "b () => (z) { z = Softmax(x) }"
for case in [
    ("y = Softmax(x)",),
    ("y = Constant<value_float = 1.0>()",),
    ("y = ai.onnx.ml.Binarizer(x)",),
    ("y = ai.onnx.later.Novel(x)",),
    ("y = local.F(x)", 21, function),
    (f"c = Cast<to = 9>(x) y = If<then_branch = {branch}, else_branch = {branch}>(c)",),
]:
    with pytest.raises(jitort.NotImplemented, match="definition of opset"):
        run(*case)
with pytest.raises(jitort.Fail, match="opset"):
    run("y = Neg(x)", main + 1)

assert run("y = Neg(x)") == [[-3, -3]]
assert run("y = Softmax(x)", 21) == [[0.5, 0.5]]
assert jitort.ops.Softmax(x).tolist() == [[0.5, 0.5]]
assert jitort.backend.run_node(onnx.helper.make_node("Softmax", ["x"], ["y"]), [x])[0].tolist() == [[0.5, 0.5]]
"""


def test_only_operators_that_changed_are_refused():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
