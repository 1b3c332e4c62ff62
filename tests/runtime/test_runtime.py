"""What jitort's runtime does beyond onnxruntime's Python package, and how it stands hard use."""

import ctypes
import gc
import json
import logging
import os
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import assert_same, i64, model, rand, session
from systems import needs_fork

import jitort
from jitort.runtime.execution.pool import _pools

W = rand(64, 64) / 8
LAYERS = model("(float[N,64] x) => (float[N,64] y) { a = MatMul(x, w)  t = Tanh(a)  y = MatMul(t, w) }", w=W)
SUM = model("(float[N] x, float[N] total) => (float[N] y, float[N] next) { next = Add(x, total)  y = Neg(next) }")


def opened(proto=LAYERS, config=(), **attributes):
    options = jitort.SessionOptions()
    for name, value in attributes.items():
        setattr(options, name, value)
    for key in config:
        options.add_session_config_entry(key, config[key])
    return jitort.InferenceSession(proto.SerializeToString(), options)


def use(one, rows=3, options=None):
    x = rand(rows, 64)
    assert_same(one.run(None, {"x": x}, options), [np.tanh(x @ W) @ W], atol=1e-4)


def workers():
    """The system's threads of that name, which Python does not know. Without /proc, those that the pools hold."""
    if sys.platform != "linux":
        return {thread for pool in list(_pools) for _, thread in pool._workers}
    return {task.name for task in Path("/proc/self/task").iterdir() if _name_of(task) == "jitort-worker"}


def _name_of(task):
    with suppress(OSError):  # It has just ended.
        return (task / "comm").read_text().strip()


def test_new_shapes_need_nothing_new():
    one = opened()
    for rows in range(2, 30):
        use(one, rows)
    info = one.cache_info()
    assert (info.programs, info.plans) == (1, 1)
    assert info.compilations <= 1


def test_a_fed_shape_is_part_of_the_plan():
    one = session(model("(float[12] x, int64[2] to) => (float[?,?] y) { y = Reshape(x, to) }"))
    x = rand(12)
    for to in [3, 4], [2, 6], [3, 4], [-1, 1]:
        assert_same(one.run(None, {"x": x, "to": i64(to)}), [x.reshape(to)])


def test_only_the_outputs_asked_for_are_computed():
    one = session(model("(float[4] x, int64 at) => (float[4] y, float z) { y = Neg(x)  z = Gather(x, at) }"))
    feed = {"x": rand(4), "at": i64(9)}
    assert_same(one.run(["y"], feed), [-feed["x"]])
    with pytest.raises(jitort.InvalidArgument, match="Gather node 'z'"):
        one.run(None, feed)


@pytest.mark.parametrize("to", [[2**24, 2**24], [2**32, 2**32], [2**22, 2**22], [-5, 3]])
def test_an_impossible_size_is_an_error(to):
    one = session(model("(int64[2] to) => (float[?,?] y) { y = ConstantOfShape(to) }"))
    assert one.run(None, {"to": i64([2, 3])})[0].shape == (2, 3)
    with pytest.raises(jitort.Error, match=r"memory|negative"):
        one.run(None, {"to": i64(to)})


def test_the_lowest_level_does_not_fuse():
    plain, fused = opened(graph_optimization_level=jitort.GraphOptimizationLevel.ORT_DISABLE_ALL), opened()
    assert plain.workspace_size({"x": (999, 64)}) > fused.workspace_size({"x": (999, 64)})
    use(plain)


def test_threads_share_a_session():
    one, xs = opened(intra_op_num_threads=2), [rand(rows, 64) for rows in [1, 7, 300, 64] * 20]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda x: one.run(None, {"x": x})[0], xs))
    assert_same(results, [np.tanh(x @ W) @ W for x in xs], atol=1e-4)


def test_workers_start_with_the_first_run_and_end_with_the_session():
    before, one = workers(), opened(intra_op_num_threads=2)
    assert not workers() - before
    use(one)
    (worker,) = workers() - before
    del one
    for _ in range(1000):  # It has been joined, and the system may list it a moment longer.
        if worker in workers():
            time.sleep(0.01)
    assert worker not in workers()


def test_sessions_share_the_global_pool():
    jitort.set_global_thread_pool_sizes(2, allow_spinning=False)
    before, sessions = workers(), [opened(use_per_session_threads=False) for _ in range(3)]
    for one in sessions:
        use(one, 500)
    assert len(workers() - before) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_fork
def test_a_forked_child_runs_and_compiles():
    one = opened(intra_op_num_threads=2)
    use(one, 500)
    if (child := os.fork()) == 0:
        status = 1
        try:
            use(one, 501)
            assert workers()
            assert_same(opened(SUM).run(["next"], {"x": W[0], "total": W[1]}), [W[0] + W[1]])
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    use(one, 500)


def test_terminate_stops_an_endless_loop():
    body = "b (int64 i, bool on, float[4] v) => (bool more, float[4] next) { more = Identity(on)  next = Sin(v) }"
    graph = f"(int64 trips, float[4] x) => (float[4] y) {{ y = Loop(trips, go, x) <body = {body}> }}"
    one, options, x = session(model(graph, go=np.array(True))), jitort.RunOptions(), rand(4)
    assert_same(one.run(None, {"trips": i64(2), "x": x}), [np.sin(np.sin(x))])
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(jitort.Fail, match="terminate"):
        one.run(None, {"trips": i64(2**60), "x": x}, options)


def test_denormals_as_zero_hold_in_every_thread_and_only_during_the_run():
    proto, tiny = model("(float[N] x) => (float[N] y) { y = Add(x, x) }"), np.full(1 << 22, 1e-40, np.float32)
    flushing = opened(proto, {"session.set_denormal_as_zero": "1"}, intra_op_num_threads=2)
    assert not flushing.run(None, {"x": tiny})[0].any()
    assert opened(proto, intra_op_num_threads=2).run(None, {"x": tiny})[0].all()
    assert (tiny + tiny).all()


def test_logs_carry_the_session_and_the_run(caplog):
    options = jitort.RunOptions()
    options.logid = "request 7"
    use(opened(), options=options)
    assert not caplog.records
    use(opened(logid="mine", log_severity_level=0), options=options)
    assert ("jitort.mine", logging.DEBUG, "[request 7] The run finished") in caplog.record_tuples


def test_a_profile_names_fused_nodes_and_host_steps(tmp_path):
    nodes = "a = Neg(x)  b = Exp(a)  y = SequenceConstruct(b)"
    proto = model(f"(float[N] x) => (seq(float[N]) y) {{ {nodes} }}")
    one = opened(proto, enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    one.run(None, {"x": rand(100)})
    del one
    gc.collect()
    (path,) = tmp_path.glob("trace_*.json")
    events = json.loads(path.read_text())
    assert [sorted(event["args"]["nodes"]) for event in events if event["cat"] == "Node"] == [["a", "b"], ["y"]]


def test_pickling(tmp_path):
    path, options = tmp_path / "m.onnx", jitort.SessionOptions()
    onnx.save(LAYERS, path)
    options.add_free_dimension_override_by_name("N", 3)
    one = jitort.InferenceSession(path, options)
    pickled = pickle.dumps(one)
    assert pickle.loads(pickled)._model_path == str(path)
    onnx.save(SUM, path)
    twin = pickle.loads(pickled)
    assert twin.get_inputs()[0].shape == [3, 64]
    use(twin)
    use(pickle.loads(pickle.dumps(twin)))
    with pytest.raises(jitort.Fail, match="changed"):
        pickle.dumps(one)


@pytest.fixture
def shared():
    yield lambda: opened(config={"session.use_env_allocators": "1"}, intra_op_num_threads=1)
    jitort.unregister_allocator()


def test_past_the_limit_is_an_error(shared):
    jitort.create_and_register_allocator(jitort.OrtMemoryInfo(), jitort.OrtArenaCfg({"max_mem": 1 << 20}))
    one, other = shared(), shared()
    use(one, 100)
    with pytest.raises(jitort.Fail, match="limit is 1048576"):
        use(other, 5000)
    for _ in range(10):
        use(other, 1000)
    statistics = one.get_allocator_stats()
    assert statistics == other.get_allocator_stats()
    assert 512_000 <= statistics["MaxInUse"] <= statistics["Limit"] == 1 << 20


def test_a_users_allocator_gets_everything_back(shared):
    class Counting(dict):
        def alloc(self, size):
            block = ctypes.create_string_buffer(size + 1)
            self[ctypes.addressof(block) + 1] = block
            return ctypes.addressof(block) + 1

        def free(self, address):
            del self[address]

    jitort.register_allocator(blocks := Counting(), jitort.OrtArenaCfg(0, 1, -1, -1))
    one = shared()
    use(one, 100)
    assert len(blocks) == 1
    kept = one.run(None, {"x": W})[0][1:]
    assert len(blocks) == 2
    jitort.unregister_allocator()
    del one, kept
    gc.collect()
    assert not blocks


def test_the_arena_is_reused_shrunk_or_not_kept():
    one, options = opened(), jitort.RunOptions()
    for rows in 100, 50, 100:
        use(one, rows)
    statistics = one.get_allocator_stats()
    assert (statistics["NumArenaExtensions"], statistics["InUse"]) == (1, 0)
    assert statistics["TotalAllocated"] >= 100 * 64 * 4
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    use(one, options=options)
    assert one.get_allocator_stats()["TotalAllocated"] == 0
    use(frugal := opened(enable_cpu_mem_arena=False))
    assert frugal.get_allocator_stats()["TotalAllocated"] == 0


def test_workspace_size_is_what_a_run_takes():
    one = opened(enable_cpu_mem_arena=False)
    size = one.workspace_size({"x": (1000, 64)})
    assert one.get_allocator_stats()["NumAllocs"] == 0
    use(one, 1000)
    assert one.get_allocator_stats()["MaxAllocSize"] == size >= 1000 * 64 * 4


def test_workspace_size_says_when_shapes_are_not_enough():
    one = session(model("(float[N] x) => (int64[1,?] y) { y = NonZero(x) }"))
    with pytest.raises(jitort.InvalidArgument, match="give arrays"):
        one.workspace_size({"x": (100,)})
    assert one.workspace_size({"x": rand(100)}) > 0


def test_binding_writes_straight_into_the_buffer(shared):
    jitort.create_and_register_allocator(jitort.OrtMemoryInfo(), jitort.OrtArenaCfg({"max_mem": 1 << 16}))
    one = opened(SUM, {"session.use_env_allocators": "1"})  # It has no room for a result of its own.
    binding, x, result = one.io_binding(), rand(1 << 16), np.zeros(1 << 16, np.float32)
    binding.bind_cpu_input("x", x)
    binding.bind_cpu_input("total", x)
    binding.bind_ortvalue_output("next", jitort.OrtValue(result))
    one.run_with_iobinding(binding)
    assert_same(result, 2 * x)


def test_an_output_may_be_bound_to_an_input_s_memory():
    one = session(model("(float[64,64] x) => (float[64,64] y) { y = Transpose(x) }"))
    binding, x = one.io_binding(), W.copy()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", jitort.OrtValue(x))
    one.run_with_iobinding(binding)
    assert_same(x, W.T)


def test_a_stream_carries_state_and_can_be_reset():
    one, x = opened(SUM), rand(5)
    stream, other = one.stream({"next": "total"}), one.stream({"next": "total"}, {"total": x})
    for count in 1, 2, 3:
        assert_same(stream.run(None, {"x": x}), [-count * x])
    with pytest.raises(jitort.Fail):
        stream.run(None, {"x": rand(7)})
    stream.run(["next"], {"x": x})[0][:] = 0
    assert_same(stream.state["total"], 4 * x)
    stream.reset()
    assert_same(stream.run(None, {"x": W[0]}), [-W[0]])
    assert_same(other.run(None, {"x": x}), [-2 * x])


def test_a_stream_s_cache_starts_empty():
    proto = model("(float[B,1] x, float[B,P] past) => (float[B,?] present) { present = Concat<axis=1>(past, x) }")
    stream = opened(proto).stream({"present": "past"})
    for column in range(3):
        assert stream.run(None, {"x": W[:, column : column + 1]}) == []
    assert_same(stream.state["past"], W[:, :3])
    with pytest.raises(jitort.InvalidArgument, match="Invalid input name: future"):
        opened(proto).stream({"present": "future"})


def test_a_stream_sizes_its_state_from_an_ort_value():
    proto = model("(float[N] x, float[N] total) => (float[N] next) { next = Add(total, x) }")
    stream = opened(proto).stream({"next": "total"})
    assert_same(stream.run(["next"], {"x": jitort.OrtValue(W[0])}), [W[0]])


def test_values_of_every_kind():
    kinds = {
        "tensor(string)": np.array(["a"]),
        "seq(tensor(float))": [jitort.OrtValue(W), W],
        "map(string,tensor(float))": {"a": 1.0},
        "seq(map(int64,tensor(float)))": [{1: 1.0}],
    }
    assert [jitort.OrtValue(content).data_type() for content in kinds.values()] == list(kinds)
    assert not jitort.OrtValue(None).has_value()
    one = session(model("(seq(float[?,?]) x) => (seq(float[?,?]) y) { y = SequenceErase(x) }"))
    (empty,) = one.run_with_ort_values(None, {"x": jitort.OrtValue([W])})
    assert (empty.value(), empty.is_tensor_sequence(), empty.element_type()) == ([], True, 1)


def test_sparse_tensors_are_fed_dense():
    dense, sparse = np.float32([[0, 0, 1, 2], [0, 0, 0, 0]]), jitort.SparseTensor
    values, one = np.float32([1, 2]), session(model("(float[2,4] x) => (float[2,4] y) { y = Neg(x) }"))
    for tensor in (
        sparse.sparse_coo_from_numpy([2, 4], values, i64([2, 3])),
        sparse.sparse_coo_from_numpy([2, 4], values, i64([[0, 2], [0, 3]])),
        sparse.sparse_csr_from_numpy([2, 4], values, i64([2, 3]), i64([0, 2, 2])),
        sparse.blocksparse_from_numpy([2, 4], values.reshape(1, 1, 2), np.int32([[0], [1]])),
    ):
        assert_same(one.run(None, {"x": tensor}), [-dense])
    for indices in [2, 8], [-1, 0], [1]:
        with pytest.raises(RuntimeError, match="do not fit"):
            sparse.sparse_coo_from_numpy([2, 4], values, i64(indices))
