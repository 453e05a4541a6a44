"""How training's time and memory grow with the ratings, and how soon `bpg --help` answers.

python -m experiments.benchmark.scaling --sizes=10000,100000
"""

import json
import multiprocessing
import resource
import subprocess
import sys
import time

from absl import app, flags

from bpg_jax.cli.process import reuse_freed_memory


def one_epoch(replies: int) -> dict[str, float]:
    """A default epoch of a default LSTM: every fold, and the scoring of held-out ratings."""
    reuse_freed_memory()
    from bpg_jax.runtime.options import RunOptions
    from bpg_jax.training.options import PretrainOptions, TrainOptions
    from bpg_jax.training.pipeline import improve
    from bpg_jax.training.recipe import Recipe
    from experiments.benchmark import workload

    shape = PretrainOptions()
    model = workload.random_model(shape.hidden_size, shape.embed_size, shape.vocab_size)
    examples = workload.random_examples(model, replies)
    began = time.perf_counter()
    improve(model, examples, Recipe.of(TrainOptions(epochs=1)), cache_gb=RunOptions().cache_gb)
    return {
        "replies": replies,
        "seconds": time.perf_counter() - began,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }


def main(_: list[str]) -> None:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "bpg_jax", "--help"], check=True, capture_output=True)
    help_seconds = time.perf_counter() - began
    # A process for each size, so that each has its own peak.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        runs = pool.map(one_epoch, map(int, flags.FLAGS.sizes), chunksize=1)
    print(json.dumps({"help_seconds": help_seconds, "runs": runs}, indent=2))


if __name__ == "__main__":
    flags.DEFINE_list("sizes", ["10000", "100000"], "Numbers of rated replies.")
    app.run(main)
