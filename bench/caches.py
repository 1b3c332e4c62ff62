"""Gives a decoding step a key-value cache of the model's own. Over a random one, rounding errors swamp the logits."""

from pathlib import Path

from cases import Feeds, decoder_step

_PAST = "past_key_values"


def filled(feeds: Feeds, model: Path) -> Feeds:
    """The feeds, with the cache that onnxruntime leaves after a prompt as long as theirs."""
    cache = {name: value for name, value in feeds.items() if name.startswith(_PAST) and value.size}
    if not cache:
        return feeds
    from jitort.tools.engines import import_engine  # Only here, since models are fetched without jitort.

    batch, heads, length, _ = next(iter(cache.values())).shape
    prompt = decoder_step(len(cache) // 2, heads, length=length, past=0, batch=batch)
    session = import_engine("onnxruntime").InferenceSession(model)
    present = session.run([name.replace(_PAST, "present") for name in cache], {name: prompt[name] for name in feeds})
    return feeds | dict(zip(cache, present))
