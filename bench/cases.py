"""The whole-model cases: a model, and made-up inputs of a usual shape and range that are the same on every run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    group: str
    model: str
    feeds: Callable[..., Feeds]
    tolerance: float = 1e-4  # of the relative RMS difference from onnxruntime
    original: str = ""  # the case of the float32 model that a narrow one was made from


def noise(*shape: int, scale: float = 1.0, seed: int = 0) -> np.ndarray:
    return scale * np.random.default_rng(seed).standard_normal(shape, np.float32)


def signal(name: str, *shape: int, scale: float = 1.0) -> Feeds:
    return {name: noise(*shape, scale=scale)}


def tokens(batch: int, length: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 20000, (batch, length))


def sentences(batch: int, length: int) -> Feeds:
    """A padded batch, each sentence shorter than the one before."""
    lengths = np.linspace(length, length / 2, batch, endpoint=False)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": tokens(batch, length) * mask, "attention_mask": mask}


def bert_sentences(batch: int, length: int) -> Feeds:
    return sentences(batch, length) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def decoder_step(layers: int, heads: int, *, length: int, past: int, batch: int = 1) -> Feeds:
    """The cache is noise of the right shape, which `caches.filled` replaces."""
    feeds = {
        "input_ids": tokens(batch, length),
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.arange(past, past + length)[None].repeat(batch, axis=0),
    }
    for layer in range(layers):
        keys, values = noise(2, batch, heads, past, 64, scale=0.5, seed=layer)
        feeds |= {f"past_key_values.{layer}.key": keys, f"past_key_values.{layer}.value": values}
    return feeds


def without_positions(feeds: Callable[[], Feeds]) -> Feeds:
    return {name: value for name, value in feeds().items() if name != "position_ids"}


def printed_text(batch: int, height: int, width: int) -> Feeds:
    """On noise a text detector answers zero everywhere, and there would be nothing to compare."""
    from PIL import Image, ImageDraw

    page = Image.new("L", (width, batch * height), 255)
    for top in range(0, page.height, 48):
        line = f"Line {top // 48 + 1} of a page that is printed to be read by a machine"
        ImageDraw.Draw(page).text((6, top + 4), line, fill=0, font_size=34)
    grey = np.asarray(page, np.float32).reshape(batch, 1, height, width)
    return {"x": grey.repeat(3, axis=1) / 127.5 - 1}


def phonemes(count: int) -> Feeds:
    """Piper's start mark, phonemes with a pad after each, and its end mark. Its random noise is scaled to zero."""
    ids = np.zeros((1, 2 * count + 3), np.int64)
    ids[0, ::2] = [1, *np.random.default_rng(0).integers(14, 39, count), 2]
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}


def file_bytes() -> Feeds:
    return {"bytes": np.fromfile(Path(__file__), np.uint8, count=2048).astype(np.int32)[None]}


def audio_chunk() -> Feeds:
    return {"input": noise(1, 576, scale=0.1), "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}


def audio_chunks(count: int) -> Feeds:
    state = np.zeros((1, 1, 128), np.float32)
    return {"input": noise(count, 576, scale=0.1), "h": state, "c": state}


def photograph(number: int = 0, left: int = 200) -> Feeds:
    """A square of one of scikit-learn's two. A quantised network is calibrated for real images, and not for noise."""
    from sklearn.datasets import load_sample_images

    square = load_sample_images().images[number][100:324, left : left + 224]
    return {"pixel_values": ((square - 114.0) / 58).transpose(2, 0, 1)[None].astype(np.float32, order="C")}


def table_rows(count: int) -> Feeds:
    return signal("X", count, 30, scale=2)


def identifiers(name: str, rows: int, columns: int) -> Feeds:
    return {name: tokens(rows, columns)}


def random_graph(nodes: int, edges: int) -> Feeds:
    sources, targets = np.random.default_rng(0).integers(0, nodes, (2, edges))
    return {"features": noise(nodes, 64), "sources": sources, "targets": targets}


_TEXT, _PROMPT = partial(bert_sentences, 4, 128), partial(decoder_step, 30, 3, length=64, past=0)
_NEXT_TOKEN = partial(decoder_step, 30, 3, length=1, past=128)
_IMAGE = partial(signal, "pixel_values", 1, 3, 224, 224)

CASES = {
    "minilm_1x16": Case("float", "minilm", partial(bert_sentences, 1, 16)),
    "minilm_4x128": Case("float", "minilm", _TEXT),
    "minilm_ort_optimized": Case("float", "minilm_ort_optimized", _TEXT),
    "vit_base": Case("float", "vit_base", _IMAGE),
    "whisper_tiny_encoder": Case(
        "float", "whisper_tiny_encoder", partial(signal, "input_features", 1, 80, 3000, scale=0.4)
    ),
    "resnet50": Case("float", "resnet50", _IMAGE),
    "ppocr4_det": Case("float", "ppocr4_det", partial(printed_text, 1, 736, 992), 1e-3),
    "ppocr4_rec": Case("float", "ppocr4_rec", partial(printed_text, 6, 48, 320), 1e-3),
    "piper_ljspeech": Case("float", "piper_ljspeech", partial(phonemes, 75), 1e-3),
    "magika": Case("float", "magika", file_bytes),
    "silero_vad": Case("float", "silero_vad", audio_chunk),
    "silero_vad_sequence": Case("float", "silero_vad_sequence", partial(audio_chunks, 512)),
    "smollm2_prompt": Case("llm", "smollm2", _PROMPT),
    "smollm2_decode": Case("llm", "smollm2", _NEXT_TOKEN),
    "smollm2_int4_prompt": Case("llm", "smollm2_int4", partial(without_positions, _PROMPT), 0.1, "smollm2_prompt"),
    "smollm2_int4_decode": Case("llm", "smollm2_int4", partial(without_positions, _NEXT_TOKEN), 0.1, "smollm2_decode"),
    "smollm2_prompt_1024": Case("long", "smollm2", partial(decoder_step, 30, 3, length=1024, past=0)),
    "smollm2_decode_2048": Case("long", "smollm2", partial(decoder_step, 30, 3, length=1, past=2048)),
    "minilm_quantized": Case("narrow", "minilm_quantized", _TEXT, 0.2, "minilm_4x128"),
    "resnet50_qdq": Case("narrow", "resnet50_qdq", photograph, 0.1, "resnet50"),
    "minilm_fp16": Case("narrow", "minilm_fp16", _TEXT, 1e-2, "minilm_4x128"),
    "minilm_q4": Case("narrow", "minilm_q4", _TEXT, 1e-3, "minilm_4x128"),
    "lightgbm_1000": Case("trees", "lightgbm_500", partial(table_rows, 1000)),
    "lightgbm_1": Case("trees", "lightgbm_500", partial(table_rows, 1)),
    "sk_random_forest": Case("trees", "sk_random_forest", partial(table_rows, 1000)),
    # Other architectures, which show whether the speed carries over to models that the compiler was not tuned on.
    "distilgpt2_prompt": Case("held_out", "distilgpt2", partial(decoder_step, 6, 12, length=64, past=0)),
    "distilgpt2_decode": Case("held_out", "distilgpt2", partial(decoder_step, 6, 12, length=1, past=128)),
    "wav2vec2": Case("held_out", "wav2vec2", partial(signal, "input_values", 1, 48000)),
    "t5_small_encoder": Case("held_out", "t5_small_encoder", partial(sentences, 4, 128)),
    "detr_resnet50": Case("held_out", "detr_resnet50", partial(signal, "pixel_values", 1, 3, 480, 640)),
    # Many kinds of architecture, with random weights. Tuning the compiler on one of these takes it out of the group.
    "mobilenet_v2": Case("untuned", "mobilenet_v2", _IMAGE, 1e-3),
    "efficientnet_b0": Case("untuned", "efficientnet_b0", _IMAGE, 1e-3),
    "convnext_tiny": Case("untuned", "convnext_tiny", _IMAGE),
    "swin_tiny": Case("untuned", "swin_tiny", _IMAGE),
    "segformer_b0": Case("untuned", "segformer_b0", partial(signal, "pixel_values", 1, 3, 512, 512)),
    "unet_3d": Case("untuned", "unet_3d", partial(signal, "volume", 1, 1, 32, 64, 64)),
    "super_resolution": Case("untuned", "super_resolution", partial(signal, "image", 1, 3, 90, 120)),
    "deberta": Case("untuned", "deberta", partial(sentences, 2, 128)),
    "modernbert": Case("untuned", "modernbert", partial(sentences, 2, 192)),
    "conformer": Case("untuned", "conformer", partial(signal, "input_features", 1, 300, 160)),
    "bilstm": Case("untuned", "bilstm", partial(identifiers, "input_ids", 8, 50)),
    "recommender": Case("untuned", "recommender", partial(identifiers, "ids", 256, 24)),
    "graph_network": Case("untuned", "graph_network", partial(random_graph, 4000, 30000)),
    "policy": Case("untuned", "policy", partial(signal, "observation", 1, 48)),
}
