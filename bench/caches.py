"""Gives a decoding step a key-value cache of the model's own. Over a random one, rounding errors swamp the logits."""

from pathlib import Path

import numpy as np
from cases import Feeds, tokens

_PAST = "past_key_values"


def filled(feeds: Feeds, model: Path) -> Feeds:
    """The feeds, with the cache that onnxruntime leaves after a prompt as long as theirs."""
    cache = {name: value for name, value in feeds.items() if name.startswith(_PAST) and value.size}
    if not cache:
        return feeds
    from jitort.tools.engines import import_engine  # Only here, since models are fetched without jitort.

    batch, _, length, _ = next(iter(cache.values())).shape
    prompt = {name: value[:, :, :0] for name, value in cache.items()} | {
        "input_ids": tokens(batch, length),
        "attention_mask": np.ones((batch, length), np.int64),
        "position_ids": np.arange(length)[None].repeat(batch, axis=0),
    }
    session = import_engine("onnxruntime").InferenceSession(model)
    present = session.run([name.replace(_PAST, "present") for name in cache], {name: prompt[name] for name in feeds})
    return feeds | dict(zip(cache, present))
