"""Writes `af45de7.tar.xz`. Run it in a checkout of that commit, never of a later one.

python write_af45de7.py /tmp/af45de7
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
from bpg_jax.training import rehearsal
from bpg_jax.training.trainer import Trainer
from tests.models.huggingface_folders import write_model

PRETRAIN = {"steps": 120, "batch_size": 16, "hidden_size": 8, "embed_size": 8}
PRETRAIN |= {"tokenizer": "word", "learning_rate": 0.03}


def write(name, rows):
    pathlib.Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def stopped(owner, name, count, job, *arguments, **flags):
    """Runs a job, and tells it to stop at a function's `count`th call."""
    calls, real = [], getattr(owner, name)

    def counting(*given):
        calls.append(None)
        if len(calls) == count:
            signal.raise_signal(signal.SIGTERM)
        return real(*given)

    setattr(owner, name, counting)
    try:
        job(*arguments, **flags)
    except KeyboardInterrupt:
        setattr(owner, name, real)


def write_lstm_runs(talk):
    write("talk.jsonl", talk)
    bpg_jax.pretrain("talk.jsonl", "pretrained", **PRETRAIN)
    stopped(Trainer, "update", 50, bpg_jax.pretrain, "talk.jsonl", "pretraining", **PRETRAIN)
    drawn = bpg_jax.sample("pretrained", "talk.jsonl").records
    rated = [row | {"rating": int("here" in row["completion"])} for row in drawn]
    write("rated.jsonl", rated)
    names = ("prompt", "completion", "rating", "sample_id")
    write("bare.jsonl", [{name: row[name] for name in names} for row in rated])
    bpg_jax.train("pretrained", "bare.jsonl", "trained", rounds=12)
    stopped(Trainer, "update", 40, bpg_jax.train, "pretrained", "rated.jsonl", "training")
    run = ("pretrained", "bare.jsonl", "rehearsing")
    stopped(rehearsal, "one_round", 9, bpg_jax.train, *run, rounds=12)
    bpg_jax.judge("pretrained", "rated.jsonl", "judge")
    bpg_jax.predict("judge", "few.jsonl", "predicted.jsonl")


def write_transformers():
    small = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2}
    write_model(pathlib.Path("base"), tie_word_embeddings=True, **small)
    tuning = {"model": "base", "steps": 2, "trainable_layers": 1, "learning_rate": 0.01}
    bpg_jax.pretrain("few.jsonl", "llama", **tuning)
    bpg_jax.pretrain("few.jsonl", "adapter", lora_rank=2, **tuning)


def main(out):
    out.mkdir()
    os.chdir(out)
    chance, dishes = random.Random(0), ["soup", "pie", "stew"]
    talk = [
        {"prompt": f"table {n % 40} wants {dish}", "completion": f"{verb} {dish}"}
        for n, dish in enumerate(dishes * 40)
        for verb in [chance.choice(["no", "no", "here is"])]
    ]
    write("few.jsonl", talk[:4])
    write_lstm_runs(talk)
    write_transformers()
    for model in ("trained", "llama", "adapter"):
        bpg_jax.score(model, "few.jsonl", f"scored_by_{model}.jsonl")

    bpg_jax.sample("pretrained", "few.jsonl", "sampled.jsonl")
    bpg_jax.rate("sampled.jsonl", "sheet.csv")
    sheet = pathlib.Path("sheet.csv")
    fill(sheet)
    bpg_jax.rate("sampled.jsonl", "from_sheet.jsonl", sheets=sheet)
    shutil.rmtree("rehearsing/rehearsal_checkpoints/4")  # The later one is enough.
    # These name the machine that wrote them, and nothing reads their content.
    for folder in pathlib.Path().glob("*/tensorboard"):
        shutil.rmtree(folder)
    for marker in pathlib.Path().rglob("commit_success.txt"):
        marker.write_text("")
    shutil.make_archive(str(out), "xztar")
    shutil.rmtree(out)  # So that the adapter's base has moved.


def fill(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    with sheet.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(row | {"rating": number % 3} for number, row in enumerate(rows))


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]).absolute())
