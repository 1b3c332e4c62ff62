"""Where each model comes from: a download, a file inside a wheel, an export from PyTorch, or a converter."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import derived
from cases import CASES, Feeds

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# transformers would take kernels.py, beside this file, for the package of that name, which no recipe needs.
sys.modules["kernels"] = None  # type: ignore[assignment]

FOLDER = Path.home() / ".cache" / "jitort-bench"


def obtain(model: str, folder: Path) -> Path:
    """The model's file in that folder, made now unless it is there already."""
    path = folder / f"{model}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            made = Path(scratch, path.name)
            RECIPES[model](made)
            for weights in Path(scratch).glob("*.data"):
                weights.replace(folder / weights.name)
            made.replace(path)  # Last, so that an interrupted recipe leaves no model behind.
    return path


def download(repository: str, file: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), path)


def unpack(requirement: str, file: str, path: Path) -> None:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--no-deps", "--only-binary=:all:", "--dest", str(path.parent), requirement], check=True)
    (wheel,) = path.parent.glob("*.whl")
    path.write_bytes(zipfile.Path(wheel, file).read_bytes())


def derive(change: Callable[[Path, Path], None], original: str, path: Path) -> None:
    change(obtain(original, path.parents[1]), path)


def pretrained(architecture: str, repository: str, **options: Any) -> Any:
    import torch
    import transformers

    load = getattr(transformers, architecture).from_pretrained
    return load(repository, dtype=torch.float32, use_kernels=False, **options)  # Only PyTorch's own operators export.


def export(
    network: Any,
    path: Path,
    example: dict[str, Any],
    open_axes: dict[str, dict[int, str]],
    outputs: list[str],
    *,
    dynamo: bool,
    call: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
) -> None:
    """Exports `call`, by default the network's own, which maps named inputs to named outputs.

    Both of PyTorch's exporters are in wide use, and they write very different graphs.
    """
    import torch

    class Positional(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, *tensors: Any) -> tuple[Any, ...]:
            inputs = dict(zip(example, tensors))
            results = call(inputs) if call else self.network(**inputs)
            return tuple(results[name] for name in outputs)

    options: dict[str, Any] = dict(input_names=list(example), output_names=outputs, dynamo=dynamo, verbose=False)
    if dynamo:
        options.update(dynamic_shapes={"tensors": tuple(open_axes[name] for name in example)})
    else:
        options.update(dynamic_axes=open_axes, opset_version=17)
    with torch.no_grad():
        torch.onnx.export(Positional().eval(), tuple(map(torch.tensor, example.values())), path, **options)


def doubled_feeds(case: str) -> Feeds:
    """An exporter takes an axis of size 1 for a constant, so it is shown twice the batch."""
    return {name: value.repeat(2, axis=0) for name, value in CASES[case].feeds().items()}


def export_encoder(
    architecture: str,
    repository: str,
    outputs: list[str],
    path: Path,
    *,
    axes: tuple[str, ...] = ("batch",),
    part: str = "",
    dynamo: bool = False,
) -> None:
    """A network without a cache, traced on the inputs of its case. `axes` names the leading axes that stay open."""
    example = doubled_feeds(path.stem)
    open_axes = {name: dict(enumerate(axes)) for name in example} | {name: {0: "batch"} for name in outputs}
    export(pretrained(architecture, repository).get_submodule(part), path, example, open_axes, outputs, dynamo=dynamo)


def export_seeded(
    outputs: list[str],
    path: Path,
    *,
    axes: tuple[str, ...] | dict[str, dict[int, str]] = ("batch",),
    dynamo: bool = False,
) -> None:
    """A network of architectures.py. `axes` names the leading axes that stay open, or each input's open axes."""
    from architectures import seeded

    example = doubled_feeds(path.stem)
    open_axes = axes if isinstance(axes, dict) else {name: dict(enumerate(axes)) for name in example}
    export(seeded(path.stem, example), path, example, open_axes, outputs, dynamo=dynamo)


def export_decoder(repository: str, path: Path) -> None:
    """A language model that takes and returns its cache, so that one graph serves the prompt and each later token."""
    from transformers import DynamicCache

    network = pretrained("AutoModelForCausalLM", repository, attn_implementation="eager")

    def step(inputs: dict[str, Any]) -> dict[str, Any]:
        cache = DynamicCache(config=network.config)
        for n, layer in enumerate(cache.layers):
            past = inputs.pop(f"past_key_values.{n}.key"), inputs.pop(f"past_key_values.{n}.value")
            layer.lazy_initialization(*past)
            layer.keys, layer.values = past
        results = {"logits": network(**inputs, past_key_values=cache, use_cache=True).logits}
        for n, layer in enumerate(cache.layers):
            results |= {f"present.{n}.key": layer.keys, f"present.{n}.value": layer.values}
        return results

    example = CASES[f"{path.stem}_prompt"].feeds(batch=2, length=5, past=3)
    cached = [name for name in example if name.startswith("past_key_values")]
    open_axes = {name: {0: "batch", 2: "past"} for name in cached}
    open_axes |= {name: {0: "batch", 1: "sequence"} for name in ("input_ids", "position_ids")}
    open_axes["attention_mask"] = {0: "batch", 1: "total"}
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in cached)]
    export(network, path, example, open_axes, outputs, dynamo=True, call=step)


_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_OCR, _VAD = "rapidocr-onnxruntime==1.4.4", "silero-vad==6.3"
_CLASSIFIER, _STATES, _SEQUENCES = "AutoModelForImageClassification", ["last_hidden_state"], ("batch", "sequence")

RECIPES: dict[str, Callable[[Path], None]] = {
    "minilm": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper_ljspeech": partial(download, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "magika": partial(unpack, "magika==1.0.3", "magika/models/standard_v3_3/model.onnx"),
    "silero_vad": partial(unpack, _VAD, "silero_vad/data/silero_vad.onnx"),
    "silero_vad_sequence": partial(unpack, _VAD, "silero_vad/data/silero_vad_16k_sequence.onnx"),
    "ppocr4_det": partial(unpack, _OCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx"),
    "ppocr4_rec": partial(unpack, _OCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"),
    # The rest need the `export` extra.
    "minilm_ort_optimized": partial(derive, derived.fused, "minilm"),
    "minilm_fp16": partial(derive, derived.halved, "minilm"),
    "minilm_q4": partial(derive, derived.in_four_bits, "minilm"),
    "resnet50_qdq": partial(derive, derived.calibrated, "resnet50"),
    "smollm2_int4": partial(derived.built_by_genai, _SMOLLM),
    "lightgbm_500": derived.boosted_trees,
    "sk_random_forest": derived.random_forest,
    "resnet50": partial(export_encoder, _CLASSIFIER, "microsoft/resnet-50", ["logits"]),
    "vit_base": partial(export_encoder, _CLASSIFIER, "google/vit-base-patch16-224", ["logits"], dynamo=True),
    "whisper_tiny_encoder": partial(export_encoder, "WhisperModel", "openai/whisper-tiny", _STATES, part="encoder"),
    "smollm2": partial(export_decoder, _SMOLLM),
    "distilgpt2": partial(export_decoder, "distilbert/distilgpt2"),
    "wav2vec2": partial(export_encoder, "Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", ["logits"], axes=_SEQUENCES),
    "t5_small_encoder": partial(export_encoder, "T5EncoderModel", "google-t5/t5-small", _STATES, axes=_SEQUENCES),
    "detr_resnet50": partial(
        export_encoder, "DetrForObjectDetection", "facebook/detr-resnet-50", ["logits", "pred_boxes"]
    ),
    "mobilenet_v2": partial(export_seeded, ["logits"]),
    "efficientnet_b0": partial(export_seeded, ["logits"]),
    "convnext_tiny": partial(export_seeded, ["logits"], dynamo=True),
    "swin_tiny": partial(export_seeded, ["logits"]),
    "segformer_b0": partial(export_seeded, ["logits"]),
    "unet_3d": partial(export_seeded, ["logits"]),
    "super_resolution": partial(export_seeded, ["enlarged"], axes={"image": {0: "batch", 2: "height", 3: "width"}}),
    "deberta": partial(export_seeded, _STATES, axes=_SEQUENCES),
    "modernbert": partial(export_seeded, _STATES, axes=_SEQUENCES, dynamo=True),
    "conformer": partial(export_seeded, _STATES, axes=_SEQUENCES),
    "bilstm": partial(export_seeded, ["logits"], axes=_SEQUENCES),
    "recommender": partial(export_seeded, ["scores"]),
    "graph_network": partial(
        export_seeded, ["embeddings"], axes={"features": {0: "nodes"}, "sources": {0: "edges"}, "targets": {0: "edges"}}
    ),
    "policy": partial(export_seeded, ["action"]),
}
