"""Settings that change a result are honoured or refused, and a missing home costs only time."""

import json
import os

import numpy as np
import onnx
import pytest
from support import RANDOM, assert_same, model, rand
from systems import not_on_windows

import jitort
from jitort.cli import main
from jitort.ir.model_files import DATA_FOLDER

NEGATION = model("(float[1] x) => (float[1] y) { y = Neg(x) }").SerializeToString()


def configured(source, config):
    options = jitort.SessionOptions()
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    return jitort.InferenceSession(source, options)


def test_the_data_folder_holds_for_a_model_by_path(tmp_path):
    x, w, tuned = rand(2, 8), rand(8, 8), rand(8, 8)
    proto, path = model("(float[2,8] x) => (y) { y = MatMul(x, w) }", w=w), tmp_path / "m.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    (folder := tmp_path / "tuned").mkdir()
    with pytest.raises(jitort.Fail, match=r"w\.bin"):
        configured(path, {DATA_FOLDER: str(folder)})
    tuned.tofile(folder / "w.bin")
    for entry, weight in ("", w), (str(folder), tuned), ("", w):
        assert_same(configured(path, {DATA_FOLDER: entry}).run(None, {"x": x}), [x @ weight])


def test_four_bit_products_can_be_held_to_float32(tmp_path):
    x, codes = rand(2, 64), RANDOM.integers(0, 16, (16, 64))
    x[:, 0], codes[:, 0] = 300, 8  # It counts for nothing, but makes int8 coarse.
    node = "com.microsoft.MatMulNBits<K=64, N=16, bits=4, block_size=32, accuracy_level=4>(x, w, s)"
    packed = np.uint8(codes[:, ::2] | codes[:, 1::2] << 4).reshape(16, 2, 16)
    onnx.save(model(f"(float[2,64] x) => (y) {{ y = {node} }}", w=packed, s=np.ones(32, "f")), tmp_path / "m.onnx")
    configured(tmp_path / "m.onnx", {}).run(None, {"x": x})  # The cache now has the stage that rounds.
    got = configured(tmp_path / "m.onnx", {"mlas.qnbit.force_fp32": "1"}).run(None, {"x": x})
    assert_same(got, [x @ np.float32(codes - 8).T], atol=1e-2)


def test_another_layout_of_value_caches_is_refused():
    configured(NEGATION, {"session.gqa_value_layout": "BNSH"})
    with pytest.raises(jitort.InvalidArgument, match="gqa_value_layout"):
        configured(NEGATION, {"session.gqa_value_layout": "BNHS"})


@pytest.mark.parametrize("folder", ["", "~/cache"])
@not_on_windows("Every user of Windows has a folder for caches")
def test_a_user_without_a_home(tmp_path, monkeypatch, capsys, folder):
    monkeypatch.chdir(tmp_path)
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("JITORT_CACHE_DIR", folder)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert_same(configured(NEGATION, {}).run(None, {"x": np.float32([1])}), [np.float32([-1])])
    assert main(["cache", "info", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["folder"] is None
    for command in ["cache", "clear"], ["run", "Neg(float[2])"], ["check", "Neg(float[2])", "--against", "reference"]:
        assert main(command) == 0
    with pytest.raises(jitort.InvalidArgument, match="no home"):
        jitort.warmup(NEGATION)
    with pytest.raises(jitort.Fail, match="no home"):
        configured(NEGATION, {"jitort.cache_only": "1"})
    assert not os.listdir()


def test_a_tilde_is_the_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    configured(NEGATION, {"jitort.cache_dir": "~/cache"}).run(None, {"x": np.float32([1])})
    assert os.listdir() == ["cache"]
