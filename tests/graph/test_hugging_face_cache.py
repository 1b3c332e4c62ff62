"""External data behind the links of Hugging Face's cache."""

import pickle

import onnx
import pytest
from support import assert_same, model, rand
from systems import needs_links, needs_onnxruntime

import jitort
from jitort.cli import main
from jitort.ir.model_files import DATA_FOLDER

pytestmark = needs_links

X, W = rand(2, 8), rand(8, 8)
PRODUCT = "(float[2,8] x) => (float[2,8] y) { y = MatMul(x, w) }"
LAYOUTS = {"own blobs": (), "shared data": ("w.bin",), "all shared": ("m.onnx", "w.bin")}


def download(cache, shared, subfolder="", location="w.bin"):
    blobs, folder = cache / "models--a--b/blobs", cache / "models--a--b/snapshots/c" / subfolder
    for each in blobs, (folder / location).parent, cache / "blobs":
        each.mkdir(parents=True, exist_ok=True)
    (cache / "blobs/.huggingface-shared-blobs").write_text("1\n")
    onnx.save(model(PRODUCT, w=W), folder / "m.onnx", save_as_external_data=True, location=location, size_threshold=0)
    for file, digest in (folder / "m.onnx", "a" * 64), (folder / location, "b" * 64):
        if file.name in shared:
            (cache / "blobs" / digest[:2]).mkdir()
            (blobs / digest).symlink_to(f"../../blobs/{digest[:2]}/{digest}")
        file.rename((blobs / digest).resolve())
        file.symlink_to("../" * len(file.parent.relative_to(blobs.parent).parts) + f"blobs/{digest}")
    return folder / "m.onnx"


def gives_the_product(*arguments):
    session = jitort.InferenceSession(*arguments)
    for each in session, pickle.loads(pickle.dumps(session)):
        assert_same(each.run(None, {"x": X}), [X @ W])


@pytest.mark.parametrize("subfolder, location", [("", "w.bin"), ("onnx/fp32", "w.bin"), ("onnx", "data/w.bin")])
@pytest.mark.parametrize("shared", LAYOUTS.values(), ids=LAYOUTS)
def test_sessions(tmp_path, shared, subfolder, location):
    path, options = download(tmp_path / "hub", shared, subfolder, location), jitort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "copy.onnx")
    gives_the_product(path, options)
    gives_the_product(tmp_path / "copy.onnx")
    options.add_session_config_entry(DATA_FOLDER, str(path.parent))
    gives_the_product(path.read_bytes(), options)
    for name in "m.onnx", location:  # A project's own links to the snapshot.
        (tmp_path / "project" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "project" / name).symlink_to(path.parent / name)
    gives_the_product(tmp_path / "project/m.onnx")


@pytest.mark.parametrize("shared", LAYOUTS.values(), ids=LAYOUTS)
@needs_onnxruntime
def test_commands(tmp_path, capsys, shared):
    path = str(download(tmp_path, shared, "onnx"))
    for peer in "onnxruntime", "reference":
        assert main(["check", path, "--against", peer]) == 0
        assert "Not compared" not in capsys.readouterr().out
    assert main(["warmup", path]) == 0
    assert main(["bench", path, "--seconds", "0", "--threads", "1", "--against", "onnxruntime"]) == 0


@pytest.mark.parametrize("shared", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("through_a_blob", [False, True])
@pytest.mark.parametrize("other", ["token", "hub/models--x--y/blobs/d", "hub/blobs/d", "elsewhere/blobs/dd/d"])
def test_other_files_are_refused(tmp_path, shared, through_a_blob, other):
    path, secret = download(tmp_path / "hub", shared), tmp_path / other
    secret.parent.mkdir(parents=True, exist_ok=True)
    secret.write_bytes(W.tobytes())
    link = tmp_path / "hub/models--a--b/blobs" / ("b" * 64) if through_a_blob else path.parent / "w.bin"
    link.unlink()
    link.symlink_to(secret)
    with pytest.raises(jitort.Fail, match="outside"):
        jitort.InferenceSession(path)


def test_a_shared_blob_that_is_not_the_repositorys_is_refused(tmp_path):
    path = download(tmp_path, LAYOUTS["all shared"])
    (tmp_path / "blobs/aa/another").write_bytes(W.tobytes())
    (path.parent / "w.bin").unlink()
    (path.parent / "w.bin").symlink_to(tmp_path / "blobs/aa/another")
    with pytest.raises(jitort.Fail, match="outside"):
        jitort.InferenceSession(path)
