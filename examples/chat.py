"""Chats with SmolLM2-135M-Instruct on the terminal. It needs `pip install ".[chat]"`. Ctrl-D ends it."""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import cached_assets_path, hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import jitort

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
# It also ends the turn before it, since the token that ends an answer is never fed back.
TURN = "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
CONTEXT = 8192  # tokens
EMPTY_CACHE = np.zeros((1, 3, 0, 64), np.float32)  # batch, heads, tokens, features; some exports leave the last open


class Conversation:
    """The stream keeps the key-value cache, so each run is fed only the tokens that are new."""

    def __init__(self, path: str) -> None:
        session = jitort.InferenceSession(path)
        self.inputs = [value.name for value in session.get_inputs()]
        pasts = [name for name in self.inputs if name.startswith("past_key_values")]
        carried = {name.replace("past_key_values", "present"): name for name in pasts}
        self.stream = session.stream(carried, initial=dict.fromkeys(pasts, EMPTY_CACHE))
        self.length = 0

    def next_token(self, tokens: list[int]) -> int:
        total = self.length + len(tokens)
        feed = {"input_ids": [tokens], "attention_mask": np.ones((1, total), np.int64)}
        if "position_ids" in self.inputs:
            feed["position_ids"] = np.arange(self.length, total)[None]
        (logits,) = self.stream.run(["logits"], feed)
        self.length = total
        return int(logits[0, -1].argmax())

    def answer(self, tokens: list[int], most: int, end: int) -> Iterator[int]:
        """At most so many tokens, and then `end`. All but that one are in the cache afterwards."""
        for _ in range(most):
            tokens = [self.next_token(tokens)]
            if tokens == [end]:
                break
            yield tokens[0]
        else:
            self.next_token(tokens)
        yield end


def download(file: str, remedy: str) -> str:
    try:
        return hf_hub_download(REPOSITORY, file)
    except Exception as error:  # The hub's errors and its HTTP client's have no common base.
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise SystemExit(f"Cannot download {file} of {REPOSITORY}: {cause}\n{remedy}") from None


def build_model() -> str:
    """Makes the model from its checkpoint, once, and keeps it among the assets in Hugging Face's cache."""
    path = cached_assets_path("jitort", REPOSITORY) / "model.onnx"
    if not path.exists():
        from llama import Llama

        remedy = "Pass a local export: python examples/chat.py MODEL.onnx"
        config, checkpoint = download("config.json", remedy), download("model.safetensors", remedy)
        print(f"Building {path}", file=sys.stderr)
        unfinished = path.with_suffix(f".{os.getpid()}.tmp")
        unfinished.write_bytes(Llama(json.loads(Path(config).read_bytes()), checkpoint).model.SerializeToString())
        unfinished.replace(path)
    return str(path)


def find_tokenizer(model: str) -> str:
    beside = Path(model).with_name("tokenizer.json")
    return str(beside) if beside.exists() else download("tokenizer.json", f"Put a copy at {beside}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="an ONNX export of the model; by default one is built")
    parser.add_argument("--max-tokens", type=int, default=256, help="in one answer")
    arguments = parser.parse_args()
    model = arguments.model or build_model()
    try:
        conversation = Conversation(model)
    except jitort.Error as error:
        raise SystemExit(error.cause) from None
    tokenizer = Tokenizer.from_file(find_tokenizer(model))
    while True:
        try:
            question = input("> ")
        except EOFError:
            return
        prompt = tokenizer.encode(("" if conversation.length else SYSTEM) + TURN.format(question)).ids
        if conversation.length + len(prompt) + arguments.max_tokens > CONTEXT:
            raise SystemExit(f"The conversation would outgrow the model's {CONTEXT} tokens")
        decoder, times = DecodeStream(skip_special_tokens=True), [time.perf_counter()]
        for token in conversation.answer(prompt, arguments.max_tokens, tokenizer.token_to_id("<|im_end|>")):
            times.append(time.perf_counter())
            print(decoder.step(tokenizer, token) or "", end="", flush=True)
        speed = f", then {(len(times) - 2) / (times[-1] - times[1]):.1f} tokens a second" if times[2:] else ""
        print(f"\n[first token after {times[1] - times[0]:.2f} s{speed}]")


if __name__ == "__main__":
    main()
