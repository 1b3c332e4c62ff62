"""A file is never written in one format under the name of another."""

import numpy as np
import onnx
import pytest
from support import model

import jitort
from jitort.cli import main

NEGATION = model("(float[2] x) => (float[2] y) { y = Neg(x) }")


def saving_to(path):
    options = jitort.SessionOptions()
    options.optimized_model_filepath = str(path)
    return options


@pytest.mark.parametrize("name", ["m.ort", "m.ORT", "m.json", "m.onnxtxt", "m.onnx.gz", "m.npz"])
def test_a_model_is_not_saved_under_another_formats_name(tmp_path, name):
    (path := tmp_path / name).write_text("keep")
    with pytest.raises(jitort.InvalidArgument, match=path.suffix.lower()):
        jitort.InferenceSession(tmp_path / "not read.onnx", saving_to(path))
    assert path.read_text() == "keep"


def test_the_ort_format_cannot_be_asked_for(tmp_path):
    options = saving_to(tmp_path / "m.onnx")
    options.add_session_config_entry("session.save_model_format", "ORT")
    with pytest.raises(jitort.InvalidArgument, match="save_model_format"):
        jitort.InferenceSession(NEGATION.SerializeToString(), options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["m.onnx", "m.pb", "m", "m.onnx.tmp", "m-1.5"])
def test_other_names_take_a_model(tmp_path, name):
    jitort.InferenceSession(NEGATION.SerializeToString(), saving_to(tmp_path / name))
    assert onnx.load(tmp_path / name, "protobuf") == NEGATION


@pytest.mark.parametrize("name", ["out.csv", "out.npy", "out.json", "out.onnx", "out.pdf"])
@pytest.mark.parametrize("command, option", [("run", "--save"), ("explain", "--html")])
def test_commands_refuse_another_formats_name(tmp_path, capsys, command, option, name):
    (path := tmp_path / name).write_text("keep")
    assert main([command, "not read.onnx", option, str(path)]) == 1
    assert f"the {path.suffix} file" in capsys.readouterr().err
    assert path.read_text() == "keep"


def test_outputs_are_saved_under_a_bare_name(tmp_path):
    assert main(["run", "Neg(float[2] {1, 2})", "--save", str(tmp_path / "out")]) == 0
    with np.load(tmp_path / "out") as saved:
        assert saved["output0"].tolist() == [-1, -2]
