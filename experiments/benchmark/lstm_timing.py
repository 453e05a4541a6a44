"""Prints the seconds of an LSTM's jobs. It uses only names that the release has too.

Its arguments are the module that holds `Training`, and the LSTM's width.
"""

import importlib
import json
import sys
import timeit

from bpg_jax.cli.process import reuse_freed_memory
from bpg_jax.inference.options import Decoding
from bpg_jax.inference.sampling import sample_from_ids
from experiments.benchmark import workload

if __name__ == "__main__":
    reuse_freed_memory()
    training, width = importlib.import_module(sys.argv[1]).Training, int(sys.argv[2])
    model = workload.random_model(width, width, 4000)
    examples = workload.random_examples(model, 640)
    jobs = {
        "LSTM: a BPG epoch of 640 replies": training(model, examples, bpg=True).ours(),
        "LSTM: two updates of pretraining": training(model, examples, bpg=False).ours(),
        "LSTM: sampling 256 replies": lambda: sample_from_ids(
            model, examples.prompts[:256], Decoding(), seed=0
        ),
    }
    # The first run of each compiles.
    print(
        json.dumps({name: timeit.repeat(job, number=1, repeat=6)[1:] for name, job in jobs.items()})
    )
