"""How much of an update survives when the merged weights are rounded, as vLLM does by default.

    python -m experiments.rounding --start=MODEL --trained=FOLDER --data=replies.jsonl

The trained model is exported at each precision and run in float32, so only the weights' rounding
counts. The update is the change in each reply token's log-prob.
"""

import json
import tempfile

import numpy as np
from absl import app, flags

import bpg_jax


def logprobs(model: str, dtype: str) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        bpg_jax.export(model, folder, dtype=dtype)
        return np.concatenate(
            [x["logprobs"] for x in bpg_jax.score(folder, flags.FLAGS.data).records]
        )


def main(_: list[str]) -> None:
    start = logprobs(flags.FLAGS.start, "float32")
    exact, rounded = (logprobs(flags.FLAGS.trained, x) - start for x in ("float32", "bfloat16"))
    size = np.linalg.norm(exact)
    figures = {
        "update, root mean square": size / len(exact) ** 0.5,
        "share kept": rounded @ exact / size**2,
        "error, as a share of the update": np.linalg.norm(rounded - exact) / size,
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    flags.DEFINE_string("start", None, "The model that training began from.", required=True)
    flags.DEFINE_string("trained", None, "Its result.", required=True)
    flags.DEFINE_string("data", None, "Prompts with replies.", required=True)
    app.run(main)
