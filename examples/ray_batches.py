"""Batch inference over Ray Data. It needs `pip install ".[ray]"`, and starts a local cluster if there is none.

Ray 2.61 asks the clouds' metadata addresses where it is running, even with its usage statistics and dashboard off,
unless the file `~/ray_bootstrap_config.yaml` exists.
"""

import os
from pathlib import Path

import numpy as np
import ray

import jitort

HERE = Path(__file__).parent


class ReadDigits:
    """Ray makes one of these in each worker. The session reaches it pickled, and is compiled for that machine."""

    def __init__(self, session):
        self.session = session

    def __call__(self, batch):
        images = batch["data"][:, None].astype(np.float32) / 16
        (probabilities,) = self.session.run(None, {"images": images})
        return {"digit": probabilities.argmax(1)}


def main():
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init(include_dashboard=False)
    ray.data.DataContext.get_current().execution_options.preserve_order = True

    options = jitort.SessionOptions()
    options.intra_op_num_threads = 1  # Ray gives each worker one core.
    session = jitort.InferenceSession(HERE / "digits.onnx", options)

    with np.load(HERE / "digits.npz") as held_out:
        images, labels = held_out["images"], held_out["labels"]
    answers = ray.data.from_numpy(np.array_split(images, 8)).map_batches(
        ReadDigits,
        fn_constructor_args=(session,),
        batch_size=32,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=4),
        num_cpus=1,
    )
    digits = np.array([row["digit"] for row in answers.iter_rows()])
    print(f"Right on {(digits == labels).sum()} of {len(labels)} images.")


if __name__ == "__main__":
    main()
