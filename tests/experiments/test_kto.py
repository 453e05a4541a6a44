import dataclasses
import json

import jax
import numpy as np
import pytest

import bpg_jax
from bpg_jax.data.records import Feedback, Message, Record
from bpg_jax.models.folder import load_model
from experiments.kto_comparison import figures, splits
from experiments.kto_comparison.examiner import Examiner
from tests.support import lines


def test_the_splits_share_no_prompt(tmp_path):
    rows = [
        {"prompt": f"name[Inn {i // 4}]", "completion": f"Reply {i}", "rating": i / 40}
        for i in range(40)
    ]
    (tmp_path / "rated.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "trainset.csv").write_text("mr,ref\nname[Mill],The Mill.\nname[Mill],A mill.\n")
    sizes = {"test_prompts": 3, "validation_prompts": 2, "ratings": 18, "finetune_pairs": 1}
    splits.write_splits(tmp_path, tmp_path, {"seed": 0, **sizes})
    parts = [lines(tmp_path / f"{n}.jsonl") for n in ("test", "validation", "train")]
    prompts = [{row["prompt"][-1]["content"] for row in part} for part in parts]
    assert [len(part) for part in parts] == [12, 8, 18]
    assert sum(map(len, prompts)) == len(set.union(*prompts)) == 10


def test_pairs_are_pooled_and_differences_are_paired():
    def counts(reply, sign):
        answers, rated, likelihoods = [], [], []
        for name, ratings in (("Mill", [0, 0.5, 1]), ("Inn", [1, 0])):
            prompt = f"name[{name}]"
            answers.append(figures.Answer(prompt, reply, finished=name == "Mill"))
            rated += [
                Record(prompt=(Message("user", prompt),), feedback=(Feedback(r),)) for r in ratings
            ]
            likelihoods += [sign * place for place in range(len(ratings))]
        return figures.by_prompt(answers, figures.ordered_pairs(rated, likelihoods))

    models = {"Start": counts("Mill", -1), "BPG": counts("Mill, Inn", 1), "KTO": counts("Mill", -1)}
    results = figures.summarise({name: {} for name in models}, models)
    assert results["models"]["BPG"]["pairs ordered as people did"] == [0.75, 0, 1]
    assert results["models"]["BPG"]["cut off"] == [0.5, 0, 1]
    assert results["differences"]["BPG − KTO"]["coverage"] == pytest.approx([0.5, 0, 1])
    assert results["differences"]["KTO − Start"]["coverage"] == [0, 0, 0]
    assert "| BPG | 1.000 (1.000 to 1.000) |" in figures.table(results)


def test_sharing_the_frozen_layers_scores_as_the_whole_model_does(
    tiny_model, trained_model, rated_log, tmp_path
):
    (tmp_path / "start").symlink_to(tiny_model)
    (tmp_path / "test.jsonl").symlink_to(rated_log)
    judge, model = Examiner(tmp_path, "test", trainable_layers=None), load_model(trained_model)
    bpg_jax.score(trained_model, rated_log, tmp_path / "scored.jsonl")
    expected = [np.mean(row["logprobs"]) for row in lines(tmp_path / "scored.jsonl")]
    assert judge.mean_logprobs(model) == pytest.approx(expected, abs=1e-4)
    other = dataclasses.replace(model, params=jax.tree.map(lambda x: x + 1, model.params))
    with pytest.raises(ValueError, match="frozen layers"):
        judge.mean_logprobs(other)
