import gc
import os
import random
import weakref
from itertools import pairwise

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from systems import needs_links

from jitort.graph import functions, limits
from jitort.graph.model import Graph
from jitort.graph.reader import read_model
from jitort.ir import dtypes, errors

W = np.arange(12, dtype=np.float32).reshape(3, 4)
X_TO_Y = "(float[2] x) => (float[2] y)"
LOCAL = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def parse(graph, opset=21, ir_version=10, **weights):
    imports = f'["" : {opset}, "local" : 1, "ai.onnx.ml" : 3, "com.microsoft" : 1]'
    proto = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: {imports}> g {graph}")
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    return proto


def read(source, lacking=(), **options):
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    return read_model(source if isinstance(source, bytes) else str(source), lambda op, _: op not in lacking, **options)


def operators(model):
    return [node.operator for graph in model.graphs.values() for node in graph.nodes]


def holding(tensor):
    proto = parse("() => (w) {}")
    (proto.graph.initializer if isinstance(tensor, TensorProto) else proto.graph.sparse_initializer).append(tensor)
    return proto


def assert_well_formed(model):
    """Each value is defined once in the whole model, and before its use."""
    seen = set(model.weights) - {info.name for info in model.signature.overridable}
    for graph in model.graphs.values():
        names = [info.name for info in graph.inputs] + [name for node in graph.nodes for name in node.outputs if name]
        assert len(set(names)) == len(names) and seen.isdisjoint(names)
        seen.update(names)
        defined = {*graph.captured, *(info.name for info in graph.inputs)}
        for node in graph.nodes:
            assert defined.issuperset(node.needs)
            defined.update(node.outputs)
    assert set(model.graphs[0].captured) <= set(model.weights)
    numbers = [node.number for graph in model.graphs.values() for node in graph.nodes]
    assert len(set(numbers)) == len(numbers)


# Files.


@pytest.mark.parametrize(
    ("content", "kind", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 1\n", errors.InvalidProtobuf, "LFS"),
        (b"<!DOCTYPE html>\n<html></html>", errors.InvalidProtobuf, "HTML"),
        (b"", errors.InvalidArgument, "empty"),
    ],
)
def test_file_that_is_no_model(content, kind, cause):
    with pytest.raises(kind, match=cause):
        read(content)


def test_missing_file(tmp_path):
    with pytest.raises(errors.NoSuchFile, match=r"absent\.onnx"):
        read(tmp_path / "absent.onnx")


def test_every_truncation_is_refused():
    proto = parse(f"{X_TO_Y} {{ y = Add(x, w) }}", w=W)
    del proto.opset_import[1:]
    whole = proto.SerializeToString()
    for size in range(1, len(whole)):
        with pytest.raises(errors.Error, match="truncated"):
            read(whole[:size])


@pytest.mark.parametrize("version", [{"opset": 999}, {"ir_version": 999}])
def test_version_from_the_future(version):
    with pytest.raises(errors.Fail, match="999"):
        read(parse(f"{X_TO_Y} {{ y = Relu(x) }}", **version))


def save_external(path, location, offset=0):
    tensor = numpy_helper.from_array(W, "w")
    onnx.external_data_helper.set_external_data(tensor, str(location), offset, W.nbytes)
    tensor.ClearField("raw_data")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(holding(tensor).SerializeToString())
    return path


def test_external_data_outlives_its_file(tmp_path):
    path = save_external(tmp_path / "m.onnx", "w.bin", offset=3)
    (tmp_path / "w.bin").write_bytes(b"pad" + W.tobytes())
    models = read(path), read(path.read_bytes(), data_folder=str(tmp_path))
    with pytest.raises(errors.Fail, match="came as bytes"):
        read(path.read_bytes())
    (tmp_path / "w.bin").write_bytes(bytes(100))
    for model in models:
        np.testing.assert_array_equal(model.weights["w"].load(), W)


def test_external_data_missing_or_short(tmp_path):
    path = save_external(tmp_path / "m.onnx", "w.bin")
    with pytest.raises(errors.Fail, match=r"w\.bin"):
        read(path)
    (tmp_path / "w.bin").write_bytes(W.tobytes()[:-1])
    with pytest.raises(errors.Fail, match="too short"):
        read(path)


def test_external_data_outside_the_folder(tmp_path):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    (tmp_path / "model").mkdir()
    without_drive = str(tmp_path / "w.bin").removeprefix(tmp_path.drive)
    for location in "../w.bin", f"..{os.sep}w.bin", "a/../../w.bin", tmp_path / "w.bin", without_drive:
        with pytest.raises(errors.Fail, match=r"outside|absolute"):
            read(save_external(tmp_path / "model/m.onnx", location))


@needs_links
def test_external_data_behind_a_link_to_outside(tmp_path):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link.bin").symlink_to("../w.bin")
    (tmp_path / "model/up").symlink_to("..")
    for location in "link.bin", "up/w.bin":
        with pytest.raises(errors.Fail, match="outside"):
            read(save_external(tmp_path / "model/m.onnx", location))


@needs_links
def test_hugging_face_cache_layout(tmp_path):
    save_external(tmp_path / "blobs/aa", "m.data")
    (tmp_path / "blobs/bb").write_bytes(W.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../blobs/aa")
    (snapshot / "m.data").symlink_to("../../blobs/bb")
    np.testing.assert_array_equal(read(snapshot / "m.onnx").weights["w"].load(), W)


def test_replacements(tmp_path):
    path, mine = save_external(tmp_path / "m.onnx", "absent.bin"), np.asfortranarray(-W)
    weight = read(path, replacements={"w": mine}).weights["w"].load()
    np.testing.assert_array_equal(weight, -W)
    assert weight.flags.c_contiguous and mine.flags.writeable
    for wrong in W.T, W.astype(np.float64):
        with pytest.raises(errors.InvalidArgument, match="replacement"):
            read(path, replacements={"w": wrong})


# Weights.


@pytest.mark.parametrize("dtype", dtypes.BY_CODE.values(), ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 3)])
def test_weights_of_every_type(dtype, shape):
    numbers = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape) * (-1 if dtype.kind == "i" else 1)
    array = np.asarray(numbers).astype(str if dtype is dtypes.STRING else np.int8).astype(dtype.numpy)
    for tensor in numpy_helper.from_array(array, "w"), helper.make_tensor("w", dtype.code, shape, array.reshape(-1)):
        weight, want = read(holding(tensor)).weights["w"], numpy_helper.to_array(tensor)
        got = weight.load()
        assert (weight.dtype, weight.shape, got.dtype, got.shape) == (dtype, shape, want.dtype, shape)
        assert got.tolist() == want.tolist()


@pytest.mark.parametrize(
    "fields",
    [{"dims": [4], "raw_data": bytes(15)}, {"dims": [4], "float_data": [1]}, {"dims": [-1]}, {"dims": [2**62]}],
)
def test_weight_that_does_not_fit_its_shape(fields):
    with pytest.raises(errors.Error, match="shape"):
        read(holding(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields)))


def sparse(indices, shape=(2, 3)):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), shape)


def test_sparse_initializers():
    for indices in [1, 5], [[0, 1], [1, 2]]:
        assert read(holding(sparse(indices))).weights["w"].load().tolist() == [[0, 5, 0], [0, 0, 7]]
    for indices in [1, 6], [-1, 2], [[0, 3], [1, 2]], [1]:
        with pytest.raises(errors.InvalidGraph, match="sparse"):
            read(holding(sparse(indices)))
    with pytest.raises(errors.Fail, match="limit"):
        read(holding(sparse([1, 5], (2**20, 2**20))))


@pytest.mark.parametrize(
    ("attribute", "value", "want"),
    [
        ("value", numpy_helper.from_array(W), W),
        ("sparse_value", sparse([0, 2], [3]), np.float32([5, 0, 7])),
        ("value_int", 3, np.int64(3)),
        ("value_ints", [3, 4], np.int64([3, 4])),
        ("value_float", 0.5, np.float32(0.5)),
        ("value_floats", [0.5], np.float32([0.5])),
        ("value_string", "größe", np.array("größe", object)),
        ("value_strings", ["a", ""], np.array(["a", ""], object)),
    ],
)
def test_constant_nodes_become_weights(attribute, value, want):
    proto = parse("() => (y) {}")
    proto.graph.node.append(helper.make_node("Constant", [], ["y"], **{attribute: value}))
    model = read(proto)
    assert not operators(model)
    np.testing.assert_array_equal(model.weights["y"].load(), want, strict=True)


def test_nothing_but_the_model_stays_alive():
    source = sample_models()[0].SerializeToString()
    read(source)
    gc.collect()
    gc.disable()
    try:
        before = sum(type(item) in (onnx.ModelProto, TensorProto, onnx.NodeProto) for item in gc.get_objects())
        model = read(source)
        after = sum(type(item) in (onnx.ModelProto, TensorProto, onnx.NodeProto) for item in gc.get_objects())
        weight = weakref.ref(model.weights["w"])
        del model
        assert after == before and weight() is None
    finally:
        gc.enable()


# Graphs.


@pytest.mark.parametrize(
    ("nodes", "kind", "cause"),
    [
        ("y = Neg(ring)  ring = Add(x, back)  back = Relu(ring)", errors.Fail, "cycle.*(ring|back)"),
        ("y = Add(x, ghost)", errors.InvalidArgument, "ghost"),
        ("z = Neg(x)", errors.InvalidArgument, "'y'"),
        ("twin = Relu(x)  twin = Neg(x)  y = Abs(twin)", errors.Fail, "twin"),
        ("x = Constant<value_int=1>()  y = Abs(x)", errors.Fail, "'x' is defined twice"),
        ("y = Add(x)", errors.InvalidGraph, "at least 2"),
        ("y, z = Relu(x)", errors.InvalidGraph, "at most 1"),
        ('y = Add(x, "")', errors.InvalidGraph, "required input 'B'"),
        ("y = Concat(x, x)", errors.InvalidGraph, "required attribute 'axis'"),
        ("y = Relu<slope=1>(x)", errors.InvalidGraph, "unknown attribute 'slope'"),
        ("y = Softmax<axis=1.5>(x)", errors.InvalidGraph, "must be INT"),
        ("y = Not(x)", errors.InvalidGraph, r"tensor\(float\) is invalid"),
        ("s = Shape(x)  y = Add(x, s)", errors.InvalidGraph, "must match"),
        ("i = Cast<to=6>(x)  y = Sin(i)", errors.InvalidGraph, r"tensor\(int32\) is invalid"),
        ('y = Loop("", "", x) <body = b (i, go) => (go, i) {}>', errors.InvalidGraph, "must have 3 inputs"),
    ],
)
def test_bad_graphs(nodes, kind, cause):
    with pytest.raises(kind, match=cause):
        read(parse(f"{X_TO_Y} {{ {nodes} }}"))


def test_unsupported_operators_are_listed_together():
    proto = parse(f"{X_TO_Y} {{ a = Sin(x)  b = Cos(a)  y = Gelu(b) }}")
    with pytest.raises(errors.NotImplemented, match=r"Cos.*Erf.*needed for Gelu.*Sin"):
        read(proto, lacking={"Sin", "Cos", "Gelu", "Erf"})
    with pytest.raises(errors.InvalidGraph, match="Frobnicate"):
        read(parse(f"{X_TO_Y} {{ y = Frobnicate(x) }}"), lacking={"Frobnicate"})
    with pytest.raises(errors.Fail, match=r"local\.Relu"):
        read(parse(f"{X_TO_Y} {{ y = local.Relu(x) }}"), lacking={"local.Relu"})


def test_attributes_are_plain_and_have_no_defaults():
    nodes = 'a = LayerNormalization<axis=0, mode="é", sizes=[1, 2]>(x, x)  y = Softmax(a)'
    first, second = read(parse(f"{X_TO_Y} {{ {nodes} }}", opset=14)).graphs[0].nodes
    assert (first.version, first.attributes) == (14, {"axis": 0, "mode": "é", "sizes": [1, 2]})
    assert second.attributes == {}


def test_long_chain_in_reverse_is_sorted():
    nodes = " ".join(f"v{i + 1} = Abs(v{i})" for i in reversed(range(5000)))
    model = read(parse(f"(float[N] v0) => (v5000) {{ {nodes} }}"))
    assert [node.outputs[0] for node in model.graphs[0].nodes] == [f"v{i + 1}" for i in range(5000)]
    assert model.signature.outputs[0].shape == ("N",)


def test_subgraphs_get_unique_names_and_wait_for_what_they_capture():
    model = read(
        parse("""(bool c, float[2] x) => (float[2] y) {
            y = If(c) <then_branch = a () => (t) { t = Neg(late) }, else_branch = b () => (t) { t = Abs(x) }>
            late = Sin(x)
            t = Cos(y) }""")
    )
    assert_well_formed(model)
    sin, branch, cos = model.graphs[0].nodes
    assert (sin.outputs, branch.needs, cos.outputs) == (("late",), ("c", "late", "x"), ("t",))
    assert isinstance(branch.attributes["then_branch"], Graph)


def test_odd_names_are_kept():
    names = ["in put:0", "a#1", "two\nlines", "{x}%s", "重み", " ", "n" * 5000]
    nodes = [helper.make_node("Neg", [before], [after]) for before, after in pairwise(names)]
    infos = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
    model = read(helper.make_model(helper.make_graph(nodes, "g", infos[:1], infos[1:])))
    assert [info.name for info in model.signature.outputs] == names[1:]


# Functions.


def test_local_functions():
    model = read(
        parse(f"""{X_TO_Y} {{ t = local.Outer<slope=0.5>(x)  u = local.Outer(t)  y, same = local.Pair(u) }}
        {LOCAL} Outer <slope: float = 0.25> (a) => (b) {{ t = local.Inner<k: float = @slope>(a)  b = local.Inner(t) }}
        <domain: "local", opset_import: ["" : 16]> Inner <k> (a) => (b) {{ b = LeakyRelu<alpha: float = @k>(a) }}
        {LOCAL} Pair (a, low) => (b, a) {{ b = Clip(a, low) }}""")
    )
    assert_well_formed(model)
    *relus, clip, identity = model.graphs[0].nodes
    assert [node.attributes for node in relus] == [{"alpha": 0.5}, {}, {"alpha": 0.25}, {}]
    assert {node.version for node in relus} == {16}
    assert (clip.inputs, clip.outputs, identity.inputs, identity.outputs) == (("u", ""), ("y",), ("u",), ("same",))


def test_overloads():
    proto = parse(f"""{X_TO_Y} {{ t = local.F(x)  y = local.F:other(t) }}
        {LOCAL} F (a) => (b) {{ b = Neg(a) }}
        <domain: "local", overload: "other", opset_import: ["" : 21]> F (a) => (b) {{ b = Abs(a) }}""")
    assert operators(read(proto)) == ["Neg", "Abs"]


def test_graph_passed_to_a_function_sees_its_own_scope():
    model = read(
        parse(f"""(bool c, float[2] x) => (float[2] y) {{ y = local.F<way = g () => (r) {{ r = Neg(x) }}>(c) }}
        {LOCAL} F <way> (x) => (b) {{ b = If(x) <then_branch: graph = @way, else_branch: graph = @way> }}""")
    )
    assert_well_formed(model)
    assert model.graphs[0].nodes[0].needs == ("c", "x")


def test_calls_share_a_functions_constants():
    model = read(
        parse(f"""{X_TO_Y} {{ t = local.F(x)  y = local.F(t) }}
        {LOCAL} F (a) => (b) {{ k = Constant<value = float[2] {{1, 2}}>()  b = Add(a, k) }}""")
    )
    first, second = model.weights.values()
    assert first is second


def test_standard_function_takes_the_schemas_defaults():
    model = read(parse(f"{X_TO_Y} {{ y = LeakyRelu(x) }}"), lacking={"LeakyRelu"})
    assert_well_formed(model)
    assert "LeakyRelu" not in operators(model)
    assert np.float32(0.01) in [weight.load() for weight in model.weights.values()]


@pytest.mark.parametrize(
    ("maker", "code"),
    [
        ("like = ConstantOfShape<value = int32[1] {1}>(n)", TensorProto.INT32),
        ("like = com.microsoft.FastGelu(x)", TensorProto.FLOAT),
        ('like = Loop("", "", n) <body = b (i, go, v) => (go, r) { r = CastLike(x, v) }>', TensorProto.INT64),
    ],
)
def test_context_dependent_function_gets_inferred_types(maker, code):
    model = read(parse(f"(float[2] x, int64[1] n) => (y) {{ {maker}  y = CastLike(x, like) }}"), lacking={"CastLike"})
    assert model.graphs[0].nodes[-1].attributes["to"] == code


def test_sequence_map_keeps_what_its_body_captures():
    proto = parse("""(seq(float[2]) s, float[2] input_sequence) => (seq(float[2]) y) {
        y = SequenceMap(s) <body = b (float[2] item) => (float[2] r) { r = Add(item, input_sequence) }> }""")
    model = read(proto, lacking={"SequenceMap"})
    assert_well_formed(model)
    assert [node.inputs[1] for node in model.graphs[1].nodes if node.operator == "Add"] == ["input_sequence"]


def chain_of_functions(length, body):
    links = " ".join(f"{LOCAL} F{i} (a) => (b) {{ {body.format(f'local.F{i + 1}')} }}" for i in range(length))
    return parse(f"{X_TO_Y} {{ y = local.F0(x) }} {links} {LOCAL} F{length} (a) => (b) {{ b = Neg(a) }}")


def nested_ifs(depth):
    nodes = "y = Neg(x)"
    for _ in range(depth):
        nodes = f"y = If(c) <then_branch = a () => (y) {{ {nodes} }}, else_branch = b () => (x) {{}}>"
    return parse(f"(bool c, float[2] x) => (float[2] y) {{ {nodes} }}")


def test_limits(monkeypatch):
    assert operators(read(chain_of_functions(limits.MAX_FUNCTION_DEPTH - 1, "b = {0}(a)"))) == ["Neg"]
    assert_well_formed(read(nested_ifs(30)))
    for proto, cause in [
        (chain_of_functions(2000, "b = {0}(a)"), "nests function calls"),
        (chain_of_functions(40, "t = {0}(a)  b = {0}(t)"), "expands past the limit"),
        (chain_of_functions(2, "b = local.F0(a)"), "recursive"),
    ]:
        with pytest.raises(errors.Error, match=cause):
            read(proto)
    monkeypatch.setattr(functions, "MAX_NODES", 3)
    with pytest.raises(errors.Fail, match="limit of 3 nodes"):
        read(nested_ifs(3))


# Signatures.


def sample_models():
    typed = parse(
        """(float[N,3] x, float[3,4] w, float[-1,?] odd, float[] any, seq(float[2]) s, optional(int64[]) o,
            map(string, float) m) => (y, float[] z, seq(map(int64, float)) zipped, int64 n) {
            y = MatMul(x, w)  z = Concat<axis=1>(y, y)  zipped = ai.onnx.ml.ZipMap<classlabels_int64s=[1, 2, 3]>(x)
            n = SequenceLength(s) }""",
        w=W,
    )
    helper.set_model_props(typed, {"alphabet": "abc"})
    old = parse("(float[2,3] x, float[3,4] w) => (float[2,4] y) { y = MatMul(x, w) }", opset=8, ir_version=3, w=W)
    looping = parse(
        f"""(int64 n, float[1,3,4] x) => (y) {{
            c = Constant<value_ints=[1, 2, 2, 3]>()  r = Reshape(x, c)  p = MaxPool<kernel_shape=[2, 2]>(r)
            y = Loop(n, "", x) <body = b (int64 i, bool go, float[] v) => (bool go, float[] next) {{
                g = LayerNormalization(v, w)  next = local.F<k=0.5>(g) }}> }}
        {LOCAL} F <k> (a) => (b) {{ t = LeakyRelu<alpha: float = @k>(a)  b = Softmax<axis=1>(t) }}""",
        w=W[0],
    )
    return [typed, old, looping, holding(sparse([1, 5]))]


@pytest.mark.parametrize("proto", sample_models()[:2], ids=["types", "old"])
def test_signature_is_onnxruntimes(proto):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    peer, signature = onnxruntime.InferenceSession(proto.SerializeToString(), options), read(proto).signature
    for ours, theirs in [
        (signature.inputs, peer.get_inputs()),
        (signature.overridable, peer.get_overridable_initializers()),
        (signature.outputs, peer.get_outputs()),
    ]:
        assert [(a.name, a.type, list(a.shape or ())) for a in ours] == [(b.name, b.type, b.shape) for b in theirs]
    assert signature.metadata == {key: getattr(peer.get_modelmeta(), key) for key in signature.metadata}


def test_unknown_ranks_denotations_and_defaults():
    proto = parse("(float[N] x, float[] any, float one, float[3,4] w) => (y) { y = Neg(x) }", w=W)
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    x, any_rank, one, w = read(proto).graphs[0].inputs
    assert (x.denotations, any_rank.shape, one.shape, w.name) == (("DATA_BATCH",), None, (), "w")


def test_wrong_declarations_are_not_enforced():
    proto = parse("(float[2] x) => (float[7,7] y) <int64[5] t> { t = Neg(x)  y = Sin(t) }")
    assert read(proto).signature.outputs[0].shape == (7, 7)


# Damage.


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        position = rng.randrange(len(content))
        content[position] = rng.choice([0, 1, 255, rng.randrange(256), content[position] ^ 1 << rng.randrange(8)])
    return bytes(content)


@pytest.mark.parametrize("seed", range(4))
def test_mutated_files_give_an_error_or_a_model(seed):
    rng, content, outcomes = random.Random(seed), sample_models()[seed].SerializeToString(), set()
    for _ in range(2500):
        try:
            model = read(mutated(content, rng), lacking={"LayerNormalization", "LeakyRelu", "Softmax"})
        except errors.Error as error:
            outcomes.add(type(error))
        else:
            assert_well_formed(model)
            assert all(weight.load().shape == weight.shape for weight in model.weights.values())
            outcomes.add("model")
    assert outcomes >= {"model", errors.InvalidProtobuf, errors.InvalidGraph}
