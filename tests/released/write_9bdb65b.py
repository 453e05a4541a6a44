"""Writes `9bdb65b.tar.xz`. Run it in a checkout of that commit, never of a later one.

python write_9bdb65b.py 9bdb65b
"""

import csv
import json
import os
import pathlib
import random
import shutil
import signal
import sys

import bpg_jax
from bpg_jax.training.trainer import Trainer
from tests.models.huggingface_folders import write_model

PRETRAIN = bpg_jax.PretrainOptions(
    steps=120, batch_size=16, hidden_size=8, embed_size=8, tokenizer="word", learning_rate=0.03
)


def write(name, rows):
    pathlib.Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def read(name):
    return [json.loads(line) for line in pathlib.Path(name).read_text().splitlines()]


def stopped(updates, job, *arguments):
    calls, real = [], Trainer.update

    def update(*given):
        calls.append(None)
        if len(calls) == updates:
            signal.raise_signal(signal.SIGTERM)
        return real(*given)

    Trainer.update = update
    try:
        job(*arguments)
    except KeyboardInterrupt:
        Trainer.update = real


def main(out):
    out.mkdir()
    os.chdir(out)
    chance, dishes = random.Random(0), ["soup", "pie", "stew"]
    talk = [
        {"prompt": f"table {n % 40} wants {dish}", "completion": f"{verb} {dish}"}
        for n, dish in enumerate(dishes * 40)
        for verb in [chance.choice(["no", "no", "here is"])]
    ]
    write("talk.jsonl", talk)
    bpg_jax.pretrain("talk.jsonl", "pretrained", PRETRAIN)
    stopped(50, bpg_jax.pretrain, "talk.jsonl", "pretraining", PRETRAIN)

    bpg_jax.sample("pretrained", "talk.jsonl", "rated.jsonl")
    rated = [row | {"rating": int("here" in row["completion"])} for row in read("rated.jsonl")]
    # Half the rows keep no log-probs, so that the run also tempers a guessed q.
    rated[::2] = [{k: row[k] for k in ("prompt", "completion", "rating")} for row in rated[::2]]
    write("rated.jsonl", rated)
    bpg_jax.train("pretrained", "rated.jsonl", "trained")
    stopped(40, bpg_jax.train, "pretrained", "rated.jsonl", "training")

    write("few.jsonl", talk[:4])
    small = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2}
    write_model(pathlib.Path("base"), tie_word_embeddings=True, **small)
    tuning = bpg_jax.PretrainOptions(steps=2, trainable_layers=1)
    bpg_jax.pretrain("few.jsonl", "llama", tuning, model="base")
    shutil.rmtree("base")
    for model in ("trained", "llama"):
        bpg_jax.score(model, "few.jsonl", f"scored_by_{model}.jsonl")

    bpg_jax.sample("pretrained", "few.jsonl", "sampled.jsonl")
    bpg_jax.rate(["sampled.jsonl"], "sheet.csv")
    with open("sheet.csv", encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    with open("sheet.csv", "w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(row | {"rating": number % 3} for number, row in enumerate(rows))
    bpg_jax.rate(["sampled.jsonl"], "from_sheet.jsonl", sheets="sheet.csv")
    # These name the machine that wrote them, and nothing reads their content.
    for folder in pathlib.Path().glob("*/tensorboard"):
        shutil.rmtree(folder)
    for marker in pathlib.Path().rglob("commit_success.txt"):
        marker.write_text("")
    shutil.make_archive(str(out), "xztar")


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]).absolute())
