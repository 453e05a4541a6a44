import io
import json

import numpy as np
import pytest

import bpg_jax
from bpg_jax import Decoding
from bpg_jax.data.writing import write_records
from bpg_jax.inference import sampling
from tests.support import lines

TURNS = [
    {"role": "user", "content": "table 1 wants pie"},
    {"role": "assistant", "content": "no pie today"},
    {"role": "user", "content": "table 1 wants stew"},
]


@pytest.mark.parametrize("temperature", [1.0, 2.5])
def test_sample_s_logprobs_equal_score_s(temperature, tiny_model, tmp_path):
    write_records(tmp_path / "p.jsonl", [{"prompt": TURNS}, {"prompt": "soup"}, {"prompt": "?"}])
    decoding = Decoding(temperature=temperature)
    bpg_jax.sample(tiny_model, tmp_path / "p.jsonl", tmp_path / "s.jsonl", decoding, num_samples=30)
    bpg_jax.score(tiny_model, tmp_path / "s.jsonl", tmp_path / "t.jsonl")
    sampled, scored = lines(tmp_path / "s.jsonl"), lines(tmp_path / "t.jsonl")
    assert len({len(row["token_ids"]) for row in sampled}) > 1
    for drawn, again in zip(sampled, scored, strict=True):
        assert drawn["token_ids"] == again["token_ids"]
        np.testing.assert_allclose(drawn["logprobs"], again["logprobs"], atol=2e-5)


def test_fields_pass_through_in_order_but_an_old_rating_does_not(tiny_model, tmp_path, bpg):
    rows = [{"prompt": "soup", "completion": "old", "rating": 2, "ticket": n} for n in (7, 3)]
    write_records(data := tmp_path / "p.jsonl", rows)
    command = ["sample", "--model", tiny_model, "--data", data, "--out", tmp_path / "s.jsonl"]
    assert json.loads(bpg(*command, "--num_samples=2", "--json")[1])["replies"] == 4
    first = lines(tmp_path / "s.jsonl")
    assert [row["ticket"] for row in first] == [7, 7, 3, 3]
    assert not any("rating" in row for row in first)
    assert len({row["sample_id"] for row in first}) == 4
    status, _, errors = bpg(*command)
    assert (status, "--overwrite" in errors) == (2, True)
    bpg(*command, "--num_samples=2", "--overwrite")
    assert lines(tmp_path / "s.jsonl") == first


def test_a_narrow_nucleus_is_greedy_and_a_cut_reply_says_so(tiny_model, conversations, tmp_path):
    def replies(name, **decoding):
        bpg_jax.sample(tiny_model, conversations, tmp_path / name, Decoding(**decoding))
        return lines(tmp_path / name)

    greedy, narrow = (
        replies("a", temperature=0, max_tokens=2),
        replies("b", top_p=0.01, max_tokens=2),
    )
    assert [row["token_ids"] for row in greedy] == [row["token_ids"] for row in narrow]
    assert {(row["finish_reason"], *row["logprobs"]) for row in greedy + narrow} == {
        ("length", 0, 0)
    }


def test_chat_sees_the_prompts_that_training_would(tiny_model, tmp_path, bpg, monkeypatch):
    said = ["table 1 wants pie", "table 1 wants stew", "table 2 wants tart"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(["soup", "/reset", "", *said])))
    compiled = sampling.prefill._cache_size()
    messages = json.loads(bpg("chat", "--model", tiny_model, "--json")[1])["messages"]
    assert sampling.prefill._cache_size() <= compiled + 1
    assert [message["content"] for message in messages[::2]] == said
    write_records(tmp_path / "c.jsonl", [{"messages": messages}])
    bpg_jax.sample(tiny_model, tmp_path / "c.jsonl", tmp_path / "s.jsonl", Decoding(temperature=0))
    assert [row["completion"][0] for row in lines(tmp_path / "s.jsonl")] == messages[1::2]
