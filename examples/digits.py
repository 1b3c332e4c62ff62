"""Reads handwritten digits with a small convolutional network. train_digits.py made the model and the images."""

import statistics
import time
import timeit
from pathlib import Path

import numpy as np

import jitort

HERE = Path(__file__).parent

with np.load(HERE / "digits.npz") as held_out:
    images, labels = held_out["images"][:, None].astype(np.float32) / 16, held_out["labels"]

start = time.perf_counter()
session = jitort.InferenceSession(HERE / "digits.onnx")
(probabilities,) = session.run(None, {"images": images})
first_result = time.perf_counter() - start
compiled = session.cache_info().compilations > 0

for row in images[0, 0]:
    print("".join(" .:+#"[round(4 * shade)] * 2 for shade in row))
answers = probabilities.argmax(1)
print(f"This is a {answers[0]} (probability {probabilities[0].max():.3f}).")
print(f"Right on {(answers == labels).sum()} of {len(labels)} images that the model never saw.")
print(f"First result after {first_result:.2f} s, {'compilation included' if compiled else 'from the cache'}.")
for batch in images[:1], images:
    seconds = timeit.repeat(lambda batch=batch: session.run(None, {"images": batch}), number=1, repeat=200)
    print(f"Latency for a batch of {len(batch)}: {statistics.median(seconds) * 1e6:.0f} microseconds")
