"""Says what each precision does to two real tasks: a language model's perplexity, and an embedder's rankings.

The text is the Python language reference, which comes with Python as `pydoc_data`. SmolLM2 reads it in windows of 512
tokens. MiniLM ranks its paragraphs for the first sentences of others, and the rankings are compared with float32's.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from cases import decoder_step
from command import print_row
from huggingface_hub import hf_hub_download
from recipes import FOLDER, obtain
from tokenizers import Tokenizer

from jitort.ir.program import PRECISIONS
from jitort.runtime.session.config import PRECISION
from jitort.tools.engines import Run, Setup, open_model

WINDOW, WINDOWS = 512, 16
DOCUMENTS, QUERIES, TOP = 500, 200, 10


def paragraphs() -> list[str]:
    """Those that are prose, each once."""
    found = [part for name in sorted(topics) for part in topics[name].split("\n\n") if not part.startswith(" ")]
    return list(dict.fromkeys(" ".join(part.split()) for part in found if len(part) > 150 and "+--" not in part))


def tokenizer_of(repository: str) -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))


def predictions(run: Run, ids: np.ndarray) -> tuple[float, np.ndarray]:
    """The perplexity, and the likeliest token at each position."""
    losses, likeliest = [], []
    for window in ids:
        logits = run(decoder_step(30, 3, length=WINDOW, past=0) | {"input_ids": window[None]})[0][0, :-1]
        logits -= logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(WINDOW - 1), window[1:]])
        likeliest.append(logits.argmax(1))
    return float(np.exp(np.mean(losses))), np.array(likeliest)


def embedded(run: Run, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    tokenizer.no_padding()
    rows = (np.array([each.ids[:256]]) for each in tokenizer.encode_batch(texts))
    feeds = ({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids} for ids in rows)
    means = np.array([run(feed)[0][0].mean(0) for feed in feeds])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="of the models (default: %(default)s)")
    folder, texts = parser.parse_args().folder, paragraphs()
    ids = tokenizer_of("HuggingFaceTB/SmolLM2-135M-Instruct").encode("\n\n".join(texts)).ids
    windows, words = np.array(ids[: WINDOW * WINDOWS]).reshape(WINDOWS, WINDOW), tokenizer_of("Xenova/all-MiniLM-L6-v2")
    queries, documents = [text.partition(". ")[0] for text in texts[:QUERIES]], texts[QUERIES:][:DOCUMENTS]
    print(f"{windows.size} tokens; {len(queries)} queries of {len(documents)} paragraphs")
    print_row("", ["perplexity", "same next token", "same best", f"shared of top {TOP}"])
    wide = None
    for precision in PRECISIONS:
        setup = Setup(0, config={PRECISION: precision})
        language, embedder = (open_model("jitort", str(obtain(name, folder)), setup) for name in ("smollm2", "minilm"))
        perplexity, likeliest = predictions(language, windows)
        tops = np.argsort(-embedded(embedder, words, queries) @ embedded(embedder, words, documents).T)[:, :TOP]
        wide = wide or (likeliest, tops)
        shared = np.mean([len({*own} & {*other}) / TOP for own, other in zip(tops, wide[1])])
        shares = np.mean(likeliest == wide[0]), np.mean(tops[:, 0] == wide[1][:, 0]), shared
        print_row(precision, [f"{perplexity:.3f}", *[f"{share:.1%}" for share in shares]])


if __name__ == "__main__":
    main()
