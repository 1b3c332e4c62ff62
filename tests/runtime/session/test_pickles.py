"""A pickled session gives the results that it gave, or says what has changed."""

import io
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
import released_pickles
from released_pickles import DATA, PRODUCT, W
from support import assert_same, model, rand
from systems import on_linux

import jitort
from jitort.ir.model_files import DATA_FOLDER

X = rand(2, 4)


@pytest.fixture(autouse=True, params=["0", "1G"])
def with_and_without_a_cache(request, monkeypatch, tmp_path):
    monkeypatch.setenv("JITORT_CACHE_SIZE", request.param)
    monkeypatch.chdir(tmp_path)


def save(folder, weight):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "w.bin").unlink(missing_ok=True)
    path = f"{folder}/m.onnx"
    onnx.save(model(PRODUCT, w=weight), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


def gives(session, weight):
    assert_same(session.run(None, {"x": X}), [X @ weight])


@pytest.mark.parametrize("before_pickling", [False, True])
@pytest.mark.parametrize("content", [(-W).tobytes(), b"short", None])
def test_changed_external_data_is_named(before_pickling, content):
    session = jitort.InferenceSession(save("a", W))
    early = pickle.dumps(session)
    gives(pickle.loads(early), W)
    Path("a/w.bin").unlink()
    if content:
        Path("a/w.bin").write_bytes(content)
    with pytest.raises(jitort.Fail, match=r"w\.bin.*(has changed|No such file|cannot find|not found)"):
        pickle.loads(pickle.dumps(session) if before_pickling else early)
    gives(session, W)


@pytest.mark.parametrize("as_bytes", [False, True])
def test_relative_paths_hold_in_another_working_directory(monkeypatch, as_bytes):
    path, options = save("a", W), jitort.SessionOptions()
    for folder, weight in ("data", 2 * W), ("other/data", -W), ("other/a", -W):
        save(folder, weight)
    options.add_session_config_entry(DATA_FOLDER, "data")
    session = jitort.InferenceSession(Path(path).read_bytes() if as_bytes else path, options)
    monkeypatch.chdir("other")
    pickled = pickle.dumps(session)
    gives(pickle.loads(pickled), 2 * W)
    Path("..", path).unlink()
    gives(pickle.loads(pickle.dumps(pickle.loads(pickled))), 2 * W)


def test_added_initializers_are_as_they_were_at_the_opening():
    mine, options = -W, jitort.SessionOptions()
    options.add_initializer("w", mine)
    session = jitort.InferenceSession(save("a", W), options)
    mine[:] = 7
    gives(pickle.loads(pickle.dumps(session)), -W)
    gives(session, -W)


def load(made_by, name):
    if made_by == "release":
        return pickle.loads((DATA / f"{name}.pickle").read_bytes())

    class Plain(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("jitort") or name == "InferenceSession"
            return super().find_class(module, name)

    return Plain(io.BytesIO(pickle.dumps(getattr(released_pickles, name)()))).load()


by_both = pytest.mark.parametrize("made_by", ["release", "this version"])


@by_both
def test_options_and_initializers(made_by):
    session = load(made_by, "with_options")
    gives(session, -W)
    options = session.get_session_options()
    assert (options.intra_op_num_threads, options.logid, options.check_finite) == (2, "pickled", True)
    assert options.graph_optimization_level is jitort.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert options.execution_mode is jitort.ExecutionMode.ORT_PARALLEL
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert session.get_inputs()[0].shape == [2, 4]


@by_both
@on_linux("The stored pickle names its model through /proc")
def test_a_model_by_path(made_by):
    gives(load(made_by, "by_path"), W)
    released_pickles.by_path()
    session = load(made_by, "by_path")
    assert session._model_path == released_pickles.PATH
    gives(session, W)


@by_both
def test_custom_operators(made_by):
    session = load(made_by, "with_custom_operators")
    assert_same(session.run(None, {"x": np.float32([1, 2, 3])}), [np.float32([4, 10, 19])])


def test_a_later_format_is_refused():
    session = released_pickles.with_options()
    with pytest.raises(jitort.Fail, match="newer jitort"):
        session.__setstate__(session.__getstate__() | {"format": 2})
