"""Reading back what commands wrote."""

import json

import numpy as np
from flax.traverse_util import flatten_dict

import bpg_jax
from bpg_jax.models.folder import load_model


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def weights(folder):
    flat = flatten_dict(load_model(folder).params, sep="/")
    return {name: np.asarray(array) for name, array in flat.items()}


def served(model):
    asked = [{"prompt": f"table {n} wants {x}"} for n, x in ((3, "soup"), (7, "tart"), (12, "pie"))]
    drawn = bpg_jax.sample(model, asked, temperature=0).records
    return ["here is your" in row["completion"] for row in drawn]


def rewritten(path, change):
    return [change(row) for row in lines(path)]


def without_q(row):
    return {name: row[name] for name in ("prompt", "completion", "rating", "sample_id")}
