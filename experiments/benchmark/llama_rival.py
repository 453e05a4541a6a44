"""A step's sampling by llama.cpp's own benchmark of batches.

That tool cannot be given uneven replies, so it gets an easier job with as many reply tokens: all
replies have the mean length, they share one prompt of the mean length, and no token is drawn.
"""

import json
import os
import shutil
import subprocess

import numpy as np

from experiments.benchmark.job import Job, Side

PROGRAM = "llama-batched-bench"


def sampling(job: Job, gguf: str | None, prompt_tokens: int) -> Side:
    if not gguf or not shutil.which(PROGRAM):
        raise FileNotFoundError(f"it needs --gguf, and {PROGRAM} on the PATH")
    rows, tokens = len(job.lengths), round(np.mean(job.lengths))
    cores = len(os.sched_getaffinity(0))
    options = {"-m": gguf, "-npp": prompt_tokens, "-ntg": tokens, "-npl": rows, "-t": cores}
    options |= {"-tb": cores, "-c": rows * (prompt_tokens + tokens), "--output-format": "jsonl"}
    command = [PROGRAM, "-pps", *(str(part) for pair in options.items() for part in pair)]

    def side() -> float:
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        [line] = (line for line in printed.splitlines() if line.startswith("{"))
        return json.loads(line)["t"]

    return side
