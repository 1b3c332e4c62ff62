"""Models that converters make: optimised and narrowed copies of others, and tree ensembles."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cases import photograph, table_rows


def fused(original: Path, path: Path) -> None:
    """MiniLM in onnxruntime's own fused operators, as Optimum ships it."""
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(str(original), num_heads=12, hidden_size=384, opt_level=1).save_model_to_file(str(path))


def halved(original: Path, path: Path) -> None:
    import onnx
    from onnxruntime.transformers import float16, onnx_model

    narrow = float16.convert_float_to_float16(onnx.load(original), keep_io_types=True)
    onnx_model.OnnxModel(narrow).save_model_to_file(str(path))  # It sorts the new casts into place.


def in_four_bits(original: Path, path: Path) -> None:
    from onnxruntime.quantization import matmul_nbits_quantizer

    converter = matmul_nbits_quantizer.MatMulNBitsQuantizer(str(original), is_symmetric=True, block_size=32)
    converter.process()
    converter.model.save_model_to_file(str(path))


def calibrated(original: Path, path: Path) -> None:
    """Static int8 in the QDQ form, with a scale for each filter."""
    from onnxruntime.quantization import quantize_static

    samples = (photograph(number, left) for number in (0, 1) for left in (0, 140, 280, 410))
    quantize_static(original, path, SimpleNamespace(get_next=lambda: next(samples, None)), per_channel=True)


def built_by_genai(repository: str, path: Path) -> None:
    import onnx

    built = path.parent / "built"
    options = {"model_name": repository, "precision": "int4", "execution_provider": "cpu", "output": built}
    options |= {"cache_dir": built / "cache", "extra_options": "hf_token=false"}
    arguments = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
    subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *arguments], check=True, cwd=path.parent)
    onnx.save(onnx.load(built / "model.onnx"), path, save_as_external_data=True, location=f"{path.name}.data")


def _training_set() -> tuple[np.ndarray, np.ndarray]:
    x = table_rows(6000)["X"][1000:]  # The cases feed the first thousand.
    return x, ((x[:, :8] * x[:, 8:16]).sum(1) > x[:, 16:20].sum(1)).astype(np.int64)


def boosted_trees(path: Path) -> None:
    import lightgbm
    import onnxmltools
    from onnxmltools.convert.common import data_types

    trees = lightgbm.LGBMClassifier(n_estimators=500, random_state=0, verbose=-1).fit(*_training_set())
    inputs = [("X", data_types.FloatTensorType([None, trees.n_features_in_]))]
    path.write_bytes(onnxmltools.convert_lightgbm(trees, initial_types=inputs).SerializeToString())


def random_forest(path: Path) -> None:
    import skl2onnx
    from sklearn import ensemble

    x, y = _training_set()
    # An even number of trees can tie, and then onnxruntime's label depends on its number of threads.
    forest = ensemble.RandomForestClassifier(101, random_state=0).fit(x, y)
    path.write_bytes(skl2onnx.to_onnx(forest, x).SerializeToString())
