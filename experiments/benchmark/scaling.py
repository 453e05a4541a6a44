"""How time and memory grow with the ratings, and how soon `bpg --help` answers.

python -m experiments.benchmark.scaling --sizes=10000,100000
"""

import json
import pathlib
import tempfile

from absl import app, flags

from bpg_jax import files
from bpg_jax.data.writing import write_records
from bpg_jax.models.folder import save_model
from bpg_jax.training.options import PretrainOptions
from experiments.benchmark import workload
from experiments.study.processes import BPG, run

# The second is an epoch on the logged replies: with the scoring of held-out ratings.
COMMANDS: dict[str, dict[str, int]] = {"judge": {}, "train": {"epochs": 1, "rounds": 0}}


def measure(folder: pathlib.Path, replies: int, commands: list[str]) -> dict[str, dict[str, float]]:
    """Each command on a default LSTM, as a process of its own, timed whole."""
    shape, paths = PretrainOptions(), {"model": folder / "model", "data": folder / "rated.jsonl"}
    model = workload.random_model(shape.hidden_size, shape.embed_size, shape.vocab_size)
    save_model(model, files.as_path(paths["model"]))
    examples, text = workload.random_examples(model, replies), model.tokenizer.decode
    rows = zip(examples.records, examples.prompts, examples.replies, strict=True)
    write_records(
        paths["data"],
        (
            {
                "prompt": text(prompt[2:].tolist()),
                "completion": text(reply[1:].tolist()),
                "rating": record.ratings[0],
            }
            for record, prompt, reply in rows  # Less the tokens that encoding will add.
        ),
    )
    return {
        name: run(*BPG, name, out=folder / name, **paths, **COMMANDS[name]) for name in commands
    }


def main(_: list[str]) -> None:
    results: dict[str, object] = {"help": run(*BPG, "--help")}
    for size in flags.FLAGS.sizes:
        with tempfile.TemporaryDirectory() as folder:
            results[size] = measure(pathlib.Path(folder), int(size), flags.FLAGS.commands)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    flags.DEFINE_list("sizes", ["10000", "100000"], "Numbers of rated replies.")
    flags.DEFINE_list("commands", list(COMMANDS), "The commands to measure.")
    app.run(main)
