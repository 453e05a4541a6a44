"""Races a BPG epoch, pretraining and sampling against the same model in PyTorch.

    python -m experiments.benchmark --json

Both sides get the same weights and batches, in float32, on every core or on one GPU. They must
first agree on losses and gradients. Timings are interleaved, and each figure is a median.
"""

import json
import os

import jax
import torch
from absl import app, flags

from bpg_jax.cli.process import reuse_freed_memory
from experiments.benchmark import torch_peer
from experiments.benchmark.race import BATCH, run


def main(_: list[str]) -> None:
    reuse_freed_memory()  # PyTorch allocates through the same malloc, and gains as we do.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Leave it some of a GPU.
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    if jax.device_count() > 1 or (jax.default_backend() == "cpu") != (torch_peer.DEVICE == "cpu"):
        raise SystemExit("Give JAX and PyTorch the same single device, with CUDA_VISIBLE_DEVICES.")
    given = flags.FLAGS
    result = run(
        given.hidden_size, given.embed_size, given.vocab_size, given.replies, given.repeats
    )
    print(json.dumps(result, indent=None if given.json else 2))


if __name__ == "__main__":
    flags.DEFINE_integer("hidden_size", 512, "The width of each LSTM layer.")
    flags.DEFINE_integer("embed_size", 256, "The width of the embeddings.")
    flags.DEFINE_integer("vocab_size", 8000, "The size of the vocabulary.")
    flags.DEFINE_integer("replies", 640, "Replies in an epoch.", lower_bound=2 * BATCH)
    flags.DEFINE_integer("repeats", 5, "Timings of each kind.", lower_bound=1)
    flags.DEFINE_bool("json", False, "Print the result on one line.")
    app.run(main)
